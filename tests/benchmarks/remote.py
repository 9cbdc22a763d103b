"""Seconds, bytes and requests for queries of a survey on a loopback server.

    python -m tests.benchmarks.remote SURVEY [--latency 0.05] [--s3] [--processes] [--jobs cone]

SURVEY is from make_sky.py. Each job runs in a new process, and is timed from opening the catalog, after the workers
have started. `twice` is the part of the Parquet bytes that was sent more than once, and `explain` is acid's estimate.
With --s3 the server is moto, which has no added latency and counts nothing.
"""

import argparse
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.servers import http_server, s3_server

JOBS = {
    "one_target": "near(1)",
    "100_targets": "near(100)",
    "10000_targets": "near(10_000)",
    "cone": "stars()",
    "two_columns": "stars().select('source_id, parallax')",
    "match": "catalog('ir').crossmatch(stars(), radius=1 * u.arcsec).select('pts_key, source_id')",
    "match_no_margin": "catalog('ir').crossmatch(stars(), radius=20 * u.arcsec).select('pts_key, source_id, pmra')",
    "self_match": "stars().crossmatch(stars(), radius=1 * u.arcsec).select('source_id, pmra')",
    "top_k": "stars().sort('parallax').limit(10)",
    "text": "catalog('epochs').where(\"band = 'r'\").select('object_id, band')",
}
PROGRAM = """
import contextlib, sys, time, acid, astropy.units as u, pyarrow.csv
url, survey, endpoint, processes = sys.argv[1:]
acid.init(survey, workers=2, **({{"threads": 1}} if processes else {{}}))
acid.configure(progress=False)
targets = pyarrow.csv.read_csv(survey + "/targets.csv")
options = {{"storage_options": {{"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}}}} if endpoint else {{}}
catalog = lambda name: acid.open(f"{{url}}/{{name}}", alias=f"remote_{{name}}", **options)
stars = lambda: catalog("stars")
near = lambda count: acid.open(targets[:count], ra="RA", dec="DEC").crossmatch(stars(), radius=1 * u.arcsec)
acid.open(targets[:9], ra="RA", dec="DEC").crossmatch(acid.open("ir"), radius=1 * u.arcsec).to_arrow()
centre = targets["RA"][0].as_py(), targets["DEC"][0].as_py()
with acid.in_cone(centre, radius=10 * u.arcmin) if {cone} else contextlib.nullcontext():
    start = time.perf_counter()
    count = (rows := {job}).to_arrow().num_rows
    print("RESULT", time.perf_counter() - start, count, flush=True)
    print(rows.explain())
"""


def run(job, given, endpoint):
    program = PROGRAM.format(job=JOBS[job], cone=job == "cone")
    with http_server(given.survey, listing=True, latency=given.latency) as server:
        arguments = ["s3://private" if endpoint else server.url, given.survey, endpoint, "yes" * given.processes]
        with subprocess.Popen([sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, text=True) as child:
            result = next((line for line in child.stdout if line.startswith("RESULT")), "RESULT nan 0")
            requests, twice = list(server.requests), server.repeated_bytes()
            estimate = " + ".join(re.findall(r"to fetch: (.+)", child.stdout.read()))
    _, seconds, rows = result.split()
    line = f"{float(seconds):8.2f} s{sum(each.sent for each in requests) / 1e6:8.1f} MB{len(requests):6} requests"
    return f"{line}{int(rows):10,} rows{twice / 1e6:6.2f} MB twice  {estimate}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("survey", type=os.path.abspath)
    parser.add_argument("--latency", type=float, default=0.05, help="seconds added to each request")
    parser.add_argument("--s3", action="store_true")
    parser.add_argument("--processes", action="store_true", help="run acid's tasks in worker processes")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    given = parser.parse_args()
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with ExitStack() as stack:
        endpoint = stack.enter_context(s3_server(Path(given.survey))) if given.s3 else ""
        for job in given.jobs:
            print(f"{job:15}{run(job, given, endpoint)}", flush=True)


if __name__ == "__main__":
    main()
