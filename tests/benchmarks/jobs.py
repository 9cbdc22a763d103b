"""One engine's side of the race: run the jobs on a survey from make_sky.py, print JSON lines.

    python jobs.py acid|lsdb SURVEY REPEATS [JOB ...]

`acid` means whatever `import acid` finds, so the same code drives this project and pyacid.
Each job ends with its answer in this process (or on disk) and returns it with a check value.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WORKERS = 2
CONE_RA, CONE_DEC, CONE_DEG = 0.02, 0.1, 0.25
Job = Callable[[], Any]


def check(answer: Any, column: str | None) -> list[int]:
    """Row count and an order-free sum of one integer column."""
    if column is None:
        return [int(answer)]
    values = np.asarray(answer[column], dtype=np.int64)
    return [len(values), int((values % 1_000_003).sum())]


CHECKED_COLUMN = {
    "match": "pts_key",
    "match_bright": "pts_key",
    "match_all_count": None,
    "match_save": None,
    "targets": "source_id",
    "cone": "source_id",
    "filter": "source_id",
    "group": "n",
    "top_k": "source_id",
    "id_join": "n",
    "light_curves": "source_id",
    "head": None,
}


def acid_jobs(survey: Path, out: Path) -> dict[str, Job]:
    import astropy.units as u

    import acid

    acid.init(str(survey), workers=WORKERS)
    acid.configure(progress=False)
    one = 1 * u.arcsec
    for name in ("stars", "ir", "epochs"):
        acid.open(name)  # pyacid's SQL sees only catalogs that have been opened

    def match(left: Any) -> Any:
        pairs = left.crossmatch(acid.open("ir"), radius=one, dist_col="d")
        return pairs.select("source_id, pts_key, j_m, d").to_arrow()

    def stars() -> Any:
        return acid.open("stars")

    def sql(text: str) -> Any:
        return acid.sql.query(text).to_arrow()

    def match_save() -> int:
        pairs = stars().crossmatch(acid.open("ir"), radius=one)
        return pairs.save(out / "pairs", overwrite=True).count()

    def targets() -> Any:
        mine = acid.open(str(survey / "targets.csv"), ra="RA", dec="DEC")
        return mine.crossmatch(stars(), radius=one).to_arrow()

    def cone() -> Any:
        with acid.in_cone((CONE_RA, CONE_DEC), radius=CONE_DEG * u.deg):
            return stars().to_arrow()

    def light_curves() -> Any:
        bright = stars().where("phot_g_mean_mag < 19")
        nested = bright.join(acid.open("epochs"), on=("source_id", "object_id"), nested=True)
        return nested.select("source_id, mjd, mag").to_arrow()

    return {
        "match": lambda: match(stars()),
        "match_bright": lambda: match(stars().where("phot_g_mean_mag < 16")),
        "match_all_count": lambda: sql("SELECT COUNT(*) AS n FROM stars JOIN ir ON XMATCH(r => 5.0, mode => 'all')")[
            "n"
        ][0].as_py(),
        "match_save": match_save,
        "targets": targets,
        "cone": cone,
        "filter": lambda: stars().where("phot_g_mean_mag < 14").select("source_id, ra, dec").to_arrow(),
        "group": lambda: sql(
            "SELECT n_obs, COUNT(*) AS n, AVG(parallax) AS p, STDDEV(pmra) AS s FROM stars GROUP BY n_obs"
        ),
        "top_k": lambda: sql("SELECT * FROM stars WHERE parallax > 0 ORDER BY parallax DESC LIMIT 100"),
        "id_join": lambda: sql(
            "SELECT e.band, COUNT(*) AS n, AVG(e.mag - s.phot_g_mean_mag) AS dm FROM stars s "
            "JOIN epochs e ON s.source_id = e.object_id GROUP BY e.band"
        ),
        "light_curves": light_curves,
        "head": lambda: stars().head(10).num_rows,
    }


def lsdb_jobs(survey: Path, out: Path) -> dict[str, Job]:
    """LSDB as an expert would drive it: only the columns needed, filters pushed into the read."""
    import lsdb
    import pandas as pd
    from distributed import Client

    Client(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    flat = {"suffix_method": "overlapping_columns", "log_changes": False}

    def read(name: str, columns: list[str] | None = None, **options: Any) -> Any:
        return lsdb.open_catalog(survey / name, columns=columns, **options)

    def match(**options: Any) -> Any:
        left, right = read("stars", ["source_id"], **options), read("ir", ["pts_key", "j_m"])
        pairs = left.crossmatch(right, radius_arcsec=1, **flat)
        return pairs[["source_id", "pts_key", "j_m", "_dist_arcsec"]].compute()

    def match_all_count() -> int:
        left, right = read("stars", ["ra", "dec"]), read("ir", ["ra", "dec"])
        pairs = left.crossmatch(right, radius_arcsec=5, n_neighbors=24, **flat)
        return pairs.map_partitions(lambda part: pd.DataFrame({"n": [len(part)]})).compute()["n"].sum()

    def match_save() -> int:
        pairs = read("stars").crossmatch(read("ir"), radius_arcsec=1, **flat)
        pairs.write_catalog(out / "pairs", overwrite=True)
        return len(lsdb.open_catalog(out / "pairs"))

    def targets() -> Any:
        table = pd.read_csv(survey / "targets.csv")
        mine = lsdb.from_dataframe(table, ra_column="RA", dec_column="DEC", margin_threshold=None)
        return mine.crossmatch(read("stars"), radius_arcsec=1, **flat).compute()

    def group() -> Any:
        frame = read("stars", ["n_obs", "parallax", "pmra"]).to_dask_dataframe()
        wanted = {"n": ("ra", "count"), "p": ("parallax", "mean"), "s": ("pmra", "std")}
        return frame.groupby("n_obs").agg(**wanted).compute()

    def id_join() -> Any:
        left, right = read("stars", ["source_id", "phot_g_mean_mag"]), read("epochs", ["object_id", "band", "mag"])
        joined = left.join(right, left_on="source_id", right_on="object_id", **flat)

        def partial(part: Any) -> Any:
            offsets = (part["mag"] - part["phot_g_mean_mag"]).groupby(part["band"])
            return pd.DataFrame({"n": offsets.size(), "total": offsets.sum()}).reset_index()

        return joined.map_partitions(partial).compute().groupby("band").sum()

    def light_curves() -> Any:
        left = read("stars", ["source_id"], filters=[("phot_g_mean_mag", "<", 19)])
        right = read("epochs", ["object_id", "mjd", "mag"])
        nested = left.join_nested(right, left_on="source_id", right_on="object_id", nested_column_name="lc")
        return nested[["source_id", "lc"]].compute()

    return {
        "match": match,
        "match_bright": lambda: match(filters=[("phot_g_mean_mag", "<", 16)]),
        "match_all_count": match_all_count,
        "match_save": match_save,
        "targets": targets,
        "cone": lambda: read("stars", search_filter=lsdb.ConeSearch(CONE_RA, CONE_DEC, CONE_DEG * 3600)).compute(),
        "filter": lambda: read("stars", ["source_id"], filters=[("phot_g_mean_mag", "<", 14)]).compute(),
        "group": group,
        "top_k": lambda: (
            read("stars", filters=[("parallax", ">", 0)])
            .map_partitions(lambda part: part.nlargest(100, "parallax"))
            .compute()
            .nlargest(100, "parallax")
        ),
        "id_join": id_join,
        "light_curves": light_curves,
        "head": lambda: len(read("stars").head(10)),
    }


def run(engines: dict[str, Callable[[Path, Path], dict[str, Job]]], checked: Callable[[str, Any], list[int]]) -> None:
    engine, survey, repeats, *names = sys.argv[1:]
    out = Path(tempfile.mkdtemp())
    jobs = engines[engine](Path(survey).resolve(), out)
    for name in names or jobs:
        row: dict[str, Any] = {"job": name, "seconds": []}
        try:
            for _ in range(int(repeats)):
                start = time.perf_counter()
                answer = jobs[name]()
                row["seconds"].append(time.perf_counter() - start)
                row["check"] = checked(name, answer)
                del answer
        except Exception as error:
            row["error"] = f"{type(error).__name__}: {error}"[:300]
        print("RESULT", json.dumps(row), flush=True)
    shutil.rmtree(out)


if __name__ == "__main__":
    run({"acid": acid_jobs, "lsdb": lsdb_jobs}, lambda name, answer: check(answer, CHECKED_COLUMN[name]))
