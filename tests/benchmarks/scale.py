"""Planning time on huge catalogs, and peak memory as a survey grows past it. Run it with acid installed.

    python scale.py planning SCRATCH
    python scale.py survey SURVEY STRIPS
    python scale.py memory SURVEY GB [JOB ...]

`planning` writes catalogs that have only metadata. `survey` writes make_sky.py's catalogs, with 6 million stars
in each of up to 12 strips side by side. `memory` runs each job in a process of its own, on two worker
processes with GB each, and prints its time, the peak memory of a worker and of the client, and the workers started.
"""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import astropy.units as u
import make_sky
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import acid

_STRIP_ROWS = 6_000_000
ONE = 1 * u.arcsec
JOIN = "FROM stars s JOIN epochs e ON s.source_id = e.object_id"


def timed(action: Callable[[], Any]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def write_metadata(path: Path, order: int, count: int, margin_of: str | None = None) -> None:
    (path / "dataset").mkdir(parents=True, exist_ok=True)
    schema = pa.schema({"_healpix_29": pa.int64(), "id": pa.int64(), "ra": pa.float64(), "dec": pa.float64()})
    pq.write_metadata(schema, path / "dataset/_common_metadata")
    (path / "partition_info.csv").write_text("Norder,Npix\n" + "".join(f"{order},{n}\n" for n in np.arange(count)))
    kind = f"margin\nhats_primary_table_url={margin_of}\nhats_margin_threshold=10" if margin_of else "object"
    rows = count * (10_000 if margin_of else 1_000_000)
    about = (
        f"obs_collection={path.name}\ndataproduct_type={kind}\nhats_nrows={rows}\nhats_col_ra=ra\nhats_col_dec=dec\n"
    )
    (path / "hats.properties").write_text(about)


def first_task(catalog: acid.Catalog) -> None:
    """Its file is missing, so the first task to run ends the query."""
    with suppress(acid.ExecutionError):
        catalog.execute()


def planning(scratch: Path) -> None:
    print(
        f"{'partitions':>10}{'open':>8}{'match':>8}{'no margin':>11}{'count':>8}{'cone':>8}   seconds to the first task"
    )
    for count in (100, 10_000, 100_000):  # the first also starts the cluster
        root = scratch / str(count)
        for name, margin_of in (("a", None), ("b", None), ("b_margin", "b"), ("c", None)):
            write_metadata(root / name, 7, count, margin_of)
        opening = timed(lambda root=root: acid.open(root / "a"))
        a, b, c = (acid.open(root / name) for name in "abc")
        matches = (
            a.crossmatch(b, radius=ONE),
            a.crossmatch(c, radius=ONE),
            a.crossmatch(b, radius=ONE).aggregate("COUNT(*)"),
        )
        cached, bare, counted = (timed(lambda rows=rows: first_task(rows)) for rows in matches)
        with acid.in_cone((45, 2), radius=5 * u.arcmin):
            cone = statistics.median(timed(lambda rows=matches[0]: first_task(rows)) for _ in range(5))
        print(f"{count:10,}{opening:8.2f}{cached:8.2f}{bare:11.2f}{counted:8.2f}{cone:8.3f}")


def survey(path: str, strips: str) -> None:
    """One strip, copied along the equator by the workers, since the whole may not fit in memory."""
    rng = np.random.default_rng(9)
    stars = make_sky.stars(rng, _STRIP_ROWS, "patch")
    tables = {
        "stars": stars,
        "ir": make_sky.infrared(rng, stars, _STRIP_ROWS // 2, "patch"),
        "epochs": make_sky.epochs(rng, stars, _STRIP_ROWS),
    }

    def copies(table: pa.Table) -> pa.Table:
        def copy(strip: int) -> pa.Table:
            columns = dict(zip(table.column_names, table.columns, strict=True))
            key = table.column_names[0]
            return pa.table(
                columns
                | {key: table[key].to_numpy() + (strip << 40), "ra": (table["ra"].to_numpy() + 30 * strip) % 360}
            )

        return pa.concat_tables(map(copy, range(int(strips))))

    for name, columns in tables.items():
        acid.open(pa.table(columns), ra="ra", dec="dec").map_partitions(copies).save(Path(path, name))


def streamed(reader: pa.RecordBatchReader) -> int:
    return sum(len(batch) for batch in reader)


def pairs(db: acid.Connection) -> acid.Catalog:
    return db.open("stars").crossmatch(db.open("ir"), radius=ONE)


JOBS: dict[str, Callable[[acid.Connection, str], int]] = {
    "match": lambda db, _: streamed(pairs(db).stream()),
    "join": lambda db, _: streamed(db.sql.stream(f"SELECT * {JOIN}")),
    "aggregate": lambda db, _: streamed(db.sql.stream("SELECT source_id, AVG(ruwe) FROM stars GROUP BY source_id")),
    "window": lambda db, _: streamed(
        db.sql.stream("SELECT mag - MEDIAN(mag) OVER (PARTITION BY object_id) FROM epochs")
    ),
    "save": lambda db, scratch: pairs(db).save(Path(scratch, "pairs")).count(),
}


def one_job(survey: str, gb: str, name: str) -> None:
    peaks: dict[int, int] = {}
    client = psutil.Process()

    def watch() -> None:
        while True:
            with suppress(psutil.Error):
                for process in (client, *(worker for parent in client.children() for worker in parent.children())):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    settings = {"workers": 2, "threads": 1, "mem_per_worker_gb": float(gb), "progress": False}
    with acid.Connection(survey, **settings) as db, tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        rows = JOBS[name](db, scratch)
        seconds, workers = time.perf_counter() - start, [peak for pid, peak in peaks.items() if pid != client.pid]
    print(f"{name:10}{rows:14,}{seconds:9.1f}{max(workers) / 1e9:11.2f}{peaks[client.pid] / 1e9:11.2f}{len(workers):9}")


def memory(survey: str, gb: str, *names: str) -> None:
    print(f"{'job':10}{'rows':>14}{'seconds':>9}{'worker GB':>11}{'client GB':>11}{'workers':>9}", flush=True)
    for name in names or JOBS:
        subprocess.run([sys.executable, __file__, "one", survey, gb, name], check=False)


if __name__ == "__main__":
    {"planning": lambda scratch: planning(Path(scratch)), "survey": survey, "memory": memory, "one": one_job}[
        sys.argv[1]
    ](*sys.argv[2:])
