"""A sort that is cut into ranges, and a top-K that reads its key first, give DuckDB's rows in DuckDB's order."""

from collections import Counter

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import acid
from acid.kernels.scan import extremes, read
from acid.tuning import Tuning
from tests.skies import points, shrink, whole_sky, write_catalog

ROWS = 6000
KEYS = ["single", "double", "whole", "huge", "word", "same", "missing"]


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    rng = np.random.default_rng(8)

    def some(values):
        return pa.array(values, mask=rng.random(ROWS) < 0.1)

    odd = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1.5], ROWS)
    real = np.where(rng.random(ROWS) < 0.3, odd, rng.normal(size=ROWS))
    columns = {
        "single": some(real.astype(np.float32)),
        "double": some(real),
        "whole": some(rng.integers(-20, 20, ROWS)),
        "huge": rng.integers(0, 2**64, ROWS, np.uint64),
        "word": some(rng.integers(0, 900, ROWS).astype(str)),
        "same": np.ones(ROWS),
        "missing": pa.nulls(ROWS, pa.float32()),
    }
    table, root = points(*whole_sky(rng, ROWS), **columns), tmp_path_factory.mktemp("sorting")
    write_catalog(root / "t", table, row_group_size=150)
    with acid.Connection(root, workers=2, progress=False) as db:
        yield shrink(db, 2**18), table


def expected(table, key, direction, where="TRUE"):
    """DuckDB ranks NaN above every number, where acid puts it last."""
    last = f"isnan({key}), " if pa.types.is_floating(table[key].type) else ""
    return (
        duckdb.from_arrow(table).filter(where).order(f"{last}{key} {direction} NULLS LAST, id").to_arrow_table()["id"]
    )


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
@pytest.mark.parametrize("key", KEYS)
def test_a_sort_in_ranges(sky, key, direction):
    db, table = sky
    query = f"SELECT * FROM t ORDER BY {key} {direction}, id"
    assert "ranges by" in db.sql.explain(query)
    assert db.sql(query).to_arrow()["id"].equals(expected(table, key, direction))


def test_a_sort_in_ranges_of_few_rows_or_none(sky):
    db, table = sky
    for where in ("id < 3", "whole > 99"):
        found = db.sql(f"SELECT * FROM t WHERE {where} ORDER BY word DESC, id").to_arrow()["id"]
        assert found.equals(expected(table, "word", "DESC", where))


def test_rows_from_the_middle_of_a_sort_in_ranges(sky):
    db, table = sky
    found = db.sql("SELECT * FROM t ORDER BY huge OFFSET 2500").to_arrow()["id"]
    assert found.equals(expected(table, "huge", "ASC")[2500:])


@pytest.mark.parametrize(("direction", "count", "where"), [("ASC", 7, "TRUE"), ("DESC", 900, "id % 6 = 0")])
@pytest.mark.parametrize("key", [key for key in KEYS if key != "word"])
def test_the_top_rows_are_fetched_whole(sky, key, direction, count, where):
    db, table = sky
    query = f"SELECT * FROM t WHERE {where} ORDER BY {key} {direction}, id LIMIT {count}"
    assert "sets a threshold" in db.sql.explain(query)
    found, ids = db.sql(query).to_arrow(), expected(table, key, direction, where)[:count]
    assert found.select(["id", "ra", "word"]).equals(table.select(["id", "ra", "word"]).take(ids))


@pytest.fixture(scope="module")
def paged(sky, tmp_path_factory):
    table, root = sky[1], tmp_path_factory.mktemp("paged")
    write_catalog(root / "t", table, order=0, data_page_size=1, write_batch_size=10, write_page_index=True)
    write_catalog(root / "grouped", table, order=0, row_group_size=10)
    with acid.Connection(root, workers=2, progress=False) as db:
        yield shrink(db, 2**18, tuning=Tuning(page_rows=10, selective_rows=0, small_file_rows=0)), table


def rows_read(monkeypatch):
    """Return a list that gets the number of rows of each read."""
    counts, original = [], read._read
    monkeypatch.setattr(read, "_read", lambda *args: counts.append(len(rows := original(*args))) or rows)
    return counts


@pytest.mark.parametrize("where", ["TRUE", "id % 2 = 0", "id % 50 = 0", "{} < 1"])
@pytest.mark.parametrize(
    ("key", "direction"),
    [("single", "DESC"), ("double", "ASC"), ("whole", "ASC"), ("huge", "DESC"), ("dec", "DESC"), ("missing", "ASC")],
)
def test_a_threshold_that_is_guessed_from_statistics_changes_no_row(paged, key, direction, where):
    (db, table), where = paged, where.format(key)
    query = f"SELECT * FROM t WHERE {where} ORDER BY {key} {direction}, id LIMIT 5 OFFSET 2"
    assert "a pass over the statistics" in db.sql.explain(query)
    judged = expected(table, key, direction, f"{where} AND NOT isnan({key})" if key in where else where)
    assert db.sql(query).to_arrow()["id"].equals(judged[2:7])


@pytest.mark.parametrize("catalog", ["t", "grouped"])
def test_statistics_spare_a_top_k_most_of_the_rows(paged, monkeypatch, catalog):
    (db, table), counts = paged, rows_read(monkeypatch)
    found = db.sql(f"SELECT id FROM {catalog} ORDER BY huge LIMIT 20").to_arrow()["id"]
    assert found.equals(expected(table, "huge", "ASC")[:20])
    assert sum(counts) < 30


def test_bounds_that_no_row_reaches_change_no_row(paged, monkeypatch):
    """Parquet lets a writer store bounds that are wider than the values."""
    db, table = paged
    monkeypatch.setattr(extremes, "best_bounds", lambda *args: [400.0 - place for place in range(args[-1])])
    found = db.sql("SELECT id FROM t ORDER BY ra DESC LIMIT 20").to_arrow()["id"]
    assert found.equals(expected(table, "ra", "DESC")[:20])


def test_bounds_that_do_not_fit_the_catalogs_type_give_the_usual_error(paged, tmp_path):
    db, table = paged
    path = write_catalog(tmp_path / "t", table.select(["ra", "dec", "huge"]), order=0, row_group_size=10)
    schema = pq.read_schema(metadata := path / "dataset/_common_metadata")
    pq.write_metadata(schema.set(schema.get_field_index("huge"), pa.field("huge", pa.int32())), metadata)
    with pytest.raises(acid.ExecutionError, match="huge"):
        db.open(path).sort("huge", descending=True).limit(3).to_arrow()


def test_a_top_k_for_dask_reads_nothing_until_it_is_computed(paged, monkeypatch):
    (db, table), counts = paged, rows_read(monkeypatch)
    frame = db.open("t").sort("huge").limit(20).select("id").to_dask()
    assert not counts
    assert frame.compute(scheduler="sync")["id"].tolist() == expected(table, "huge", "ASC")[:20].to_pylist()


FRAMES = ["", "ROWS BETWEEN 30 PRECEDING AND 5 PRECEDING", "ROWS BETWEEN 3 FOLLOWING AND UNBOUNDED FOLLOWING"]


@pytest.mark.parametrize("frame", FRAMES)
def test_running_quantiles(sky, frame):
    db, table = sky
    over = f"OVER (PARTITION BY id % 7 ORDER BY id {frame})"
    query = """SELECT MEDIAN(whole) {0} AS a, QUANTILE_CONT({1}, 0.3) {0} AS b, QUANTILE_DISC(huge, 0.9) {0} AS c
        FROM t ORDER BY id"""
    finite = "CASE WHEN double BETWEEN -9 AND 9 THEN double{} END"
    found = db.sql(query.format(over, finite.format(" ELSE CAST('NaN' AS DOUBLE)"))).to_arrow()
    judged = duckdb.from_arrow(table).query("t", query.format(over, finite.format(""))).to_arrow_table()
    assert found["c"].equals(judged["c"])
    for name in "ab":
        np.testing.assert_allclose(found[name].to_numpy(), judged[name].to_numpy(), atol=1e-12)


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("column", ["whole", "double", "word"])
def test_running_modes_and_distinct_counts(sky, frame, column):
    db, table = sky
    over = f"OVER (PARTITION BY id % 7 ORDER BY id {frame})"
    rows = "FROM t WHERE id < 1500 ORDER BY id"
    found = db.sql(f"SELECT MODE({column}) {over}, COUNT(DISTINCT {column}) {over} {rows}").to_arrow()
    frames = duckdb.from_arrow(table).query("t", f"SELECT LIST({column}) {over} {rows}").fetchall()
    counts = [Counter(x for x in values or () if x is not None and x == x) for (values,) in frames]
    assert found[0].to_pylist() == [min(seen, key=lambda x: (-seen[x], x), default=None) for seen in counts]
    assert found[1].to_pylist() == [len(seen) for seen in counts]


@pytest.mark.parametrize(
    "verb",
    [
        lambda rows: rows.select("huge, COUNT(*) OVER (PARTITION BY word) AS n"),
        lambda rows: rows.where("id >= 0").select("huge, word").distinct(),
    ],
    ids=["window", "distinct"],
)
def test_later_verbs_keep_the_order_of_a_sort(sky, verb):
    db, table = sky
    rows, order = verb(db.open("t").sort("huge")), np.sort(table["huge"]).tolist()
    assert rows.to_arrow()["huge"].to_pylist() == order
    assert rows.limit(5).to_arrow()["huge"].to_pylist() == order[:5]
