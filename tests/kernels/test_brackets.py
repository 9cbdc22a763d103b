"""Quantiles that a sample brackets, against DuckDB."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import acid
from acid.kernels.aggregate import brackets
from acid.tuning import Tuning
from tests.oracle import assert_same_rows, rows_of
from tests.skies import points, shrink, whole_sky, write_catalog

ROWS = 60_000
SMALL = Tuning(bracket_rows=0, bracket_samples=100, bracket_share=10)


@pytest.fixture(scope="module")
def sky(tmp_path_factory):
    rng, root = np.random.default_rng(5), tmp_path_factory.mktemp("brackets")
    table = points(
        *whole_sky(rng, ROWS),
        band=pa.array(
            rng.choice(list("ugrizy"), ROWS, p=[0.6, 0.3, 0.09, 0.0098, 1e-4, 1e-4]), mask=rng.random(ROWS) < 0.1
        ),
        smooth=pa.array(rng.standard_cauchy(ROWS).astype("f4"), mask=rng.random(ROWS) < 0.2),
        tied=rng.poisson(2, ROWS),
        spiked=np.where(rng.random(ROWS) < 0.45, 0, rng.normal(1, 1, ROWS)),
        wild=rng.choice([-np.inf, 1.0, 2.0, np.inf, np.nan], ROWS, p=[0.2, 0.1, 0.1, 0.2, 0.4]),
    )
    write_catalog(root / "t", table, order=0)
    return root, table


def connect(sky, **limits):
    return shrink(acid.Connection(sky[0], workers=2, progress=False), 2**19, **{"tuning": SMALL, **limits})


@pytest.fixture
def finished(monkeypatch):
    """This list gets the number of values that each bracketed quantile kept."""
    kept, finish = [], brackets._finish

    def counted(call, inside, *state):
        kept.append(sum(map(len, inside.to_pylist())))
        return finish(call, inside, *state)

    monkeypatch.setattr(brackets, "_finish", counted)
    return kept


def check(db, table, values, keys="", where="TRUE"):
    calls = [f"QUANTILE_CONT({{0}}({value}), {share})" for value in values for share in (0, 0.16, 0.5, 0.999, 1)]
    query = f"SELECT {', '.join(calls)}, COUNT(*), MAX(id) FROM t WHERE {where}" + (keys and f" GROUP BY {keys}")
    with duckdb.connect() as judge:
        judge.register("t", table)
        judge.execute("CREATE MACRO known(x) AS CASE WHEN NOT isnan(x) THEN x::DOUBLE END")
        wanted = judge.sql(query.format("known")).fetchall()
    assert_same_rows(rows_of(db.sql(query.format(""))), wanted)


@pytest.mark.parametrize("memory_bytes", [2**30, 2**22], ids=["held", "read again"])
@pytest.mark.parametrize("keys", ["", "band", "tied > 2, FLOOR(dec / 45)"])
def test_they_are_exact(sky, finished, keys, memory_bytes):
    with connect(sky, memory_bytes=memory_bytes) as db:
        check(db, sky[1], ["smooth", "tied", "spiked", "wild", "dec"], keys)
    assert finished and max(finished) < ROWS / 2


@pytest.mark.parametrize("where", ["id < 0", "id < 1", "id % 1000 = 0", "smooth IS NULL"])
@pytest.mark.parametrize("keys", ["", "id % 20"])
def test_groups_that_the_sample_misses_are_exact_too(sky, finished, keys, where):
    with connect(sky) as db:
        check(db, sky[1], ["smooth", "3"], keys, f"{where} OR ra + dec > 1000")
    assert finished


@pytest.mark.parametrize("memory_bytes", [2**30, 2**22], ids=["held", "read again"])
def test_many_groups_are_brought_together_instead(sky, finished, memory_bytes):
    with connect(sky, memory_bytes=memory_bytes) as db:
        check(db, sky[1], ["smooth"], "id % 500")
    assert not finished


def test_so_are_the_values_for_a_great_many_quantiles(sky, finished):
    shares = np.arange(1, 100) / 100
    with connect(sky, tuning=Tuning(bracket_rows=0)) as db:
        [found] = rows_of(db.sql(f"SELECT {', '.join(f'QUANTILE_CONT(dec, {share})' for share in shares)} FROM t"))
    assert found == pytest.approx(np.quantile(sky[1]["dec"], shares)) and not finished


def test_a_group_may_be_larger_than_a_task(sky):
    with connect(sky, task_bytes=4 * ROWS) as db:
        assert db.open("t").median("dec") == pytest.approx(np.median(sky[1]["dec"]), rel=1e-14)
        with pytest.raises(acid.ExecutionError, match="one task has room for"):
            shrink(db, 2**19, task_bytes=ROWS).open("t").median("dec")


def test_such_a_group_keeps_its_brackets_however_much_they_hold(sky):
    with connect(sky, task_bytes=4 * ROWS, tuning=Tuning(bracket_share=0, bracket_samples=100)) as db:
        assert db.open("t").median("dec") == pytest.approx(np.median(sky[1]["dec"]), rel=1e-14)


def test_a_bracket_that_misses_gives_an_error(sky, monkeypatch):
    sample = brackets.sample
    monkeypatch.setattr(brackets, "sample", lambda rows, *args: sample(rows.filter(pa.compute.field("dec") > 0), *args))
    with connect(sky) as db, pytest.raises(acid.ExecutionError, match="random sample"):
        db.open("t").median("dec")
