"""IN, ANY and ALL, over every pattern of nulls, against DuckDB."""

from itertools import product

import duckdb
import pyarrow as pa
import pytest

import acid
from tests import oracle

VALUES = [None, 1, 2, 3]
TABLES = {
    "t": pa.Table.from_pylist([dict(zip("abc", row, strict=True)) for row in product(VALUES, repeat=3)]),
    "s": pa.table({"k": [1, 1, 2, 2, 3, 3], "x": [1, 2, 2, None, None, 3], "y": [1, 3, 2, 1, None, None]}),
}
SETS = ["k = 1", "k = 2", "k > 1", "k > 9", "x = 2", "x IS NULL"]


@pytest.fixture(scope="module")
def check():
    with acid.Connection([], workers=1, progress=False) as db, duckdb.connect() as other:
        for name, table in TABLES.items():
            db.register_file(name, table)
            other.register(name, table)

        def check(query, theirs=None):
            wanted = other.sql(theirs or query).fetchall()
            oracle.assert_same_rows(oracle.rows_of(db.sql.query(query)), wanted, ordered=False)

        yield check


@pytest.mark.parametrize("comparison", ["= ANY", "<> ALL", "= ALL", "<> SOME", "> ALL", "<= ANY"])
def test_any_and_all(check, comparison):
    check(f"SELECT a, {', '.join(f'a {comparison} (SELECT x FROM s WHERE {test})' for test in SETS)} FROM t")
    for test in ["", "NOT "]:
        check(f"SELECT * FROM t WHERE {test}(a {comparison} (SELECT x FROM s WHERE k = 1))")
        check(f"SELECT * FROM t WHERE {test}(a {comparison} (SELECT x FROM s WHERE k = b))")


def test_every_comparison_with_nan_is_false_but_one(check):
    nan = "(SELECT CASE WHEN x = 2 THEN SQRT(-1) ELSE x END FROM s WHERE k = 1)"
    check(f"SELECT 5 > ALL {nan}, 5 > ANY {nan}, 0 > ANY {nan}, 1 <> ANY {nan}", "SELECT false, true, false, true")


def spelled_out(pairs, test):
    """DuckDB compares rows as structs, in which nulls are equal. The standard's answer is built from single values."""
    equal = " AND ".join(f"{own} = {theirs}" for own, theirs in pairs)
    some = "EXISTS (SELECT 1 FROM s WHERE {} AND ({}) IS {})".format
    return f"CASE WHEN {some(test, equal, 'TRUE')} THEN true WHEN {some(test, equal, 'NULL')} THEN NULL ELSE false END"


@pytest.mark.parametrize(("own", "theirs", "test"), [*(("ab", "xy", test) for test in SETS), ("abc", "xyk", "k < 3")])
def test_several_values_in_a_subquery(check, own, theirs, test):
    ours = f"({', '.join(own)}) IN (SELECT {', '.join(theirs)} FROM s WHERE {test})"
    wanted = spelled_out(zip(own, theirs, strict=True), test)
    for query in ["SELECT *, {} FROM t", "SELECT * FROM t WHERE {}", "SELECT * FROM t WHERE NOT {}"]:
        check(query.format(ours), query.format(wanted))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            "SELECT (a, b) IN ((1, 2), (c, NULL)), (a, b) NOT IN ((3, 3)), (a, 1) <> (b, c) FROM t",
            "SELECT (a = 1 AND b = 2) OR (a = c AND NULL), NOT (a = 3 AND b = 3), a <> b OR c <> 1 FROM t",
        ),
        ("SELECT * FROM t JOIN s ON (a, b) = (x, y)", "SELECT * FROM t JOIN s ON a = x AND b = y"),
        (
            "SELECT * FROM t WHERE (a, b) NOT IN (SELECT x, y FROM s WHERE k = c)",
            f"SELECT * FROM t WHERE NOT {spelled_out(['ax', 'by'], 'k = c')}",
        ),
        ("SELECT * FROM t WHERE NOT EXISTS (SELECT 1 FROM s WHERE x = a AND y > b LIMIT 1)", None),
        (
            "SELECT * FROM t LEFT JOIN s ON a = x AND b IN (SELECT y FROM s) AND y IN (SELECT c + 1 FROM t) "
            "AND c > (SELECT AVG(k) FROM s)",
            "SELECT * FROM t LEFT JOIN s ON a = x AND b IS NOT NULL AND y > 1 AND c > 2",
        ),
        ("SELECT k, MAX(x) IN (SELECT a + 2 FROM t), k > ALL (SELECT x FROM s WHERE k = 1) FROM s GROUP BY k", None),
        ("SELECT COUNT(*), EXISTS (SELECT 1 FROM s), BOOL_AND(a IN (SELECT k FROM s)) FROM t", None),
        (
            "SELECT a IN (SELECT k + 1 FROM s) AS hit, COUNT(*) FROM t GROUP BY hit HAVING hit OR COUNT(b) > 0",
            None,
        ),
        ("SELECT DISTINCT (a IN (SELECT k + 1 FROM s)) IN (SELECT k > 5 FROM s) AS odd FROM t WHERE odd", None),
        ("SELECT a IN (SELECT k + 1 FROM s) AS known FROM t WHERE known IN (SELECT k > 0 FROM s)", None),
        ("SELECT a, COUNT(*) FROM t GROUP BY a HAVING a NOT IN (SELECT x FROM s WHERE k = 1)", None),
        ("SELECT k, SUM(x) AS n FROM s GROUP BY k HAVING SUM(x) >= ALL (SELECT SUM(x) FROM s GROUP BY k)", None),
        ("SELECT k FROM s GROUP BY k HAVING BOOL_OR(y IN (SELECT a + 2 FROM t)) AND EXISTS (SELECT 1 FROM t)", None),
    ],
    ids=lambda text: text and text[:50],
)
def test_other_places(check, ours, theirs):
    check(ours, theirs)
