"""A selective match or join reads the wide columns of only the rows that survive, and gives the same rows."""

import re

import astropy.units as u
import duckdb
import numpy as np
import pyarrow as pa
import pytest

from acid.tuning import Tuning
from tests.kernels.test_narrowing import PAGED, Traffic
from tests.servers import http_server
from tests.skies import brute_force, points, scattered, shrink, write_catalog

ROWS, RADIUS = 40_000, 7
PAYLOAD = [f"c{n}" for n in range(24)]


@pytest.fixture(scope="module")
def wide():
    """In two pixels, with a crowd along their border, where some rows share a position."""
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(89, 91, ROWS), rng.uniform(60, 61, ROWS)
    ra[:400], dec[:400] = rng.normal(90, 0.003, 400), rng.uniform(60.5, 60.52, 400)
    ra[:20], dec[:20] = ra[20:40], dec[20:40]
    more = {"name": [f"J{row}" for row in range(ROWS)], "curve": [[row] * (row % 3) for row in range(ROWS)]}
    return points(ra, dec, **{name: rng.random(ROWS) for name in PAYLOAD}, **more)


@pytest.fixture(scope="module")
def few(wide):
    """Some are by the crowd, and one matches nothing."""
    rows = np.array([*range(40), 20_000, 30_000])
    ra, dec = scattered(np.random.default_rng(1), *(np.asarray(wide[name])[rows] for name in ("ra", "dec")), 1)
    keys = {"ref": [*rows.tolist(), None], "label": [*(f"J{row}" for row in rows), "none"]}
    return points([*ra, 92.0], [*dec, 60.0], **keys).rename_columns({"id": "target"})


@pytest.fixture(scope="module")
def site(tmp_path_factory, wide, few):
    root = tmp_path_factory.mktemp("site")
    write_catalog(root / "bare", wide, **PAGED)
    write_catalog(root / "cached", wide, margins=[10], **PAGED)
    write_catalog(root / "unsorted", wide, indexed=False, **PAGED)
    write_catalog(root / "few", few)
    return root


@pytest.fixture
def db(db):
    """The margin cache is used even though these catalogs are small."""
    return shrink(db, db.session.engine.resources.partition_bytes, tuning=Tuning(cheap_reread_share=0))


def pairs_of(few, wide):
    return sorted(pair[:2] for pair in brute_force(few.rename_columns({"target": "id"}), wide, RADIUS))


def check_payload(found, wide):
    names = [*PAYLOAD, "name", "curve"]
    assert found.select(names).to_pylist() == wide.take(found["id"]).select(names).to_pylist()


@pytest.mark.parametrize(("name", "partition_bytes"), [("bare", 1 << 20), ("cached", 1 << 20), ("unsorted", 1 << 28)])
@pytest.mark.parametrize("way", ["inner", "left", "nested", "wide first"])
def test_a_match_gives_each_pair_its_own_columns(db, site, wide, few, name, partition_bytes, way):
    small, large = shrink(db, partition_bytes).open(site / "few"), db.open(site / name)
    options = {"left": {"how": "left"}, "nested": {"nested": True}}.get(way, {})
    left, right = (large, small) if way == "wide first" else (small, large)
    query = left.crossmatch(right, radius=RADIUS * u.arcsec, maxmatch=-1, **options)
    found = query.to_arrow()
    if way == "nested":
        lists = {column: found[column].combine_chunks() for column in ["id", *PAYLOAD, "name", "curve"]}
        targets = found["target"].take(lists["id"].value_parent_indices())
        found = pa.table({"target": targets, **{column: items.flatten() for column, items in lists.items()}})
    pairs = list(zip(found["target"].to_pylist(), found["id"].to_pylist(), strict=True))
    assert f"Fetch from {name}" in query.explain()
    assert ("from the cache cached_margin" in query.explain()) == (name == "cached" and way != "wide first")
    assert sorted(pair for pair in pairs if pair[1] is not None) == pairs_of(few, wide)
    assert ((len(few) - 1, None) in pairs) == (way == "left")
    check_payload(found, wide)


def test_a_match_of_two_whole_catalogs_and_a_list_of_targets_are_read_in_one_pass(db, site, few):
    large = db.open(site / "bare")
    for left in (db.open(site / "cached"), db.open(few, ra="ra", dec="dec")):
        assert "Fetch from" not in left.crossmatch(large, radius=1 * u.arcsec).explain()


def test_a_match_fetches_only_the_pages_of_its_survivors(db, site, wide):
    with http_server(site) as server:
        traffic = Traffic(db, server, site, "bare")
        found = db.open(site / "few").crossmatch(traffic.catalog, radius=RADIUS * u.arcsec).to_arrow()
    check_payload(found, wide)
    assert traffic.share < 0.35
    assert not server.repeated_bytes()


@pytest.mark.parametrize("keys", [("ref", "id"), ("label", "name")])
@pytest.mark.parametrize("way", ["inner", "left", "wide first"])
def test_a_join_fetches_only_the_pages_of_its_survivors(db, site, wide, few, keys, way):
    condition = f"{keys[0]} = {keys[1]}"
    expected = duckdb.sql(f"SELECT target, id FROM few {'LEFT' * (way == 'left')} JOIN wide ON {condition}").fetchall()
    with http_server(site) as server:
        traffic, small = Traffic(shrink(db, 1 << 25), server, site, "bare"), db.open(site / "few")
        if way == "wide first":
            found = traffic.catalog.join(small, on=keys[::-1]).to_arrow()
        else:
            found = small.join(traffic.catalog, on=keys, how=way).to_arrow()
    assert sorted(zip(found["target"].to_pylist(), found["id"].to_pylist(), strict=True)) == sorted(expected)
    check_payload(found, wide)
    assert traffic.share < 0.35


def test_a_filter_that_keeps_every_row_changes_nothing(db, site, wide):
    left = shrink(db, 1 << 22).open(site / "cached").where("c0 >= 0").select("id AS other")
    right = db.open(site / "bare")
    for query in (left.join(right, on=("other", "id")), left.crossmatch(right, radius=0.001 * u.arcsec)):
        found = query.to_arrow()
        assert sorted(found["other"].to_pylist()) == list(range(ROWS))
        assert found["c7"].equals(wide["c7"].take(found["id"]))


@pytest.mark.parametrize("columns", ["id, c0", "*"])
@pytest.mark.parametrize("radius", [0.1, 3])
def test_explain_estimates_the_bytes_to_fetch(db, tmp_path, columns, radius):
    rng = np.random.default_rng(2)
    ra, dec = rng.uniform(0, 90, 100_000), np.degrees(np.arcsin(rng.uniform(0.7, 1, 100_000)))
    table = points(ra, dec, **{name: rng.random(len(ra)) for name in PAYLOAD[:8]})
    write_catalog(tmp_path / "even", table, **PAGED)
    with http_server(tmp_path) as server, db.in_cone((45, 60), radius=radius * 20 * u.deg):
        query = db.open(f"{server.url}/even").select(columns)
        number, unit = re.search(r"to fetch: about ([\d.]+) (\w+)", query.explain()).groups()
        server.requests.clear()
        query.to_arrow()
    estimate = float(number) * {"kB": 1e3, "MB": 1e6}[unit]
    assert 0.5 < estimate / sum(request.sent for request in server.requests) < 2
    assert "to fetch" not in db.open(tmp_path / "even").explain()


def test_explain_gives_a_bound_for_a_top_k(db, site):
    with http_server(site) as server:
        assert "to fetch: up to" in shrink(db, 1 << 22).open(f"{server.url}/bare").sort("c0").limit(3).explain()


def near(left, right, **options):
    return left.crossmatch(right, radius=3 * u.arcsec, **options)


SHAPES = {
    "mutual": lambda few, wide: near(few, wide, mutual=True),
    "semi": lambda few, wide: near(wide, few, how="semi"),
    "chain": lambda few, wide: near(near(few, wide), wide.select("id AS again, c1 AS d1, * EXCLUDE (id, c1)")),
    "as a right side": lambda few, wide: near(few.select("target AS first"), near(wide, few), maxmatch=3),
    "with itself": lambda few, wide: near(wide.where("id < 50").select("id AS first"), wide, maxmatch=2),
    "computed and copied": lambda few, wide: near(few, wide.select("*, 2 * c0 AS twice, c1 AS same")),
    "nested in order": lambda few, wide: near(few, wide, maxmatch=-1, nested=True, order_by="c3", how="left"),
    "then sorted and cut": lambda few, wide: near(few, wide, maxmatch=-1).sort("c2").limit(9),
    "join within": lambda few, wide: few.join(wide, on=("ref", "id"), within=9 * u.arcsec),
    "nested join": lambda few, wide: few.join(wide, on=("ref", "id"), nested=True),
    "no pair": lambda few, wide: near(few.where("target < 0"), wide),
    "no key": lambda few, wide: few.where("target < 0").join(wide, on=("ref", "id")),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_two_passes_give_the_rows_of_one(db, site, shape):
    found = []
    for ratio in (1.5, np.inf):
        shrink(db, 1 << 22, tuning=Tuning(cheap_reread_share=0, late_materialization_ratio=ratio))
        query = SHAPES[shape](db.open(site / "few"), db.open(site / "cached"))
        assert bool(re.search("Fetch from|pass over the left keys", query.explain())) == (ratio < np.inf)
        found.append(query.to_arrow())
    assert found[0].equals(found[1])
    assert bool(len(found[0])) != shape.startswith("no ")
