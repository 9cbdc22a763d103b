"""What each command does."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from astropy import units
from tqdm import tqdm

from acid.api.catalog import Catalog
from acid.api.connection import Connection
from acid.api.opened import narrowed
from acid.cli import demo, printing
from acid.errors import ParseError
from acid.io.filesystems.locations import redact
from acid.write.destination import shown


def run(args: Namespace) -> None:
    settings = {name: getattr(args, name) for name in ("cache", "cache_gb", "progress")}
    with Connection(args.db, workers=args.workers or "auto", cluster=args.scheduler, **settings) as db:
        _COMMANDS[args.command](db, args)


def _text(args: Namespace) -> str:
    if args.sql not in (None, "-"):
        return str(args.sql)
    from_stdin = args.file in (None, "-")
    try:
        return (sys.stdin.buffer.read() if from_stdin else Path(args.file).read_bytes()).decode("utf-8-sig")
    except UnicodeError:
        raise ParseError(f"The query in {'stdin' if from_stdin else args.file} is not UTF-8 text.") from None


@contextmanager
def _bound(db: Connection, args: Namespace) -> Iterator[Catalog]:
    """Yield the checked query, with the table names and the cone that the options give."""
    text = _text(args)
    for name, path, ra, dec in args.open:
        if ra and db.session.registry.is_table(path):
            db.register_file(name, path, ra=ra, dec=dec)
        else:
            db.register_catalog(name, path, ra_col=ra, dec_col=dec)
    with _in_cone(db, args):
        yield db.sql.lazy(text, dialect=args.dialect)


def _in_cone(db: Connection, args: Namespace) -> AbstractContextManager[None]:
    return db.in_cone(args.cone[:2], radius=args.cone[2] * units.deg) if args.cone else nullcontext()


def _query(db: Connection, args: Namespace) -> None:
    with _bound(db, args) as rows:
        if not args.output:
            printing.rows(rows, args.format)
        elif args.format == "hats" or not (args.format or Path(args.output).suffix):
            rows.save(args.output, overwrite=args.overwrite)
        else:
            rows.export(args.output, format=args.format)


def _validate(db: Connection, args: Namespace) -> None:
    with _bound(db, args) as rows:
        db.session.query(rows.relation).checked_plan()
        printing.columns(rows.schema)


def _explain(db: Connection, args: Namespace) -> None:
    with _bound(db, args) as rows:
        printing.text(rows.explain())


def _list(db: Connection, args: Namespace) -> None:
    found = [
        [info.name, _fact(info.margins_arcsec), info.root, "yes" if info.shadowed else "no"]
        for info in db.list_catalogs()
    ]
    printing.listing(["name", "margins_arcsec", "root", "shadowed"], found)
    if not found:
        print("No catalogs found. Say where they are with --db DIRECTORY or ACID_PATH.", file=sys.stderr)


def _inspect(db: Connection, args: Namespace) -> None:
    catalog = db.open(args.catalog)
    facts = [[key, _fact(value)] for key, value in catalog.describe().items() if key != "columns"]
    printing.listing(["property", "value"], facts)
    print()
    printing.columns(catalog.schema)


def _fact(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(_fact, value))
    return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def _build_margin(db: Connection, args: Namespace) -> None:
    built = db.session.build_margin(args.catalog, args.radius, output=args.output, overwrite=args.overwrite)
    printing.text(shown(built))


def _build_index(db: Connection, args: Namespace) -> None:
    printing.text(shown(db.session.build_index(args.catalog, args.column, overwrite=args.overwrite)))


def _download(db: Connection, args: Namespace) -> None:
    if args.cone or args.moc or args.columns or args.where:
        rows = _with_only(db.open(args.catalog), args.columns)
        rows = rows.in_region(args.moc) if args.moc else rows
        rows = rows.where(args.where) if args.where else rows
        with _in_cone(db, args):
            rows.save(args.directory, overwrite=args.overwrite)
    else:
        with tqdm(disable=not db.session.shows(None), unit="B", unit_scale=True, leave=False) as bar:
            db.session.download(args.catalog, args.directory, args.overwrite, partial(_advance, bar))
    printing.text(redact(args.directory))


def _import(db: Connection, args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("ra", "dec", "format", "encoding", "table", "frame", "filename")}
    rows = db.open(args.files, types=args.type and dict(args.type), **options)
    rows = rows.where(args.where) if args.where else rows
    rows = _with_only(rows, args.columns, *["filename"] * args.filename)
    rows.save(args.output, overwrite=args.overwrite, append=args.append, index=args.index)
    printing.text(redact(args.output))


def _with_only(rows: Catalog, columns: str | None, *others: str) -> Catalog:
    """Keep the columns that --columns lists, if it is given, and the coordinates."""
    if not columns:
        return rows
    named = [*map(str.strip, columns.split(",")), *(rows.relation.position or ()), *others]
    return Catalog(rows.session, narrowed(rows.relation, named))


def _advance(bar: Any, done: int, total: int) -> None:
    if not bar.total:  # what an earlier attempt fetched is no part of the rate
        bar.initial = bar.n = bar.last_print_n = done
    bar.total = total
    bar.update(done - bar.n)


_COMMANDS: dict[str, Callable[[Connection, Namespace], None]] = {
    "query": _query,
    "validate": _validate,
    "explain": _explain,
    "list": _list,
    "inspect": _inspect,
    "download": _download,
    "import": _import,
    "build-margin": _build_margin,
    "build-index": _build_index,
    "demo": lambda db, args: demo.run(db, args.directory),
}
