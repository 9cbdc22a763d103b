"""A query reads only the pages that can hold its rows, and fetches none of their bytes twice."""

from collections import Counter

import astropy.units as u
import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hats.pixel_math import healpix_shim

from acid.io.parquet import row_group
from tests.servers import http_server
from tests.skies import brute_force, distances, points, shrink, write_catalog
from tests.spoiling import leaves

ROWS = 120_000
PAGED = {"max_rows_per_page": 1000, "write_page_index": True, "use_dictionary": False, "compression": "zstd"}


@pytest.fixture(scope="module")
def stars():
    """They straddle the border of two pixels. `rank`, `huge`, `name` and `slope` follow the order of the files."""
    rng = np.random.default_rng(0)
    ra, dec = rng.uniform(89, 91, ROWS), rng.uniform(60, 61, ROWS)
    rank = np.argsort(np.argsort(healpix_shim.radec2pix(29, ra, dec)))
    slope = np.where(rank % 977 == 0, np.nan, rank / 7).astype("f4")
    ordered = {
        "rank": rank,
        "huge": rank.astype("u8") + np.uint64(2**63 - ROWS // 2),
        "name": [f"é{n:06}" for n in rank],
    }
    noise = {f"c{n}": rng.random(ROWS) for n in range(8)}
    return points(ra, dec, **ordered, slope=pa.array(slope, mask=rank // 3000 % 5 == 1), **noise)


@pytest.fixture(scope="module")
def site(tmp_path_factory, stars):
    root = tmp_path_factory.mktemp("site")
    write_catalog(root / "stars", stars, **PAGED)
    write_catalog(root / "grouped", stars, row_group_size=10_000, **PAGED)
    return root


class Traffic:
    """What a server sends of a catalog's Parquet files, once the catalog is open."""

    def __init__(self, db, server, site, name):
        self.catalog, self._server = db.open(f"{server.url}/{name}"), server
        self.catalog.explain()
        self._sizes = {file.name: file.stat().st_size for file in leaves(site / name)}
        server.requests.clear()
        server.spans.clear()

    @property
    def share(self):
        return sum(request.sent for request in self._server.requests) / sum(self._sizes.values())


@pytest.mark.parametrize(
    ("condition", "most"),
    [
        ("rank = 70000", 0.05),
        ("rank BETWEEN 999 AND 2000", 0.07),
        ("rank < 10 OR rank >= 119000", 0.07),
        ("rank IN (5, 60000, 119999)", 0.08),
        ("rank IN (5, 60000) AND c0 > 0", 0.08),
        ("huge = 9223372036854775900", 0.05),
        ("name = 'é031000' OR name > 'é119990'", 0.07),
        ("name IN ('é000500', 'é100000', 'z')", 0.07),
        ("slope < 100.5", 0.05),
        ("slope IS NULL AND rank < 3010", 0.07),
        ("rank < 10 OR slope IS NULL", 1),
        ("rank = 500 OR c0 < 0.00001", 0.3),
    ],
)
def test_the_column_index_rules_out_pages(db, site, stars, condition, most):
    name = "grouped" if " IN " in condition or " OR " in condition else "stars"
    wanted = duckdb.from_arrow(stars).filter(condition).order("id").to_arrow_table().drop_columns("slope")
    with http_server(site) as server:
        traffic = Traffic(db, server, site, name)
        for catalog in (db.open(site / name), traffic.catalog):
            assert catalog.where(condition).to_arrow().select(wanted.column_names).sort_by("id").equals(wanted)
    assert len(wanted)
    assert traffic.share < most
    assert not server.repeated_bytes()


@pytest.mark.parametrize("name", ["stars", "grouped"])
def test_a_small_cone_fetches_a_few_pages(db, site, stars, name):
    inside = np.flatnonzero(distances([89.5], [60.5], stars["ra"], stars["dec"])[0] <= 40)
    with http_server(site) as server:
        traffic = Traffic(db, server, site, name)
        with db.in_cone((89.5, 60.5), radius=40 * u.arcsec):
            assert sorted(traffic.catalog.to_arrow()["id"].to_pylist()) == inside.tolist()
    assert traffic.share < 0.05


def test_the_first_rows_cost_the_first_pages(db, site):
    with http_server(site) as server:
        traffic = Traffic(db, server, site, "stars")
        assert traffic.catalog.head(5).num_rows == 5
    assert traffic.share < 0.04


def test_targets_on_a_border_fetch_no_byte_twice(db, site, stars):
    targets = stars.take(np.argsort(abs(np.asarray(stars["ra"]) - 90))[:6]).select(["id", "ra", "dec"])
    with http_server(site) as server:
        traffic = Traffic(db, server, site, "stars")
        pairs = db.open(targets, ra="ra", dec="dec").crossmatch(traffic.catalog, radius=7 * u.arcsec, maxmatch=-1)
        found = pairs.to_arrow()
    expected = Counter(pair[:2] for pair in brute_force(targets, stars, 7))
    assert Counter(zip(found["id"].to_pylist(), found["id_stars"].to_pylist(), strict=True)) == expected
    assert traffic.share < 0.6
    assert not server.repeated_bytes()


def test_the_slices_of_a_giant_share_what_they_fetch(db, site):
    with http_server(site) as server:
        traffic = Traffic(shrink(db, 1 << 20), server, site, "stars")
        assert len(traffic.catalog.graph()) >= 8
        server.spans.clear()
        assert sorted(traffic.catalog.to_arrow()["id"].to_pylist()) == list(range(ROWS))
    assert not server.repeated_bytes()


def test_the_winners_of_a_top_k_are_fetched_from_their_pages(db, site, stars):
    with http_server(site) as server:
        traffic = Traffic(db, server, site, "grouped")
        assert traffic.catalog.sort("c0").limit(3).to_arrow()["c1"].equals(stars.sort_by("c0")["c1"][:3])
    assert traffic.share < 0.25


@pytest.mark.parametrize("indexed", [True, False])
def test_a_row_group_that_is_too_long_for_a_task_is_read_in_batches(db, stars, tmp_path, monkeypatch, indexed):
    monkeypatch.setattr(row_group, "_BATCH_ROWS", 700)
    table = stars.select(["id", "ra", "dec", "name"]).slice(0, 30_000)
    table = table.append_column("curve", pa.array([[row] * (row % 3) for row in range(len(table))]))
    write_catalog(tmp_path / "long", table, **PAGED | {"write_page_index": indexed})
    with http_server(tmp_path) as server:
        for place in (tmp_path / "long", f"{server.url}/long"):
            query = shrink(db, 1 << 18).open(place).where("id % 3 <> 0")
            assert len(query.graph()) >= 4
            assert query.to_arrow().sort_by("id").equals(table.filter(np.asarray(table["id"]) % 3 != 0))
