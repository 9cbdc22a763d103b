"""Parsing with sqlglot, made strict: whatever the binder does not handle is refused, never skipped."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from sqlglot import exp, parser, tokens
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError as SqlglotParseError
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from acid.errors import AcidError, ParseError, ValidationError
from acid.frontend.tokens import read

MAX_LENGTH = 5_000_000  # characters
MAX_DEPTH = 100
_REREADINGS = 10
_SPAN = "span"
_DOTTED_NAME = re.compile(r"\w+\.[^./]+")

# Keywords elsewhere, but likelier to be columns here.
_NAMES = {"DEC", "RANGE", "OBJECT", "MAP", "LIST", "ARRAY", "STRUCT", "GLOB", "XOR", "SAMPLE", "UNKNOWN"}
_TYPES = {"FLOAT": TokenType.DOUBLE, "INT8": TokenType.BIGINT}  # as in PostgreSQL
_TRIMS = {"BOTH": "TRIM", "LEADING": "LTRIM", "TRAILING": "RTRIM"}


class _Acid(Dialect):
    NULL_ORDERING = "nulls_are_last"
    IDENTIFIERS_CAN_START_WITH_DIGIT = True  # 2mass

    class Tokenizer(tokens.Tokenizer):
        HEX_STRINGS: ClassVar = [("0x", ""), ("0X", "")]
        BIT_STRINGS: ClassVar = [("0b", ""), ("0B", "")]
        IDENTIFIERS: ClassVar = ['"', "`"]
        KEYWORDS: ClassVar = {
            **{word: kind for word, kind in tokens.Tokenizer.KEYWORDS.items() if word not in _NAMES},
            **_TYPES,
            "**": TokenType.DSTAR,
        }

    class Parser(parser.Parser):
        # Every function is left as a name with arguments, for acid's own table to give it meaning.
        FUNCTIONS: ClassVar = {}
        NO_PAREN_FUNCTIONS: ClassVar = {}
        FUNCTION_PARSERS: ClassVar = {
            **{name: parser.Parser.FUNCTION_PARSERS[name] for name in ("CAST", "TRY_CAST", "SUBSTRING")},
            "TRIM": lambda self: self._trim_as_call(),
            "POSITION": lambda self: self._position_as_call(),
        }
        NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": parser.Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
        EXPONENT: ClassVar = {TokenType.DSTAR: exp.Pow}
        _reread = 0  # tokens

        def _parse_disjunction(self) -> Any:
            first = self._curr
            parsed = super()._parse_disjunction()
            if parsed is not None:
                parsed.meta[_SPAN] = first.start, self._prev.end + 1
            return parsed

        def _trim_as_call(self) -> exp.Expr:
            """Read `TRIM([side] [characters] FROM s)`, `TRIM(s[, characters])` or Gaia's `TRIM(side, s)`."""
            name = "TRIM"
            may_be_side = self._curr.token_type == TokenType.VAR and self._next.token_type != TokenType.R_PAREN
            if may_be_side and self._match_texts(_TRIMS):
                name = _TRIMS[self._prev.text.upper()]
                self._match(TokenType.COMMA)
            args = [] if self._curr.token_type == TokenType.FROM else self._parse_csv(self._parse_disjunction)
            if self._match(TokenType.FROM):
                args.insert(0, self._operand())
            return exp.Anonymous(this=name, expressions=args)

        def _position_as_call(self) -> exp.Expr:
            """Read `POSITION(part IN s)`. With commas, it may be the Gaia archive's function or the user's."""
            start, part = self._index, self._parse_bitwise()
            if part and self._match(TokenType.IN):
                return exp.Anonymous(this="STRPOS", expressions=[self._operand(), part])
            self._retreat(start)
            return exp.Anonymous(this="POSITION", expressions=self._parse_csv(self._parse_disjunction))

        def _operand(self) -> Any:
            if (operand := self._parse_disjunction()) is None:
                self.raise_error("Expected a value")
            return operand

        def _retreat(self, index: int) -> None:
            """sqlglot tries one reading and then another, which for some nestings takes exponential time."""
            self._reread += max(self._index - index, 0)
            if self._reread > _REREADINGS * (len(self._tokens) + 100):
                raise ParseError("The SQL is too tangled to read.", "Nest it less, and give each JOIN its ON.")
            super()._retreat(index)

        def _warn_unsupported(self) -> None:
            """The statement is refused, so there is nothing to log."""


_DIALECT = _Acid()


class Text:
    """Some SQL in a dialect, and the means to point into it."""

    def __init__(self, text: str, dialect: str | None = None) -> None:
        if dialect is not None and str(dialect).lower() != "adql":
            raise ValidationError(f"There is no dialect {dialect!r}.", 'Write dialect="adql", or leave it out.')
        if not isinstance(text, str):
            raise ValidationError(f"Expected SQL text, not {type(text).__name__}.", 'Write it as a string: "mag < 16".')
        if len(text) > MAX_LENGTH:
            raise ParseError(
                f"The query is longer than {MAX_LENGTH:,} characters.", "Join with a table of ids instead."
            )
        self.text = text.encode(errors="replace").decode()  # Arrow cannot hold a lone surrogate
        self.is_adql = dialect is not None
        self.archive_table: str | None = None  # the first one that has a dotted name, as an archive's tables do

    @property
    def is_from_archive(self) -> bool:
        return self.is_adql or self.archive_table is not None

    def statement(self) -> exp.Expr:
        tree = self._parse(None)
        names = (".".join(filter(None, (table.db, table.name))) for table in tree.find_all(exp.Table))
        self.archive_table = next(filter(_DOTTED_NAME.fullmatch, names), None)
        return tree

    def expressions(self) -> list[exp.Expr]:
        """A select list."""
        select = self._parse(Token(TokenType.SELECT, "SELECT"))
        if not isinstance(select, exp.Select) or any(
            value for key, value in select.args.items() if key != "expressions"
        ):
            raise ParseError(
                f"Expected only expressions, but got {self.text[:80]!r}.", 'Quote a column with an odd name: "order".'
            )
        if not select.expressions:
            raise ParseError("The expression is empty.")
        return list(select.expressions)

    def _parse(self, lead: Token | None) -> exp.Expr:
        try:
            found = read(self.text, _DIALECT.tokenize)
            statements = _DIALECT.parser().parse([lead, *found] if lead else found, self.text)
        except SqlglotParseError as error:
            raise self._unreadable(error) from None
        except SqlglotError:
            raise ParseError("Cannot read the SQL: a quote or comment is not closed.") from None
        except RecursionError:
            raise ParseError("The SQL is nested too deeply.", "Use fewer parentheses or subqueries.") from None
        except (AttributeError, IndexError, KeyError, TypeError, ValueError, AssertionError):
            # sqlglot raises these on some nonsense.
            raise ParseError("Cannot read the SQL.") from None
        trees = [tree for tree in statements if tree is not None and not isinstance(tree, exp.Semicolon)]
        if len(trees) != 1:
            raise ParseError("The query is empty." if not trees else "Run one statement at a time.")
        _check_depth(trees[0])
        return trees[0]

    def _unreadable(self, error: SqlglotParseError) -> AcidError:
        detail = error.errors[0] if error.errors else {}
        near, reason = detail.get("highlight") or "", str(detail.get("description") or "")
        reason = f": {reason[0].lower()}{reason[1:]}" if reason.startswith("Expect") and "<" not in reason else ""
        failure = ParseError(
            f"Cannot read the SQL near {near!r}{reason}.",
            'A name that is a keyword, or has odd characters, needs "double quotes".',
        )
        before = detail.get("start_context") or ""
        start = self.text.find(before + near + (detail.get("end_context") or "")) + len(before)
        failure.point_at(self.text, start, start + len(near))
        return failure

    def of(self, node: exp.Expr) -> str:
        """An expression as it was written."""
        start, stop = node.meta[_SPAN]
        return " ".join(self.text[start:stop].split())

    @contextmanager
    def blaming(self, node: exp.Expr) -> Iterator[None]:
        """Point any error at this node."""
        try:
            yield
        except AcidError as error:
            if error.excerpt is None and (spans := _spans(node)):
                error.point_at(self.text, min(start for start, _ in spans), max(stop for _, stop in spans))
            raise


def _spans(node: exp.Expr) -> list[tuple[int, int]]:
    """Where in the text its parts are, as far as that is known."""
    placed = (part.meta for part in node.walk() if {_SPAN, "start"} & part.meta.keys())
    return [meta.get(_SPAN) or (meta["start"], meta["end"] + 1) for meta in placed]


def _check_depth(tree: exp.Expr) -> None:
    pending = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise ParseError(f"The SQL is nested more than {MAX_DEPTH} deep.", "Compute part of it in a subquery.")
        # A chain of AND, OR or UNION is a flat list to the binder.
        pending += [
            (child, depth + (not (isinstance(node, exp.Connector | exp.Union) and type(child) is type(node))))
            for child in node.iter_expressions()
        ]


def unsupported(node: exp.Expr, hint: str | None = None) -> ValidationError:
    return ValidationError(f"This {type(node).__name__.upper()} syntax is not supported.", hint)


def as_written(node: exp.Expr) -> exp.Expr:
    """Return the node without any parentheses that sqlglot added of its own accord."""
    return node.this if isinstance(node, exp.Paren) and _SPAN not in node.this.meta else node


def parts(node: exp.Expr) -> list[exp.Expr]:
    """The items of a clause that has no modifier, and is not empty."""
    only(node, "expressions")
    if not node.expressions:
        raise ParseError(f"This {type(node).__name__.upper()} clause is empty.")
    return list(node.expressions)


def only(node: exp.Expr, *handled: str) -> None:
    """Refuse a node with any part besides these."""
    for key, value in node.args.items():
        if key not in handled and (value if isinstance(value, list | bool) else value is not None):
            part = key.strip("_").replace("_", " ").upper()
            raise ValidationError(f"{part} is not supported in this {type(node).__name__.upper()}.")
