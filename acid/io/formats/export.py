"""A query's rows as one file, in any of the table formats."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.compression import compr

from acid import datatypes
from acid.columns import Position
from acid.errors import OutputError
from acid.io import formats
from acid.io.filesystems.upload import Upload
from acid.io.formats import column_metadata, text_writers
from acid.io.formats.columnar import with_astropy_header
from acid.io.formats.columns import decoded, flattened
from acid.io.formats.fits_writer import write_fits
from acid.io.formats.votable_writer import write_votable

Pieces: TypeAlias = Iterable[pa.Table]
_ROW_GROUP_BYTES = 32 << 20


def _write_parquet(pieces: Pieces, schema: pa.Schema, stream: BinaryIO) -> None:
    leaves = flattened(schema.empty_table()).schema
    floats = [field.name for field in schema if field.type in (pa.float32(), pa.float64())]
    texts = [field.name for field in leaves if datatypes.is_text(field.type)]
    options = {"compression": "zstd", "compression_level": 1, "use_dictionary": texts, "use_byte_stream_split": floats}
    with pq.ParquetWriter(stream, with_astropy_header(schema), write_page_checksum=True, **options) as writer:
        held, size = [], 0
        for piece in pieces:  # a row group for each small piece would make the file slow to read
            held.append(piece)
            if (size := size + piece.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def _write_arrow(pieces: Pieces, schema: pa.Schema, stream: BinaryIO) -> None:
    """Dictionaries are decoded, since the file takes one for a column and each piece has its own."""
    with pa.ipc.new_file(stream, decoded(schema.empty_table()).schema) as writer:
        for piece in pieces:
            writer.write_table(decoded(piece))


def _is_scalar(dtype: pa.DataType) -> bool:
    return datatypes.is_flat(dtype) and not datatypes.is_bytes(dtype)


def _is_list_of(dtype: pa.DataType, *kinds: Callable[[pa.DataType], bool]) -> bool:
    numeric = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return datatypes.is_list(dtype) and any(kind(dtype.value_type) for kind in (*numeric, *kinds))


class _Format(NamedTuple):
    write: Callable[[Pieces, pa.Schema, BinaryIO], None]
    holds: Callable[[pa.DataType], bool] | None = None  # None for a format that holds all, and compresses itself
    has_ucds: bool = False


FORMATS = {
    "parquet": _Format(_write_parquet),
    "arrow": _Format(_write_arrow),
    "csv": _Format(partial(text_writers.write_delimited, delimiter=","), _is_scalar),
    "tsv": _Format(partial(text_writers.write_delimited, delimiter="\t"), _is_scalar),
    "ecsv": _Format(text_writers.write_ecsv, lambda kind: _is_scalar(kind) or _is_list_of(kind, datatypes.is_text)),
    "fits": _Format(write_fits, lambda kind: _is_scalar(kind) or _is_list_of(kind, datatypes.is_text), has_ucds=True),
    "votable": _Format(write_votable, lambda kind: _is_scalar(kind) or _is_list_of(kind), has_ucds=True),
}


def export(
    pieces: Pieces,
    schema: pa.Schema,
    path: str | os.PathLike[str] | Upload,
    *,
    format: str | None = None,
    position: Position | None = None,
) -> Path | str:
    """Write one file. `pieces` is not started unless the format can hold `schema` and the file can be made."""
    target = Path(path.name) if isinstance(path, Upload) else Path(path).expanduser()
    name = formats.name_of(target.name)
    kind = name.format if format is None else formats.by_suffix(str(format))
    if kind not in FORMATS:
        raise OutputError(
            f"Cannot tell a format to write from {target.name if format is None else format!r}.",
            f"End the name in one of {', '.join(FORMATS)}, or give one as format=. For a HATS catalog, use save().",
        )
    write, holds, has_ucds = FORMATS[kind]
    if name.compression == "zip" or (name.compression and not holds):
        raise OutputError(f"Cannot write {kind} compressed with {name.compression}.", f"Drop the {target.suffix}.")
    for field in flattened(schema.empty_table()).schema:
        if holds and not holds(field.type):
            raise OutputError(
                f"The {kind} format cannot hold column {field.name!r}, which is {field.type}.",
                "Export to Parquet, or leave the column out with select().",
            )
    draft = path.replacing() if isinstance(path, Upload) else _replacing(target)
    with draft as file, _compressed(file, name.compression) as stream:
        try:
            write(pieces, column_metadata.with_position(schema, position) if has_ucds else schema, stream)
        except pa.ArrowNotImplementedError as error:
            raise OutputError(
                f"The {kind} format cannot hold one of the columns: {error}",
                "Export to Arrow, or leave the column out with select().",
            ) from None
    return path.url if isinstance(path, Upload) else target


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is whole."""
    try:
        target = path.resolve()  # a link goes on pointing at the file
        if target.exists() and not target.is_file():
            raise OutputError(f"{path} exists, and is not a file.", "Give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".acid-{uuid.uuid4().hex}.part")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}.", "Choose a directory that you can write to and has room."
        ) from None


def _compressed(file: BinaryIO, compression: str | None) -> Any:
    if compression in ("gzip", "zstd"):
        return pa.CompressedOutputStream(file, compression)
    return compr[compression](file, mode="wb") if compression else file
