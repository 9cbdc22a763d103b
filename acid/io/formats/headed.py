"""Text formats whose header declares the columns: ECSV, IPAC, CDS and AAS tables, and SExtractor catalogs.

astropy reads the header. Arrow cuts and converts the rows, which is many times as fast and can name a bad line.
astropy reads its rarer formats whole.
"""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from acid.arrays import mask
from acid.io import frames
from acid.io.formats import cells, layout, sky_frames, splitting
from acid.io.formats.astronomical import described, quietly, table_of
from acid.io.formats.layout import Layout
from acid.io.formats.request import Request
from acid.io.formats.rows import Rows
from acid.wording import unused_name

HEAD = 1 << 18  # of a file, where its format shows; long enough for the notes of a machine-readable table
_COMMENTS = re.compile(r"(?:[ \t]*(?:#[^\r\n]*)?(?:\r\n?|\n|\Z))*+")
_ECSV_TYPES = {
    name: pa.type_for_alias(name)
    for name in "string bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()
}
_CDS_RULE = r"^(-{6,}|={7,})\s*$"
_CDS_PROSE = re.compile(r"\s*(?:Note\b|\d+(?:\s*-\s*\d+)? +\d*[AIFED]\d)")  # the notes, or the columns
_CDS_FILES = re.compile(r"(?im)^\s*Byte-(?:by|per)-byte Description of file:(.*)$")
_CDS_COLUMN = re.compile(r"(?m)^( *\d+(?: *- *\d+)? +\d*)([AIFED])([\d.]+ +\S+ +\S+ +)(?:\*(?=[\[\]?]))?")
# astropy reads these as text, so that their cells get types by the same rules as those of a CSV.
_UNTYPED = re.compile(r"html|latex|aastex|rst|fixed_width.*")


def read_ecsv(text: str, request: Request) -> Rows:
    from astropy.table import meta

    start = _end_of_comments(text)
    comments = [line.strip()[1:] for line in re.split(r"\r\n?|\n", text[:start]) if not line.strip().startswith("##")]
    if not re.match(r"\s*#\s*%ECSV", text):
        raise ValueError("it does not start with # %ECSV")
    header = meta.get_header_from_yaml(filter(None, comments))
    about, declared = dict(header.get("meta") or {}), header["datatype"]
    if "__serialized_columns__" in about or any(
        "subtype" in at or at["datatype"] not in _ECSV_TYPES for at in declared
    ):
        try:
            return by_astropy(text, request, "ecsv")
        except ValueError:
            return by_astropy(text, request, "ecsv", fill_values=[("", "0"), ("null", "0")])
    names, separator = [str(column["name"]) for column in declared], header.get("delimiter", " ")
    heading = re.compile(r"([^\r\n]*)(\r\n?|\n)?").match(text, start)
    if not heading or layout.names_in(heading[1], separator) != [name.strip() for name in names]:
        raise ValueError("the line of names does not agree with the header")
    rows = _split(text, Layout(separator, names, heading.end(), _line_at(text, heading.end()), '"', True), request)
    fields = [
        described(name, _ECSV_TYPES[at["datatype"]], at.get("unit"), description=at.get("description"), ucd=_ucd(at))
        for name, at in zip(names, declared, strict=True)
    ]
    # Gaia's files write null for a missing value. In a column of text it could be a word, unless the numbers use it.
    numbers = [rows.table[field.name] for field in fields if field.type != pa.string()]
    uses_null = any(pc.any(pc.equal(values, "null")).as_py() for values in numbers)
    rows = _typed(rows, fields, dict.fromkeys(names, ["null"] * uses_null))
    return replace(rows, frame=sky_frames.in_header({str(key).upper(): value for key, value in about.items()}))


def _ucd(column: Mapping[str, Any]) -> Any:
    return dict(column.get("meta") or {}).get("ucd")


def read_sextractor(text: str, request: Request) -> Rows:
    from astropy.io import ascii

    start = _end_of_comments(text)
    first = re.compile(r"[^\r\n]*").match(text, start)  # its length shows the size of a vector at the end
    top = re.compile(r"#\s+1\s").search(text, 0, start)  # a note above it may start with a number too
    with quietly():
        header = text[top.start() if top else 0 : first.end() if first else start]
        head = ascii.read(header.strip().splitlines(), format="sextractor", guess=False)
    rows = _split(text, Layout(" ", head.colnames, start, _line_at(text, start)), request)
    fields = [described(at.name, pa.string(), at.unit, description=at.description) for at in head.itercols()]
    return cells.typed(_typed(rows, fields, {}), request)


def read_ipac(text: str, request: Request) -> Rows:
    lines = splitting.lines_of(text)
    is_header = mask(pc.or_(pc.starts_with(lines, "\\"), pc.starts_with(lines, "|")))
    rows, head = _fixed_width("Ipac", lines.filter(is_header).to_pylist(), lines, ~is_header, request)
    keywords = {key.upper(): entry["value"] for key, entry in head.meta.get("keywords", {}).items()}
    return replace(rows, frame=sky_frames.in_header(keywords))


def read_cds(text: str, request: Request, description: str | None = None) -> Rows:
    """The rows follow the last rule of the file, unless it has only rows and a ReadMe gives their `description`."""
    lines, start = splitting.lines_of(text), 0
    if description is None or _CDS_FILES.search(text, 0, HEAD):
        start, stop = _last_block(lines)
        lines = lines[:stop]
        if len(_CDS_FILES.findall(description := "\n".join(lines[:start].to_pylist()))) != 1:
            raise ValueError("it needs one byte-by-byte description, in the file or in a ReadMe beside it")
    return _fixed_width("Cds", _as_astropy_reads(description), lines, np.arange(len(lines)) >= start, request)[0]


def _as_astropy_reads(description: str) -> list[str]:
    """astropy knows neither the old heading nor the format D, and misses a null value after the * that marks a note."""
    description = _CDS_FILES.sub(r"Byte-by-byte Description of file:\1", description)
    return _CDS_COLUMN.sub(lambda found: found[1] + found[2].replace("D", "E") + found[3], description).split("\n")


def _last_block(lines: pa.Array) -> tuple[int, int]:
    """Return where the rows start and stop. A rule may close them, unless it closes the heading of an empty table."""
    *_, before, last = [-1, -1, *np.flatnonzero(mask(pc.match_substring_regex(lines, _CDS_RULE))).tolist()]
    if not all(re.fullmatch(r"\s*|\(End\).*", line.as_py()) for line in lines[last + 1 :]):
        return last + 1, len(lines)
    has_rows = not _CDS_PROSE.match("\n".join(lines[before + 1 : last][:3].to_pylist()))
    return (before + 1, last) if has_rows else (last + 1, last + 1)


def cds_description(readme: str, file: str) -> str | None:
    """Return the part of a CDS ReadMe that describes a file. A large table comes in parts, such as tyc2.dat.07."""
    names = {file, re.sub(r"(?<=\.dat)\.\d+$", "", file)}
    for found in _CDS_FILES.finditer(readme):
        if any(fnmatch.filter(names, pattern) for pattern in re.split(r"[,\s]+", found[1])):
            rules = list(re.finditer("(?m)" + _CDS_RULE, readme[found.start() :]))
            return readme[found.start() :][: rules[2].end(1)].strip()
    return None


def by_astropy(text: str, request: Request, kind: str, **options: Any) -> Rows:
    """`kind` is one of astropy's text formats, or "" for astropy to guess."""
    from astropy.io import ascii

    if is_untyped := bool(_UNTYPED.fullmatch(kind)):
        options["converters"] = {"*": str}
    if kind == "html":
        options["htmldict"] = {"parser": "html.parser"}
        if (wanted := request.options.table) is not None:
            options["htmldict"]["table_id"] = wanted if isinstance(wanted, str) else wanted + 1
    with quietly():
        lines = re.split(r"\r\n?|\n", text.strip("\r\n"))
        table = ascii.read(lines, format=kind or None, guess=not kind, **options)
    rows = Rows(frames.to_table(table), request.origin, frame=sky_frames.in_header(table.meta))
    return cells.typed(rows, request) if is_untyped else rows


def _end_of_comments(text: str) -> int:
    found = _COMMENTS.match(text)
    return found.end() if found else 0


def _line_at(text: str, offset: int) -> int:
    return len(splitting.lines_of(text[:offset]))


def _split(text: str, found: Layout, request: Request) -> Rows:
    columns, lines = splitting.split(text[found.start :], found, request.origin)
    return Rows(pa.table(columns, names=found.names), request.origin, lines)


def _fixed_width(kind: str, header: list[str], lines: Any, is_row: Any, request: Request) -> tuple[Rows, Any]:
    from astropy.io import ascii
    from astropy.io.ascii import core

    with quietly():
        reader = ascii.get_reader(getattr(ascii, kind), fill_values=[])  # it adds the header's to this list
        head = reader.read(header)
    is_row = is_row & mask(pc.not_equal(pc.ascii_ltrim_whitespace(lines), ""))
    types = {core.IntType: pa.int64(), core.FloatType: pa.float64()}
    fields, spans, nulls, undeclared = [], [], {}, []
    for at, column in zip(reader.header.cols, head.itercols(), strict=True):
        for place, span in enumerate(_spans(at)):
            name = unused_name(f"{column.name}_{place}", head.colnames) if place else column.name
            fields.append(described(name, types.get(at.type, pa.string()), column.unit, description=column.description))
            spans.append(span)
            nulls[name] = list(getattr(at, "fill_values", ()))
            undeclared += [] if hasattr(at, "raw_type") else [name]
    text = pa.table(splitting.fixed_width(lines.filter(is_row), spans), names=list(nulls))
    rows = _typed(Rows(text, request.origin, np.flatnonzero(is_row) + 1), fields, nulls)
    return replace(rows, table=cells.with_types(rows, undeclared)), head


def _spans(column: Any) -> list[tuple[int, int]]:
    """CDS's format 3F4.1 is three numbers side by side, which astropy would take for one."""
    repeated = re.match(r"(\d+)[IFE](\d+)", getattr(column, "raw_type", ""))
    if not repeated or int(repeated[1]) * int(repeated[2]) != column.end - column.start:
        return [(column.start, column.end)]
    return list(pairwise(range(column.start, column.end + 1, int(repeated[2]))))


def _typed(rows: Rows, fields: list[pa.Field], nulls: Mapping[str, Sequence[str]]) -> Rows:
    columns = []
    for field, text in zip(fields, rows.table.columns, strict=True):
        if marks := nulls.get(field.name, ()):
            missing = pc.is_in(text, pa.array(marks, text.type))
            text = pc.if_else(missing, None, text) if pc.any(missing).as_py() else text
        values = cells.as_declared(replace(rows, table=pa.table({field.name: text})), field.name, field.type)
        for mark in marks if pa.types.is_floating(field.type) else ():
            if re.match(cells.DECIMAL, mark):  # -99 stands for -99.00 too
                values = pc.if_else(pc.equal(values, float(mark)), None, values)
        columns.append((field, values))
    return replace(rows, table=table_of(columns))
