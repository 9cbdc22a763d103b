"""Time queries that are mostly opening files, on the workers that acid chooses and on threads.

    python tiny_files.py SCRATCH [--files 100000] [--workers 2]

Each time is that of the first query of a connection, so it includes starting any worker processes.
"""

import argparse
import math
from dataclasses import replace
from itertools import product
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from scale import timed, write_metadata

import acid
from acid.tuning import Tuning

ORDER, ROWS = 7, 100


def write(path, files):
    """Every file has the same rows, which a query that ignores positions cannot tell."""
    rows = pa.table({"id": range(ROWS), "ra": [0.0] * ROWS, "dec": [0.0] * ROWS})
    write_metadata(path, ORDER, files, like=pa.concat_tables([rows] * files))
    pq.write_table(rows, sink := pa.BufferOutputStream())
    stored = sink.getvalue().to_pybytes()
    for pixel in range(files):
        folder = path / f"dataset/Norder={ORDER}/Dir={pixel // 10_000 * 10_000}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"Npix={pixel}.parquet").write_bytes(stored)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    if not (path := args.scratch.resolve() / f"tiny_{args.files}").exists():
        write(path, args.files)
    jobs = {
        "max": lambda rows: rows.max("id"),
        "median": lambda rows: rows.median("id"),
        "join": lambda rows: rows.join(rows.where("id = 1").select("id + 100 AS id"), on="id").count(),
        "save": lambda rows: rows.where("id = 1").save(args.scratch / "saved", overwrite=True),
    }
    tunings = {"chosen": Tuning(), "threads": Tuning(process_start_seconds=math.inf)}
    for (job, run), (name, tuning) in product(jobs.items(), tunings.items()):
        with acid.Connection([], workers=args.workers, progress=False) as db:
            engine = db.session.engine
            engine.resources = replace(engine.resources, tuning=tuning)
            seconds = timed(lambda run=run: run(db.open(path)))
            workers = "threads" if engine._embedded.shared_memory else "processes"
            print(f"{job:8}{name:8}{seconds:6.1f} s, on {workers}", flush=True)


if __name__ == "__main__":
    main()
