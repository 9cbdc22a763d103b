"""What an append costs beside a full save, and how long a large save takes to reach its first task.

python -m tests.benchmarks.saves append CATALOG [INDEX_COLUMN]
python -m tests.benchmarks.saves planning [PARTITIONS]
"""

import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import astropy.units as u
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import acid


@contextmanager
def timed(what):
    """The workers are threads of this process, so its CPU time is all of it."""
    cpu, wall = time.process_time(), time.perf_counter()
    yield (times := [])
    times += time.perf_counter() - wall, time.process_time() - cpu
    print(f"{what:<46}{times[0]:7.2f} s{times[1]:7.2f} s of CPU", flush=True)


def field(source, rows, seed):
    """Return so many rows from round a random one."""
    centre, radius = source.select("ra, dec").sample(n=1, seed=seed).to_pylist()[0], 0.1 * u.deg
    while True:
        with acid.in_cone((centre["ra"], centre["dec"]), radius=radius):
            night = source.to_arrow()
        if len(night) >= rows:
            return acid.open(night[:rows], ra="ra", dec="dec")
        radius *= 1.3


def append(scratch, path, index=None):
    source = acid.open(path)
    total, out, shares = source.count(), scratch / "out", []
    nights = [field(source, total // 100, seed) for seed in range(5)]
    nights[0].save(scratch / "warm", index=index).save(scratch / "warm", append=True)
    with timed(f"save of {total:,} rows") as whole:
        source.save(out, index=index)
    for night in nights:
        with timed(f"append of {total // 100:,} rows in one field") as times:
            night.save(out, append=True)
        shares.append(np.divide(times, whole))
    for name, (wall, cpu) in {"median": np.median(shares, axis=0), "worst": np.max(shares, axis=0)}.items():
        print(f"the {name} append takes {wall:.1%} of the save's time, and {cpu:.1%} of its CPU")


def planning(scratch, partitions="300000"):
    """The catalog's files are empty: planning goes by their sizes and times, and no task runs."""
    count, root = int(partitions), scratch / "wide"
    for pixel in range(count):
        folder = root / f"dataset/Norder=8/Dir={pixel // 10000 * 10000}"
        if not pixel % 10000:
            folder.mkdir(parents=True)
        open(f"{folder}/Npix={pixel}.parquet", "w").close()
    pq.write_metadata(
        pa.schema({"_healpix_29": pa.int64(), "ra": pa.float64(), "dec": pa.float64()}),
        root / "dataset/_common_metadata",
    )
    (root / "partition_info.csv").write_text("Norder,Npix\n" + "".join(f"8,{n}\n" for n in range(count)))
    about = (
        f"obs_collection=wide\ndataproduct_type=object\nhats_nrows={count * 10**7}\nhats_col_ra=ra\nhats_col_dec=dec"
    )
    (root / "hats.properties").write_text(about)
    acid.open(pa.table({"ra": [1.0], "dec": [1.0]}), ra="ra", dec="dec").save(scratch / "warm")
    rows = acid.open(root)
    first_submission = mock.patch("distributed.Client.get", side_effect=KeyboardInterrupt)
    with timed(f"planning a save of {count:,} partitions"), first_submission as get, suppress(KeyboardInterrupt):
        rows.save(scratch / "out")
    print(f"{len(get.call_args.args[0])} tasks go to the scheduler at a time")


if __name__ == "__main__":
    acid.init([], workers=2)
    with tempfile.TemporaryDirectory() as directory:
        {"append": append, "planning": planning}[sys.argv[1]](Path(directory), *sys.argv[2:])
