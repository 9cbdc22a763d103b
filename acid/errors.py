"""Every error that acid raises on purpose."""

import difflib
import inspect
import re
import warnings
from collections.abc import Iterable

_EXCERPT_REACH = 60
_NAMES_LISTED = 12
_SECRETS = re.compile(r"""(?<=://)[^\s'"]*(?=@)|(?<=\?)[^\s'"=]*=[^\s'"]*""")  # a URL's login, and its query string


class AcidError(Exception):
    """What went wrong (`message`), where in the query (`excerpt`) and what to do (`hint`)."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.excerpt: str | None = None

    def point_at(self, text: str, start: int, stop: int) -> None:
        """Underline `text[start:stop]`, unless a narrower place is already known."""
        if self.excerpt is not None:
            return
        text = _SECRETS.sub(lambda found: "*" * len(found[0]), text) if "://" in text else text
        first = max(text.rfind("\n", 0, start) + 1, start - _EXCERPT_REACH)
        line = text[first : start + 2 * _EXCERPT_REACH].split("\n")[0].replace("\t", " ")
        width = max(1, min(stop, first + len(line)) - start)
        self.excerpt = f"  {line}\n  {' ' * (start - first)}{'^' * width}"

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.message, self.excerpt, self.hint and f"Hint: {self.hint}"]))


class ParseError(AcidError):
    """The text is not SQL that acid can read."""


class ValidationError(AcidError):
    """The query is readable, but wrong or unsupported."""


class RegistryError(AcidError):
    """A catalog, file or region cannot be found or opened."""


class ConfigError(AcidError):
    """A setting is invalid, or conflicts with the running connection."""


class ConnectionClosedError(AcidError):
    """The connection was used after `close()`."""


class ExecutionError(AcidError):
    """The query failed while it ran."""


class OutputError(AcidError):
    """A result cannot be written where or how it was asked."""


def suggest(name: str, known: Iterable[str], plural: str) -> str:
    """Return a hint for an unknown name: the nearest known ones, or else a list of them."""
    by_lower = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=3):
        return "Did you mean " + " or ".join(repr(by_lower[other]) for other in close) + "?"
    if not by_lower:
        return f"There are no {plural} here."
    names = sorted(by_lower.values(), key=lambda other: other.startswith("_"))
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return f"The {plural} are {', '.join(names[:_NAMES_LISTED])}{more}."


def match_name(name: str, known: Iterable[str]) -> str | None:
    """Return the known name that equals `name`, or else the only one that does so in another case."""
    known = list(known)
    if name in known:
        return name
    alike = [other for other in known if other.lower() == name.lower()]
    if len(alike) > 1:
        raise ValidationError(f"{name!r} could be {' or '.join(map(repr, alike))}.", "Write it in its exact case.")
    return alike[0] if alike else None


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("acid."):  # point at the user's own line
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
