"""Random queries against DuckDB, and random chains of verbs against brute force. Set ACID_TEST_SEEDS for more."""

import os
from collections import Counter
from functools import partial

import astropy.units as u
import numpy as np
import pytest

from acid.io.parquet.pages import selective, skipping
from acid.kernels.aggregate import brackets
from acid.kernels.hash import table
from acid.kernels.scan import dictionary
from acid.kernels.shuffle import by_sky
from acid.kernels.sort import order_by, top_k
from acid.kernels.spatial import candidates, crowd, prefilter
from acid.kernels.window import running, sliding, unpartitioned
from tests import oracle, skies
from tests.random_chains import Chains
from tests.random_queries import Generator

SEEDS = range(int(os.environ.get("ACID_TEST_SEEDS", 42)))


def connection_for(surveys, seed):
    """The finer layouts are slow, so the seeds take turns at them."""
    return surveys["fine" if seed % 21 == 0 else "mixed" if seed % 3 == 0 else "whole", seed % 2 == 0]


def check_query(seed, db, shape=Generator.query):
    sql, _, ordered = shape(Generator(seed))
    print(seed, sql.ours)
    rows, expected = db.sql.lazy(sql.ours), oracle.expected(sql.theirs)
    oracle.assert_same_rows(oracle.rows_of(rows), expected, ordered=ordered)
    if seed % 4 == 0:
        assert rows.count() == len(expected)
    if seed % 4 == 2:
        last = rows.select(rows.columns[-1])
        oracle.assert_same_rows(oracle.rows_of(last), [row[-1:] for row in expected], ordered=ordered)


def check_chain(seed, db):
    chain = Chains(seed, db).chain(1 + seed % 4)
    print(seed, chain.text)
    width = 2 if chain.hidden else 4
    oracle.assert_same_rows(oracle.rows_of(chain.catalog), [row[:width] for row in chain.rows], ordered=chain.ordered)
    if chain.rows:  # every row is at its position, whether or not a column shows that
        _, _, ra, dec = zip(*chain.rows, strict=True)
        probes = db.open(skies.points(np.mod(ra, 360), dec), ra="ra", dec="dec")
        assert chain.catalog.crossmatch(probes, radius=1 * u.mas, how="semi").count() == len(chain.rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_query_gives_the_rows_of_duckdb(surveys, seed):
    check_query(seed, connection_for(surveys, seed))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_a_chain_gives_the_rows_of_brute_force(surveys, seed):
    check_chain(seed, connection_for(surveys, seed))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 6])
def test_ties_fall_alike_whatever_the_layout_and_the_columns(surveys, seed):
    one, other = (Chains(seed, surveys[way], ties=True).chain(3) for way in [("whole", False), ("tuned", True)])
    print(one.text)
    rows = oracle.rows_of(one.catalog)
    oracle.assert_same_rows(oracle.rows_of(other.catalog), rows, ordered=one.ordered)
    oracle.assert_same_rows(oracle.rows_of(other.catalog.select("id")), [row[:1] for row in rows], ordered=one.ordered)
    assert other.catalog.count() == len(rows)


FAST_PATHS = {
    "selective decoding": (selective, "_take"),
    "page skipping": (skipping, "choose_pages"),
    "dictionary predicates": (dictionary, "_answers"),
    "the search in a crowd": (crowd, "nearest"),
    "the k-d tree": (candidates, "nearest_pairs"),
    "the bitmap prefilter": (prefilter, "_marked"),
    "the top-K threshold": (top_k, "within_threshold"),
    "radix partitioning": (table, "_renumbered"),
    "bracketed quantiles": (brackets, "_finish"),
    "the exchange by range": (order_by, "address"),
    "the exchange by sky": (by_sky, "located"),
    "sliding frames": (sliding, "over_frames"),
    "windows over all partitions": (unpartitioned, "summarize"),
    "frames that end in other partitions": (unpartitioned, "finer_summaries"),
    "running quantiles over all partitions": (running, "tallies"),
}


def test_with_shrunk_thresholds_they_reach_every_fast_path(surveys, monkeypatch):
    calls, db = Counter(), surveys["tuned", True]

    def counted(path, function, *args, **options):
        calls[path] += 1
        return function(*args, **options)

    for path, (module, name) in FAST_PATHS.items():
        monkeypatch.setattr(module, name, partial(counted, path, getattr(module, name)))
    for seed in (4, *range(1020, 1020 + max(20, len(SEEDS) // 3))):
        check_query(seed, db)
        check_chain(seed, db)
    for seed in range(29, 33):
        check_query(seed, db, Generator.moving_statistic)
    assert FAST_PATHS.keys() - calls.keys() == set()
