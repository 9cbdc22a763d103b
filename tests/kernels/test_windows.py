"""Windows with no PARTITION BY give DuckDB's values, where no task has room for all the rows."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import acid
from acid.kernels.window import running, sliding
from acid.tuning import Tuning
from tests import oracle, skies

ROWS = 1200
RNG = np.random.default_rng(16)
TABLE = pa.table(
    {
        "id": np.arange(ROWS),
        "mjd": pa.array(RNG.integers(800, size=ROWS) / 4, mask=RNG.random(ROWS) < 0.02),
        "night": RNG.integers(4, size=ROWS),
        "mag": pa.array(RNG.normal(18, 1, ROWS), mask=RNG.random(ROWS) < 0.1),
        "field": pa.array(
            np.where(RNG.random(ROWS) < 0.4, 7, RNG.integers(300, size=ROWS)), mask=RNG.random(ROWS) < 0.5
        ),
    }
)


@pytest.fixture(scope="module")
def small():
    with acid.Connection([], workers=2, progress=False) as db:
        db.session.engine.execution_type = oracle.InThisThread
        db.register_catalog("t", TABLE)
        yield skies.shrink(db, 20_000, task_bytes=25_000, tuning=Tuning(outline_segments=32))


@pytest.mark.parametrize(
    "windows",
    [
        "MEDIAN(mag) OVER (), QUANTILE_CONT(mag, 0.31) OVER (), QUANTILE_DISC(field, 0.9) OVER (), MAD(mag) OVER ()",
        "MODE(field) OVER (), COUNT(DISTINCT field) OVER (), MEDIAN(CASE WHEN id < 0 THEN mag END) OVER ()",
        "COUNT(DISTINCT field) OVER (ORDER BY mjd), COUNT(DISTINCT night) OVER (ORDER BY mjd {to_the_end})",
        "AVG(mag) OVER (ORDER BY mjd {far}), COUNT(*) OVER (ORDER BY mjd RANGE 0.5 PRECEDING)",
        "MEDIAN(mag) OVER (ORDER BY mjd DESC {near}), COUNT(DISTINCT field) OVER (ORDER BY mjd DESC {near})",
        "SUM(mag) OVER (ORDER BY night RANGE 1 PRECEDING), LAST_VALUE(night) OVER (ORDER BY night {near})",
        "LAG(id, 700) OVER (ORDER BY mjd, id), MIN(mag) OVER (ORDER BY mjd, id ROWS 500 PRECEDING)",
        "MEDIAN(mag) OVER (ORDER BY night), QUANTILE_DISC(CAST(field AS VARCHAR), 0.2) OVER (ORDER BY night)",
        "QUANTILE_CONT(mag, 0.9) OVER (ORDER BY mjd {to_the_end}), MAD(mag) OVER (ORDER BY mjd {to_the_end})",
        "MAD(mjd) OVER (ORDER BY mjd, id ROWS BETWEEN UNBOUNDED PRECEDING AND 30 PRECEDING)",
    ],
)
def test_a_window_over_more_rows_than_a_task_holds(small, windows):
    windows = windows.format(
        to_the_end="RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
        far="RANGE BETWEEN 120 PRECEDING AND 3 PRECEDING",
        near="RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING",
    )
    query = f"SELECT id, {windows} FROM t ORDER BY id"
    expected = duckdb.from_arrow(TABLE).query("t", query).fetchall()
    oracle.assert_same_rows(oracle.rows_of(small.sql(query)), expected, ordered=True)


def test_a_median_of_a_frame_that_no_task_holds_is_refused_and_the_hint_works(small):
    query = "SELECT MEDIAN(mag) OVER (ORDER BY id {}) FROM t"
    with pytest.raises(acid.ExecutionError, match="shorter frame"):
        small.sql(query.format("RANGE 1100 PRECEDING"))
    assert len(small.sql(query.format("ROWS 10 PRECEDING"))) == ROWS


def test_a_running_list_is_spread_or_refused_and_the_hint_works(small):
    query = "SELECT LIST(id) OVER (ORDER BY id ROWS {} PRECEDING) AS ids FROM t WHERE id % {} = 0 ORDER BY id"
    with pytest.raises(acid.ExecutionError, match="shorter frame"):
        small.sql(query.format("UNBOUNDED", 1))
    assert len(small.sql(query.format(2, 1))) == ROWS
    few = query.format("UNBOUNDED", 30)
    assert "Exchange by range" in small.sql.explain(few)
    assert small.sql(few)["ids"].to_pylist() == [list(range(0, last + 1, 30)) for last in range(0, ROWS, 30)]


@pytest.mark.parametrize("frame", ["UNBOUNDED PRECEDING AND CURRENT ROW", "1 FOLLOWING AND UNBOUNDED FOLLOWING"])
def test_a_running_mode_is_the_lowest_of_the_commonest(small, frame):
    query = f"SELECT MODE(NULLIF(field, 7)) OVER (ORDER BY id ROWS BETWEEN {frame}) AS mode FROM t ORDER BY id"
    fields = TABLE["field"].fill_null(7).to_numpy()
    frames = (fields[: row + 1] if frame.startswith("UNBOUNDED") else fields[row + 1 :] for row in range(ROWS))
    counts = (np.bincount(values[values != 7]) for values in frames)
    assert small.sql(query)["mode"].to_pylist() == [count.argmax() if len(count) else None for count in counts]


@pytest.mark.parametrize("value", ["mag", "id", "id * (1 - 2 * (id % 2))", "IF(id % 7 = 6, 1e308 * 10, mag)"])
def test_no_task_of_a_running_median_or_mad_gets_most_of_the_values(small, monkeypatch, value):
    query = f"SELECT MEDIAN({value}) OVER w, MAD({value}) OVER w FROM t WINDOW w AS (ORDER BY id) ORDER BY id"
    held, sent, by_rank, tallies = [], [], sliding.by_rank, running.tallies
    monkeypatch.setattr(sliding, "by_rank", lambda *args: held.append(len(args[1])) or by_rank(*args))
    monkeypatch.setattr(running, "tallies", lambda *args: sent.append(tallies(*args)) or sent[-1])
    expected = duckdb.from_arrow(TABLE).query("t", query).fetchall()
    oracle.assert_same_rows(oracle.rows_of(small.sql(query)), expected, ordered=True)
    assert len(held) > 10 and max(*held, *map(len, sent)) < 0.7 * ROWS
