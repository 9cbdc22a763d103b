"""Requests, bytes and time to read two columns of a survey's `stars` over HTTP, beside LSDB.

Run it from the checkout: python -m tests.benchmarks.remote SURVEY --lsdb PYTHON
"""

import argparse
import subprocess
import sys

from tests.servers import http_server

# Each is timed in a fresh process, on two threads, after its imports; acid's time includes starting its cluster.
ENGINES = {
    "acid": (
        "import acid; acid.init([], workers=2)",
        "acid.open(url).select('ra, dec').to_pandas()",
    ),
    "LSDB": (
        "import dask, lsdb; dask.config.set(scheduler='threads', num_workers=2)",
        "lsdb.open_catalog(url, columns=['ra', 'dec']).compute()",
    ),
}
SCRIPT = """import sys, time; {}
url, start = sys.argv[1], time.perf_counter()
rows = {}
print(time.perf_counter() - start, len(rows), rows["dec"].sum())"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey")
    parser.add_argument("--lsdb", default=sys.executable, help="a Python that has LSDB")
    parser.add_argument("--latency", type=float, default=0.05, help="seconds added to each request")
    given = parser.parse_args()
    for name, python in (("acid", sys.executable), ("LSDB", given.lsdb)):
        with http_server(given.survey, queries=True, listing=True, latency=given.latency) as server:
            command = [python, "-c", SCRIPT.format(*ENGINES[name]), f"{server.url}/stars"]
            seconds, rows, total = map(float, subprocess.check_output(command).split()[-3:])
        megabytes = sum(request.sent for request in server.requests) / 1e6
        print(
            f"{name}: {len(server.requests):,} requests, {megabytes:.1f} MB, {seconds:.1f} s; "
            f"{rows:,.0f} rows whose dec sums to {total:.6g}",
            flush=True,
        )


if __name__ == "__main__":
    main()
