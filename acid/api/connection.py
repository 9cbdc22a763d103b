"""A connection: where names are looked up, and queries run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NoReturn, Self

from acid.api.catalog import Catalog
from acid.api.display import html
from acid.api.opened import narrowed, opened_source
from acid.api.result import Result
from acid.api.session import Progress, Session
from acid.api.sql import Sql
from acid.api.udf import UserFunction
from acid.catalog.registry import CatalogInfo, Registry, default_alias
from acid.config import default_source, resolve
from acid.errors import ValidationError
from acid.io.filesystems.cache import with_cache
from acid.io.filesystems.locations import PLACES, Options, Place
from acid.io.formats.request import ReadOptions
from acid.plan import verbs
from acid.runtime.foreign_frames import adapted
from acid.sky import angles


@dataclass(frozen=True)
class ConnectionStatus:
    state: Literal["idle", "active", "closed"]  # idle until the first query starts the workers
    workers: int  # tasks that can run at once: on a cluster of the user's, all its threads just now
    engine: str
    queries_executed: int
    catalogs_open: int
    dashboard_link: str | None


class Connection:
    """A Connection has its own catalogs and cluster, apart from the default one. Workers start at the first query.

    `source` says where catalogs are: a directory or URL, a YAML file, a dict of that shape, a `Registry`, or a list
    of those. `cluster` is a Dask client, cluster, scheduler address or scheduler file to run on. `storage_options`
    go to fsspec. `cache` names a directory in which to keep up to `cache_gb` of what is fetched from servers.
    What is left out comes from `ACID_*` variables, then from acid.conf or the file `config`.
    """

    def __init__(
        self,
        source: Any = None,
        *,
        workers: int | str = "auto",
        threads: int | None = None,
        mem_per_worker_gb: float | None = None,
        inmem_row_limit: int | None = None,
        tmpdir: str | os.PathLike[str] | None = None,
        workers_jemalloc_conf: str | None = None,
        cluster: Any = None,
        storage_options: Options | None = None,
        cache: str | os.PathLike[str] | None = None,
        cache_gb: float | None = None,
        config: str | os.PathLike[str] | None = None,
        progress: Progress = "auto",
    ) -> None:
        settings = resolve(
            config,
            workers=workers,
            threads=threads,
            mem_per_worker_gb=mem_per_worker_gb,
            inmem_row_limit=inmem_row_limit,
            tmpdir=tmpdir,
            workers_jemalloc_conf=workers_jemalloc_conf,
            cluster=cluster,
            cache=cache,
            cache_gb=cache_gb,
        )
        storage_options = with_cache(storage_options, settings)
        registry = Registry(default_source(config) if source is None else source, storage_options=storage_options)
        self.made_with = {"source": registry.contents(), "storage_options": registry.storage_options, **vars(settings)}
        self.session = Session(registry, settings, progress)
        self.sql = Sql(self.session)

    def open(
        self,
        name_or_path: Any,
        *,
        alias: str | None = None,
        columns: str | Sequence[str] | None = None,
        ra: str | Sequence[str] | None = None,
        dec: str | Sequence[str] | None = None,
        format: str | None = None,
        encoding: str | None = None,
        table: str | int | None = None,
        frame: Any = None,
        types: Mapping[str, Any] | None = None,
        filename: bool = False,
        storage_options: Options | None = None,
    ) -> Catalog:
        """Open a HATS catalog by name, path or URL, reading only its metadata; or a table, in files or memory.

        A pattern, a list or a directory of table files opens as one catalog, which the workers read. So does a
        pyarrow Dataset, a Dask DataFrame or an LSDB catalog.

        `ra` and `dec` name a table's position columns. `columns` narrows what `*` means. `format`, `encoding`,
        `table` (an HDU, sheet or table) and `frame` say how to read a file, in place of what the file itself shows.
        `types` gives columns their Arrow types, and `filename=True` adds a column with each row's file.
        """
        registry = self.session.names.registry
        if alias is not None and not (isinstance(alias, str) and alias):
            raise ValidationError(f"An alias is a name, not {alias!r}.")
        if isinstance(name_or_path, Catalog | Result):
            raise ValidationError(
                f"This is already a {type(name_or_path).__name__}.", "To use its rows as a table, open its .to_arrow()."
            )
        if view := self.session.names.view(name_or_path):
            rows = replace(view, alias=alias or default_alias(name_or_path))
            found = Catalog(self.session, rows if columns is None else narrowed(rows, columns))
            return found.with_position(ra=str(ra), dec=str(dec)) if ra or dec else found
        registered = isinstance(name_or_path, str) and name_or_path in registry.entries
        options = ReadOptions(format, encoding, table, frame, types, filename)
        source = registry.open(adapted(name_or_path), ra=ra, dec=dec, options=options, storage_options=storage_options)
        rows = verbs.scan(source, alias or default_alias(name_or_path if registered else source.name))
        registry.remember(rows.alias, source, chosen=alias is not None)
        return Catalog(self.session, rows if columns is None else narrowed(rows, columns))

    def register_catalog(
        self,
        name: str,
        path: Any,
        *,
        ra_col: str | None = None,
        dec_col: str | None = None,
        neighbor_path: Place | None = None,
        storage_options: Options | None = None,
    ) -> None:
        """Name a catalog for `open` and SQL, in place of any other of that name.

        `path` is the path or URL of a HATS catalog, whose margin may be at `neighbor_path`. It may also be a Catalog,
        or a table in memory, to which `ra_col` and `dec_col` then give a position.
        """
        names = self.session.names
        if not isinstance(path, PLACES) and (neighbor_path is not None or storage_options):
            raise ValidationError("neighbor_path and storage_options go with the path of a HATS catalog.")
        if isinstance(path, Catalog):
            if ra_col or dec_col:
                path = path.with_position(ra=ra_col or "", dec=dec_col or "")
            return names.add_view(name, path.relation)
        if not isinstance(path, PLACES):
            return self.register_file(name, path, ra=ra_col, dec=dec_col)
        names.registry.register_catalog(
            name, path, ra_col=ra_col, dec_col=dec_col, neighbor_path=neighbor_path, storage_options=storage_options
        )
        names.views.pop(name, None)
        return None

    def register_file(
        self,
        name: str,
        path: Any,
        *,
        ra: str | Sequence[str] | None = None,
        dec: str | Sequence[str] | None = None,
        format: str | None = None,
        encoding: str | None = None,
        table: str | int | None = None,
        frame: Any = None,
        types: Mapping[str, Any] | None = None,
        filename: bool = False,
        storage_options: Options | None = None,
    ) -> None:
        """Name any table or files that `open` takes, for `open` and SQL. They are opened now."""
        registry = self.session.names.registry
        path = path.to_arrow() if isinstance(path, Result) else adapted(path)
        options = ReadOptions(format, encoding, table, frame, types, filename)
        source = registry.read_table(path, ra=ra, dec=dec, name=name, options=options, storage_options=storage_options)
        registry.add(name, source)
        self.session.names.views.pop(name, None)

    def list_catalogs(self) -> list[CatalogInfo]:
        """List the catalogs that have been named, and those found by walking the roots."""
        views = [CatalogInfo(name, [], "", False) for name in self.session.names.views]
        return views + self.session.names.registry.list_catalogs()

    def status(self) -> ConnectionStatus:
        """Report the connection's state. This starts no workers, and works after `close` too."""
        engine = self.session.engine
        workers, link = (0, None) if engine.closed else engine.size_and_link()
        return ConnectionStatus(
            state="closed" if engine.closed else "active" if engine.started else "idle",
            workers=workers,
            engine="dask",
            queries_executed=engine.queries,
            catalogs_open=self.session.registry.opened,
            dashboard_link=link,
        )

    def register_moc(self, name: str, moc: Any, *, credible: float | None = None, order: int | None = None) -> None:
        """Name a region for `in_region` and `IN_MOC`. It takes whatever `in_region` does."""
        moc = opened_source(moc.relation) if isinstance(moc, Catalog) else moc
        self.session.names.regions[name] = self.session.names.region_from(moc, name, credible, order)

    def register_function(
        self,
        name: str,
        fn: Callable[..., Any],
        *,
        schema: Any = None,
        mode: str | None = None,
        moves_rows: bool | None = None,
    ) -> None:
        """Let SQL call a Python function by this name."""
        self.session.names.functions[name] = UserFunction.of(fn, schema=schema, mode=mode, moves_rows=moves_rows)

    def in_cone(self, center: Any, *, radius: Any) -> AbstractContextManager[None]:
        """Confine every query that this thread runs in this `with` block to a cone, whenever it was built."""
        return self.session.in_cone(angles.cone(center, radius))

    def close(self) -> None:
        """Stop the workers. The connection cannot be used again."""
        self.session.engine.close()

    def __enter__(self) -> Self:
        self.session.engine.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Connection, {'closed' if self.session.engine.closed else 'open'}: {self.session.registry!r}>"

    def _repr_html_(self) -> str:
        return html.connection(asdict(self.status()))

    def __reduce__(self) -> NoReturn:
        raise TypeError("A Connection cannot be pickled or copied. Make one in each process, and open catalogs there.")
