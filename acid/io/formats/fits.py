"""FITS tables, binary and ASCII. astropy reads the headers, and each column goes from its array straight to Arrow."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.io import frames
from acid.io.formats import cells, sky_frames
from acid.io.formats.astronomical import described, quietly, table_of
from acid.io.formats.request import Part, Request
from acid.io.formats.rows import Rows

SIGNATURE = b"SIMPLE  = "
_BLOCK, _ROW_COUNT = 2880, b"NAXIS2  = %20d"
_BATCH_ROWS, _MOST_BATCH_BYTES = 1 << 13, 4 << 20
_AXES = {"GLON": sky_frames.GALACTIC, "ELON": sky_frames.ECLIPTIC, "SLON": sky_frames.SUPERGALACTIC}


def read(data: bytes, request: Request) -> Rows:
    return read_file(io.BytesIO(data), request)


def read_file(source: IO[bytes], request: Request) -> Rows:
    from astropy.io import fits

    with quietly(), fits.open(source, memmap=False, character_as_bytes=True) as file:
        kinds = (fits.BinTableHDU, fits.TableHDU, fits.GroupsHDU)
        parts = [
            Part(number, [hdu.name], lambda hdu=hdu: hdu.columns.names, hdu)  # type: ignore[misc]
            for number, hdu in enumerate(file)
            if isinstance(hdu, kinds)
        ]
        # SExtractor writes two tables for each chip of a mosaic: the image's header, and its objects.
        chips = [part for part in parts if part.content.name == "LDAC_OBJECTS"]
        chosen = request.choose(chips if chips and request.options.table is None else parts)
        every_chip = chosen.content.name == "LDAC_OBJECTS" and not isinstance(request.options.table, int)
        tables = [_table(part.content, source, request.origin) for part in (chips if every_chip else [chosen])]
        header, primary = chosen.content.header, file[0].header
        inherits = header.get("INHERIT") or not primary.get("NAXIS")
        frame = sky_frames.in_header(header) or (sky_frames.in_header(primary) if inherits else None)
        by_column = {name: _frame(header, number) for number, name in enumerate(chosen.columns(), 1)}
    table = pa.concat_tables(tables, promote_options="permissive") if len(tables) > 1 else tables[0]
    return Rows(table, request.origin, frame=frame, frames={name: own for name, own in by_column.items() if own})


class StoredTable(NamedTuple):
    """A table whose rows are all of one length, so that any run of them can be read alone."""

    headers: bytes  # of the primary HDU and of the table, as a file of that table alone would have them
    start: int  # the offset of its first row
    rows: int
    row_bytes: int

    def read(self, file: IO[bytes], start: int, stop: int, request: Request) -> Rows:
        file.seek(self.start + start * self.row_bytes)
        body = _rows_of(file, (stop - start) * self.row_bytes)
        headers = self.headers.replace(_ROW_COUNT % -1, _ROW_COUNT % (stop - start))
        return read(
            b"".join([headers, body, bytes(-len(body) % _BLOCK)]),
            replace(request, options=replace(request.options, table=None)),
        )


def find_table(file: IO[bytes], request: Request) -> StoredTable | None:
    """Return the table that `read` would choose, from the headers alone, or None if it must be read whole."""
    from astropy.io.fits import Header

    file.seek(0)
    needed, parts = {name.strip().lower() for name in request.position}, []
    primary: Any = None
    with quietly(), suppress(EOFError):
        for number in count():
            header = Header.fromfile(file)
            primary, start = header if primary is None else primary, file.tell()
            if header.get("GROUPS") or header.get("ZTABLE") or str(header.get("EXTNAME")).startswith("LDAC_"):
                return None
            if header.get("XTENSION") in ("BINTABLE", "TABLE") and not header.get("ZIMAGE"):
                names = [str(header.get(f"TTYPE{place + 1}", "")) for place in range(header["TFIELDS"])]
                parts.append(Part(number, [header.get("EXTNAME")], names.copy, (header, start)))
                if request.options.table is None and needed <= set(map(str.lower, names)):
                    break
            file.seek(start + header.data_size_padded)
    header, start = request.choose(parts).content
    if header["PCOUNT"] or request.options.encoding:  # a heap, for columns of varying length
        return None
    if primary["NAXIS"]:  # an image, whose keywords the table shares only if it says so
        cards = [card for card in primary.cards if header.get("INHERIT") and not card.keyword.startswith("NAXIS")]
        primary = Header([("SIMPLE", True), ("BITPIX", 8), ("NAXIS", 0), *cards[2:]])
    rows, header["NAXIS2"] = header["NAXIS2"], (-1, "")
    with quietly():
        return StoredTable((primary.tostring() + header.tostring()).encode(), start, rows, header["NAXIS1"])


def _frame(header: Any, number: int) -> sky_frames.Frame | None:
    axis = str(header.get(f"TCTYP{number}", ""))[:4]
    return _AXES.get(axis) or sky_frames.in_header(header, f"RADE{number}", f"EQUI{number}")


def _table(hdu: Any, file: IO[bytes], origin: str) -> pa.Table:
    from astropy.io import fits

    if isinstance(hdu, fits.GroupsHDU):
        return _by_astropy(hdu)
    header = hdu.header
    if isinstance(hdu, fits.TableHDU):
        stored = np.asarray(hdu.data)
        forms = [header[f"TFORM{number}"] for number in range(1, len(hdu.columns) + 1)]
        arrays = [_ascii_column(at, form, stored[at.name], origin) for at, form in zip(hdu.columns, forms, strict=True)]
    else:
        raw = _stored(hdu, file)
        scaled = [own if _is_plain(at) else hdu.data[at.name] for at, own in zip(hdu.columns, raw, strict=True)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            arrays = list(pool.map(_binary_column, hdu.columns, raw, scaled))
    columns = {}
    for number, (column, values) in enumerate(zip(hdu.columns, arrays, strict=True), 1):
        about = {"description": header.get(f"TCOMM{number}"), "ucd": header.get(f"TUCD{number}")}
        columns[column.name] = described(column.name, values.type, column.unit, "fits", **about), values
    if "--BEGIN-ASTROPY-SERIALIZED-COLUMNS--" not in header.get("COMMENT", ()):
        return table_of(list(columns.values()))
    # astropy keeps descriptions, masks, and objects such as a SkyCoord, in comments that only it can read.
    theirs, merged = _by_astropy(hdu), []
    for field, values in zip(theirs.schema, theirs.columns, strict=True):
        own, ours = columns.get(field.name, (field, values))
        is_plain = ours.type == values.type and f"{field.name}.mask" not in columns and "." not in field.name
        about = {**(own.metadata or {}), **(field.metadata or {})}
        merged.append((field.with_metadata(about), ours if is_plain else values))
    return table_of(merged)


def _stored(hdu: Any, file: IO[bytes]) -> list[Any]:
    """Return each column of a binary table before any scaling.

    Rows are read and taken apart in batches that stay in the processor's cache. `hdu.data` would copy them all.
    """
    row, count, names = hdu.columns.dtype.newbyteorder(">"), hdu.header["NAXIS2"], hdu.columns.names
    if not 0 < row.itemsize == hdu.header["NAXIS1"]:
        return [np.asarray(hdu.data)[name] for name in names]
    # Arrow's allocator keeps the pages that it frees, where NumPy's asks the system for new ones.
    columns = [
        np.ndarray(count, row[name].newbyteorder("="), pa.allocate_buffer(count * row[name].itemsize)) for name in names
    ]
    step = max(min(_BATCH_ROWS, _MOST_BATCH_BYTES // row.itemsize), 1)
    file.seek(hdu.fileinfo()["datLoc"])
    for start in range(0, count, step):
        batch = np.frombuffer(_rows_of(file, min(step, count - start) * row.itemsize), row)
        for name, values in zip(names, columns, strict=True):
            values[start : start + step] = batch[name]
    return columns


def _rows_of(file: IO[bytes], size: int) -> bytes:
    if len(rows := file.read(size)) < size:
        raise ValueError("it ends before its last row")
    return rows


def _is_plain(column: Any) -> bool:
    """Whether the column can be taken as it is stored. For any other, astropy reads the whole table again."""
    if column.bzero or column.bscale not in (None, 1) or column.format.p_format:
        return False
    return column.format.format in "LBIJKEDCM" or (column.format.format == "A" and not column.dim)


def _by_astropy(hdu: Any) -> pa.Table:
    from astropy.table import Table

    for column in hdu.columns:
        if column.bzero or getattr(column.format, "p_format", None):
            column.null = None  # astropy fails on that of an unsigned or varying-length column
    return frames.to_table(Table.read(hdu, unit_parse_strict="silent", strip_spaces=True))


def _binary_column(column: Any, stored: Any, values: Any) -> pa.Array:
    """A null is NaN, empty text, a zero byte in a logical, or an integer that equals TNULL before any scaling."""
    if column.format.p_format:
        return _varying(column, values)
    if values.dtype.kind in "SU":
        return _text(np.asarray(values))
    if values.dtype.kind == "f" and values.ndim <= 2:
        items = _floats(np.ascontiguousarray(values, values.dtype.newbyteorder("=")).ravel())
        if values.ndim == 1:
            return items
        return pa.ListArray.from_arrays(np.arange(len(values) + 1, dtype=np.int32) * values.shape[1], items)
    missing = np.isnan(values) if values.dtype.kind in "fc" else np.False_
    if column.format.format == "L":
        values, missing = stored == ord("T"), stored == 0
    elif isinstance(column.null, int | np.integer) and stored.dtype.kind in "iu":
        missing = stored == column.null
        if column.bzero and not missing.any() and column.null != np.iinfo(stored.dtype).max:
            missing = values == column.null  # astropy's own files give it as scaled
    return frames.to_array(np.ma.MaskedArray(values, missing.reshape(values.shape)) if missing.any() else values)


def _floats(values: Any) -> pa.Array:
    """NumPy finds the NaNs five times as fast as Arrow's conversion does."""
    buffers = [pa.py_buffer(np.packbits(values == values, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _text(values: Any) -> pa.Array:
    """Text ends at its first NUL. Where it is ASCII and NULs only pad it, Arrow need only trim each cell."""
    if values.dtype.kind == "S" and values.ndim == 1 and 0 < values.nbytes < 2**31:
        codes = np.ascontiguousarray(values).view(np.uint8)
        offsets = np.arange(0, values.nbytes + 1, values.itemsize, dtype=np.int32)
        padded = pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(codes))
        trimmed = pc.ascii_rtrim(padded, " \0")
        kept = np.frombuffer(trimmed.buffers()[2], np.int8, np.frombuffer(trimmed.buffers()[1], np.int32)[len(values)])
        if kept.min(initial=1) > 0:
            return cells.empty_as_null(trimmed)
    return _without_blanks(frames.to_array(values))


def _varying(column: Any, rows: Any) -> pa.Array:
    if column.format.p_format == "A":
        return _without_blanks(pa.array(["".join(np.asarray(row).astype(str)) for row in rows], pa.string()))
    lists = frames.to_array(np.asarray(rows))
    if not len(lists):
        return lists
    items = lists.values
    if pa.types.is_floating(items.type):
        items = pc.if_else(pc.is_nan(items), None, items)
    elif column.null is not None:
        items = pc.if_else(pc.equal(items, column.null), None, items)
    return pa.ListArray.from_arrays(lists.offsets, items)


def _without_blanks(text: pa.Array) -> pa.Array:
    if pa.types.is_list(text.type):
        return pa.ListArray.from_arrays(text.offsets, _without_blanks(text.values))
    return cells.empty_as_null(pc.ascii_rtrim(text, " "))


def _ascii_column(column: Any, form: str, stored: Any, origin: str) -> Any:
    """A null is a blank field, or one that spells TNULL. astropy would give zero for both."""
    text = frames.to_array(stored)
    trimmed = cells.cleaned(text)
    if column.null is not None:
        trimmed = pc.if_else(pc.equal(trimmed, str(column.null).strip()), None, trimmed)
    kind = column.format.format
    if kind == "A":
        return pc.if_else(trimmed.is_null(), None, _without_blanks(text))
    dtype = pa.from_numpy_dtype(np.dtype(column.format.recformat)) if kind == "I" else pa.float64()
    values = cells.as_declared(Rows(pa.table({column.name: trimmed}), origin), column.name, dtype)
    if kind != "I" and (decimals := form.partition(".")[2].strip()):  # 1234 in F6.2 is 12.34; astropy ignores that
        values = pc.if_else(pc.match_substring(trimmed, "."), values, pc.divide(values, 10.0 ** int(decimals)))
    if column.bscale not in (None, 1) or column.bzero:
        values = pc.add(pc.multiply(values.cast(pa.float64()), column.bscale or 1), column.bzero or 0)
    return values
