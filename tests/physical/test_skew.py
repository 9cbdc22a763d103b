"""Rows that share one key or one position are spread over tasks, or refused with a hint that works."""

from collections import Counter

import astropy.units as u
import duckdb
import numpy as np
import pyarrow as pa
import pytest

import acid
from acid.kernels.window import unpartitioned
from tests import oracle, skies

ROWS = 1500
RNG = np.random.default_rng(31)
TABLE = skies.points(
    *skies.whole_sky(RNG, ROWS),
    key=np.where(np.arange(ROWS) < 1300, -1, RNG.integers(ROWS, size=ROWS)),
    band=pa.array(RNG.choice(["g", "r"], ROWS, p=[0.9, 0.1]), mask=RNG.random(ROWS) < 0.05),
)
ARCSEC = 1 * u.arcsec


@pytest.fixture(scope="module")
def small():
    with acid.Connection([], workers=2, progress=False) as db:
        db.session.engine.execution_type = oracle.InThisThread
        db.register_catalog("t", TABLE)
        yield skies.shrink(db, 16_000, task_bytes=16_000)


def check(db, query):
    oracle.assert_same_rows(oracle.rows_of(db.sql(query)), duckdb.from_arrow(TABLE).query("t", query).fetchall())


@pytest.mark.parametrize("operation", ["INTERSECT", "EXCEPT"])
def test_a_set_operation_counts_more_copies_of_a_row_than_a_task_holds(small, operation):
    check(small, f"SELECT band FROM t {operation} ALL SELECT band FROM t WHERE id % 3 > 0")


def test_an_outer_join_on_a_sentinel_is_refused_and_the_hint_works(small):
    query = "SELECT a.id, b.id FROM t a FULL JOIN t b ON {} = b.id"
    with pytest.raises(acid.ExecutionError, match="NULLIF"):
        small.sql(query.format("a.key"))
    check(small, query.format("NULLIF(a.key, -1)"))


def test_a_median_of_more_rows_than_a_task_holds_is_refused_and_the_hint_works(small):
    with pytest.raises(acid.ExecutionError, match=r"OVER \(\) FROM t LIMIT 1"):
        small.sql("SELECT MEDIAN(ra + dec) FROM t")
    check(small, "SELECT MEDIAN(ra + dec) OVER () FROM t LIMIT 1")


def test_a_join_moves_no_row_for_a_null_key(small):
    check(small, "SELECT a.id, b.id FROM t a LEFT JOIN t b ON NULLIF(a.key, -1) = NULLIF(b.key, -1)")


def test_rows_at_a_sentinel_position_are_refused_and_the_hint_works(small):
    rows = small.open("t").select("id", ra="IF(key < 0, 0, ra)", dec="IF(key < 0, 0, dec)")
    partners = small.open(TABLE.select(["id", "ra", "dec"])[::10], ra="ra", dec="dec")
    with pytest.raises(acid.ExecutionError, match="NULLIF"):
        rows.with_position(ra="ra", dec="dec").crossmatch(partners, radius=ARCSEC).count()
    pairs = rows.with_position(ra="NULLIF(ra, 0)", dec="dec").crossmatch(partners, radius=ARCSEC, how="left")
    expected = [(id, id if id >= 1300 and id % 10 == 0 else None) for id in range(ROWS)]
    oracle.assert_same_rows(oracle.rows_of(pairs.select("id", pairs.columns[3])), expected)


def test_rows_that_a_function_multiplies_are_ranked_in_as_many_tasks_as_made_them(small, monkeypatch):
    held, window = [], unpartitioned.window
    monkeypatch.setattr(unpartitioned, "window", lambda table, *args: held.append(len(table)) or window(table, *args))
    many = small.open("t").map_partitions(lambda table: {"id": np.repeat(table["id"], 5)}, schema={"id": "int64"})
    ranks = many.select("RANK() OVER (ORDER BY id) AS place").to_arrow()["place"].to_pylist()
    assert Counter(ranks) == dict.fromkeys(range(1, 5 * ROWS, 5), 5)
    assert max(held) < ROWS / 2


@pytest.mark.parametrize(("sizes", "is_cut"), [((3000, 3000, 1000, 1000), False), ((3000, 3000, 3000), True)])
def test_files_are_cut_for_a_function_only_if_they_would_leave_a_thread_idle(db, tmp_path, sizes, is_cut):
    rng = np.random.default_rng(2)
    ra = np.repeat(45 + 90 * np.arange(len(sizes)), sizes) + rng.uniform(-5, 5, sum(sizes))
    rows = db.open(skies.write_catalog(tmp_path / "files", skies.points(ra, rng.uniform(40, 50, len(ra)))))
    graph = rows.with_columns("same", lambda ids: ids, columns=["id"], schema="int64").graph()
    assert (len(graph.layers[list(graph.layers)[-1]]) > len(sizes)) == is_cut
