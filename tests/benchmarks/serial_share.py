"""Measure what limits each job of the race on many cores, with one worker thread.

    python -m tests.benchmarks.serial_share SURVEY [--jobs match cone] [--stacks DIR]

`GIL` is the share of the CPU time for which the GIL is held, by py-spy. It limits threads. `serial` is the share spent
outside the worker's thread, on planning, scheduling and assembling the result. It limits processes too. The speed-ups
over one core follow from Amdahl's law, and are estimates.
"""

import argparse
import os
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import psutil

from acid.runtime.clusters.cluster import THREAD_NAME
from tests.benchmarks import jobs

RATE, SECONDS = 200, 3


def cpu_outside_tasks():
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    threads = [thread for thread in psutil.Process().threads() if thread.id in names]
    serial = [thread for thread in threads if names[thread.id] in ("MainThread", f"{THREAD_NAME}-loop")]
    return sum(thread.user_time + thread.system_time for thread in serial)


def shares(job, stacks):
    job()
    options = f"--gil --nonblocking --threads --format raw --rate {RATE} --duration {SECONDS} --pid {os.getpid()}"
    spy = subprocess.Popen(["py-spy", "record", *options.split(), "--output", stacks], stdout=subprocess.DEVNULL)
    start, cpu, serial = time.perf_counter(), time.process_time(), cpu_outside_tasks()
    while spy.poll() is None:
        job()
    wall, cpu, serial = time.perf_counter() - start, time.process_time() - cpu, cpu_outside_tasks() - serial
    held = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines()) / (RATE * SECONDS)
    return held * wall / max(cpu, wall), serial / cpu


def speed_up(share, cores):
    return 1 / (share + (1 - share) / cores)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("survey", type=Path)
    parser.add_argument("--jobs", nargs="+", default=list(jobs.CHECKED_COLUMN))
    parser.add_argument("--stacks", type=Path, help="keep py-spy's samples here")
    args = parser.parse_args()
    jobs.WORKERS = 1
    with tempfile.TemporaryDirectory() as scratch:
        known = jobs.acid_jobs(args.survey.resolve(), Path(scratch))
        print(f"{'job':16}{'GIL':>6}{'serial':>8}{'12 threads':>12}{'128 processes':>15}")
        for name in args.jobs:
            gil, serial = shares(known[name], (args.stacks or Path(scratch)) / f"{name}.txt")
            threads = min(1 / gil, speed_up(serial, 12))
            print(f"{name:16}{gil:6.0%}{serial:8.0%}{threads:11.1f}x{speed_up(serial, 128):14.1f}x", flush=True)


if __name__ == "__main__":
    main()
