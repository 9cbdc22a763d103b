"""Queries in the shapes that the Gaia archive, Rubin and VizieR teach, against DuckDB and astropy."""

import datetime
import math
import re
from itertools import combinations

import astropy.units as u
import duckdb
import erfa
import numpy as np
import pyarrow as pa
import pytest
from astropy.coordinates import SkyCoord
from cdshealpix import healpix_to_lonlat, lonlat_to_healpix
from mocpy import MOC

import acid
from acid import ExecutionError, ValidationError
from acid.cli.main import main
from tests import oracle, skies

COUNT = 400
GAIA = "gaiadr3.gaia_source"
RNG = np.random.default_rng(5)
STARS = SkyCoord(*skies.whole_sky(RNG, COUNT), unit="deg")
IDS = (lonlat_to_healpix(STARS.ra, STARS.dec, 12).astype(np.int64) << 35) + 2**35 - 1 - np.arange(COUNT)
SOURCES = pa.table(
    {
        "source_id": IDS,
        "ra": STARS.ra.deg,
        "dec": STARS.dec.deg,
        "l": STARS.galactic.l.deg,
        "b": STARS.galactic.b.deg,
        "parallax": RNG.uniform(1, 500, COUNT),
        "pmra": RNG.normal(0, 3000, COUNT),
        "pmdec": RNG.normal(0, 3000, COUNT),
        "rv": pa.array(RNG.normal(0, 100, COUNT), mask=RNG.random(COUNT) < 0.5),
        "flux": RNG.choice([-5, 0, 360.5, 1e6, np.nan, np.inf], COUNT),
        "n": RNG.integers(-9, 10, COUNT, dtype=np.int16),
        "has_xp": pa.array(RNG.random(COUNT) < 0.5, mask=RNG.random(COUNT) < 0.1),
        "name": pa.array(
            RNG.choice(["Gaia DR3 12", "é Cen é", " a%b ", "a\\b", ""], COUNT), mask=RNG.random(COUNT) < 0.1
        ),
        "part": pa.array(RNG.choice(["%a%", "é", "C", "", "_a#%%", "a\\b", " a"], COUNT), mask=RNG.random(COUNT) < 0.1),
        "seen": np.datetime64("2020-01-01", "us") + np.arange(COUNT) * np.timedelta64(1, "h"),
    }
)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    root = tmp_path_factory.mktemp("archive")
    skies.write_catalog(root / "stars", SOURCES, order=0)
    with acid.Connection(root, workers=1, progress=False) as db:
        db.register_catalog(GAIA, root / "stars")
        yield db


def rows(archive, query, **options):
    return [tuple(row.values()) for row in archive.sql.query(query, **options).to_pylist()]


def by_duckdb(query):
    with duckdb.connect() as other:
        other.register("g", SOURCES)
        return other.sql(query).fetchall()


def values(archive, items, **options):
    """Each item as an array, in the order of SOURCES."""
    table = archive.sql.query(f"SELECT {items}, source_id AS k FROM {GAIA} ORDER BY k", **options).to_arrow()
    table = table.take(np.argsort(np.argsort(IDS))).drop_columns("k")
    return [column.to_numpy() for column in table.columns]


def pixels_read(archive, condition):
    return int(re.search(r"(\d+) of 12", archive.sql.explain(f"SELECT ra FROM {GAIA} WHERE {condition}"))[1])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("has_xp = 'True'", "has_xp"),
        ("'f' = has_xp OR has_xp IN ('1', 'true')", "has_xp IS NOT NULL"),
        ("n = TRUE OR n = 'False'", "n IN (0, 1)"),
        ("DIV(n, 2) = BIT_OR(BIT_AND(n, 1), 2) AND n DIV (1) > 0", "n // 2 = ((n & 1) | 2)"),
        ("n = (SELECT MAX(DISTINCT n) FROM stars)", "n = 9"),
        ("has_xp <> 1", "NOT has_xp"),
        ("has_xp >= 0", "has_xp IS NOT NULL"),
        (f"source_id = '{IDS[3]}'", f"source_id = {IDS[3]}"),
        (f"source_id = '{IDS[3] + 1}'", "false"),
        (f"source_id IN ('{IDS[3]}', '{IDS[4] + 1}', '0.5')", f"source_id = {IDS[3]}"),
        (f"source_id IN {tuple(map(str, IDS[:150]))}", f"source_id IN {tuple(IDS[:150].tolist())}"),
        ("parallax BETWEEN '1e2' AND ' 200.5'", "parallax BETWEEN 100 AND 200.5"),
        ("CAST(source_id AS VARCHAR(2)) = '11'", "left(source_id::text, 2) = '11'"),
        ("CAST(n AS CHAR(30)) = '-3'", "n = -3"),
        ("CAST(n AS DOUBLE PRECISION) / 2 = 1.5", "n = 3"),
        ("seen < '2020-01-02T03:00:00Z'", "seen < '2020-01-02 03:00:00'"),
        ("seen = CAST('2020-01-02T05:00:00+02:00' AS TIMESTAMP)", "seen = '2020-01-02 03:00:00'"),
        ("CAST(seen AS DATE) BETWEEN '2020-01-02 12:00' AND '2020-01-04T00:00:00'", "day(seen) IN (3, 4)"),
        ("rv != 'NaN' AND 'nan' = flux", "rv IS NOT NULL AND isnan(flux)"),
        ("seen >= '2020-01-09'", "seen >= '2020-01-09'"),
        ("TO_INTEGER(IF_THEN_ELSE('rv IS NULL', 1, 0)) = 1", "rv IS NULL"),
        ("IF_THEN_ELSE(n > 0, n) IS NULL", "n <= 0"),
        ("WIDTH_BUCKET(n, -4, 4, 4) IN (0, 2, 5)", "n < -4 OR n IN (-2, -1) OR n >= 4"),
        ("WIDTH_BUCKET(rv, 0, 1, 4) IS NULL", "rv IS NULL"),
        ("ESDC_GREATEST(n, 2) = 2 AND ivo_interval_overlaps(n, n + 2, 0, 9) = 1", "n BETWEEN -2 AND 2"),
        ("ivo_nocasematch(TO_CHAR(has_xp), 'TR%') = 1", "has_xp"),
        ("ESDC_POSITION('a', ESDC_TRIM(LEADING, name)) = 1", "ltrim(name) LIKE 'a%'"),
        ("CASE_CONDITION(0, rv > 0, 1, 'n > 0', 2) = 2", "n > 0 AND (rv > 0) IS NOT TRUE"),
        ("CASE_EXPRESSION(n, 'other', 1, 'one', 2, 'two') <> 'two'", "n <> 2"),
        (
            "TRANSLATE(name, 'éaéC', 'eA') IN ('e en e', ' A%b ')",
            "translate(name, 'éaéC', 'eA') IN ('e en e', ' A%b ')",
        ),
        ("HEALPIX(ra, dec, 5) = GAIA_HEALPIX_INDEX(5, source_id)", "true"),
        ("POINT(ra, n) <> POINT(ra, 3)", "n <> 3"),
        ("scisql_s2PtInBox(ra, dec, 300, -20, 40, 50) = 1", "(ra >= 300 OR ra <= 40) AND dec BETWEEN -20 AND 50"),
    ],
    ids=lambda text: text[:40],
)
def test_conditions(archive, ours, theirs):
    found = rows(archive, f"SELECT source_id FROM {GAIA} WHERE {ours}")
    oracle.assert_same_rows(found, by_duckdb(f"SELECT source_id FROM g WHERE {theirs}"), ordered=False)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT has_xp, SUM(DISTINCT ABS(n)), AVG(DISTINCT n) FILTER (WHERE rv > 99), SUM(n) FROM g GROUP BY 1",
        "SELECT n, ROUND(rv) IN (SELECT n FROM g), n NOT IN (SELECT ROUND(rv) FROM g WHERE b > 50) FROM g",
        "SELECT n FROM g WHERE n > 7 OR (n IN (SELECT n FROM g WHERE b > 70) AND EXISTS (SELECT 1 FROM g))",
        f"SELECT n - (SELECT n FROM g WHERE source_id = {IDS[7]}), (SELECT b FROM g WHERE n > 99) FROM g",
        "WITH s(k, v) AS (SELECT source_id, n FROM g) (SELECT k FROM s WHERE v > 0) ORDER BY k LIMIT 3",
        "SELECT q.n, rv FROM (SELECT y.n, y.rv FROM g x JOIN g y USING (source_id) ORDER BY rv LIMIT 9) q",
        "SELECT POSITION('Cen' IN name), POSITION(part IN name || 'x'), POSITION(NULL IN name) FROM g",
        "SELECT TRIM(BOTH 'é' FROM name), TRIM(LEADING FROM name), TRIM(TRAILING part FROM name), TRIM(FROM name), "
        "TRIM(' é' FROM name), TRIM(name, part) FROM g",
        "SELECT name LIKE part, name NOT ILIKE part || '%', name LIKE part ESCAPE '#', 'é' LIKE part FROM g",
        "SELECT SUBSTRING(name, POSITION(' ' IN name) + 1), LEFT(name, n), RIGHT(name, n), REPLACE(name, part, name), "
        "STARTS_WITH(name, part), CASE WHEN n >= 0 THEN SUBSTRING(name, 2, n) END FROM g",
        "SELECT * FROM (SELECT n, has_xp FROM g WHERE b > 60) x "
        "FULL JOIN (SELECT n, has_xp, l FROM g WHERE b < -60) y USING (n, has_xp)",
    ],
    ids=lambda text: text[:40],
)
def test_standard_sql(archive, query):
    ours = re.sub(r"(FROM|JOIN) g\b", rf"\1 {GAIA}", query)
    oracle.assert_same_rows(rows(archive, ours), by_duckdb(query), ordered=False)


def test_columns_that_the_keys_determine_need_no_aggregate(archive):
    found = rows(archive, f"SELECT x.n, x.rv, COUNT(*) FROM {GAIA} x JOIN stars y USING (n) GROUP BY x.source_id")
    theirs = by_duckdb("SELECT x.n, x.rv, COUNT(*) FROM g x JOIN g y USING (n) GROUP BY x.source_id, 1, 2")
    oracle.assert_same_rows(found, theirs, ordered=False)
    with pytest.raises(ValidationError, match="has_xp differs within a group"):
        archive.sql.validate(f"SELECT has_xp FROM {GAIA} GROUP BY n")
    with pytest.raises(ValidationError, match="neither a grouping key"):  # b is also a column, with no repeats
        archive.sql.validate(f"SELECT FLOOR(rv) AS b, COUNT(*) FROM {GAIA} GROUP BY b")


def test_the_dialect_names_and_types_columns_as_the_archives_do(archive):
    query = f"SELECT y.ra, y.n, x.n, y.l AS l_y FROM {GAIA} x JOIN stars y USING (source_id) WHERE x.n > 99"
    assert archive.sql.query(query, dialect="adql").to_arrow().column_names == ["ra", "n_y", "n", "l_y"]
    repeats = archive.sql.query("SELECT 1 AS x, 2 AS x, 3 AS x_2, 1 AS x", dialect="adql").to_pylist()
    assert repeats == [{"x": 1, "x_3": 2, "x_2": 3, "x_4": 1}]
    assert rows(archive, "SELECT FLOOR(7) / 2, TRUE + 1, 'a' 'b'", dialect="adql") == [(3.5, 2, "ab")]
    flags = rows(archive, f"SELECT COALESCE(has_xp, -1) FROM {GAIA}", dialect="adql")
    oracle.assert_same_rows(flags, by_duckdb("SELECT COALESCE(has_xp::int, -1) FROM g"), ordered=False)


def test_rand_is_uniform_and_repeatable(archive):
    one, other = values(archive, "RAND() AS x, RAND() AS y")
    assert abs(np.sort(one) - np.linspace(0, 1, COUNT)).max() < 0.1 and abs(np.corrcoef(one, other)[0, 1]) < 0.2
    assert (values(archive, "RAND() AS x, RAND(3) AS y") == np.array([one, other])).all(axis=1).tolist() == [1, 0]


def test_a_time_with_no_zone_is_utc(db):
    moment = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
    zoned = db.open(pa.table({"t": pa.array([moment], pa.timestamp("ms", "America/Santiago"))}))
    assert zoned.where("t = '2020-01-01T12:00:00' AND t = '2020-01-01 12:00:00Z'").count() == 1


def test_the_dialect_divides_integers_as_the_archives_do(archive, capfd):
    items = "source_id / 34359738368, n / 2, 7 / 2, n / 2., n / 0"
    theirs = by_duckdb("SELECT source_id // 34359738368, n // 2, 3, n / 2, NULL FROM g")
    oracle.assert_same_rows(rows(archive, f"SELECT {items} FROM {GAIA}", dialect="adql"), theirs, ordered=False)
    main(["query", "--dialect", "adql", "--format", "csv", "SELECT 7 / 2 AS x"])
    assert capfd.readouterr().out.split() == ["x", "3"]
    with pytest.raises(ValidationError, match="no dialect"):
        archive.sql.validate("SELECT 1", dialect="mysql")


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT source_id / 34359738368 FROM {GAIA}",
        f'SELECT 1 / n FROM "{GAIA}"',
        f"SELECT SUM(n) / COUNT(*) FROM {GAIA}",
        f"WITH s AS (SELECT n + 1 AS m FROM {GAIA}) SELECT ROUND(m / 2) FROM s",
    ],
)
def test_with_no_dialect_an_archive_table_refuses_to(archive, query):
    with pytest.raises(ValidationError, match="ambiguous") as caught:
        archive.sql.validate(query)
    assert "DIV" in caught.value.hint and "1.0 *" in caught.value.hint
    archive.sql.validate(query.replace(GAIA, "stars"))


def test_unless_both_readings_agree(archive):
    found = values(archive, "FLOOR(source_id / 34359738368), TRUNCATE(n / 2), n / 1, 1 / 4, FLOOR(ra / 2)")
    n = SOURCES["n"].to_numpy()
    for ours, wanted in zip(found, [IDS >> 35, np.trunc(n / 2), n, 0.25, STARS.ra.deg // 2], strict=True):
        assert (ours == wanted).all()
    with pytest.raises(ExecutionError, match="ambiguous"):
        values(archive, "FLOOR(n / 2)")


CENTRE = SkyCoord(30, 20, unit="deg")
L, B = CENTRE.galactic.l.deg, CENTRE.galactic.b.deg
ECLIPTIC = CENTRE.barycentricmeanecliptic
MOVED = "EPOCH_PROP_POS(30, 20, 0, .0, 0, 11.5, 2000, 2016.0)"


@pytest.mark.parametrize(
    "condition",
    [
        "INTERSECTS(POINT('ICRS', ra, dec), CIRCLE('ICRS', 30, 20, 20)) = 1",
        "0 < INTERSECTS(CIRCLE('ICRS GEOCENTER', 30, 20, 20), (POINT('', ra, dec)))",
        "INTERSECTS(CIRCLE(ra, dec, 5), CIRCLE('J2000', 30, 20, 15)) <> 0",
        "CONTAINS(CIRCLE(ra, dec, 5), CIRCLE(30, 20, 25)) = 'true'",
        f"CONTAINS(POINT('ICRS', ra, dec), CIRCLE('GALACTIC', {L}, {B}, 20)) = 1",
        f"CONTAINS(POINT(ra, dec), CIRCLE(POINT('ECLIPTIC', {ECLIPTIC.lon.deg}, {ECLIPTIC.lat.deg}), 20)) = 1",
        f"CONTAINS(POINT(ra, dec), CIRCLE('FK4 B1950.0', {CENTRE.fk4.ra.deg}, {CENTRE.fk4.dec.deg}, 20)) = 1",
        f"CONTAINS(POINT(ra, dec), CIRCLE('ICRS', COORD1({MOVED}), COORD2({MOVED}), 20)) = 1",
        "scisql_s2PtInCircle(ra, dec, 30, 20, 20) = 1",
        "DISTANCE(POINT(ra, dec), CENTROID(BOX(30, 20, 1, 1))) * 3600 < 72000",
        "RADIANS(20) >= RADIANS(60 * scisql_angSep(30, 20, ra, dec) / 60)",
    ],
)
def test_ways_to_write_a_cone_all_skip_pixels(archive, condition):
    wanted = IDS[STARS.separation(CENTRE).deg < 20]
    assert sorted(rows(archive, f"SELECT source_id FROM {GAIA} WHERE {condition}")) == [(k,) for k in sorted(wanted)]
    assert len(wanted) > 5 and pixels_read(archive, condition) < 8


def test_galactic_points(archive):
    apart = STARS.separation(CENTRE).deg
    for distance in values(
        archive,
        f"DISTANCE(POINT('GALACTIC', l, b), POINT('ICRS', 30, 20)), DISTANCE(POINT(l, b), POINT('GALACTIC', {L}, {B}))",
    ):
        np.testing.assert_allclose(distance, apart, atol=1e-9)
    doubled, plain = values(archive, "CONTAINS(POINT(ra, dec), CIRCLE(30, 20, 20)) * 2, -n * DISTANCE(0, 0, 0, 1) < 0")
    assert doubled.tolist() == (2 * (apart < 20)).tolist()
    assert plain.dtype == bool
    assert repr(rows(archive, "SELECT CONTAINS(POINT(1, 1), CIRCLE(1, 1, 1))", dialect="adql")) == "[(1,)]"


def test_fk4_points(archive):
    old = SkyCoord(STARS.galactic.l, STARS.galactic.b, frame="fk4")
    apart, unknown = values(
        archive, "DISTANCE(POINT('FK4', l, b), POINT(ra, dec)), DISTANCE(POINT('B1950', l, rv), POINT(ra, dec))"
    )
    np.testing.assert_allclose(apart, old.icrs.separation(STARS).deg, atol=1e-9, rtol=0)
    assert (np.isnan(unknown) == SOURCES["rv"].is_null().to_numpy()).all()


def test_polygons_and_boxes_in_any_frame_or_from_columns(archive):
    corners = [(10, -10), (70, -20), (40, 10), (60, 50), (350, 30)]
    moc = MOC.from_polygon(*(np.transpose(corners) * u.deg), max_depth=13)
    constant = ", ".join(f"{lon}, {lat}" for lon, lat in corners)
    by_row = ", ".join(f"{lon} + 0 * n, {lat}" for lon, lat in corners)
    shapes = [f"POLYGON({frame}, {outline})" for frame in ("'ICRS'", "'GALACTIC'") for outline in (constant, by_row)]
    shapes += [f"BOX('GALACTIC', {lon}, 30, 80, 40)" for lon in ("10", "10 + 0 * n")]
    found = values(archive, ", ".join(f"CONTAINS(POINT(ra, dec), {shape})" for shape in shapes))
    offsets = STARS.transform_to(SkyCoord(10, 30, unit="deg", frame="galactic").skyoffset_frame()).cartesian
    in_box = (abs(offsets.y) < math.tan(math.radians(40)) * offsets.x) & (
        abs(offsets.z) < math.tan(math.radians(20)) * offsets.x
    )
    wanted = [moc.contains_lonlat(STARS.ra, STARS.dec), moc.contains_lonlat(STARS.galactic.l, STARS.galactic.b), in_box]
    assert [inside.tolist() for inside in found] == [inside.tolist() for inside in wanted for _ in range(2)]
    areas = rows(archive, "SELECT AREA(POLYGON(0, 0, 90, 0, 0, 90)), AREA(CIRCLE(1, 2, 90)), AREA(BOX(5, 6, 90, 90))")
    assert areas == [pytest.approx([360**2 / math.pi / parts for parts in (8, 2, 6)])]


def test_two_shapes_with_an_area(archive):
    """The oracle spaces points along the outline of each row's shape, and asks which of them the other shape holds."""

    def in_box(points, centre, width, height):
        bearing, apart = centre.position_angle(points), centre.separation(points)
        east, north = (np.degrees(np.arctan(abs(np.tan(apart) * f(bearing)).value)) for f in (np.sin, np.cos))
        return (apart.deg < 90) & (east < width / 2) & (north < height / 2)

    turns, near = np.linspace(0, 2 * np.pi, 160)[:, None], STARS.separation(CENTRE).deg < 70
    with np.errstate(divide="ignore"):
        to_side = np.minimum(*(np.tan(np.radians(half)) / abs(f(turns)) for half, f in ((25, np.sin), (4, np.cos))))
    small = {"CIRCLE(ra, dec, 9)": np.radians(9), "BOX(ra, dec, 50, 8)": np.arctan(to_side)}
    tests = (
        "INTERSECTS({}, BOX(30, 20, 70, 40))",
        "CONTAINS({}, BOX(30, 20, 70, 40))",
        "CONTAINS({}, CIRCLE(30, 20, 45))",
    )
    for shape, reach in small.items():
        outline = STARS[near].directional_offset_by(turns * u.rad, reach * u.rad)
        inside = in_box(outline, CENTRE, 70, 40)
        wanted = [inside.any(axis=0), inside.all(axis=0), (CENTRE.separation(outline).deg < 45).all(axis=0)]
        found = archive.open(SOURCES).select(", ".join(test.format(shape) for test in tests)).to_arrow()
        for ours, theirs in zip(map(np.asarray, found.columns), wanted, strict=True):
            assert ours[near].tolist() == theirs.tolist() and theirs.any() and not ours[~near].any()
    by_row = "INTERSECTS(BOX(ra, dec, 50, 8), BOX(30 + 0 * n, 20, 70, 40))"
    assert archive.open(SOURCES).select(x=by_row).to_arrow()["x"].equals(found.column(0))
    crossed = "INTERSECTS(BOX(0, 0, 20, 1), POLYGON(-1, -9, 1, -9, 0, 9)), INTERSECTS(BOX('GALACTIC', 0, 0, 1, 1), "
    assert rows(archive, f"SELECT {crossed} CIRCLE('ICRS', 266.4, -28.9, .1))") == [(True, True)]
    assert pixels_read(archive, "1 = INTERSECTS(CIRCLE(ra, dec, 1), BOX(30, 20, 2, 2))") < 8


def test_epoch_propagation_agrees_with_erfa(archive):
    star = "ra, dec, parallax, pmra, pmdec, rv, 2016, 2116"
    inner = f"SELECT source_id k, EPOCH_PROP_POS({star}) AS p, ESDC_EPOCH_PROP({star}) AS six FROM {GAIA}"
    found = rows(archive, f"SELECT COORD1(p), COORD2(p), six, ARRAY_ELEMENT(six, 3) FROM ({inner}) q ORDER BY k")
    ra, dec, six, parallax = map(np.array, zip(*found, strict=True))
    given = {name: np.nan_to_num(SOURCES.sort_by("source_id")[name].to_numpy()) for name in star.split(", ")[:6]}
    mas, lat = math.radians(1 / 3.6e6), np.radians(given["dec"])
    motion = given["pmra"] * mas / np.cos(lat), given["pmdec"] * mas, given["parallax"] / 1000, given["rv"]
    new = erfa.starpm(np.radians(given["ra"]), lat, *motion, 2457389, 0, 2457389, 36525)
    # ERFA also follows the light's travel time. The radial velocity's own effect is a thousand times as large.
    slow = np.hypot(given["pmra"], given["pmdec"]) / given["parallax"] < 20
    assert SkyCoord(ra, dec, unit="deg").separation(SkyCoord(*new[:2], unit="rad")).mas[slow].max() < 5
    theirs = [new[4] * 1000, new[2] * np.cos(new[1]) / mas, new[3] / mas, new[5] * new[4] * 1000 / 4.740470446]
    np.testing.assert_allclose(six[slow, 2:], np.transpose(theirs)[slow], atol=0.3)
    assert (six[:, 0] == ra).all() and (six[:, 2] == parallax).all()
    still = "EPOCH_PROP(ASTROMETRIC_PARAMETERS(10, 0, 1, 0, 0, 0), 0, 1)"
    short = f"SELECT IVO_EPOCH_PROP_POS(10, 0, NULL, 3600, 2000, 2010) AS p, {still} AS six"
    assert rows(archive, short) == [(pytest.approx({"ra": 10, "dec": 0.01}), pytest.approx([10, 0, 1, 0, 0, 0]))]
    assert rows(archive, "SELECT ivo_apply_pm(10, 0, 0.001, 0, -10)") == [(pytest.approx({"ra": 9.99, "dec": 0}),)]


def test_errors_are_propagated_as_a_scatter_of_stars_is(archive):
    """Stars that are one sigma away along each axis of the covariance show the new covariance, to first order."""
    names = ["ra", "dec", "parallax", "pmra", "pmdec"]
    star, years = np.array([40, 0, 300, 5000, -4000, 80.0]), "2016, 12016"
    steps = np.random.default_rng(1).normal(0, 1e-2, (6, 6)) * [1e3, 1e3, 1, 1, 1, 0]
    steps[5] = [0, 0, 0, 0, 0, 0.01]
    old = steps.T @ steps
    errors = np.sqrt(np.diag(old))
    pairs = {f"{names[i]}_{names[j]}_corr": old[i, j] / errors[i] / errors[j] for i, j in combinations(range(5), 2)}
    table = archive.open({name: [value] for name, value in pairs.items()})
    given, correlations = ", ".join(map(str, [*star, *errors])), ", ".join(pairs)
    of_lists = ", ".join(map(str, [*errors[:5], *pairs, star[2], star[5], errors[5]]))
    [found] = table.select(
        listed=f"EPOCH_PROP_ERROR({given}, {correlations}, {years})",
        of_lists=f"EPOCH_PROP_ERROR(ASTROMETRIC_PARAMETERS{tuple(star.tolist())}, "
        f"ASTROMETRIC_PARAMETER_ERROR({of_lists}), {years})",
        matrix=f"ESDC_EPOCH_PROP_COVARIANCE({given}, {', '.join(reversed(pairs))}, {years})",
    ).to_pylist()
    in_mas = np.array([3.6e6, 3.6e6, 1, 1, 1, 1])
    scatter = archive.open(dict(zip([*names, "rv"], np.vstack([star, star + steps / in_mas]).T, strict=True)))
    centre, *others = np.array(
        scatter.select(x=f"EPOCH_PROP({', '.join(names)}, rv, {years})").to_arrow()["x"].to_pylist()
    )
    offsets = (others - centre) * in_mas
    # The errors are along the centre's own axes, and each star's motion is along that star's.
    turn = np.radians(offsets[:, 0] / 3.6e6) * math.sin(math.radians(centre[1]))
    offsets[:, 3:5] += np.outer(turn, [-centre[4], centre[3]])
    offsets[:, 0] *= math.cos(math.radians(centre[1]))
    new = offsets.T @ offsets
    sigmas = np.sqrt(np.diag(new))
    np.testing.assert_allclose(found["matrix"], new, rtol=1e-3)
    np.testing.assert_allclose(
        found["listed"], [*sigmas, *(new / np.outer(sigmas, sigmas))[np.triu_indices(6, 1)]], 1e-3
    )
    assert found["listed"] == found["of_lists"]
    matrices = archive.open(pa.table({"m": [found["matrix"], None]}))
    parts = (
        matrices.select(a="ARRAY_ELEMENT(m, 2, 3)", b="ARRAY_LENGTH(m, 2)", c="ARRAY_DIMS(m) || CARDINALITY(m)")
        .to_arrow()
        .to_pydict()
    )
    assert parts == {"a": [found["matrix"][1][2], None], "b": [6, None], "c": ["[1:6][1:6]36", None]}
    with pytest.raises(ExecutionError, match="list of 6 numbers"):
        archive.open(pa.table({"l": [[1.0, 2.0]]})).select("EPOCH_PROP(l, 0, 1)").to_arrow()


def test_healpix_functions(archive):
    centre = "ivo_healpix_center(5, ivo_healpix_index(5, POINT(ra, dec)))"
    index, ra, dec = values(archive, f"ivo_healpix_index(5, ra, dec), COORD1({centre}), COORD2({centre})")
    assert (index == lonlat_to_healpix(STARS.ra, STARS.dec, 5)).all()
    np.testing.assert_allclose([ra, dec], [angle.deg for angle in healpix_to_lonlat(index, 5)])


@pytest.mark.parametrize(("name", "unit"), [("Nanojansky", u.nJy), ("Flux", u.erg / u.s / u.cm**2 / u.Hz)])
def test_scisql_fluxes_and_magnitudes(archive, name, unit):
    there = f"scisql_{name}ToAbMag(flux) AS m, scisql_{name}ToAbMagSigma(flux, 0.5) AS e"
    back = f"scisql_abMagTo{name}(m), scisql_abMagTo{name}Sigma(m, e)"
    magnitude, error, flux, flux_error, is_null = values(archive, f"{there}, {back}, m IS NULL AND e IS NULL")
    given = SOURCES["flux"].to_numpy()
    valid = np.isfinite(given) & (given > 0)
    assert (is_null == ~valid).all()
    np.testing.assert_allclose(magnitude[valid], (given[valid] * unit).to_value(u.ABmag))
    np.testing.assert_allclose(error[valid], 1.0857362 * 0.5 / given[valid])
    np.testing.assert_allclose(flux[valid], given[valid])
    np.testing.assert_allclose(flux_error[valid], 0.5)


def test_in_unit_and_a_users_function_of_the_same_name(tmp_path):
    table = pa.table([[1500.0]], pa.schema([pa.field("plx", pa.float64(), metadata={"unit": "mas"})]))
    with acid.Connection([], workers=1, progress=False) as db:
        assert db.open(table).select(x="IN_UNIT(plx, 'arcsec')").to_pylist() == [{"x": 1.5}]
        with pytest.raises(ValidationError, match="from mas to 'km'"):
            db.open(table).select("IN_UNIT(plx, 'km')")
        db.register_function("area", lambda plx: plx * 2, schema=float)
        assert db.open(table).select(x="area(plx)").to_pylist() == [{"x": 3000}]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("parallax = 'near'", "Cannot compare"),
        ("has_xp = 'maybe'", "Cannot compare"),
        ("CIRCLE(ra, dec, 1)", "only be an argument"),
        ("CONTAINS(POINT(ra, dec), REGION('Circle 1 2 3'))", "REGION is not supported"),
        ("CONTAINS(POINT(1, 2), flux)", "column of shapes"),
        ("CONTAINS(CIRCLE(1, 2, 3), POINT(ra, dec))", "takes a POINT, and then"),
        ("n - (SELECT n FROM stars)", "more than one row"),
        ("RAND(n)", "constant integer"),
        ("COORD1(POINT('FK5 J1975', ra, dec))", "FK5 J1975 is not supported"),
        ("COORD1(POINT('AZ_EL', ra, dec))", "AZ_EL is not supported"),
        ("RADIAL_VELOCITY(1, 2)", "both orders"),
        ("CASE_CONDITION(1, n > 0)", "pairs"),
        (f"EPOCH_PROP_COVARIANCE({', '.join('n' * 24)})", "Gaia's names"),
        ("EPOCH_PROP(n, 2016, 2000)", "Expected a list"),
        ("EPOCH_PROP_POS(ra, dec)", "takes 8"),
        ("ivo_healpix_center(0, 12)", "from 0 to 11"),
    ],
)
def test_refusals(archive, item, message):
    with pytest.raises(acid.AcidError, match=message):
        archive.sql.validate(f"SELECT {item} FROM {GAIA}")


@pytest.mark.parametrize("name", ["ORR", "ANDD", "NOTT", "LIKEE"])
def test_only_functions_are_suggested(archive, name):
    with pytest.raises(ValidationError, match="Unknown function") as caught:
        archive.sql.validate(f"SELECT {name}(ra) FROM {GAIA}")
    assert not re.search("'(OR|AND|NOT|I?LIKE)'", caught.value.hint)
