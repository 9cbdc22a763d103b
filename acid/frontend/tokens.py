"""SQL text to tokens, with the slips that sqlglot's parser would step over refused."""

import re
from collections.abc import Callable
from itertools import pairwise, takewhile

from sqlglot.tokenizer_core import Token, TokenType

from acid.errors import ParseError

Tokenize = Callable[[str], list[Token]]

MAX_PARENTHESES = 30  # open at once; sqlglot runs out of stack soon after
_FRAME_TOKENS = 24  # enough for the first end of a frame, such as RANGE BETWEEN 1 / 24 PRECEDING

_NUMBER, _TEXT = r"\s*+-?[0-9]{1,20}+\s*+", r"\s*+'[^']*+'\s*+"
_LONG_ID_LIST = re.compile(
    rf"\bIN\s*+\(({_NUMBER}(?:,{_NUMBER}){{100,}}+|{_TEXT}(?:,{_TEXT}){{100,}}+)\)", re.IGNORECASE
)

# Each clause's place in a query. sqlglot takes them in any order, and WHERE after LIMIT would act before it.
_PLACES = {
    TokenType[name]: place
    for place, names in enumerate(["JOIN", "WHERE", "GROUP_BY", "HAVING", "QUALIFY", "ORDER_BY", "LIMIT OFFSET"])
    for name in names.split()
}
_ENDINGS = {None, *(TokenType[name] for name in "COMMA FROM R_PAREN SEMICOLON WHERE GROUP_BY HAVING ORDER_BY".split())}
_OPENINGS = {TokenType[name] for name in "COMMA SELECT GROUP_BY ORDER_BY PARTITION_BY ALIAS ON".split()}
_BEFORE_A_VALUE = {None, *_OPENINGS, *(TokenType[name] for name in "L_PAREN WHERE AND OR EQ PLUS DASH STAR".split())}
_NEVER_TOGETHER = {
    (TokenType.L_PAREN, TokenType.COMMA),
    (TokenType.ASC, TokenType.DESC),
    (TokenType.COMMA, TokenType.JOIN),
    *((opening, ending) for opening in _OPENINGS for ending in _ENDINGS),
}


def read(text: str, tokenize: Tokenize) -> list[Token]:
    found = _with_id_lists_whole(text, tokenize) or tokenize(text)
    _read_in_context(found)
    _check(found, text)
    return found


def _with_id_lists_whole(text: str, tokenize: Tokenize) -> list[Token] | None:
    """Tokenize each long list of ids as one raw string. sqlglot would take many seconds over 100,000 numbers."""
    lists = {match.start(1): match[1] for match in _LONG_ID_LIST.finditer(text)}
    if not lists:
        return None
    blanked = _LONG_ID_LIST.sub(lambda m: f"{text[m.start() : m.start(1)]}'{' ' * (len(m[1]) - 2)}')", text)
    found = tokenize(blanked)
    for token in found:
        if token.token_type == TokenType.STRING and token.start in lists:
            token.token_type, token.text = TokenType.RAW_STRING, lists.pop(token.start)
    return None if lists else found  # one was inside a comment or quotes


def ids_in(raw: str) -> list[int] | list[str]:
    """The values of a long list that was kept whole."""
    return raw.split("'")[1::2] or [int(digits) for digits in raw.split(",")]


def _read_in_context(found: list[Token]) -> None:
    """TOP and RANGE are keywords only where nothing else fits, and DIV is a function where a value must start.

    The Gaia archive also has each of its functions under the prefix ESDC_, which is dropped.
    """
    kinds = [token.token_type for token in found] + [None] * 3
    words = [token.text.upper() for token in found] + [""] * 3
    for at, token in enumerate(found):
        if kinds[at : at + 2] == [TokenType.DIV, TokenType.L_PAREN] and kinds[at - 1] in _BEFORE_A_VALUE:
            token.token_type = TokenType.VAR
        if token.token_type != TokenType.VAR:
            continue
        if words[at].startswith("ESDC_") and kinds[at + 1] == TokenType.L_PAREN:
            token.text = token.text[len("ESDC_") :]
        number_next = TokenType.NUMBER in (kinds[at + 1], kinds[at + 1] == TokenType.L_PAREN and kinds[at + 2])
        if words[at] == "TOP" and words[at - 1] in ("SELECT", "DISTINCT", "ALL") and number_next:
            token.token_type = TokenType.TOP
        elif words[at] == "RANGE" and _is_a_frame(words[at + 1 : at + _FRAME_TOKENS]):
            token.token_type = TokenType.RANGE


def _is_a_frame(words: list[str]) -> bool:
    """Return whether these words, which come after RANGE, give the ends of a window frame."""
    ahead = list(takewhile(lambda word: word not in ("RANGE", "ROWS", "OVER"), words))
    if {"UNBOUNDED", "CURRENT"} & set(ahead[:2]):
        return True
    starts_an_offset = words[0] in ("BETWEEN", "(", ".") or words[0][:1].isdigit()
    return starts_an_offset and bool({"PRECEDING", "FOLLOWING"} & set(ahead))


def _check(found: list[Token], text: str) -> None:
    def refuse(token: Token, message: str, hint: str | None = None) -> ParseError:
        error = ParseError(message, hint)
        error.point_at(text, token.start, token.end + 1)
        return error

    reached = [0]  # for each open parenthesis, the place of its latest clause
    for token, following in pairwise([*found, None]):
        assert token
        kind, next_kind = token.token_type, following and following.token_type
        if (kind, next_kind) in _NEVER_TOGETHER:
            raise refuse(token, f"Something is missing after {token.text!r}.")
        if kind == TokenType.PIPE_GT:
            raise refuse(token, "Pipe syntax is not supported.", "Use a subquery, or the fluent verbs.")
        if kind == TokenType.L_PAREN:
            reached.append(0)
            if len(reached) > MAX_PARENTHESES + 1:
                raise refuse(
                    token, f"Parentheses are nested more than {MAX_PARENTHESES} deep.", "Name parts with WITH."
                )
        elif kind == TokenType.R_PAREN and len(reached) > 1:
            reached.pop()
        elif kind == TokenType.SELECT:
            reached[-1] = 0
        elif kind in _PLACES and _starts_a_clause(token, following):
            if _PLACES[kind] < reached[-1]:
                raise refuse(
                    token,
                    f"{token.text.upper()} is out of order.",
                    "The order is FROM, JOIN, WHERE, GROUP BY, HAVING, QUALIFY, ORDER BY, LIMIT.",
                )
            reached[-1] = _PLACES[kind]
    if len(reached) > 1:
        raise refuse(found[-1], "A parenthesis is not closed.")


def _starts_a_clause(token: Token, following: Token | None) -> bool:
    """LIMIT and OFFSET can also be the names of columns."""
    if token.token_type in (TokenType.LIMIT, TokenType.OFFSET):
        return following is not None and following.token_type == TokenType.NUMBER
    return True
