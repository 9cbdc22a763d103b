"""Operators, literals and columns: sqlglot's trees to typed expressions."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
from sqlglot import exp

from acid.errors import ValidationError
from acid.frontend import adql, calls, division
from acid.frontend.scope import Names, Scope
from acid.frontend.syntax import Text, as_written, only, parts, unsupported
from acid.frontend.tokens import ids_in
from acid.plan.expr import Expr, Literal, SortKey, bounded, functions, literal, types
from acid.plan.expr.functions import call
from acid.plan.expr.lists import item_by_item

COMPARISONS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}

_BINARY: dict[type[exp.Expr], str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.IntDiv: "div",
    **COMPARISONS,
    exp.NullSafeNEQ: "is_distinct",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
    exp.BitwiseLeftShift: "<<",
    exp.BitwiseRightShift: ">>",
    exp.DPipe: "||",
    exp.RegexpLike: "regexp_matches",
}

_BIT_RANKS: dict[type[exp.Expr], int] = {
    exp.BitwiseOr: 0,
    exp.BitwiseAnd: 1,
    exp.BitwiseLeftShift: 2,
    exp.BitwiseRightShift: 2,
}

_TYPES = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INT": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINT": pa.uint32(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "UINT64": pa.uint64(),
    "FLOAT": pa.float32(),  # sqlglot's name for REAL
    "FLOAT32": pa.float32(),
    "FLOAT64": pa.float64(),
    "DOUBLE": pa.float64(),
    "TEXT": pa.string(),
    "VARCHAR": pa.string(),
    "CHAR": pa.string(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
}


@dataclass(frozen=True)
class Binder:
    text: Text
    scope: Scope
    names: Names
    subqueries: Mapping[int, Expr] = field(default_factory=dict)  # their values, by the id of the node
    in_query: bool = False  # and not in the argument of a verb

    def bind(self, node: exp.Expr) -> Expr:
        with self.text.blaming(node):
            return bounded(self._bind(node))

    def seeing(self, aliases: Mapping[str, Expr], *, first: bool = False) -> "Binder":
        return replace(self, scope=replace(self.scope, aliases=aliases, aliases_first=first))

    def sort_keys(self, node: exp.Expr, bound: Expr | None = None) -> list[SortKey]:
        """One ORDER BY item. NULLS FIRST is a key of its own."""
        only(node, "this", "desc", "nulls_first")
        key = SortKey(bound or self.bind(node.this), bool(node.args.get("desc")))
        return [SortKey(call("is_null", key.expr), True), key] if node.args.get("nulls_first") else [key]

    def _bind(self, node: exp.Expr) -> Expr:
        if id(node) in self.subqueries:
            return self.subqueries[id(node)]
        if isinstance(node, exp.EQ | exp.NEQ) and (node.this.key == "tuple" or adql.is_point(node.this)):
            equal = self._equal_rows(node.this, node.expression)
            return equal if isinstance(node, exp.EQ) else call("not", equal)
        if type(node) in _BINARY:
            only(node, "this", "expression", "safe", "typed")
            _check_grouping(node)
            operands = self.bind(node.this), self.bind(node.expression)
            if self.text.is_adql and isinstance(node, adql.ARITHMETIC):
                operands = adql.as_number(operands[0]), adql.as_number(operands[1])
            if isinstance(node, exp.Div):
                return item_by_item(partial(division.divide, self.text), *operands)
            return call(_BINARY[type(node)], *operands)
        match node:
            case exp.Column() if not node.is_star:
                return self.scope.column([part.name for part in node.parts], quoted=bool(node.this.args.get("quoted")))
            case exp.Dot() if isinstance(node.expression, exp.Identifier):
                return functions.field(self.bind(node.this), node.expression.name)
            case exp.Literal() | exp.HexString() | exp.BitString() | exp.Boolean() | exp.Null():
                return _literal(node)
            case exp.Concat() if all(part.is_string for part in node.expressions):  # 'one text ' 'in two parts'
                if not self.text.is_adql:
                    raise ValidationError("Two texts stand side by side.", "Put a comma or || between them.")
                return literal("".join(part.name for part in node.expressions))
            case exp.Paren():
                return self.bind(node.this)
            case exp.And() | exp.Or():
                return call(node.key, *map(self.bind, node.flatten(unnest=False)))
            case exp.Not():
                return call("not", self.bind(node.this))
            case exp.Neg():
                return _negated(self.bind(node.this))
            case exp.BitwiseNot():
                return call("bit_not", self.bind(node.this))
            case exp.BitwiseXor():
                raise ValidationError(
                    "^ means different things in different dialects.", "Write POWER(x, y) or x ** y; or BIT_XOR(x, y)."
                )
            case exp.Pow():
                return self._power(node.this, node.expression)
            case exp.NullSafeEQ():
                return call("not", call("is_distinct", self.bind(node.this), self.bind(node.expression)))
            case exp.Is() | exp.In() | exp.Between() | exp.Like() | exp.ILike():
                test = self._test(node)
                return call("not", test) if node.args.get("negate") else test
            case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
                test = self._like(node.this, node.expression)
                return call("not", test) if node.this.args.get("negate") else test
            case exp.Case():
                return self._case(node)
            case exp.Cast():
                return self._cast(node)
            case exp.Bracket() if len(node.expressions) == 1:
                only(node, "this", "expressions")
                return call("list_element", self.bind(node.this), self.bind(node.expressions[0]))
            case exp.Substring():
                only(node, "this", "start", "length")
                given = [arg for key in ("this", "start", "length") if (arg := node.args.get(key))]
                return call("substring", *map(self.bind, given))
            case exp.Anonymous() | exp.Filter() | exp.WithinGroup() | exp.Window():
                return calls.bind(self, node)
            case exp.Subquery() | exp.Select() | exp.SubqueryPredicate():
                raise calls.misplaced_subquery()
        raise unsupported(node)

    def _cast(self, node: exp.Cast) -> Expr:
        """A cast to text of some length cuts it short, as in SQL, and never pads it."""
        only(node, "this", "to", "safe")
        dtype, length = _data_type(node.to)
        if node.to.is_type("char") and length is None:
            if not self.text.is_adql:
                raise ValidationError("CHAR holds one character in some dialects, and all in others.", "Write VARCHAR.")
            length = 1
        value = functions.convert(self.bind(node.this), dtype, or_null=isinstance(node, exp.TryCast))
        return value if length is None else call("left", value, literal(length))

    def _power(self, base: exp.Expr, exponent: exp.Expr) -> Expr:
        """As in Python, -x ** 2 is -(x ** 2)."""
        if isinstance(base, exp.Pow):
            raise ValidationError("a ** b ** c is ambiguous.", "Add parentheses.")
        if isinstance(base, exp.Neg):
            return _negated(self._power(base.this, exponent))
        return call("power", self.bind(base), self.bind(exponent))

    def _test(self, node: exp.Expr) -> Expr:
        if isinstance(node, exp.Like | exp.ILike):
            return self._like(node)
        if isinstance(node, exp.In):
            return self._in(node)
        subject = self.bind(node.this)
        if isinstance(node, exp.Between):
            only(node, "this", "low", "high", "negate")
            return call(
                "and",
                call(">=", subject, self.bind(node.args["low"])),
                call("<=", subject, self.bind(node.args["high"])),
            )
        if isinstance(node.expression, exp.Null):
            return call("is_null", subject)
        if isinstance(node.expression, exp.Boolean):
            return call(
                "coalesce", call("=", item_by_item(types.condition, subject), _literal(node.expression)), literal(False)
            )
        if isinstance(node.expression, exp.Column) and node.expression.sql().lower() == "nan":
            return call("isnan", subject)
        raise unsupported(node, "IS takes NULL, NAN, TRUE or FALSE.")

    def _in(self, node: exp.In) -> Expr:
        if node.args.get("query"):
            raise calls.misplaced_subquery()
        only(node, "this", "expressions", "negate")
        if isinstance(node.this, exp.Tuple) and node.expressions:
            return functions.any_of([self._equal_rows(node.this, row) for row in node.expressions])
        if len(node.expressions) == 1 and isinstance(ids := node.expressions[0], exp.RawString):
            return functions.is_among(self.bind(node.this), ids_in(ids.name))
        return functions.is_in(self.bind(node.this), [self._bind(choice) for choice in node.expressions])

    def _equal_rows(self, one: exp.Expr, other: exp.Expr) -> Expr:
        if adql.is_point(one):
            return adql.same_point(self, one, other)
        if len(row_of(one)) != len(row_of(other)):
            raise ValidationError(
                "The two sides have different numbers of values.", "Write (a, b) IN ((1, 2), (3, 4))."
            )
        pairs = zip(row_of(one), row_of(other), strict=True)
        return functions.all_of([call("=", *map(self.bind, pair)) for pair in pairs])

    def _like(self, node: exp.Expr, *escape: exp.Expr) -> Expr:
        only(node, "this", "expression", "negate")
        return call(node.key, self.bind(node.this), self.bind(node.expression), *map(self.bind, escape))

    def _case(self, node: exp.Case) -> Expr:
        subject = node.this and self.bind(node.this)
        branches = []
        for branch in node.args["ifs"]:
            test = self.bind(branch.this)
            branches.append((call("=", subject, test) if subject else test, self.bind(branch.args["true"])))
        default = node.args.get("default")
        return functions.case(branches, self.bind(default) if default else literal(None))


def row_of(node: exp.Expr) -> list[exp.Expr]:
    """Return the values of `(a, b)`, or else the one value."""
    return parts(node) if isinstance(node, exp.Tuple) else [node]


def _check_grouping(node: exp.Expr) -> None:
    """Refuse operators in a row that SQL groups in one way, and a reader who knows Python in another."""
    sides = [as_written(side) for side in node.iter_expressions() if not isinstance(side, exp.SubqueryPredicate)]
    if isinstance(node, exp.Predicate) and any(isinstance(side, exp.Predicate | exp.Not) for side in sides):
        raise ValidationError(
            "Comparisons cannot be chained.", "Write a < x AND x < b, or x BETWEEN a AND b; or add parentheses."
        )
    if _BIT_RANKS.get(type(node.this), 3) < _BIT_RANKS.get(type(node), 0):
        raise ValidationError("These bit operators group differently in SQL and in Python.", "Add parentheses.")


def _literal(node: exp.Expr) -> Expr:
    if isinstance(node, exp.Null | exp.Boolean):
        return literal(None if isinstance(node, exp.Null) else bool(node.this))
    if node.is_string:
        return literal(node.this)
    try:
        base = 16 if isinstance(node, exp.HexString) else 2 if isinstance(node, exp.BitString) else 10
        return literal(int(node.this, base) if base != 10 or node.this.isdigit() else float(node.this))
    except (ValueError, OverflowError):
        raise ValidationError(f"{node.this[:40]!r} is not a number.") from None


def _negated(expr: Expr) -> Expr:
    if isinstance(expr, Literal) and type(expr.value) in (int, float):
        return literal(-expr.value)
    return call("negate", expr)


def _data_type(node: exp.DataType) -> tuple[pa.DataType, int | None]:
    """Return the type, and the greatest length that is given for text."""
    only(node, "this", "kind", "expressions", "nested")
    name = str(node.args.get("kind") or getattr(node.this, "name", "")).upper()
    length = ",".join(parameter.sql() for parameter in node.expressions)
    if name not in _TYPES or (length and not (_TYPES[name] == pa.string() and re.fullmatch("[0-9]{1,9}", length))):
        raise ValidationError(
            f"Cannot cast to {node.sql()}.",
            "The types are BOOLEAN, TINYINT, SMALLINT, INTEGER, BIGINT, UBIGINT, "
            "REAL, DOUBLE, VARCHAR, DATE and TIMESTAMP.",
        )
    return _TYPES[name], int(length) if length else None
