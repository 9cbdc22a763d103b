"""What is refused, with which error and hint; and that no text gets any error but acid's own."""

import random
import re

import astropy.units as u
import pyarrow as pa
import pytest

import acid
from acid import ParseError, RegistryError, ValidationError
from acid.frontend.syntax import MAX_DEPTH, MAX_LENGTH
from tests import oracle
from tests.end_to_end.test_queries import CASES

MATCH = "SELECT a.id FROM obj a JOIN ir b ON XMATCH"
OVER = "SELECT SUM(flux) OVER ({}) FROM obj"


@pytest.fixture
def sky(surveys):
    return surveys["whole", True]


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ("SELECT 1 FROM obj a CROSS JOIN det b", "ON XMATCH"),
        ("SELECT 1 FROM obj a, det b WHERE a.id < b.obj_id", "ON XMATCH"),
        ("SELECT 1 FROM obj a JOIN det b ON a.id < b.obj_id", "ON a.id = b.id"),
        (f"{MATCH}(r => 1) AND b.kind = 1", "in WHERE"),
        (f"{MATCH}(1)", "radius_arcsec => 1"),
        (f"{MATCH}(radius => 1)", "'radius_arcsec'"),
        (f"{MATCH}(r => 1, mode => 'al')", "'all'"),
        ("SELECT id FROM obj WHERE flux > (SELECT MAX(jmag) FROM ir WHERE ir.kind = obj.kind)", "as a JOIN"),
        ("SELECT 1 FROM obj a JOIN (SELECT kind FROM ir GROUP BY kind) b ON XMATCH(r => 1)", "with_position"),
        ("SELECT 1 FROM (SELECT kind FROM obj GROUP BY kind) a JOIN ir b ON XMATCH(r => 1)", "with_position"),
        ("SELECT 1 FROM (SELECT DISTINCT kind FROM obj) a WHERE IN_MOC(a, 'ir')", "with_position"),
        ("DROP TABLE obj", "Start with SELECT"),
        ("INSERT INTO obj SELECT * FROM obj", "Start with SELECT"),
        ("SHOW TABLES", "Start with SELECT"),
        ("SELECT id, COUNT(*) FROM obj GROUP BY kind", "Group by it"),
        ("SELECT id FROM obj WHERE COUNT(*) > 1", "HAVING"),
        ("SELECT id FROM obj WHERE name = 7", "single quotes"),
        ("SELECT id FROM obj JOIN ir USING (kind)", "obj.id or ir.id"),
        ("SELECT id FROM obj WHERE 0 < flux < 1", "BETWEEN"),
        ("SELECT id FROM obj WHERE (flux > 0) & (kind < 2)", "AND and OR"),
        ("SELECT flags & 1 << 3 FROM obj", "parentheses"),
        ("SELECT flux ^ 2 FROM obj", "POWER"),
    ],
)
def test_a_refusal_says_what_to_write(sky, caplog, query, hint):
    with pytest.raises(ValidationError) as caught:
        sky.sql.validate(query)
    assert hint in caught.value.hint
    assert not caplog.records


@pytest.mark.parametrize(
    ("attempt", "hint"),
    [
        (lambda obj: obj.crossmatch(obj, radius=1), "u.arcsec"),
        (lambda obj: obj.crossmatch(obj, radius=1 * u.m), "u.arcsec"),
        (lambda obj: obj.join(obj, on="id", within=1), "u.arcsec"),
        (lambda obj: obj.join(obj, on="id", order_by="mag"), "nested=True"),
        (lambda obj: obj.crossmatch(pa.table({"ra": [0], "dec": [0]}), radius=1 * u.arcsec), "acid.open"),
        (lambda obj: obj.group_by("kind").count().in_region("ir"), "with_position"),
        (lambda obj: obj.in_region(obj.where("good")), "save()"),
        (lambda obj: obj.where("good, kind = 1"), "AND"),
        (lambda obj: obj.select("SUM(kind)"), "aggregate()"),
        (lambda obj: obj.group_by("knid"), "'kind'"),
    ],
)
def test_a_verb_refuses_at_once(sky, attempt, hint):
    with pytest.raises((ValidationError, ParseError)) as caught:
        attempt(sky.open("obj"))
    assert hint in caught.value.hint


def test_cones_need_units_and_do_not_nest(sky):
    with pytest.raises(ValidationError, match="with its unit"), sky.in_cone((0, 0), radius=1):
        pass
    with sky.in_cone((0, 0), radius=1 * u.arcsec):
        with pytest.raises(ValidationError, match="nested") as caught, sky.in_cone((0, 0), radius=1 * u.deg):
            pass
        assert "in_region" in caught.value.hint
        assert sky.open("obj").count() == 1


@pytest.mark.parametrize(
    ("query", "typo", "meant", "error"),
    [
        ("SELECT id\nFROM obj\nWHERE kind = 1 AND flxu > 2", "flxu", "'flux'", ValidationError),
        ("SELECT a.naem FROM obj a", "a.naem", "'name'", ValidationError),
        ("SELECT id FROM obj ORDER BY magg DESC", "magg", "'mag'", ValidationError),
        ("SELECT 1 + SQRTT(flux) FROM obj", "SQRTT", "'SQRT'", ValidationError),
        ("SELECT id FROM objj", "objj", "'obj'", RegistryError),
        ("SELECT id FROM obj WHERE IN_MOC(obj, 'irr')", "IN_MOC(obj, 'irr')", "'ir'", RegistryError),
    ],
)
def test_a_typo_is_pointed_at(sky, query, typo, meant, error):
    with pytest.raises(error) as caught:
        sky.sql.validate(query)
    line, marks = caught.value.excerpt.split("\n")
    assert line[marks.index("^") : len(marks)].startswith(typo)
    assert meant in caught.value.hint


# sqlglot reads all of these. Each has a part that would be lost, or a meaning that its author would not expect.
UNSUPPORTED = [
    *(
        f"SELECT kind FROM obj {rest}"
        for rest in """
        TABLESAMPLE (10); USING SAMPLE 10; FOR UPDATE; WITH (NOLOCK); AS o(a, a); AS; , WHERE good; |> LIMIT 1
        ; LIMIT 5 WHERE good; LIMIT 5 ORDER BY id; WHERE good JOIN ir USING (kind); LIMIT 10 PERCENT; LIMIT -1
        ; FETCH FIRST 3 ROWS WITH TIES; SORT BY kind; ORDER BY -1; ORDER BY 2; ORDER BY 'kind'; ORDER BY kind ASC DESC
        ; ORDER BY kind WITH FILL; GROUP BY; GROUP BY kind, ORDER BY 1; GROUP BY ROLLUP (kind); GROUP BY kind WITH CUBE
        ; NATURAL JOIN ir USING (kind); LEFT JOIN ir; ASOF JOIN ir; JOIN ir USING ('kind')
        ; WHERE name LIKE ANY (SELECT name FROM obj); WHERE (id, kind) > ALL (SELECT id, kind FROM ir)
        ; WHERE (id, kind) IN (SELECT id FROM ir); WHERE (id, kind) IN (1, 2); WHERE (id, kind) < (1, 2)
        ; WHERE name = TRIM(BOTH name FROM); WHERE name = TRIM(name; WHERE kind BETWEEN SYMMETRIC 3 AND 1
        ; WHERE good = good IS NULL; WHERE name REGEXP '('; WINDOW w AS (PARTITION BY id), w AS (PARTITION BY kind)
        ; CONNECT BY good; PIVOT (SUM(id) FOR band IN ('g')); LATERAL VIEW EXPLODE(id) x; PREWHERE good
        """.split(";")
    ),
    *(
        f"SELECT {item} FROM obj"
        for item in """
        DISTINCT ON () id; * REPLACE (1 AS x); * REPLACE (id); * EXCEPT (id) RENAME (id AS x)
        ; * EXCEPT (1); id INTO other; , id; id,
        ; AS STRUCT id; name COLLATE nocase
        ; CAST(id AS INTEGER(2)); CAST(id AS CHAR); CAST(id AS VARCHAR(x))
        ; CAST(name AS TEXT COLLATE x); CAST(name AS DATE FORMAT 'YY'); STDDEV(DISTINCT kind)
        ; LIST(id ORDER BY id LIMIT 1); SUM(id ORDER BY id); ABS(DISTINCT id); ABS(, id); id[1:2]; ?; @id
        ; LAG(id IGNORE NULLS) OVER (PARTITION BY kind); RANK(ORDER BY id) OVER (PARTITION BY kind)
        """.split(";")
    ),
    *(
        OVER.format(f"PARTITION BY kind ORDER BY id {frame}")
        for frame in ["ROWS", "RANGE -1 PRECEDING", "GROUPS 1 PRECEDING", "ROWS 1 PRECEDING EXCLUDE CURRENT ROW"]
    ),
    "WITH RECURSIVE a AS (SELECT 1) SELECT * FROM a",
    "WITH a(x, y) AS (SELECT 1) SELECT * FROM a",
    "WITH a AS (SELECT 1), a AS (SELECT 2) SELECT * FROM a",
    "(SELECT id FROM obj) WHERE id = 1",
    "SELECT id FROM obj; SELECT 2",
    "SELECT FROM obj",
    "",
]


@pytest.mark.parametrize("query", UNSUPPORTED, ids=lambda query: " ".join(query.split()))
def test_nothing_is_ignored(sky, query):
    with pytest.raises((ParseError, ValidationError)):
        sky.sql.validate(query)


def doubling(count):
    return ", ".join(["flux AS x0", *(f"x{step} * x{step} AS x{step + 1}" for step in range(count))])


HUGE = {
    "length": ("SELECT 1" + " " * MAX_LENGTH, "longer than"),
    "parentheses": ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "30 deep"),
    "signs": ("SELECT " + "- " * 5000 + "1", "too deeply|Cannot read"),
    "joins with no ON": ("SELECT 1 FROM obj" + " JOIN obj" * 40, "tangled"),
    "types that may be calls": ("SELECT " + "DATE(" * 29 + "1" + ")" * 29, "tangled"),
    "terms": ("SELECT " + "kind + " * (MAX_DEPTH + 1) + "1 FROM obj", f"more than {MAX_DEPTH} deep"),
    "subqueries": ("SELECT * FROM (" * 500 + "SELECT 1" + ")" * 500, "deep"),
    "aliases that double": (f"SELECT {doubling(60)} FROM obj", "written out"),
    "aliases in a row": (
        "SELECT flux AS x0" + "".join(f", -x{n} AS x{n + 1}" for n in range(2000)) + " FROM obj",
        "deep",
    ),
    "calls that double": ("SELECT " + "NULLIF(" * 16 + "kind" + ", 1)" * 16 + " FROM obj", "written out"),
    "CTEs that double": (
        "WITH t0 AS (SELECT id FROM obj)"
        + "".join(f", t{n + 1} AS (SELECT a.id FROM t{n} a JOIN t{n} b USING (id))" for n in range(40))
        + " SELECT * FROM t40",
        "steps",
    ),
}


@pytest.mark.parametrize("kind", HUGE)
def test_a_query_past_the_limits_is_refused(sky, kind):
    query, message = HUGE[kind]
    with pytest.raises((ParseError, ValidationError), match=message):
        sky.sql.validate(query)


def test_a_filter_does_not_double_through_each_projection(sky):
    rows = sky.open("obj").select(x="1e0 * (kind % 2)")
    for _ in range(60):
        rows = rows.select(x="x * x")
    assert [(rows.where("x > 0").count(),)] == oracle.expected("SELECT count(*) FROM obj WHERE kind % 2 = 1")


def test_a_list_of_a_hundred_thousand_ids(sky):
    ids = ", ".join(str(oracle.FIRST_ID + 2 * step) for step in range(100_000))
    assert len(sky.sql(f"SELECT id FROM obj WHERE id IN ({ids})")) == 120
    assert sky.open("obj").where(f"id not in (-1,{ids}) AND kind < 9").count() == 120


def test_a_long_list_means_what_a_short_one_does(sky):
    many = ",".join(map(str, range(-200, 4)))
    for column in ("flags", "big", "flux", "mag - 14", "NULL"):
        counts = (sky.open("obj").where(f"{column} IN ({many}{tail})").count() for tail in ("", ", (3)"))
        assert len(set(counts)) == 1
    names = ", ".join(f"'{name}'" for name in ["ab", " ab ", "", "a,b", *map(str, range(200))])
    assert [(sky.open("obj").where(f"name IN ({names})").count(),)] == oracle.expected(
        f"SELECT count(*) FROM obj WHERE name IN ({names})"
    )
    text = f"x IN ({many})"
    assert sky.sql(f"SELECT '{text}' AS t -- {text}").to_pylist() == [{"t": text}]


_DICTIONARY_TEXT = """
    ( ) , . * ' " - NULL TRUE 0 1.5 1e999 99999999999999999999999 0x '' AS ON NOT IN IS BY ALL DISTINCT OVER FILTER
    SELECT FROM JOIN WITH CASE END ORDER LIMIT TOP [ ] :: => ; ² é \0 \ud800 id band good big obj COUNT(*) LIST(id)
""".split()


def mutated(rng):
    words, others = (re.findall(r"\w+|\S", rng.choice(list(CASES.values()))["query"].replace("=>", "→")) for _ in "ab")
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, start = rng.randrange(len(words)), rng.randrange(len(others))
        words[at : at + rng.choice([0, 1, 1, 3])] = rng.choice(
            [[], [rng.choice(_DICTIONARY_TEXT)], others[start : start + 3]]
        )
        words = words or ["x"]
    return re.sub(r" ?([.']) ?|(?<=[<>]) (?=[=>])", r"\1", " ".join(words)).replace("→", "=>")


@pytest.mark.parametrize("seed", range(4))
def test_mangled_queries_raise_only_acid_errors(sky, seed):
    rng, accepted = random.Random(seed), 0
    for _ in range(250):
        try:
            sky.sql.validate(mutated(rng))
            accepted += 1
        except acid.AcidError as error:
            assert str(error)
    assert 0 < accepted < 250
