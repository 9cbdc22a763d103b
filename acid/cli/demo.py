"""`acid demo`: write the demo sky, and crossmatch it."""

import shlex
import tempfile
import time
from contextlib import nullcontext

from acid.api.connection import Connection
from acid.cli import demo_sky

QUERY = """\
SELECT s.source_id, s.phot_g_mean_mag AS g, i.k_m AS k, XMATCH_DISTANCE(i) AS arcsec
FROM stars AS s
JOIN ir AS i ON XMATCH(radius_arcsec => 1.0)
WHERE s.phot_g_mean_mag < 18"""


def run(db: Connection, directory: str | None) -> None:
    with nullcontext(directory) if directory else tempfile.TemporaryDirectory(prefix="acid-demo-") as home:
        print(f"Writing a synthetic sky to {home} ...", flush=True)
        demo_sky.write(home, db)
        print(f"\nThe query:\n\n{QUERY}\n\nIts plan:\n\n{db.sql.explain(QUERY)}\n", flush=True)
        start = time.perf_counter()
        result = db.sql.query(QUERY)
        seconds = time.perf_counter() - start
        print(f"Its first rows:\n\n{result}\n")
        print(
            f"{len(result):,} matches in {seconds:.2f} s. The first match after installing also compiles the matcher."
        )
    if directory:
        print(f'Next: acid query --db {shlex.quote(directory)} "SELECT * FROM stars LIMIT 5"')
    else:
        print("The sky has been removed. To keep it and query it, run: acid demo DIR")
