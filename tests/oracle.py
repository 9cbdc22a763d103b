"""A small survey with awkward values, the ways to tile and run it, and DuckDB to judge the answers."""

import math
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import dask
import duckdb
import numpy as np
import pyarrow as pa

import acid
from acid.runtime.execution import Execution
from acid.runtime.graph import Graph
from acid.tuning import Tuning
from tests import skies

FIRST_ID = 2**62
NAN, INF = math.nan, math.inf
WORDS = ["", "a", "A", "ab", " ab ", "abc", "a%c", "a_c", "b\\c", "Vega", "véga", "007", "it's", None]


def _pick(rng, choices, count, dtype=None):
    return pa.array([choices[place] for place in rng.integers(len(choices), size=count)], dtype)


@cache
def survey():
    """`obj` has counterparts in `ir`, and detections in `det`: most of those nearby, some anywhere."""
    rng = np.random.default_rng(11)
    ra, dec = skies.whole_sky(rng, 240)
    ra[:6], dec[:6] = [0, 45, 90, 359.9999, 10, 200], [0, 0, 30, 60, 89.9999, -89.9999]  # on pixel edges
    tenths = [round(14 + step / 10, 1) for step in range(40)]
    obj = skies.points(
        ra,
        dec,
        FIRST_ID,
        mag=_pick(rng, [*tenths, *[NAN, None] * 3], 240, pa.float32()),
        flux=_pick(rng, [-2.5, -1.0, 0.0, 0.25, 0.5, 1.0, 1.5, 2.5, 7.0, 100.125, NAN, None], 240),
        flags=_pick(rng, [0, 1, 2, 16, 17, 127, -1, -128, None], 240, pa.int8()),
        kind=pa.array(rng.integers(5, size=240), pa.int32()),
        big=_pick(rng, [0, 3, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, None], 240, pa.uint64()),
        name=_pick(rng, WORDS, 240),
        band=_pick(rng, ["g", "r", "i", None], 240).dictionary_encode(),
        good=_pick(rng, [True, False, None], 240),
    )
    near = np.concatenate([np.repeat(np.arange(6), 4), rng.integers(200, size=236)])
    ir = skies.points(
        *skies.scattered(rng, ra[near], dec[near], 1.5),
        jmag=_pick(rng, [*tenths, NAN, None], 260),
        kind=_pick(rng, [0, 1, 2, 7, None], 260, pa.uint8()),
        name=_pick(rng, WORDS, 260, pa.large_string()),
    )
    owner = np.concatenate([np.repeat(np.arange(6), 6), rng.integers(180, size=464)])
    place = np.where(rng.random(500) < 0.8, owner, rng.integers(240, size=500))
    det = skies.points(
        *skies.scattered(rng, ra[place], dec[place], 2),
        obj_id=pa.array(FIRST_ID + owner, mask=rng.random(500) < 0.03),
        mjd=59000 + rng.permutation(500) / 4,
        mag=_pick(rng, [*tenths, NAN, None], 500, pa.float32()),
        band=_pick(rng, ["g", "r", "z", None], 500),
        kind=_pick(rng, [0, 1, 2, 3, None], 500, pa.int16()),
    )
    return {"obj": obj, "ir": ir, "det": det}


class Layout(NamedTuple):
    tilings: dict  # for each catalog, the arguments of `write_catalog`
    limits: dict | None = None  # those of `shrink`


# With these thresholds, a few hundred rows take the paths that are meant for millions.
SHRUNK = Tuning(
    small_file_rows=0,
    mapped_bytes=1,
    selective_rows=0,
    sparse_share=0.9,
    skipping_share=0.9,
    large_dictionary_bytes=0,
    dictionary_value_bytes=100,
    prefilter_ratio=0.5,
    crowd_pairs=0,
    kd_tree_pairs_per_row=0,
    kd_tree_pairs=0,
    first_table_bits=2,
    cached_table_bits=4,
    sorted_groups=3,
    bracket_rows=0,
    bracket_samples=10,
    bracket_share=10,
    short_frame_rows=1,
    outline_segments=3,
    top_k_sample_ratio=2,
    page_rows=1,
    top_k_filter_ratio=2,
    late_materialization_ratio=1.5,
    shuffle_fan=3,
)
_COARSE = {"order": 0}
_PAGED = {"order": 0, "compression": "zstd", "data_page_size": 1, "write_batch_size": 4, "write_page_index": True}
LAYOUTS = {
    # One partition, and joins by broadcast.
    "whole": Layout({"obj": _COARSE, "ir": {"order": 0, "margins": [10]}, "det": _COARSE}),
    # Tilings that differ, with small row groups, no margin, and joins by a summary of the keys.
    "mixed": Layout(
        {"obj": {"per_file": 22, "row_group_size": 7}, "ir": _COARSE, "det": {"order": 0, "indexed": False}},
        {"partition_bytes": 8_000},
    ),
    # More partitions than one level of a shuffle takes, and too little memory to keep rows between two passes.
    "fine": Layout(
        {"obj": {"order": 1}, "ir": {"order": 1, "margins": [3]}, "det": {"order": 1}},
        {"partition_bytes": 2_000, "memory_bytes": 1},
    ),
    # Files of many pages, and every fast path.
    "tuned": Layout({"obj": _PAGED, "ir": _PAGED, "det": _PAGED}, {"partition_bytes": 6_000, "tuning": SHRUNK}),
}


class InThisThread(Execution):
    """This runs the same tasks with no cluster, since a scheduler takes ten times as long as these tiny ones."""

    def run(self, stage, **_):
        graph = Graph(stage, self.resources.tuning, fuse=True)
        yield from dask.get(dict(graph.high_level()), graph.outputs)


def connect(root, layout, *, optimize=True, cluster=False):
    """A connection to the survey in one of the layouts, which is written under `root` at first use."""
    tilings, limits = LAYOUTS[layout]
    if not (root / layout).exists():
        for name, table in survey().items():
            skies.write_catalog(root / layout / name, table, **tilings[name])
    db = acid.Connection(root / layout, workers=2, progress=False)
    if limits:
        skies.shrink(db, **limits)
    if not optimize:
        db.session.engine.optimize = lambda plan: plan
    if not cluster:
        db.session.engine.execution_type = InThisThread
    return db


# DuckDB ranks NaN above every number, and raises outside a function's domain.
_MACROS = """
    SET order_by_non_integer_literal = true;
    CREATE MACRO known(x) AS CASE WHEN NOT isnan(x) THEN x END;
    CREATE MACRO unless_nan(x, y, verdict, otherwise) AS
        CASE WHEN x IS NULL OR y IS NULL THEN NULL WHEN isnan(x) OR isnan(y) THEN otherwise ELSE verdict END;
    CREATE MACRO arcsec(ra1, dec1, ra2, dec2) AS 7200 * degrees(asin(sqrt(least(1,
        sin(radians(dec1 - dec2) / 2) ** 2
        + cos(radians(dec1)) * cos(radians(dec2)) * sin(radians(ra1 - ra2) / 2) ** 2))));
    CREATE TABLE pairs AS
        SELECT *, row_number() OVER (PARTITION BY obj_id ORDER BY d) AS place
        FROM (SELECT obj.id AS obj_id, ir.id AS ir_id, arcsec(obj.ra, obj.dec, ir.ra, ir.dec) AS d FROM obj, ir)
        WHERE d <= 10;
"""


@cache
def _duckdb():
    judge = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    for name, table in survey().items():
        judge.from_arrow(table).create(name)
    judge.execute(_MACROS)
    return judge


def expected(sql):
    """DuckDB's rows. Its table `pairs` has every `obj` and `ir` within 10 arcsec, with distance and rank."""
    return _duckdb().execute(sql).fetchall()


def rows_of(result):
    return list(zip(*(column.to_pylist() for column in result.to_arrow().columns), strict=True))


def _same(one, other):
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if all(isinstance(value, int | float | Decimal) for value in (one, other)) and float in (type(one), type(other)):
        return math.isclose(one, other, rel_tol=1e-7, abs_tol=1e-7) or (one != one and other != other)
    return one == other


def _rank(value):
    if isinstance(value, list | tuple):
        return 2, [_rank(item) for item in value]
    if value is None or value != value:
        return 0, value is None
    return 1, float(f"{value:.5g}") if isinstance(value, float | Decimal) else value


def assert_same_rows(found, wanted, *, ordered=False):
    """Integers and text must be equal, and floats close."""
    assert len(found) == len(wanted), f"{len(found)} rows, not {len(wanted)}"
    if not ordered:
        found, wanted = sorted(found, key=_rank), sorted(wanted, key=_rank)
    wrong = [pair for pair in zip(found, wanted, strict=True) if not _same(*pair)]
    if wrong and not ordered:  # floats that are close may have sorted apart
        spare = [row for _, row in wrong]
        for row, _ in wrong:
            twin = next((other for other in spare if _same(row, other)), None)
            assert twin is not None, f"{row} is not among the expected rows, such as {spare[:3]}"
            spare.remove(twin)
    else:
        assert not wrong, "found {}, not {}".format(*wrong[0])
