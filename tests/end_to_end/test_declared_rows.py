"""Answers that depend on the plan knowing where its rows lie, their order, and which row is which."""

import astropy.units as u
import numpy as np
import pyarrow as pa
import pytest

import acid
from acid.kernels.shuffle import exchange
from tests import oracle, skies

ARCSEC = 1 * u.arcsec
RNG = np.random.default_rng(5)
FIELD = skies.points(RNG.uniform(44.9, 45.1, 1500), RNG.uniform(-0.1, 0.1, 1500), flag=RNG.integers(3, size=1500))
FIELD = FIELD.append_column("mag", [RNG.uniform(10, 20, 1500)])


@pytest.fixture
def field(db, tmp_path):
    """The field lies across the corner of several pixels."""
    return skies.shrink(db, 10_000).open(skies.write_catalog(tmp_path / "field", FIELD, per_file=400, margins=[5]))


def pairs(rows):
    return sorted(oracle.rows_of(rows.select("id, id_b")))


def in_memory(db, table):
    return db.open(table, ra="ra", dec="dec")


SHIFTS = {
    "select": lambda rows, path: rows.select("id, ra, dec + 1/60 AS dec"),
    "with_position": lambda rows, path: rows.with_position(ra="ra", dec="dec + 1/60"),
    "with_columns": lambda rows, path: rows.with_columns("dec", lambda dec: dec + 1 / 60, columns="dec"),
    "save": lambda rows, path: rows.select("id, ra, dec + 1/60 AS dec").save(path),
}


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_shifted_catalog_gives_only_chance_matches(field, tmp_path, shift):
    shifted = SHIFTS[shift](field, tmp_path / "shifted")
    moved = FIELD.set_column(2, "dec", [np.asarray(FIELD["dec"]) + 1 / 60])
    for sides, tables in [((shifted, field), (moved, FIELD)), ((field, shifted), (FIELD, moved))]:
        expected = [pair[:2] for pair in skies.brute_force(*tables, 3, 1)]
        assert 0 < len(expected) < 200
        assert pairs(sides[0].crossmatch(sides[1], radius=3 * ARCSEC, suffix="_b")) == expected


def test_a_shift_in_a_subquery(db, field):
    db.register_catalog("field", field)
    query = "SELECT COUNT(*) FROM (SELECT ra, dec + 1/60 AS dec FROM field) a JOIN field b ON XMATCH(r => 3)"
    moved = FIELD.set_column(2, "dec", [np.asarray(FIELD["dec"]) + 1 / 60])
    assert oracle.rows_of(db.sql(query)) == [(len(skies.brute_force(moved, FIELD, 3, 1)),)]


def test_an_aggregate_of_a_limit_is_that_of_its_rows(field):
    first = field.sort("flag").limit(100)
    assert first.mean("mag") == pytest.approx(np.mean(first.to_arrow()["mag"]))
    assert 14 < first.mean("mag") < 16, "a tie favours no value of another column"


def test_a_count_agrees_with_the_rows_when_partners_tie(db):
    twins = pa.table({"id": [1, 1], "ra": [10.0] * 2, "dec": [0.0] * 2, "mjd": [1, 2], "mag": [20, 15]})
    rows = in_memory(db, skies.points([10.0], [0.0])).crossmatch(in_memory(db, twins), radius=ARCSEC).where("mag < 16")
    assert rows.count() == len(rows.to_arrow()) == len(rows.select("mag").to_arrow())


def test_a_nested_list_has_one_order_in_memory_and_saved(db, tmp_path):
    star, points = in_memory(db, skies.points([90.0], [60.0])), skies.points([90.0001, 89.9999], [60.0] * 2, mjd=[1, 1])
    orders = [
        star.crossmatch(side, radius=ARCSEC, maxmatch=-1, nested=True, order_by="mjd", suffix="_b").to_arrow()["id_b"]
        for side in (in_memory(db, points), in_memory(db, points).save(tmp_path / "points"))
    ]
    assert orders[0] == orders[1]


def test_a_window_after_a_limit_keeps_every_row_in_order(db):
    rows = skies.shrink(db, 20_000).open(pa.table({"id": np.arange(50_000)})).where("id % 2 = 0").limit(19_000)
    found = rows.select("id, COUNT(*) OVER (PARTITION BY id DIV 100) AS n").to_arrow()
    assert found["id"].to_pylist() == list(range(0, 38_000, 2)) and set(found["n"].to_pylist()) == {50}


def test_a_shuffle_refuses_a_destination_that_does_not_exist():
    with pytest.raises(Exception, match="partition"):
        exchange.split(pa.table({"id": [1], exchange.TO: [4]}), 1, 4, 4)


def test_a_mutual_match_sees_a_rival_outside_the_cone(db):
    left, right = (skies.points([10.0] * len(at), np.array(at) / 3600) for at in ([59, 60.6], [60.5]))
    with db.in_cone((10, 0), radius=60 * ARCSEC):
        assert in_memory(db, left).crossmatch(in_memory(db, right), radius=2 * ARCSEC).count() == 1
        assert in_memory(db, left).crossmatch(in_memory(db, right), radius=2 * ARCSEC, mutual=True).count() == 0


@pytest.mark.parametrize(("how", "expected"), [("anti", []), ("left", [(0, 0)])])
def test_an_id_join_finds_a_partner_just_outside_the_cone(db, how, expected):
    left, right = (in_memory(db, skies.points([10.0], [at / 3600])) for at in (59.5, 60.5))
    with db.in_cone((10, 0), radius=60 * ARCSEC):
        rows = left.join(right.select("id, id AS partner"), on="id", within=2 * ARCSEC, how=how)
        assert oracle.rows_of(rows.select("id", *["partner"] * (how == "left"))) == expected


def test_a_chain_of_mutual_matches_grows_in_step_with_its_length(field):
    rows, layers = field.select("id"), []
    for _ in range(8):
        rows = rows.crossmatch(field.select("mag"), radius=ARCSEC / 2, mutual=True).select("id")
        layers.append(len(rows.graph().layers))
    assert layers[-1] <= 9 * layers[0] and rows.count() == len(FIELD)


def test_groups_are_matched_and_saved_by_following_the_hint(field, tmp_path):
    groups = field.group_by("id").aggregate(ra="avg(ra)", dec="avg(dec)")
    for step in (lambda: groups.crossmatch(field, radius=ARCSEC), lambda: groups.save(tmp_path / "groups")):
        with pytest.raises(acid.AcidError, match="with_position"):
            step()
    placed = groups.with_position(ra="ra", dec="dec")
    for rows in (placed, placed.save(tmp_path / "groups")):
        assert pairs(rows.crossmatch(field, radius=ARCSEC / 100, suffix="_b")) == [(n, n) for n in range(len(FIELD))]


def test_a_function_sees_only_the_rows_of_a_head(field):
    sizes = field.with_columns("seen", lambda mag: np.full(len(mag), len(mag)), columns="mag", schema=pa.int64())
    assert sizes.head(2)["seen"].to_pylist() == [2, 2]


def test_concat_aligns_by_name_and_widens_only_where_no_value_changes(db):
    one = db.open(pa.table({"id": pa.array([1], pa.int8()), "mag": pa.array([1.5], pa.float32())}))
    other = db.open(pa.table({"name": ["b"], "id": [2**62 + 1]}))
    assert oracle.rows_of(acid.concat([one, other])) == [(1, 1.5, None), (2**62 + 1, None, "b")]
    with pytest.raises(acid.AcidError, match="id"):
        acid.concat([other, db.open(pa.table({"id": [0.5]}))]).execute()


def test_filters_columns_and_regions_reach_each_branch_of_a_concat(db, field):
    both = acid.concat([field, field.where("flag = 1")]).where("mag < 12").select("id")
    with db.in_cone((45.05, 0.05), radius=60 * ARCSEC):
        plan = both.explain()
    scans = plan.split("Scan field")[1:]
    assert len(scans) == 2 and all("mag < 12" in scan and "cone" in scan.lower() for scan in scans), plan


@pytest.mark.parametrize(("operation", "share"), [("EXCEPT", 0), ("INTERSECT", 1), ("UNION ALL", 2)])
def test_a_cone_keeps_the_side_of_a_set_operation_that_has_no_position(db, field, operation, share):
    db.register_catalog("stars", field)
    with db.in_cone((45.05, 0.05), radius=60 * ARCSEC):
        rows = db.sql.lazy(f"SELECT id FROM stars {operation} SELECT id FROM stars GROUP BY id")
        assert field.count() > 0 and rows.count() == share * field.count()


def test_concatenated_rows_follow_the_columns_of_their_own_part(db):
    one, other = (in_memory(db, skies.points([10.0], [0.0], first)) for first in (1, 2))
    both = acid.concat([one, other.rename({"ra": "x", "dec": "y"})])

    def at(rows, *center):
        return rows.cone_search(center, radius=ARCSEC).to_arrow()["id"].to_pylist()

    moved = both.assign(ra="ra + 0.1", dec="dec + 0.1")
    assert (at(moved, 10, 0), at(moved, 10.1, 0.1)) == ([2], [1])
    assert at(moved.select("id, y - 5 AS y"), 10, -5) == [2]
    assert at(both.assign(ra="NULLIF(ra, 10)"), 10, 0) == [2]


def test_a_column_that_takes_the_place_of_a_coordinate_moves_the_rows(db):
    star = in_memory(db, skies.points([10.0], [0.0], new=[1.0]))
    db.register_catalog("star", star)
    for rows in (
        star.drop("dec").rename({"new": "dec"}),
        star.assign(dec="dec + 5").select("new").assign(dec="new"),
        db.sql.lazy("SELECT ra, dec FROM star UNION ALL SELECT ra, dec + 1 FROM star"),
    ):
        assert rows.cone_search((10, 1), radius=ARCSEC).count() == 1


def test_the_rows_of_an_outer_match_follow_their_columns(db):
    left, right = in_memory(db, skies.points([10.0, 20], [0.0, 0])), in_memory(db, skies.points([20.0, 30], [0.0, 0]))
    rows = left.crossmatch(right, radius=ARCSEC, how="outer", suffix="_b")

    def near(rows, dec):
        return [rows.cone_search((ra, dec), radius=ARCSEC).count() for ra in (10, 20, 30)]

    assert near(rows.assign(dec="dec + 1/60"), 1 / 60) == [1, 1, 0]
    assert near(rows.assign(dec_b="dec_b + 1/60"), 0) == [1, 1, 0]
    merged = rows.select("COALESCE(ra, ra_b) AS ra, COALESCE(dec, dec_b) AS dec")
    assert near(merged, 0) == near(merged.assign(dec="dec + 1"), 1) == [1, 1, 1]
    assert "Exchange by sky" not in merged.crossmatch(left, radius=ARCSEC).explain()
    later = rows.at_epoch(2036, epoch=2000, pmra="0", pmdec="1000")
    assert near(later, 0.01) == [1, 1, 1]
    oracle.assert_same_rows(oracle.rows_of(later.select("dec, dec_b")), [(0.01, None), (0.01, 0.0), (None, 0.01)])


def test_a_saved_outer_match_has_each_row_at_its_own_position(db, tmp_path):
    left, right = in_memory(db, skies.points([10.0, 20], [0.0, 0])), in_memory(db, skies.points([20.0, 30], [0.0, 0]))
    rows = left.crossmatch(right, radius=ARCSEC, how="outer", suffix="_b").assign(dec="dec + 1")
    saved = rows.save(tmp_path / "outer", margin=None)
    assert saved.columns == [*rows.columns, "ra_2", "dec_2"]
    assert oracle.rows_of(saved.select("ra_2, dec_2").sort("ra_2")) == [(10, 1), (20, 1), (30, 0)]


def test_an_outer_join_has_no_position_if_its_left_side_has_none(db, field):
    rows = db.open(pa.table({"id": [1]})).join(field, on="id", how="right")
    with pytest.raises(acid.AcidError, match="with_position"):
        rows.crossmatch(field, radius=ARCSEC)
    assert rows.with_position(ra="ra", dec="dec").crossmatch(field, radius=ARCSEC).count() == len(FIELD)


def test_a_repeated_item_keeps_its_place_in_a_set_operation(db):
    rows = db.sql.lazy("SELECT 1, NULL, NULL, 2 UNION ALL SELECT 3, 4, NULL, NULL")
    assert oracle.rows_of(rows) == [(1, None, None, 2), (3, 4, None, None)]


def test_a_window_over_all_rows_runs_in_many_tasks(field):
    ranked = field.select("id, RANK() OVER (ORDER BY mag) AS place, mag - AVG(mag) OVER () AS offset")
    assert min(len(layer) for name, layer in ranked.graph().layers.items() if name.startswith("window")) > 1
    found, mag = ranked.to_arrow().sort_by("id"), np.asarray(FIELD["mag"])
    assert np.array_equal(found["place"], mag.argsort().argsort() + 1)
    assert np.allclose(found["offset"], mag - mag.mean())


def test_sql_and_verbs_compose(db, field):
    db.register_catalog("bright", field.where("mag < 12"))
    db.register_catalog("flags", pa.table({"flag": [1], "meaning": ["blended"]}).to_pandas())
    rows = db.sql.lazy("SELECT id, meaning FROM bright JOIN flags USING (flag)")
    expected = [row["id"] for row in FIELD.to_pylist() if row["mag"] < 12 and row["flag"] == 1]
    assert pairs(rows.crossmatch(field, radius=ARCSEC / 100, suffix="_b")) == [(n, n) for n in expected]


def test_every_step_agrees_on_which_rows_have_a_position(db, tmp_path):
    rows = in_memory(db, skies.points([0.0] * 4, [0.0] * 4)).with_position(
        ra="CASE id WHEN 1 THEN 360e6 WHEN 3 THEN NULL ELSE ra END", dec="IF(id = 2, 360, dec)"
    )
    matched = rows.crossmatch(rows, radius=ARCSEC, how="semi")
    for placed in (matched, rows.cone_search((0, 0), radius=ARCSEC), rows.where("HEALPIX(0) IS NOT NULL")):
        assert placed.to_arrow()["id"].to_pylist() == [0]
    with pytest.raises(acid.OutputError, match="3 rows"):
        rows.save(tmp_path / "unplaced")
