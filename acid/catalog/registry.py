"""Finding catalogs by name: among those registered, then under each root in turn."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

from upath import UPath

from acid.catalog import file_lists, registry_config, targets
from acid.catalog.hats.directory import NotHats, is_catalog
from acid.catalog.hats.source import HatsSource
from acid.catalog.memory import TableSource
from acid.catalog.reading import reading
from acid.catalog.registry_config import Entry
from acid.catalog.sources import Source
from acid.errors import ConfigError, RegistryError, ValidationError, match_name, suggest
from acid.io.filesystems import locations, storage
from acid.io.filesystems.locations import Options, Place
from acid.io.formats.reading import is_remote_file
from acid.io.formats.request import ReadOptions

_ALIAS_LENGTH = 16


def default_alias(name: str) -> str:
    return re.sub("[^a-z0-9]", "_", name.lower())[:_ALIAS_LENGTH]


def _catalog_inside(directory: UPath) -> UPath | None:
    """Return the first catalog in a local directory, if it has one."""
    if locations.is_local(directory):
        with suppress(OSError):
            folders = (path for path in sorted(directory.iterdir()) if path.is_dir())
            return next(filter(is_catalog, folders), None)
    return None


class CatalogNotFoundError(RegistryError):
    """No catalog has the name."""


@dataclass(frozen=True)
class CatalogInfo:
    """A catalog that a connection can see."""

    name: str
    margins_arcsec: list[float]
    root: str  # the directory that holds it
    shadowed: bool  # its name finds an earlier catalog, so only its path opens it


class Registry:
    """Catalog names. `source` is a directory, a YAML file, a dict of that shape, a Registry, or a list of those."""

    def __init__(self, source: Any = None, *, storage_options: Options | None = None) -> None:
        if not isinstance(storage_options, Mapping | None):
            raise ConfigError(f"storage_options must be a dict, not {type(storage_options).__name__}.")
        self.storage_options = dict(storage_options or {})
        self.roots: list[UPath] = []
        self.entries: dict[str, Entry | Source] = {}
        self.mocs: dict[str, UPath] = {}
        self._opened: dict[Entry, HatsSource] = {}
        self._aliases: dict[str, set[Entry]] = {}
        for part in source if isinstance(source, list | tuple) else [] if source is None else [source]:
            self._include(part)

    def _include(self, source: Any) -> None:
        entries: Mapping[str, Entry | Source]
        if isinstance(source, Registry):
            self.storage_options = source.storage_options | self.storage_options
            cached = partial(locations.with_cache_from, self.storage_options)
            self.roots += map(cached, source.roots)
            entries, mocs = dict(source.entries), source.mocs
            entries |= {
                name: replace(entry, path=cached(entry.path))
                for name, entry in entries.items()
                if isinstance(entry, Entry)
            }
        elif isinstance(source, Mapping):
            entries, mocs = registry_config.parse(source, self.storage_options)
        elif not isinstance(source, locations.PLACES):
            raise ConfigError(
                f"A source is a directory, a YAML file, a dict, a Registry or a list, not {type(source).__name__}."
            )
        elif registry_config.is_yaml(path := self.locate(source)):
            entries, mocs = registry_config.read(path, self.storage_options)
        else:
            if locations.is_local(path) and not (path.is_dir() and os.access(path.path, os.R_OK | os.X_OK)):
                problem = "is not a readable directory" if os.path.exists(path.path) else "does not exist"
                raise RegistryError(f"The source {path} {problem}.", "Give a directory of catalogs, or a YAML file.")
            self.roots += [] if path in self.roots else [path]
            return
        self.entries, self.mocs = {**entries, **self.entries}, {**mocs, **self.mocs}

    def __repr__(self) -> str:
        return f"<Registry of roots {[locations.printable(root) for root in self.roots]} and {list(self.entries)}>"

    def contents(self) -> tuple[Any, ...]:
        """Return a value that is equal for two registries if they find the same catalogs."""
        return list(self.roots), dict(self.entries), dict(self.mocs)

    @property
    def opened(self) -> int:
        return len(self._opened) + sum(isinstance(entry, Source) for entry in self.entries.values())

    def locate(self, place: Place, storage_options: Options | None = None) -> UPath:
        return locations.locate(place, {**self.storage_options, **(storage_options or {})})

    def register_catalog(
        self,
        name: str,
        path: Place,
        *,
        ra_col: str | None = None,
        dec_col: str | None = None,
        neighbor_path: Place | None = None,
        storage_options: Options | None = None,
    ) -> None:
        """Name a catalog, in place of any other of that name. A path that does not open changes nothing."""
        fields = {"path": path, "ra_col": ra_col, "dec_col": dec_col, "neighbor_path": neighbor_path}
        entry = Entry.of(fields, {**self.storage_options, **(storage_options or {})})
        self._opened.pop(entry, None)
        self._open(entry)
        self.add(name, entry)

    def add(self, name: str, entry: Entry | Source) -> None:
        self.remove(name)
        self.entries[name] = entry

    def remove(self, name: str) -> None:
        """Free a name for another catalog."""
        if not isinstance(name, str) or not name or locations.is_path(name):
            raise RegistryError(
                f"{locations.redact(str(name))!r} cannot name a catalog.", "Give a plain name first, then the path."
            )
        self.entries.pop(name, None)

    def remember(self, alias: str, source: Source, *, chosen: bool) -> None:
        """Let an alias find an opened catalog. An alias that the user chose then finds no other catalog."""
        entries = {entry for entry, opened in self._opened.items() if opened is source}
        self._aliases[alias] = entries if chosen and entries else entries | self._aliases.get(alias, set())

    def find(
        self, name: Place, *, ra: str | None = None, dec: str | None = None, storage_options: Options | None = None
    ) -> Source:
        """Find a catalog by path or URL, registered name, directory under a root, relative path or alias, in turn."""

        def attempt(entry: Entry | Source) -> Source:
            if isinstance(entry, TableSource) and (ra or dec):
                return targets.open_targets(entry.table, ra=ra, dec=dec, name=entry.name)
            if isinstance(entry, Source):
                if (ra or dec) and (ra, dec) != entry.position:
                    raise ValidationError(
                        f"{entry.name!r} got its position when it was registered.", "Change it with with_position()."
                    )
                return entry
            listed = entry in self.entries.values()
            return self._open(replace(entry, ra=ra or entry.ra, dec=dec or entry.dec), listed=listed)

        if not isinstance(name, str) or not name or locations.is_path(name):
            return attempt(Entry(self.locate(name, storage_options)))
        if storage_options:
            raise RegistryError(
                f"storage_options go with a URL, and {name!r} is a name.", "Pass them to init() or register_catalog()."
            )
        if name in self.entries:
            return attempt(self.entries[name])
        denied = None
        for path in self._places(name):
            try:
                return attempt(Entry(path))
            except NotHats as error:
                denied = denied or (error if error.denied else None)
        if denied:
            raise denied
        return attempt(self._by_another_name(name))

    def _places(self, name: str) -> Iterator[UPath]:
        if ".." not in name.split("/"):
            yield from (root / name for root in self.roots)
        yield from (root for root in self.roots if root.name == name)
        yield self.locate(name)

    def _by_another_name(self, name: str) -> Entry | Source:
        """Find a catalog whose name differs only in upper and lower case, or that has this alias."""
        in_roots = self._local_catalogs(lambda other: name.lower() in (other.lower(), default_alias(other)))
        known = in_roots | self.entries
        if found := match_name(name, known):
            return known[found]
        aliased = self._aliases.get(match_name(name, self._aliases) or "")
        aliased = aliased or set(in_roots.values())
        if len(places := sorted({locations.printable(entry.path) for entry in aliased})) > 1:
            raise RegistryError(f"{name!r} could be {' or '.join(places)}.", "Name one with register_catalog().")
        if not aliased and os.path.isfile(self._file(name).path):
            raise CatalogNotFoundError(f"{name!r} is a file, and has not been named as a table.", self._hint(name))
        if not aliased:
            raise CatalogNotFoundError(f"There is no catalog named {locations.redact(name)!r}.", self._hint(name))
        return next(iter(aliased))

    def _hint(self, name: str) -> str:
        known = [*self.entries, *self._local_catalogs()]
        if targets.is_target_list(name) or os.path.isfile(self._file(name).path):
            return "SQL sees a file once it has a name: register_file(name, path, ra=..., dec=...)."
        if not known and not self.roots:
            return "Say where catalogs are, with acid.init(directory) or ACID_PATH, or give the catalog's path."
        searched = f" Looked in {', '.join(map(locations.printable, self.roots))}." if self.roots else ""
        return suggest(name, known, "catalogs") + searched

    def _open(self, entry: Entry, *, listed: bool = True) -> Source:
        """Open an entry, unless it is open and current. Only one that the user `listed` may be a table file."""
        if entry in self._opened and self._opened[entry].is_current():
            return self._opened[entry]
        self._opened.pop(entry, None)
        if listed and self.is_table(entry.path):
            return targets.open_table(entry.path, ra=entry.ra, dec=entry.dec)
        self._opened[entry] = HatsSource(entry.path, ra=entry.ra, dec=entry.dec, margin=entry.margin)
        return self._opened[entry]

    def is_table(self, given: Any, options: ReadOptions | None = None) -> bool:
        """Whether this is a table in memory or in a file. A HATS directory's name may look like a file's."""
        if not isinstance(given, locations.PLACES):
            return targets.is_target_list(given)
        path = self._file(given)
        if locations.is_local(path) and is_catalog(path):
            return False
        if targets.is_target_list(path) or file_lists.is_pattern(path) or (options and options.given()):
            return not (isinstance(given, str) and given in self._local_catalogs(given.__eq__))
        return locations.is_local(path) and os.path.isfile(path.path) and not self._names_catalog(given)

    def _names_catalog(self, given: Place) -> bool:
        with suppress(CatalogNotFoundError):
            return isinstance(given, str) and not locations.is_path(given) and bool(self.find(given))
        return False

    def _file(self, given: Place, storage_options: Options | None = None) -> UPath:
        """Locate a file. A relative name that is not in the working directory may be under a local root."""
        path = self.locate(given, storage_options)
        if not isinstance(given, str) or locations.is_path(given) or os.path.exists(path.path):
            return path
        roots = filter(locations.is_local, self.roots if ".." not in given.split("/") else ())
        return next((root / given for root in roots if os.path.isfile(os.path.join(root.path, given))), path)

    def read_table(
        self,
        given: Any,
        *,
        ra: targets.Coordinate,
        dec: targets.Coordinate,
        name: str | None = None,
        options: ReadOptions | None = None,
        storage_options: Options | None = None,
    ) -> Source:
        if isinstance(given, locations.PLACES):
            given = self._file(given, storage_options)
        elif targets.is_file_list(given):
            given = [self._file(place, storage_options) for place in given]
        return targets.open_table(given, ra=ra, dec=dec, name=name, options=options)

    def open(
        self, given: Any, *, ra: Any, dec: Any, options: ReadOptions, storage_options: Options | None = None
    ) -> Source:
        """Return a table or a catalog. A registered name outranks a file's."""
        if not (isinstance(given, str) and given in self.entries) and self.is_table(given, options):
            return self.read_table(given, ra=ra, dec=dec, options=options, storage_options=storage_options)
        if unused := options.given():
            raise ValidationError(f"{unused[0]}= is for reading a table, and this is a catalog.", "Leave it out.")
        if not all(isinstance(name, str | None) for name in (ra, dec)):
            raise ValidationError("For a catalog, ra= and dec= each name one column.")
        try:
            return self.find(given, ra=ra, dec=dec, storage_options=storage_options)
        except (NotHats, CatalogNotFoundError) as error:
            path = self.locate(given, storage_options)
            is_file = not (getattr(error, "denied", False) or locations.is_local(path)) and is_remote_file(path)
            if ra is None and (inside := _catalog_inside(path)):  # a stray table beside them is not what was meant
                raise RegistryError(
                    f"{locations.printable(path)} is a directory of catalogs, and not one catalog.",
                    f"Open one of them, such as {locations.printable(inside)}, or name all with acid.init(directory).",
                ) from None
            if not (is_file or file_lists.holds_tables(path)):
                raise
        return self.read_table(path, ra=ra, dec=dec)

    def _local_catalogs(self, wanted: Callable[[str], bool] = bool) -> dict[str, Entry]:
        """Return the `wanted` catalogs under the local roots. Remote roots are skipped, to save requests."""
        found: dict[str, Entry] = {}
        for root in filter(locations.is_local, reversed(self.roots)):
            with suppress(OSError):
                names = filter(wanted, storage.names_in(root))
                found |= {name: Entry(root / name) for name in names if is_catalog(root / name)}
        return found

    def list_catalogs(self) -> list[CatalogInfo]:
        """List the registered catalogs, then those under each root. Margins and indexes are not catalogs."""
        first = dict(self.entries)
        found = [self._about(name, entry) for name, entry in first.items()]
        for root in self.roots:
            with reading(root):
                paths = [root] if is_catalog(root) else [root / name for name in storage.names_in(root)]
                paths = list(compress(paths, storage.each(root, is_catalog, paths)))
            paths = [path for path in paths if getattr(first.get(path.name), "path", None) != path]
            described = storage.each(root, lambda path: self._about(path.name, Entry(path)), paths)
            for path, info in zip(paths, described, strict=True):
                found.append(replace(info, shadowed=path.name in first))
                first.setdefault(path.name, Entry(path))
        return found

    def _about(self, name: str, entry: Entry | Source) -> CatalogInfo:
        if isinstance(entry, Source):
            return CatalogInfo(name, [], "", False)
        radii = []
        with suppress(RegistryError):  # one damaged catalog does not hide the rest; opening it says what is wrong
            source = HatsSource(entry.path, ra=entry.ra, dec=entry.dec, margin=entry.margin)
            radii = [margin.radius for margin in source.margins()]
        return CatalogInfo(name, radii, locations.printable(entry.path.parent), False)
