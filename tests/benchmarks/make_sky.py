"""Write a synthetic survey as HATS collections, using hats-import as a data provider would.

    python make_sky.py OUT [--rows 16000000] [--seed 1] [--sky patch|all] [--per-file 1000000]

OUT/stars    Gaia-like, ROWS rows, 10 arcsec margin
OUT/ir       2MASS-like, ROWS/2 rows, 70% of them a star seen again with 0.2 arcsec of scatter
OUT/epochs   light-curve points, ROWS rows, 20 for each of a twentieth of the stars
OUT/targets.csv   10,000 positions, 80% of them near a star

`patch` packs the rows into 600 square degrees across RA 0, near Gaia's real density.
`all` spreads them over the sphere, poles included. Needs hats-import.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

Columns = dict[str, np.ndarray | pa.Array]


def positions(rng: np.random.Generator, n: int, sky: str) -> tuple[np.ndarray, np.ndarray]:
    """An even background, a thin disc and forty clusters."""
    half_ra, half_dec = (15.0, 10.0) if sky == "patch" else (180.0, 90.0)
    ra = rng.uniform(-half_ra, half_ra, n)
    dec = np.degrees(np.arcsin(rng.uniform(-1, 1, n) * np.sin(np.radians(half_dec))))
    kind = rng.random(n)
    disc = kind < 0.45
    ridge = 0.3 * half_dec * np.sin(np.pi * ra[disc] / half_ra)
    dec[disc] = np.clip(ridge + rng.laplace(0, half_dec / 12, disc.sum()), -89.9, 89.9)
    cluster = kind > 0.97
    centre = rng.integers(0, 40, cluster.sum())
    ra[cluster] = rng.uniform(-0.9, 0.9, 40)[centre] * half_ra + rng.normal(0, 0.05, centre.size)
    dec[cluster] = rng.uniform(-0.9, 0.9, 40)[centre] * half_dec + rng.normal(0, 0.05, centre.size)
    return ra % 360, dec


def scatter(rng: np.random.Generator, ra: np.ndarray, dec: np.ndarray, arcsec: float) -> tuple[np.ndarray, np.ndarray]:
    east, north = rng.normal(0, arcsec / 3600, (2, ra.size))
    return (ra + east / np.cos(np.radians(dec))) % 360, np.clip(dec + north, -90, 90)


def magnitudes(rng: np.random.Generator, n: int, limit: float) -> np.ndarray:
    return (limit - rng.exponential(2.0, n)).astype("f4")


def stars(rng: np.random.Generator, n: int, sky: str) -> Columns:
    ra, dec = positions(rng, n, sky)
    unsolved = rng.random(n) < 0.2
    table: Columns = {"source_id": 2**60 + 7 * rng.permutation(n), "ra": ra, "dec": dec}
    for name in ("parallax", "pmra", "pmdec"):
        table[name] = pa.array(rng.normal(0, 3, n), mask=unsolved)
        table[f"{name}_error"] = pa.array(rng.gamma(2, 0.1, n).astype("f4"), mask=unsolved)
    for band in ("g", "bp", "rp"):
        table[f"phot_{band}_mean_mag"] = magnitudes(rng, n, 21)
    table["ruwe"] = rng.gamma(20, 0.05, n).astype("f4")
    table["n_obs"] = rng.integers(5, 400, n).astype("i2")
    return table


def infrared(rng: np.random.Generator, star: Columns, n: int, sky: str) -> Columns:
    ra, dec = positions(rng, n, sky)
    seen = rng.choice(len(star["ra"]), int(0.7 * n), replace=False)
    ra[: seen.size], dec[: seen.size] = scatter(rng, star["ra"][seen], star["dec"][seen], 0.2)
    key = rng.permutation(n)
    table: Columns = {"pts_key": key, "ra": ra, "dec": dec}
    table["designation"] = pa.array(10**15 + 104729 * key).cast(pa.string())
    table["ph_qual"] = pa.array(["AAA", "AAB", "ABC", "BCU", "UUU"]).take(rng.integers(0, 5, n))
    for band in "jhk":
        table[f"{band}_m"] = magnitudes(rng, n, 17)
    return table


def epochs(rng: np.random.Generator, star: Columns, n: int) -> Columns:
    owner = np.repeat(rng.choice(len(star["ra"]), n // 20, replace=False), 20)
    ra, dec = scatter(rng, star["ra"][owner], star["dec"][owner], 0.1)
    return {
        "object_id": star["source_id"][owner],
        "ra": ra,
        "dec": dec,
        "mjd": rng.uniform(60000, 61000, owner.size),
        "band": pa.array(list("ugriz")).take(rng.integers(0, 5, owner.size)),
        "mag": star["phot_g_mean_mag"][owner] + rng.normal(0, 0.1, owner.size).astype("f4"),
    }


def targets(rng: np.random.Generator, star: Columns, sky: str) -> Columns:
    ra, dec = positions(rng, 10_000, sky)
    near = rng.choice(len(star["ra"]), 8_000, replace=False)
    ra[:8_000], dec[:8_000] = scatter(rng, star["ra"][near], star["dec"][near], 0.3)
    return {"id": np.arange(10_000), "RA": ra, "DEC": dec}


def write_raw(columns: Columns, folder: Path) -> None:
    folder.mkdir(parents=True)
    table = pa.table(columns)
    for start in range(0, len(table), 2_000_000):
        pq.write_table(table.slice(start, 2_000_000), folder / f"{start}.parquet")


def main() -> None:
    from distributed import Client
    from hats_import import CollectionArguments, pipeline_with_client

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=16_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sky", choices=["patch", "all"], default="patch")
    parser.add_argument("--per-file", type=int, default=1_000_000)
    args = parser.parse_args()

    rng = np.random.default_rng(args.seed)
    raw = args.out / "raw"
    star = stars(rng, args.rows, args.sky)
    write_raw(star, raw / "stars")
    write_raw(infrared(rng, star, args.rows // 2, args.sky), raw / "ir")
    write_raw(epochs(rng, star, args.rows), raw / "epochs")
    pyarrow.csv.write_csv(pa.table(targets(rng, star, args.sky)), args.out / "targets.csv")
    del star

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        for name in ("stars", "ir", "epochs"):
            job = CollectionArguments(output_artifact_name=name, output_path=args.out, progress_bar=False)
            job.catalog(
                input_path=raw / name,
                file_reader="parquet",
                ra_column="ra",
                dec_column="dec",
                pixel_threshold=args.per_file,
                highest_healpix_order=8,
            )
            job.add_margin(margin_threshold=10.0, is_default=True)
            pipeline_with_client(job, client)
    shutil.rmtree(raw)


if __name__ == "__main__":
    main()
