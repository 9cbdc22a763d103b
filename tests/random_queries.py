"""Seeded random queries, each spelled twice: for acid, and for DuckDB with acid's rules for values written out."""

import random
from typing import NamedTuple


class Sql(NamedTuple):
    ours: str
    theirs: str


def spell(template, *parts, theirs=None):
    """Fill a template with parts that are `Sql`, or text that is the same in both."""
    parts = [part if isinstance(part, Sql) else Sql(str(part), str(part)) for part in parts]
    return Sql(
        template.format(*(part.ours for part in parts)), (theirs or template).format(*(part.theirs for part in parts))
    )


def joined(separator, parts):
    return spell(separator.join(["{}"] * len(parts)), *parts)


# A column's kind: "int" is small, "id" is near 2^62, "wide" is uint64 and "single" is float32.
# A "rough" one may differ in its last digits, so it is only ever selected, as a "list" is.
CATALOGS = {
    "obj": "id:id mag:single flux:float flags:int kind:int big:wide name:text band:text good:bool dec:float",
    "ir": "id:int jmag:float kind:int name:text",
    "det": "id:int obj_id:id mjd:float mag:single band:text kind:int",
}
FLOATS = ("float", "single")
EXACT = ("int", "id", "wide", "text", "bool", *FLOATS)
CONSTANTS = {
    "int": ["0", "1", "2", "3", "16", "(-1)", "(-7)", "127", "300"],
    "float": ["0e0", "0.5e0", "1e0", "(-2.5e0)", "15.5e0", "16.1e0", "59050e0"],
    "single": ["14.3", "15", "16.1", "17.7"],
    "text": ["''", "'a'", "'ab'", "'g'", "'r'", "'Vega'", "'it''s'"],
    "bool": ["TRUE", "FALSE"],
    "id": [str(2**62 + step) for step in (0, 1, 3, 50, 120, 239)],
    "wide": ["0", "3", str(2**53 + 1), str(2**63), str(2**64 - 1)],
}


def _within(test, call):
    return f"CASE WHEN NOT ({test}) THEN 'nan'::DOUBLE ELSE {call} END"


def _logarithm(call, edge=0):
    return f"CASE WHEN {{0}} = {edge} THEN '-inf'::DOUBLE WHEN {{0}} < {edge} THEN 'nan'::DOUBLE ELSE {call} END"


def _skipping_nan(name):
    return f"coalesce({name}(known({{0}}), known({{1}})), {{0}}, {{1}})"


# For each kind of result: acid's spelling, the kinds of the arguments, and DuckDB's spelling if it differs.
FORMS = {
    "int": [
        *((f"({{}} {sign} {{}})", "int int", f"({{}}::BIGINT {sign} {{}})") for sign in "+-*&|"),
        ("({} % {})", "int int", "({}::BIGINT % nullif({}, 0))"),
        ("({} + {} * {} % 5 - 1)", "int int int", "({}::BIGINT + {}::BIGINT * {} % 5 - 1)"),
        ("({} DIV {})", "int int", "({}::BIGINT // nullif({}, 0))"),
        ("({} << 2)", "int", "({}::BIGINT * 4)"),
        ("({} >> 1 & 3)", "int", "({}::BIGINT >> 1 & 3)"),
        ("(- {})", "int", "(- {}::BIGINT)"),
        ("(~({} + 0))", "int", "(~({}::BIGINT))"),
        ("BIT_XOR({}, {})", "int int", "xor({}::BIGINT, {}::BIGINT)"),
        ("ABS({})", "int", "abs({}::BIGINT)"),
        ("SIGN({})", "int", None),
        ("ROUND({}, -1)", "int", "round({}::BIGINT, -1)"),
        ("GREATEST({}, {})", "int int", None),
        ("LEAST({}, {})", "int int", None),
        ("LENGTH({})", "text", None),
        ("({} % 7)", "id", None),
        ("({} - 4611686018427387904)", "id", None),
        ("CAST({} % 10 AS INTEGER)", "wide", None),
        ("CAST({} AS INTEGER)", "bool", None),
        ("TRY_CAST({} AS SMALLINT)", "float", None),
        ("TRY_CAST({} AS INTEGER)", "text", None),
    ],
    "float": [
        *((f"({{}} {sign} {{}})", "float float", None) for sign in "+-*"),
        ("({} / {})", "int int", None),
        ("({} / ({} + 0.125e0))", "float float", None),
        ("({} % 2)", "float", "fmod(abs({0}), 2) * CASE WHEN {0} < 0 THEN -1 ELSE 1 END"),
        ("({} + {})", "single int", "({}::DOUBLE + {})"),
        ("(- {})", "float", None),
        *((f"{name}({{}})", "float", None) for name in ("ABS", "FLOOR", "CEIL", "ROUND", "TRUNC")),
        ("SQRT({})", "float", _within("{0} >= 0", "sqrt({0})")),
        ("GREATEST({}, {})", "float float", _skipping_nan("greatest")),
        ("LEAST({}, {})", "float float", _skipping_nan("least")),
        ("CAST({} AS DOUBLE)", "int", None),
        ("CAST({} AS DOUBLE)", "single", None),
    ],
    "rough": [
        *((f"{name}({{}})", "float", None) for name in "ATAN TANH ASINH CBRT DEGREES RADIANS SINH COSH EXP".split()),
        *((f"{name}({{}})", "float", _within("isfinite({0})", f"{name}({{0}})")) for name in ("SIN", "COS", "TAN")),
        *((f"{name}({{}})", "float", _within("abs({0}) <= 1", f"{name}({{0}})")) for name in ("ASIN", "ACOS", "ATANH")),
        *((f"{name}({{}})", "float", _logarithm(f"{name}({{0}})")) for name in ("LN", "LOG10", "LOG2")),
        ("LOG({})", "float", _logarithm("ln({0})")),
        ("LOG(3, {})", "float", _logarithm("log(3, {0})")),
        ("LOG1P({})", "float", _logarithm("ln(1 + {0})", -1)),
        ("EXPM1({})", "float", "exp({}) - 1"),
        ("ACOSH({})", "float", _within("{0} >= 1", "acosh({0})")),
        ("COT({} + 0.5)", "int", None),
        ("ATAN2({}, {})", "int int", None),
        ("HYPOT({}, {})", "int int", "sqrt({} ** 2 + {} ** 2)"),
        ("POWER({}, 2)", "float", None),
        ("({} ** 3 * PI())", "int", None),
        ("ROUND({}, 2)", "float", None),
        ("({} / 3)", "id", None),
        ("({} / 3)", "wide", None),
        ("SEPARATION({0}, 10, {1}, -20)", "int int", "arcsec({0}, 10, {1}::BIGINT, -20) + 0 * {0} * {1}"),
    ],
    "text": [
        ("({} || {})", "text text", None),
        ("CONCAT({}, '-', {})", "text int", None),
        *((f"{name}({{}})", "text", None) for name in "LOWER UPPER REVERSE TRIM LTRIM RTRIM".split()),
        ("TRIM({}, 'a ')", "text", None),
        ("REPLACE({}, 'a', 'xy')", "text", None),
        *((f"SUBSTRING({{}}, {span})", "text", None) for span in ("2", "2, 1", "0, 2", "-2", "-3, 2")),
        *((f"{name}({{}}, {count})", "text", None) for name in ("LEFT", "RIGHT") for count in (2, 0, -1)),
        ("GREATEST({}, {})", "text text", None),
        ("CAST({} AS VARCHAR)", "id", None),
    ],
    "bool": [
        ("({} AND {})", "bool bool", None),
        ("({} OR {})", "bool bool", None),
        ("({} OR NOT {} AND {})", "bool bool bool", None),
        ("(NOT {})", "bool", None),
        ("({} IS TRUE)", "bool", None),
        ("({} IS NOT FALSE)", "bool", None),
        *((f"{name}({{}})", "float", None) for name in ("ISNAN", "ISINF", "ISFINITE")),
        ("({} IS DISTINCT FROM {})", "text text", None),
        ("({} IS NOT DISTINCT FROM {})", "int int", None),
        ("({} BETWEEN {} AND {})", "int int int", None),
        ("({} NOT BETWEEN 0 AND 16)", "int", None),
        ("({} IN ({}, {}))", "int int int", None),
        ("({} < {})", "wide int", None),
        ("({} >= {})", "wide id", None),
        *((f"({{}} {test})", "text", None) for test in ("LIKE 'a%'", "NOT LIKE '_b%'", "ILIKE 'V%'", "LIKE 'b\\c'")),
        ("({} LIKE 'a!%%' ESCAPE '!')", "text", None),
        ("REGEXP_MATCHES({}, '^[a-g].?$')", "text", None),
        *((f"{name}({{}}, 'a')", "text", None) for name in ("STARTS_WITH", "ENDS_WITH", "CONTAINS")),
    ],
    "id": [("({} + 1)", "id", None)],
    "wide": [("({} >> 1)", "wide", "({}::UBIGINT // 2)::UBIGINT"), ("({} & 255)", "wide", "({}::UBIGINT % 256)")],
    "single": [],
}

# acid's name, DuckDB's spelling, the kinds that it takes, and the kind it gives (None for the same).
_NUMBERS = ("int", *FLOATS)
AGGREGATES = [
    ("COUNT({})", None, EXACT, "int"),
    ("COUNT(DISTINCT {})", None, EXACT, "int"),
    ("MIN({})", None, EXACT, None),
    ("MAX({})", None, EXACT, None),
    ("SUM({})", None, ("int",), "rough"),
    ("SUM({})", "sum({}::DOUBLE)", FLOATS, "rough"),
    ("AVG({})", "avg({}::DOUBLE)", (*_NUMBERS, "id", "wide"), "rough"),
    *((f"{name}({{}})", None, _NUMBERS, "rough") for name in ("STDDEV", "STDDEV_POP", "VARIANCE", "VAR_POP")),
    ("MEDIAN({})", "median({}::DOUBLE)", _NUMBERS, "rough"),
    ("QUANTILE_CONT({}, 0.25)", "quantile_cont({}::DOUBLE, 0.25)", _NUMBERS, "rough"),
    ("QUANTILE_DISC({}, 0.75)", None, ("int", "id", "text", *FLOATS), None),
    ("BOOL_AND({})", None, ("bool",), "bool"),
    ("BOOL_OR({})", None, ("bool",), "bool"),
]
_RANKINGS = {"RANK()": "int", "DENSE_RANK()": "int", "PERCENT_RANK()": "rough", "CUME_DIST()": "rough"}
_EDGES = ["UNBOUNDED PRECEDING", "3 PRECEDING", "1 PRECEDING", "CURRENT ROW", "2 FOLLOWING", "UNBOUNDED FOLLOWING"]


class Rows(NamedTuple):
    """A FROM clause or a query, with the kind of each column."""

    sql: Sql
    columns: dict
    ordered: bool = False


class Generator:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.names = (f"n{number}" for number in range(10**6))
        self.ctes = []

    def pick(self, choices):
        return self.rng.choice(list(choices))

    def chance(self, probability):
        return self.rng.random() < probability

    def query(self):
        if self.chance(0.2):
            return self.pick([self.top_rows, self.moving_statistic])()
        rows = self.combined(depth=1) if self.chance(0.1) else self.select(depth=2, outermost=True)
        return rows._replace(sql=spell("WITH {} {}", joined(", ", self.ctes), rows.sql)) if self.ctes else rows

    def column(self, kind, columns):
        names = [name for name, held in columns.items() if held == kind]
        return spell("{}", self.pick(names)) if names else None

    def constant(self, kind):
        value = self.pick(CONSTANTS[kind])
        return Sql(f"CAST({value} AS REAL)", f"{value}::DOUBLE::REAL") if kind == "single" else spell(value)

    def value(self, kind, columns, depth=2):
        if kind != "rough" and (depth <= 0 or self.chance(0.3)):
            return (self.chance(0.85) and self.column(kind, columns)) or self.constant(kind)
        if kind == "bool" and self.chance(0.6):
            return self.comparison(columns, depth - 1)
        if kind != "rough" and (not FORMS[kind] or self.chance(0.2)):
            test, one, other = (self.value(wanted, columns, depth - 1) for wanted in ("bool", kind, kind))
            forms = ["CASE WHEN {0} THEN {1} ELSE {2} END", "CASE WHEN {0} THEN {1} END", "COALESCE({1}, {2})"]
            forms += ["IF({0}, {1}, {2})"] + ["NULLIF({1}, {2})"] * (kind not in FLOATS)
            return spell(self.pick(forms), test, one, other)
        ours, kinds, theirs = self.pick(FORMS[kind])
        args = [self.value(wanted, columns, depth - 1) for wanted in kinds.split()]
        return spell(ours, *args, theirs=theirs and f"({theirs})")

    def condition(self, columns, depth):
        """One that mostly leaves some rows."""
        test = self.comparison(columns, 0) if self.chance(0.5) else self.value("bool", columns, depth)
        return spell("({} OR {})", test, self.comparison(columns, 0)) if self.chance(0.4) else test

    def comparison(self, columns, depth):
        kind = self.pick([held for held in columns.values() if held in EXACT] or EXACT)
        subject, sign = self.value(kind, columns, depth), self.pick(["=", "<>", "<", "<=", ">", ">="])
        if self.chance(0.15):
            return spell(self.pick(["({} IS NULL)", "({} IS NOT NULL)"]), subject)
        if self.chance(0.2):
            choices = [*self.rng.sample(CONSTANTS[kind], 2), *["NULL"] * self.chance(0.2)]
            theirs = [f"{choice}::DOUBLE::REAL" for choice in choices] if kind == "single" else choices
            listed = Sql(", ".join(choices), ", ".join(theirs))
            return spell(self.pick(["({} IN ({}))", "({} NOT IN ({}))"]), subject, listed)
        if kind == "single" and (stored := self.column(kind, columns)):
            bare = self.pick(CONSTANTS[kind])
            return self.compared(kind, stored, sign, Sql(bare, f"{bare}::DOUBLE::REAL"))
        other = self.constant(kind) if self.chance(0.6) else self.value(kind, columns, depth)
        return self.compared(kind, subject, sign, other)

    @staticmethod
    def compared(kind, one, sign, other):
        theirs = f"unless_nan({{0}}, {{1}}, {{0}} {sign} {{1}}, {sign == '<>'})" if kind in FLOATS else None
        return spell(f"({{0}} {sign} {{1}})", one, other, theirs=theirs)

    def catalog(self, name, alias):
        columns = {f"{alias}.{pair.split(':')[0]}": pair.split(":")[1] for pair in CATALOGS[name].split()}
        source = spell(name)
        if self.chance(0.3):
            source = spell("(SELECT * FROM {} {} WHERE {})", name, alias, self.condition(columns, 1))
        return Rows(spell("{} {}", source, alias), columns)

    def operand(self, depth):
        alias = next(self.names)
        if depth == 0 or self.chance(0.55):
            return self.catalog(self.pick(CATALOGS), alias)
        inner = self.combined(depth - 1) if self.chance(0.25) else self.select(depth - 1)
        source = spell("({})", inner.sql)
        if self.chance(0.3):
            self.ctes.append(spell("{}_rows AS {}", alias, source))
            source = f"{alias}_rows"
        return Rows(spell("{} {}", source, alias), {f"{alias}.{name}": kind for name, kind in inner.columns.items()})

    def top_rows(self):
        """Return whole rows of one catalog, which are read late if they are wide."""
        source, columns, _ = self.catalog(self.pick(CATALOGS), alias := next(self.names))
        first = self.pick(item for item in columns.items() if item[1] in _NUMBERS)
        order = self.order([first, (f"{alias}.id", "int")])
        sql = spell("SELECT {} FROM {} ORDER BY {} LIMIT {}", ", ".join(columns), source, order, self.pick([1, 5]))
        return Rows(sql, columns, True)

    def moving_statistic(self):
        """Return a statistic that does not merge, over frames that slide along one catalog."""
        source, _, _ = self.catalog("det", alias := next(self.names))
        call = self.pick(["COUNT(DISTINCT {}.kind)", "QUANTILE_DISC({}.id, 0.75)"]).format(alias)
        partition, reach = self.pick(["", f"PARTITION BY {alias}.band"]), self.pick([4, 30, "UNBOUNDED"])
        over = f"{partition} ORDER BY {alias}.mjd ROWS {reach} PRECEDING"
        return Rows(spell(f"SELECT {alias}.id, {call} OVER ({over}) FROM {{}}", source), {})

    def combined(self, depth):
        """Return a set operation over two or three SELECTs whose columns are of the same kinds."""
        kinds = {next(self.names): self.pick(["int", "int", "text", "float", "id"]) for _ in range(self.pick([1, 2]))}

        def branch():
            source, columns, _ = self.source(depth)
            items = [spell("{} AS {}", self.value(kind, columns, self.pick([0, 1])), n) for n, kind in kinds.items()]
            return joined(" ", ["SELECT", joined(", ", items), "FROM", source, *self.where(columns)])

        sql = branch()
        for _ in range(self.pick([1, 1, 2])):
            word = self.pick(["UNION", "UNION", "INTERSECT", "EXCEPT"]) + self.pick(["", " ALL"])
            sql = spell("{} {} {}", sql, word, branch())
        return Rows(sql, kinds)

    def source(self, depth):
        rows = self.on_the_sky() if self.chance(0.25) else self.operand(depth)
        return self.join(rows, self.operand(depth)) if self.chance(0.35) else rows

    def on_the_sky(self):
        """`obj` with its counterparts in `ir`, with its detections nearby, or with both."""
        a, b, c = (next(self.names) for _ in range(3))
        sql, columns, _ = self.catalog("obj", a)
        if matching := self.chance(0.7):
            right, how = self.catalog("ir", b), self.pick(["", "LEFT", "ANTI", "SEMI"])
            radius, most = self.pick([1, 2.5, 6]), self.pick([1, 2, -1])
            theirs = (
                f"{{0}} {how} JOIN (SELECT {b}.*, obj_id, d FROM {{1}} JOIN pairs ON ir_id = {b}.id "
                f"WHERE d <= {radius} QUALIFY row_number() OVER (PARTITION BY obj_id ORDER BY d) <= {most % 1000}) "
                f"{b} ON {b}.obj_id = {a}.id"
            )
            ours = f"{{0}} {how} JOIN {{1}} ON XMATCH(r => {radius}, maxmatch => {most})"
            sql = spell(ours, sql, right.sql, theirs=theirs)
            if how not in ("ANTI", "SEMI"):
                columns = {**columns, **right.columns, Sql(f"XMATCH_DISTANCE({b})", f"{b}.d"): "rough"}
        if not matching or self.chance(0.3):
            right, how, radius = (
                self.catalog("det", c),
                self.pick(["", "LEFT", "RIGHT", "FULL"]),
                self.pick([2, 5, 4000]),
            )
            near = Sql(f"WITHIN(r => {radius})", f"arcsec({a}.ra, {a}.dec, {c}.ra, {c}.dec) <= {radius}")
            sql = spell(f"{{}} {how} JOIN {{}} ON {a}.id = {c}.obj_id AND {{}}", sql, right.sql, near)
            columns = {**columns, **right.columns}
        return Rows(sql, columns)

    def join(self, left, right):
        shared = [kind for kind in EXACT if kind in left.columns.values() and kind in right.columns.values()]
        if not shared:
            return left
        # Two keys, unless one is an id, so that the pairs stay few.
        kinds = ["id"] if "id" in shared and self.chance(0.6) else [self.pick(shared), self.pick(shared)]
        terms = [
            self.compared(kind, self.column(kind, left.columns), "=", self.column(kind, right.columns))
            for kind in kinds
        ]
        both = {**left.columns, **right.columns}
        if self.chance(0.4):
            terms.append(self.condition(self.pick([both, left.columns, right.columns]), 1))
        how = self.pick(["", "", "LEFT", "ANTI", "SEMI", "RIGHT", "FULL"])
        sql = spell(f"{{}} {how} JOIN {{}} ON {{}}", left.sql, right.sql, joined(" AND ", terms))
        return Rows(sql, left.columns if how in ("ANTI", "SEMI") else both)

    def aggregate(self, columns):
        if self.chance(0.2):
            return spell("COUNT(*)"), "int"
        ours, theirs, kinds, result = self.pick(AGGREGATES)
        kind = self.pick(kinds)
        # DuckDB refuses the variance of infinities, so floats come straight from a column.
        arg = self.value(kind, columns, 0 if kind in FLOATS else 1)
        call = spell(ours, spell("{}", arg, theirs="known({})" if kind in FLOATS else None), theirs=theirs)
        if self.chance(0.15):
            call = spell("{} FILTER (WHERE {})", call, self.value("bool", columns, 1))
        return call, result or kind

    def order(self, keys):
        """NaN and then null come last, unless nulls are asked for first."""
        spelled = []
        for key, kind in keys:
            way, nulls = self.pick(["", " DESC"]), self.pick(["", "", "", " NULLS FIRST"])
            theirs = f"isnan({{0}}){nulls}, {{0}}{way}" if kind in FLOATS else None
            spelled.append(spell(f"{{0}}{way}{nulls}", key, theirs=theirs))
        return joined(", ", spelled)

    def window(self, columns, may_show_ties=True):
        """Where ties would show, every column is a sort key, so that tied rows are alike.

        Only one window of a query may show them, since SQL leaves open how two would pair their values.
        """
        exact = [(name, kind) for name, kind in columns.items() if kind in EXACT]
        partition = joined(", ", [name for name, _ in self.rng.sample(exact, min(len(exact), self.pick([1, 2])))])
        some, every = self.order([self.pick(exact)]), self.order(self.rng.sample(exact, len(exact)))
        name, held = self.pick(exact)
        ranking = self.pick(_RANKINGS)
        start = self.rng.randrange(len(_EDGES) - 1)
        frame = f"ROWS BETWEEN {_EDGES[start]} AND {self.pick(_EDGES[max(start, 1) :])}"
        by_value = (spell("CAST({} AS BIGINT)", name), frame.replace("ROWS", "RANGE")) if held == "int" else None
        positional = self.pick(["LAG({0})", "LEAD({0}, 2)", "LAG({0}, 1, {0})"])
        call, kind, order, frame = self.pick(
            [
                (ranking, _RANKINGS[ranking], some, ""),
                (self.pick(["ROW_NUMBER()", "NTILE(3)"]), "int", every, ""),
                (spell(positional, name), held, every, ""),
                (spell(self.pick(["FIRST_VALUE({})", "LAST_VALUE({})"]), name), held, every, frame),
                (*self.aggregate(columns), None, ""),
                (*self.aggregate(columns), some, self.pick(["", "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING"])),
                (*self.aggregate(columns), *(by_value or (every, frame))),
            ]
        )
        if order is every and not may_show_ties:
            call, kind, frame = ranking, _RANKINGS[ranking], ""
        order = spell("ORDER BY {}", order) if order else ""
        partition = spell("PARTITION BY {}", partition) if self.chance(0.6) else ""
        return spell("{} OVER ({} {} {})", call, partition, order, frame), kind

    def grouped(self, columns):
        """The items, and the clauses that follow WHERE."""
        keys = [(self.value(kind, columns, self.pick([0, 0, 1])), kind) for kind in self.kinds(columns, 0, 2)]
        items = [*keys, *(self.aggregate(columns) for _ in range(self.rng.randint(not keys, 3)))]
        if self.chance(0.2):
            value = self.value(kind := self.pick(["int", "text", "id"]), columns, 0)
            listed = spell("LIST({0} ORDER BY {0})", value, theirs="coalesce(list({0} ORDER BY {0}), [])")
            items.append((listed, "list") if self.column(kind, columns) else self.aggregate(columns))
        clauses = [spell("GROUP BY {}", ", ".join(str(place + 1) for place in range(len(keys))))] * bool(keys)
        if self.chance(0.3):
            call, kind = self.aggregate(columns)
            if kind != "rough":
                clauses.append(spell("HAVING {}", self.compared(kind, call, self.pick("<>"), self.constant(kind))))
        return items, clauses

    def kinds(self, columns, least, most):
        held = [kind for kind in columns.values() if kind in EXACT] or ["int"]
        return [self.pick(held) for _ in range(self.rng.randint(least, most))]

    def where(self, columns):
        terms = [self.condition(columns, 2) for _ in range(self.pick([0, 0, 1, 1, 2]))]
        if self.chance(0.1) and (key := self.column("id", columns)):
            keys = f"SELECT obj_id FROM det WHERE kind = {self.pick('019')}" + self.pick(["", " AND obj_id > 0"])
            terms.append(spell("{} {} ({})", key, self.pick(["IN", "NOT IN"]), keys))
        if self.chance(0.1) and (key := self.column("int", columns)):
            inner = self.catalog("ir", alias := next(self.names))
            test = self.condition(self.pick([inner.columns, {**inner.columns, **dict([*columns.items()][:3])}]), 0)
            word = self.pick(["EXISTS", "NOT EXISTS"])
            terms.append(spell("{} (SELECT 1 FROM {} WHERE {}.id = {} AND {})", word, inner.sql, alias, key, test))
        if self.chance(0.05):
            terms.append(spell("{} < (SELECT MAX(kind) FROM ir)", self.value("int", columns, 1)))
        return [spell("WHERE {}", joined(" AND ", terms))] if terms else []

    def select(self, depth, outermost=False):
        source, columns, _ = self.source(depth)
        clauses, shape = self.where(columns), self.pick(["plain", "plain", "grouped", "window"])
        if shape == "grouped":
            items, more = self.grouped(columns)
            clauses += more
        else:
            items = [(self.value(kind, columns, self.pick([0, 0, 2])), kind) for kind in self.kinds(columns, 2, 4)]
            if shape == "window" and set(columns.values()) & set(EXACT):
                items += [self.window(columns, not before) for before in range(self.pick([1, 2]))]
            else:
                items += [(name, kind) for name, kind in columns.items() if kind not in EXACT]
                items += [(self.value("rough", columns), "rough")] * (outermost and self.chance(0.5))
        named = {next(self.names): item for item in items}
        exact = all(kind in EXACT for _, kind in items)
        listed = joined(", ", [spell("{} AS {}", value, name) for name, (value, _) in named.items()])
        word = "SELECT DISTINCT" if exact and self.chance(0.2) else "SELECT"
        sql = joined(" ", [word, listed, "FROM", source, *clauses])
        kinds = {name: kind for name, (_, kind) in named.items()}
        if not exact or self.chance(0.6 if outermost else 0.8):
            return Rows(sql, kinds)
        cut = self.pick(["", "LIMIT 7", "LIMIT 40 OFFSET 3", "OFFSET 5", "LIMIT 0" if self.chance(0.2) else "LIMIT 1"])
        order = self.order(self.rng.sample(list(kinds.items()), len(kinds)))
        return Rows(
            spell("{} ORDER BY {} {}", sql, order, cut, theirs="SELECT * FROM ({}) ORDER BY {} {}"), kinds, True
        )
