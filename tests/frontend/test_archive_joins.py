"""The archives' ways to name tables and to join them, against DuckDB."""

import re

import astropy.units as u
import duckdb
import numpy as np
import pyarrow as pa
import pytest

import acid
from tests import oracle, skies

RNG = np.random.default_rng(8)
RA, DEC = skies.whole_sky(RNG, 120)
NEAR = RNG.integers(120, size=150)
DR3 = pa.table({"source_id": np.arange(120), "ra": RA, "dec": DEC, "error": RNG.uniform(0, 2, 120)})
DR2 = pa.table([NEAR, *skies.scattered(RNG, RA[NEAR], DEC[NEAR], 3)], ["source_id", "ra", "dec"])
UPLOAD = DR2.rename_columns(["x", "ra", "dec"]).append_column("r", [[*RNG.uniform(0, 4, 147), None, np.nan, -999]])
NOTES = pa.table({"SOURCE_ID": np.arange(0, 200, 2), "teff": RNG.uniform(3000, 9000, 100)})
TABLES = {
    "gaiadr3.gaia_source": DR3,
    "gaiadr2.gaia_source": DR2,
    "gaiadr3.parameters": NOTES,
    "tap_upload.t": UPLOAD,
    '"I/355/gaiadr3"': DR3.rename_columns(["Source", "RAJ2000", "DEJ2000", "error"]),
}
G, T = "gaiadr3.gaia_source g", "tap_upload.t t"
APART = "DISTANCE(g.ra, g.dec, t.ra, t.dec)"


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    root = tmp_path_factory.mktemp("archives")
    with acid.Connection([], workers=1, progress=False) as db, duckdb.connect() as other:
        other.sql(
            "CREATE MACRO distance(a, b, c, d) AS degrees(2 * asin(sqrt("
            "sin(radians(d - b) / 2) ** 2 + cos(radians(b)) * cos(radians(d)) * sin(radians(c - a) / 2) ** 2)))"
        )
        for name, table in TABLES.items():
            if "." in name:
                other.sql(f"CREATE SCHEMA IF NOT EXISTS {name.split('.')[0]}")
            other.register("given", table)
            other.sql(f"CREATE TABLE {name} AS FROM given")
            if name.endswith("gaia_source"):
                skies.write_catalog(root / name, table, order=0)
                db.register_catalog(name, root / name)
            else:
                db.register_file(name.strip('"'), table, **({"ra": "ra", "dec": "dec"} if table is UPLOAD else {}))
        other.sql("UPDATE tap_upload.t SET r = NULL WHERE isnan(r)")  # DuckDB takes NaN for the largest number
        yield db, other


QUERIES = [
    "SELECT gaiadr3.gaia_source.ra, gaia_source.dec FROM gaiadr3.gaia_source WHERE GAIADR3.gaia_source.dec > 0",
    "SELECT gaiadr3.gaia_source.* FROM gaiadr3.gaia_source",
    'SELECT "I/355/gaiadr3".RAJ2000 AS x, "I/355/gaiadr3".* FROM "I/355/gaiadr3" WHERE "I/355/gaiadr3".Source < 9',
    "SELECT TAP_UPLOAD.t.x, COUNT(*) FROM TAP_UPLOAD.t GROUP BY TAP_UPLOAD.t.x",
    "SELECT gaiadr3.gaia_source.ra, gaiadr2.gaia_source.dec FROM gaiadr3.gaia_source JOIN gaiadr2.gaia_source"
    " ON gaiadr3.gaia_source.source_id = gaiadr2.gaia_source.source_id",
    f"SELECT g.ra, teff FROM {G}, gaiadr3.parameters p WHERE teff > 5000 AND g.source_id = p.source_id",
    f"SELECT * EXCEPT (r) FROM {T}, gaiadr3.parameters p, {G} WHERE g.source_id = p.source_id AND {APART} < 0.0005",
    f"SELECT x, teff FROM {T}, {G} LEFT JOIN gaiadr3.parameters USING (source_id) WHERE x = source_id",
    f"SELECT x, error FROM {T} CROSS JOIN {G} WHERE x = source_id AND x > (SELECT AVG(x) FROM tap_upload.t)",
    f"SELECT x, teff FROM {T} CROSS JOIN {G} LEFT JOIN gaiadr3.parameters p ON p.source_id = x WHERE x = g.source_id",
    f"SELECT error - mean FROM {G}, (SELECT AVG(error) AS mean FROM gaiadr3.gaia_source) s WHERE error > mean",
    f"SELECT g.ra FROM (SELECT * FROM {T} ORDER BY ra LIMIT 1) t CROSS JOIN {G} WHERE g.dec > t.dec - 90",
    f"SELECT error, m FROM {G} LEFT JOIN (SELECT AVG(error) AS m FROM gaiadr3.gaia_source) s ON error > m",
    f"SELECT g.ra FROM (SELECT dec FROM {G} WHERE source_id = 7) s JOIN {G} ON 1 = 1 WHERE g.dec > s.dec - 90",
    f"SELECT g.ra, s.ra FROM {G} FULL JOIN (SELECT ra FROM {G} WHERE source_id = 7) s ON g.ra > s.ra + 360",
    f"SELECT g.ra FROM {G}, (SELECT error FROM {G} WHERE source_id = 7) s WHERE g.error < s.error + 1",
    f"SELECT x FROM {T} WHERE EXISTS (SELECT 1 FROM {G}, gaiadr3.parameters p WHERE g.source_id = p.source_id"
    f" AND {APART} * 3600 < r)",
    "SELECT source_id, teff, ra FROM gaiadr3.gaia_source NATURAL FULL JOIN gaiadr3.parameters",
    "SELECT * FROM gaiadr3.gaia_source NATURAL JOIN gaiadr3.parameters",
    "SELECT source_id, teff FROM gaiadr3.gaia_source NATURAL LEFT OUTER JOIN gaiadr3.parameters",
    f"SELECT x, source_id FROM {T} JOIN {G} ON {APART} * 3600 < 2",
    f"SELECT x, source_id FROM {T} JOIN {G} ON 3600 * {APART} BETWEEN 1 AND 2",
    f"SELECT x, source_id FROM {T} LEFT JOIN {G} ON {APART} < r / 3600",
    f"SELECT x, source_id FROM {G}, {T} WHERE {APART} * 3600 < 2 * error",
    f"SELECT x, source_id FROM {T} JOIN {G} ON {APART} * 3600 < SQRT(POWER(error, 2) + r * r) / 2 + 0.1 AND r > 0",
    f"SELECT x, source_id FROM {T}, {G} WHERE {APART} * 3600 / SQRT(error * error + r * r) < 2",
    f"SELECT x, source_id FROM {T} JOIN {G} ON 1.5 > {APART} / ((error + ABS(r)) / 3600)",
    f"SELECT x, source_id FROM {T} JOIN {G} ON {APART} * 3600 < (SELECT MAX(r) FROM tap_upload.t)",
    f'SELECT x, Source FROM {T} JOIN "I/355/gaiadr3" v ON DISTANCE(ra, dec, v.RAJ2000, v.DEJ2000) < 0.0005',
    f"SELECT x, source_id FROM {T} LEFT JOIN {G} ON ABS(g.ra - t.ra - 5) < 9 AND g.dec - t.dec BETWEEN -2 AND 20",
    f"SELECT x, source_id FROM {T}, {G} WHERE g.ra - t.ra BETWEEN -1 AND 9 AND 4 >= ABS(t.dec - g.dec)",
    f"SELECT x, source_id FROM {T} JOIN {G} ON r > error WHERE {APART} < 0.001",
    f"SELECT x, error FROM {T} JOIN {G} ON r > error - 1 WHERE source_id = 7",
    f"SELECT x FROM {T} JOIN {G} ON x = source_id AND r + error > ALL (SELECT error FROM gaiadr3.gaia_source)",
]


@pytest.mark.parametrize("query", QUERIES, ids=range(len(QUERIES)))
def test_queries(archives, query):
    db, other = archives
    wanted = other.sql(re.sub(r"\w+\.(\w+\.\*)", r"\1", query).replace("EXCEPT", "EXCLUDE")).fetchall()
    assert len(wanted) > 5
    oracle.assert_same_rows(oracle.rows_of(db.sql.query(query, dialect="adql")), wanted)


@pytest.mark.parametrize(
    "shape",
    [
        "BOX(t.ra, t.dec, 20, 10)",
        "BOX(t.ra, t.dec, 5 * r, 10)",
        "POLYGON(t.ra - 9, t.dec * 0.8, t.ra + 9, t.dec * 0.8, t.ra, t.dec * 0.8 + 15)",
    ],
)
def test_a_join_on_a_shape_gives_what_a_test_of_every_pair_does(archives, shape):
    db, _ = archives
    test = f"1 = CONTAINS(POINT(g.ra, g.dec), {shape})"
    every_pair = f"SELECT x, source_id, {test} FROM {T} JOIN {G} ON x * 0 = source_id * 0"
    wanted = [(x, source) for x, source, inside in oracle.rows_of(db.sql(every_pair)) if inside]
    assert len(wanted) > 20
    oracle.assert_same_rows(oracle.rows_of(db.sql(f"SELECT x, source_id FROM {T}, {G} WHERE {test}")), wanted)


def test_a_radius_is_found_among_the_partners_outside_a_cone_too(archives):
    db, other = archives
    query = f"SELECT x FROM {G} JOIN {T} ON 1 = CONTAINS(POINT(g.ra, g.dec), CIRCLE('ICRS', t.ra, t.dec, r / 3600))"
    wanted = other.sql(f"SELECT x FROM {G}, {T} WHERE {APART} < r / 3600").fetchall()
    star = wanted[0][0]
    with db.in_cone((RA[star], DEC[star]), radius=0.001 * u.arcsec):
        oracle.assert_same_rows(oracle.rows_of(db.sql.query(query)), [row for row in wanted if row == (star,)])


def test_a_name_means_the_same_in_a_link_as_in_where(archives):
    """SOURCE_ID is exactly a column of the last table, and in another case one of the second."""
    db, other = archives
    tables = f"SELECT x, error FROM {T}, {G}, gaiadr3.parameters p WHERE g.source_id = x + 1 AND x = "
    oracle.assert_same_rows(oracle.rows_of(db.sql(tables + "SOURCE_ID")), other.sql(tables + "p.source_id").fetchall())


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT gaia_source.ra FROM gaiadr3.gaia_source JOIN gaiadr2.gaia_source USING (source_id)", "could be"),
        ("SELECT gaiadr2.gaia_source.ra FROM gaiadr3.gaia_source", "Unknown table 'gaiadr2.gaia_source'"),
        ("SELECT gaiadr3.gaia_source.raa FROM gaiadr3.gaia_source", "Did you mean 'ra'"),
        ("SELECT 1 FROM gaiadr3.gaia_source JOIN gaiadr3.gaia_source USING (source_id)", "both called"),
        (f"SELECT 1 FROM {G}, {T} WHERE x < source_id", "ON a.id = b.id"),
        (f"SELECT 1 FROM {T} JOIN (SELECT * FROM {G} WHERE source_id < 2) g ON x < source_id", "needs an equality"),
        (f"SELECT 1 FROM {G}, {T} WHERE g.ra - t.ra < 1 AND ABS(g.dec - t.dec) < 1", "Nothing links"),
        (f"SELECT 1 FROM {G} LEFT JOIN {T} ON r > error WHERE x = source_id", "needs an equality"),
        (f"SELECT 1 FROM {G} LEFT JOIN {T} ON x = source_id AND r + error IN (SELECT 1)", "only one side"),
        (f"SELECT 1 FROM {G}, {T} WHERE xx = source_id", "Unknown column 'xx'"),
        (f"SELECT 1 FROM {G}, {T} WHERE ra = x", "more than one table"),
        (f"SELECT 1 FROM {T} NATURAL JOIN gaiadr3.parameters", "no column in common"),
        (f"SELECT 1 FROM {T} JOIN {G} ON {APART} < r / error", "constant bound"),
        (f"SELECT 1 FROM {T} JOIN {G} ON {APART} / t.dec < 1", "may be negative"),
    ],
)
def test_refusals(archives, query, message):
    with pytest.raises(acid.ValidationError, match=message):
        archives[0].sql.validate(query)
