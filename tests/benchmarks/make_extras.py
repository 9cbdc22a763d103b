"""Add the catalogs of the wide suite to a survey from make_sky.py. Run it with acid installed.

    python make_extras.py SURVEY [--seed 1]

Each pair of catalogs is the survey's `stars` and `ir`, changed in one way:

*32      float32 positions
*_pole   turned so that the middle of the survey is the north pole
*_gc     squeezed into a globular cluster, of millions of stars a square degree
ir_bare  with no margin cache
wide     an eighth of the stars, with 150 columns
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from astropy import units as u
from mocpy import MOC

import acid


def moved(table: pa.Table, ra: np.ndarray, dec: np.ndarray) -> pa.Table:
    return table.drop_columns(["ra", "dec"]).append_column("ra", pa.array(ra)).append_column("dec", pa.array(dec))


def on_pole(ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    lon, lat = np.radians(ra), np.radians(dec)
    z, y, x = np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), -np.sin(lat)
    return np.degrees(np.arctan2(y, x)) % 360, np.degrees(np.arctan2(z, np.hypot(x, y)))


def squeezed(ra: np.ndarray, dec: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Into 1.5 square degrees."""
    east = (ra + 180) % 360 - 180
    return 201 + 0.75 * east / np.abs(east).max(), -47 + 0.5 * dec / np.abs(dec).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("survey", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rng, survey = np.random.default_rng(args.seed), args.survey.resolve()
    acid.init(survey)

    def save(name: str, table: pa.Table, **options: object) -> None:
        acid.open(table, ra="ra", dec="dec").save(survey / name, overwrite=True, **options)

    for name, columns in (("ir", "pts_key, ra, dec, j_m"), ("stars", "source_id, ra, dec")):
        table = acid.open(name).select(columns).to_arrow()
        ra, dec = table["ra"].to_numpy(), table["dec"].to_numpy()
        save(f"{name}32", moved(table, ra.astype("f4"), dec.astype("f4")))
        save(f"{name}_pole", moved(table, *on_pole(ra, dec)))
        save(f"{name}_gc", moved(table, *squeezed(ra, dec)))
        if name == "ir":
            save("ir_bare", table, margin=None)

    wide = table.take(np.arange(0, len(table), 8))
    for column in range(147):
        wide = wide.append_column(
            f"c{column}", pa.array(rng.normal(size=len(wide)).astype("f4" if column % 3 else "f8"))
        )
    save("wide", wide)

    for name, count in (("few", 100), ("many", min(1_000_000, len(table)))):
        near = rng.choice(len(table), count, replace=False)
        north = np.clip(dec[near] + rng.normal(0, 0.3 / 3600, count), -90, 90)
        pq.write_table(pa.table({"id": np.arange(count), "RA": ra[near], "DEC": north}), survey / f"{name}.parquet")
    near = rng.choice(len(table), min(100_000, len(table)), replace=False)
    MOC.from_lonlat(ra[near] * u.deg, dec[near] * u.deg, max_norder=13).save(survey / "speckles.fits", overwrite=True)


if __name__ == "__main__":
    main()
