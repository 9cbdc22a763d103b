"""Self-matches, mutual matches, radii by pair, proper motions and ADQL, against brute force and astropy."""

import warnings

import astropy.units as u
import numpy as np
import pyarrow as pa
import pytest
from astropy.coordinates import SkyCoord
from astropy.time import Time
from cdshealpix import lonlat_to_healpix
from mocpy import MOC

import acid
from tests.skies import distances, points, scattered, shrink, whole_sky, write_catalog

ARCSEC = u.arcsec


@pytest.fixture(params=[{"order": 0}, {"order": 6}, {"order": 7, "margins": [40], "row_group_size": 7}])
def put(request, db, tmp_path):
    """Write a table, and open it under its name; in units of a pixel or so."""
    shrink(db, 2**16)

    def put(name, table):
        db.register_catalog(name, write_catalog(tmp_path / name, table, **request.param))
        return db.open(name)

    return put


def clump(seed, count=120, arcsec=30):
    """Around a corner of four base pixels."""
    rng = np.random.default_rng(seed)
    return points(*scattered(rng, np.full(count, 45.0), np.zeros(count), arcsec), err=rng.uniform(0.5, 4, count))


def with_twins(table):
    twins = table.slice(0, 10)
    return pa.concat_tables([table, twins.set_column(0, "id", pa.array(np.arange(10) + len(table)))])


def apart(left, right):
    return distances(left["ra"], left["dec"], right["ra"], right["dec"])


def pairs(rows):
    return sorted(zip(*(column.to_pylist() for column in rows.to_arrow().select(["id", "id_b"]).columns), strict=True))


def nearest(matrix):
    """Of a matrix with infinity for pairs that do not count."""
    return [(i, int(row.argmin())) for i, row in enumerate(matrix) if np.isfinite(row.min())]


def both_ways(matrix):
    return sorted(set(nearest(matrix)) & {(i, j) for j, i in nearest(matrix.T)})


def within(matrix, radius):
    return np.where(matrix <= radius, matrix, np.inf)


def every(matrix):
    return sorted(map(tuple, np.argwhere(np.isfinite(matrix)).tolist()))


def test_a_row_never_matches_itself_but_finds_its_twin(db, put):
    table = with_twins(clump(1))
    a, matrix = put("a", table), within(apart(table, table), 9)
    np.fill_diagonal(matrix, np.inf)
    options = {"radius": 9 * ARCSEC, "exclude_self": True, "suffix": "_b"}
    assert (0, 120) in nearest(matrix)
    assert pairs(a.crossmatch(a, **options)) == nearest(matrix)
    assert pairs(a.select("id").crossmatch(a, maxmatch=-1, **options)) == every(matrix)
    assert pairs(a.crossmatch(a, mutual=True, **options)) == both_ways(matrix)
    assert pairs(a.sort("id").limit(5).crossmatch(a, **options)) == [pair for pair in nearest(matrix) if pair[0] < 5]
    assert pairs(db.sql("SELECT * FROM a JOIN a b ON XMATCH(r => 9, exclude_self => TRUE)")) == nearest(matrix)
    mine = db.open(table, ra="ra", dec="dec")
    assert pairs(mine.crossmatch(mine, **options)) == nearest(matrix)
    with pytest.raises(acid.ValidationError, match="with itself"):
        a.crossmatch(mine, **options)


def test_a_self_match_as_an_operand(put):
    probes, table = clump(2), clump(3)
    matrix = within(apart(table, table), 6)
    np.fill_diagonal(matrix, np.inf)
    b = put("b", table)
    close = b.crossmatch(b, radius=6 * ARCSEC, exclude_self=True, suffix="_2")
    reachable = within(apart(probes, table), 9) + np.where(np.isfinite(matrix.min(axis=1)), 0, np.inf)
    assert pairs(put("a", probes).crossmatch(close, radius=9 * ARCSEC)) == nearest(reachable)


def test_a_mutual_match_is_one_to_one(db, put):
    left, right = with_twins(clump(4)), with_twins(clump(5))
    a, b = put("a", left), put("b", right)
    expected = both_ways(within(apart(left, right), 12))
    mutual = a.crossmatch(b, radius=12 * ARCSEC, mutual=True)
    assert pairs(mutual) == expected
    assert pairs(mutual.where("id % 2 = 0")) == [pair for pair in expected if pair[0] % 2 == 0]
    assert pairs(db.sql("SELECT * FROM a JOIN b ON XMATCH(r => 12, mutual => TRUE)")) == expected
    assert a.crossmatch(b, radius=12 * ARCSEC, mutual=True, how="anti").count() == len(left) - len(expected)


def test_an_anti_match_gives_the_rows_with_no_counterpart(db, put):
    left, right = clump(6), clump(7)
    put("a", left), put("b", right)
    lonely = db.sql("SELECT * FROM a ANTI JOIN b ON XMATCH(r => 5) ORDER BY id")
    assert lonely.column_names == left.column_names
    assert lonely["id"].to_pylist() == np.flatnonzero(apart(left, right).min(axis=1) > 5).tolist()


def test_a_radius_for_each_pair(db, put):
    left, right = clump(8), clump(9)
    a, b = put("a", left), put("b", right)
    radius = np.minimum(3 * np.hypot(np.asarray(left["err"])[:, None], right["err"]), 12)
    matrix = within(apart(left, right), radius)
    options = {"radius": "3 * hypot(err, err_b)", "max_radius": 12 * ARCSEC}
    assert pairs(a.crossmatch(b, **options)) == nearest(matrix) != nearest(within(apart(left, right), 12))
    assert pairs(a.crossmatch(b, mutual=True, **options)) == both_ways(matrix)
    sql = "SELECT * FROM a JOIN b ON XMATCH(r => 3 * hypot(a.err, b.err), max_radius_arcsec => 12, mode => 'all')"
    assert pairs(db.sql(sql)) == every(matrix)
    with pytest.raises(acid.ValidationError, match="max_radius"):
        a.crossmatch(b, radius="err")


@pytest.fixture
def movers():
    """Stars at 2016, some of them fast and one with no motion; and where astropy has them in 2000."""
    rng = np.random.default_rng(10)
    ra, dec = np.hstack([scattered(rng, np.full(80, 45.0), np.zeros(80), 150), [[10, 0.001], [89.99, 20]]])
    pmra, pmdec = rng.normal(0, 30, (2, 82))
    pmra[::4], pmdec[::4] = 7000, rng.choice([-7000, 7000], 21)
    pmra[1] = pmdec[1] = 0
    now = SkyCoord(
        ra * u.deg, dec * u.deg, pm_ra_cosdec=pmra * u.mas / u.yr, pm_dec=pmdec * u.mas / u.yr, obstime="J2016"
    )
    with warnings.catch_warnings(action="ignore"):  # about the unknown distances
        then = now.apply_space_motion(Time("J2000"))
    motions = {name: pa.array(values, mask=values == 0) for name, values in (("pmra", pmra), ("pmdec", pmdec))}
    return points(ra, dec, **motions, ref_epoch=np.full(82, 2016.0)), points(then.ra.deg, then.dec.deg)


@pytest.mark.parametrize("epoch", [2016.0, Time("J2016"), "ref_epoch"])
def test_stars_are_matched_where_they_were(put, movers, epoch):
    moved, old = put("a", movers[0]).at_epoch(2000, epoch=epoch), put("b", movers[1])
    themselves = [(i, i) for i in range(82)]
    assert pairs(moved.crossmatch(old, radius=1 * u.mas)) == themselves
    assert pairs(old.crossmatch(moved, radius=1 * u.mas, suffix="_b")) == themselves
    assert pairs(moved.crossmatch(old, radius=1 * u.mas, mutual=True)) == themselves


def test_regions_select_moved_stars(db, put, movers):
    moved, then = put("a", movers[0]).at_epoch(2000, epoch=2016), movers[1]
    for row in (0, 4, 80):
        centre = then["ra"][row].as_py(), then["dec"][row].as_py()
        with db.in_cone(centre, radius=0.1 * ARCSEC):
            assert moved.to_arrow()["id"].to_pylist() == [row]
        moc = MOC.from_cone(centre[0] * u.deg, centre[1] * u.deg, radius=0.1 * ARCSEC, max_depth=22)
        assert moved.in_region(moc).to_arrow()["id"].to_pylist() == [row]


def test_moved_stars_carry_their_new_epoch(db, movers):
    once = db.open(movers[0], ra="ra", dec="dec").at_epoch(2000, epoch="ref_epoch")
    assert set(once.to_arrow()["ref_epoch"].to_pylist()) == {2000}
    assert once.at_epoch(2000, epoch="ref_epoch").to_pylist() == once.to_pylist()


def test_a_motion_past_the_bound_is_an_error_not_a_miss(db, movers):
    stars = db.open(movers[0], ra="ra", dec="dec")
    with pytest.raises(acid.ExecutionError, match="max_shift"):
        stars.at_epoch(2000, epoch=2016, pmra="pmra * 10").execute()
    assert stars.at_epoch(2000, epoch=2016, pmra="pmra * 10", max_shift=1 * u.deg).execute().num_rows == 82
    with pytest.raises(acid.ValidationError, match="Julian year"):
        stars.at_epoch(57388.0, epoch=2016)


@pytest.fixture
def sky(db, tmp_path):
    table = points(*whole_sky(np.random.default_rng(11), 4000))
    db.register_catalog("gaiadr3.gaia_source", write_catalog(tmp_path / "gaia", table, order=1))
    return table


def selected(db, condition):
    query = f"SELECT TOP 4000 gaia_source.id FROM gaiadr3.gaia_source WHERE {condition}"
    return sorted(db.sql(query)["id"].to_pylist()), db.sql.explain(query)


@pytest.mark.parametrize(
    "condition",
    [
        "1 = CONTAINS(POINT('ICRS', ra, dec), CIRCLE('ICRS', 359, -20, 15))",
        "CONTAINS(POINT(359, -20), CIRCLE(POINT(ra, dec), 15)) = 1",
        "DISTANCE(POINT('ICRS', ra, dec), POINT('ICRS', -1, -20)) < 15",
        "15 >= DISTANCE(359, -20, ra, dec)",
    ],
)
def test_adql_cones_prune_pixels(db, sky, condition):
    found, plan = selected(db, condition)
    assert found == np.flatnonzero(distances([359], [-20], sky["ra"], sky["dec"])[0] <= 15 * 3600).tolist()
    assert "48 of 48" not in plan


def test_adql_polygons_and_boxes(db, sky):
    ra, dec = np.asarray(sky["ra"]) * u.deg, np.asarray(sky["dec"]) * u.deg
    corners = np.array([[350, 10], [30, 5], [10, 25], [25, 50], [340, 45]])
    inside = MOC.from_polygon(*(corners.T * u.deg), max_depth=16).contains_lonlat(ra, dec)
    for outline in (corners, corners[::-1]):
        found, plan = selected(
            db, f"1 = CONTAINS(POINT(ra, dec), POLYGON('ICRS', {', '.join(map(str, outline.ravel()))}))"
        )
        assert found == np.flatnonzero(inside).tolist()
        assert "48 of 48" not in plan
    local = SkyCoord(ra, dec).transform_to(SkyCoord(5 * u.deg, 70 * u.deg).skyoffset_frame()).cartesian
    in_box = (abs(np.arctan2(local.y, local.x)) < 25 * u.deg) & (abs(np.arctan2(local.z, local.x)) < 10 * u.deg)
    assert (
        selected(db, "CONTAINS(POINT(ra, dec), BOX('ICRS', 5, 70, 50, 20)) = 1")[0] == np.flatnonzero(in_box).tolist()
    )
    assert selected(db, "0 = CONTAINS(POINT(ra, dec), BOX(5, 70, 50, 20))")[0] == np.flatnonzero(~in_box).tolist()


@pytest.mark.parametrize(
    "on",
    [
        "1 = CONTAINS(POINT('ICRS', a.ra, a.dec), CIRCLE('ICRS', b.ra, b.dec, 8 / 3600))",
        "DISTANCE(b.ra, b.dec, a.ra, a.dec) < 8. / 3600.",
    ],
)
def test_adql_joins_are_crossmatches(db, put, on):
    left, right = clump(12), clump(13)
    put("a", left), put("b", right)
    expected = every(within(apart(left, right), 8))
    assert pairs(db.sql(f"SELECT * FROM a JOIN b ON {on}")) == expected
    assert pairs(db.sql(f"SELECT * FROM a JOIN b ON {on} AND a.id < b.id")) == [(i, j) for i, j in expected if i < j]
    assert "all matches within 8 arcsec" in db.sql.explain(f"SELECT * FROM a JOIN b ON {on}")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("1 = CONTAINS(POINT('GEO_C', ra, dec), CIRCLE(1, 2, 3))", "GEO_C is not"),
        ("1 = CONTAINS(POINT(ra, dec), CIRCLE(1, 95, 3))", "Dec 95"),
        ("1 = CONTAINS(POINT(ra, dec), POLYGON(1, 2, 3, 4))", "number of arguments"),
        ("1 = CONTAINS(POINT(ra, dec), BOX(1e999, 2, 3, 4))", "finite"),
        ("CIRCLE(ra, dec, 1)", "only be an argument"),
    ],
)
def test_adql_mistakes_are_named(db, sky, condition, message):
    with pytest.raises(acid.ValidationError, match=message):
        selected(db, condition)


def test_healpix_and_galactic_coordinates(db, sky):
    rows = db.open("gaiadr3.gaia_source").select("id").select("id, healpix(7) h, galactic_l() l, galactic_b() b")
    found, at = rows.sort("id").to_arrow(), SkyCoord(sky["ra"].to_numpy(), sky["dec"].to_numpy(), unit="deg")
    assert found["h"].to_pylist() == lonlat_to_healpix(at.ra, at.dec, 7).tolist()
    np.testing.assert_allclose([found["l"], found["b"]], [at.galactic.l.deg, at.galactic.b.deg], atol=1e-9)


def test_a_sample_is_repeatable_in_any_tiling(db, sky, tmp_path):
    def ids(catalog, fraction, seed):
        return set(catalog.sample(fraction, seed=seed).to_arrow()["id"].to_pylist())

    tiled, listed = db.open("gaiadr3.gaia_source"), db.open(sky, ra="ra", dec="dec")
    first, second = ids(tiled, 0.25, 1), ids(tiled, 0.25, 2)
    assert first == ids(listed, 0.25, 1)
    assert 900 < len(first) < 1100
    assert 190 < len(first & second) < 310
    assert (len(ids(tiled, 0, 1)), len(ids(tiled, 1, 1))) == (0, 4000)


def test_a_moved_row_does_not_meet_itself_in_a_margin(put):
    a = put("a", points([45.0, 45.0], [0.001, -0.01], pmra=[0.0, 0.0], pmdec=[-9000.0, 0.0]))
    first = a.at_epoch(2001, epoch=2000).sort("id").limit(1)
    assert pairs(first.crossmatch(a, radius=35 * ARCSEC, exclude_self=True, suffix="_b")) == [(0, 1)]


@pytest.mark.parametrize(("ra", "dec"), [(0, 0), (120, 70), (0, 90)])
def test_a_join_within_a_distance_keeps_exactly_the_partners_that_near(put, ra, dec):
    rng = np.random.default_rng(4)
    left = points(*scattered(rng, np.full(200, float(ra)), np.full(200, float(dec)), 20))
    owner = rng.integers(0, 200, 1500)
    right = points(*scattered(rng, left["ra"].to_numpy()[owner], left["dec"].to_numpy()[owner], 2), owner=owner)
    joined = put("a", left).join(put("b", right), on=("id", "owner"), within=2 * u.arcsec).to_arrow()
    near = np.flatnonzero(apart(left, right)[owner, np.arange(1500)] <= 2)
    assert sorted(joined["id_b"].to_pylist()) == near.tolist()
    assert 400 < len(near) < 800
