"""The files that a pattern, a list or a directory stands for."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

from upath import UPath

from acid.catalog.reading import reading
from acid.errors import RegistryError
from acid.io.filesystems import locations, storage
from acid.io.formats.reading import format_by_name

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_KEY_AND_VALUE = re.compile(r"([^=]+)=(.*)")  # a directory of a Hive-partitioned table
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_OF_HATS = {"dataset", "partition_info.csv", "point_map.fits", "skymap.fits"}
_NOT_DATA = re.compile(r"(?i)[._]|readme|licen[cs]e|(md5|sha\d+|check)sum")


class Listed(NamedTuple):
    path: UPath
    keys: dict[str, str | None]  # from directories named key=value


def is_pattern(path: UPath) -> bool:
    """Return whether a path has wildcards. An existing file with a bracket in its name is not a pattern."""
    if locations.is_local(path):
        return bool(_WILDCARD.search(path.path)) and not os.path.exists(path.path)
    return any(map(_WILDCARD.search, path.parts[1:]))


def listed(places: Sequence[UPath]) -> list[Listed]:
    """Return each file once: in the order of the places, and by name within a pattern or a directory."""
    found: dict[str, Listed] = {}
    for place in places:
        with reading(place):
            if is_pattern(place):
                files = list(_matching(*_fixed_part(place), {}))
            else:
                files = in_directory(place) if is_directory(place) else [Listed(place, {})]
        if not files:
            raise RegistryError(
                f"No table file matches {locations.printable(place)}.", "Check the path and the working directory."
            )
        found |= {locations.identity(file.path): file for file in files}
    return list(found.values())


def holds_tables(path: UPath) -> bool:
    """Whether this is a directory of table files, and not what is left of a HATS catalog."""
    with suppress(OSError):
        return not _OF_HATS.intersection(storage.names_in(path)) and any(_under(path, {}))
    return False


def in_directory(directory: UPath) -> list[Listed]:
    """Return the table files in a directory, and in the key=value directories under it."""
    files = list(_under(directory, {}))
    kinds = {format_by_name(file.path.name): file.path.name for file in files}
    if len(kinds) > 1:
        one, other, *_ = kinds.values()
        raise RegistryError(
            f"{locations.printable(directory)} holds files of several formats, such as {one} and {other}.",
            f"Say which to read, with a pattern such as {directory.name}/*.{one.rpartition('.')[2]}.",
        )
    return files


def _under(directory: UPath, keys: dict[str, str | None]) -> Iterator[Listed]:
    for name in storage.names_in(directory):
        if _NOT_DATA.match(name):
            continue
        if _KEY_AND_VALUE.fullmatch(name) and is_directory(directory / name):
            yield from _under(directory / name, keys | _keys_in(name))
        elif format_by_name(name) and not is_directory(directory / name):
            yield Listed(directory / name, keys)


def _keys_in(name: str) -> dict[str, str | None]:
    found = _KEY_AND_VALUE.fullmatch(name)
    return {unquote(found[1]): None if found[2] == _NO_VALUE else unquote(found[2])} if found else {}


def is_directory(path: UPath) -> bool:
    if locations.is_local(path):
        return os.path.isdir(path.path)
    if format_by_name(path.name) is None:
        with suppress(OSError):
            return bool(storage.names_in(path))
    return False


def _fixed_part(pattern: UPath) -> tuple[UPath, list[str]]:
    """Return the directory before the first wildcard, and the parts of the pattern under it."""
    parts: list[str] = []
    while is_pattern(pattern):
        pattern, parts = pattern.parent, [pattern.name, *parts]
    return pattern, parts


def _matching(directory: UPath, parts: Sequence[str], keys: dict[str, str | None]) -> Iterator[Listed]:
    """Yield the files that match. As in a shell, `**` is any depth of directories, and wildcards skip hidden names."""
    part, *rest = parts
    if part == "**":
        yield from _matching(directory, rest or ["*"], keys)
    try:
        names = storage.names_in(directory)
    except (FileNotFoundError, NotADirectoryError):
        return
    for name in names:
        if (name.startswith(".") and not part.startswith(".")) or not (name == part or fnmatchcase(name, part)):
            continue
        path = directory / name
        if part == "**" or rest:
            is_link = part == "**" and locations.is_local(path) and os.path.islink(path.path)  # which may loop
            if is_directory(path) and not is_link:
                yield from _matching(path, parts if part == "**" else rest, keys | _keys_in(name))
        elif not is_directory(path):
            yield Listed(path, keys)
