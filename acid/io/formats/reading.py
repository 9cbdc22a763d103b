"""Reading a table file: which format it is in, and which reader takes that."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from upath import UPath

from acid.errors import AcidError, RegistryError, ValidationError, suggest
from acid.io import formats
from acid.io.filesystems import locations, storage
from acid.io.formats import columnar, delimited, fits, headed, listings, unpacking, vizier, votable, workbooks
from acid.io.formats.request import ReadOptions, Request
from acid.io.formats.rows import Rows

# Formats that acid reads and does not write. A directory with such a suffix can still be a HATS catalog.
_MORE_SUFFIXES = {
    **dict.fromkeys(["cat", "asc", "ascii", "list", "asu", "data"], "text"),
    **dict.fromkeys(["ldac", "fz"], "fits"),
    **dict.fromkeys(["mrt", "cds"], "cds"),
    **dict.fromkeys(["xlsm", "xlsb", "excel"], "workbook"),
    **dict.fromkeys(["html", "htm"], "html"),
    **dict.fromkeys(["h5", "hdf5"], "hdf5"),
    "tex": "latex",
    **{name: name for name in ("rdb", "qdp", "tdat", "rst")},
}
_BINARY_SIGNATURES = {
    "fits": fits.SIGNATURE,
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "hdf5": rb"\x89HDF",
    "votable": rb"(?s)(\xef\xbb\xbf)?\s*(<[?!].*?)?<(\w+:)?VOTABLE\b|(\xff\xfe|\xfe\xff\0)<.*?V\0O\0T\0A\0B\0L\0E",
}
# Archives serve all of these under any suffix.
_TEXT_SIGNATURES: dict[str, str | re.Pattern[str]] = {
    "ecsv": r"\A\s*#\s*%ECSV",
    # Keywords, then names between bars, then perhaps types, units and nulls. The rows have no bars.
    "ipac": r"\A\s*(?:\\.*\n\s*)*\|.*\|[ \t]*\n(?:\|[ |-]*[a-zA-Z][a-zA-Z |-]*\n(?:\|.*\n){0,2})?(?!\|)",
    # Going from line to line is several times as quick as a search for ^.
    "cds": r"(?i)\A(?:.*+\n)*?Byte-(?:by|per)-byte Description of file",
    "vizier": vizier.SIGNATURE,
    "simbad": listings.SIMBAD,
    # SExtractor's own header; or any that numbers its columns, if it ends the comments and a row of numbers follows.
    "sextractor": r"\A\s*#[ \xa0]+1\s[A-Z][A-Z\d_]*\b.*\n(?:#[ \xa0]+\d+\s\w.*\n)++(?!#)"
    r"|\A(?:#.*+\n)*?# +1 +\w.*\n(?:# +\d+ +\w.*\n)++(?:#? *\n)*+(?!#|.*[,;|\t])(?:.* )?[+-]?\.?\d[\d.]*\s",
    "daophot": r"\A#(?:K \w+ *=|N .*\n#U )",
    "rdb": r"\A(?:\s*#.*\n)*+\s*+[^\t\n]+(?:\t[^\t\n]+)++\n *\d*[NS] *(?:\t *\d*[NS] *)++\n(?![NS\s]*\Z|[NS\t ]+\n)",
    "tdat": r"\A(?:\s*(?:#|//).*\n)*+\s*<HEADER>",
    "aastex": r"\A(?:.*+\n)*?[ \t]*\\begin\{deluxetable",
    "latex": r"\A(?:.*+\n)*?[ \t]*\\begin\{tabular",
    "html": r"(?is)\A\s*<(?:!doctype html|html|table)\b",
    "rst": r"\A\s*=+(?: +=+)+ *\n.*\n=[= ]+\n",
    "mesa": r"\A +1 +2 +3 .*\n.*version_number|\A +1 +2 +3 .*\n +model_number",
}
# These would otherwise pass for columns of text.
_UNREAD = {"JSON": r'\s*(?:\[\s*)*\{\s*"[^"\n]*"\s*:', "XML": r"\s*<\?xml\b"}
_PLAIN = ("csv", "tsv", "text", "no_header")
BINARY = {
    "fits": fits.read,
    "votable": votable.read,
    "workbook": workbooks.read,
    "parquet": columnar.read_parquet,
    "arrow": columnar.read_arrow,
    "hdf5": columnar.read_hdf5,
}
_LISTINGS = {"vizier": vizier.read, "simbad": listings.read_simbad, "underlined": listings.read_underlined}
_WITH_TABLES = ("fits", "votable", "workbook", "hdf5", "vizier", "html")


def format_by_name(location: str) -> str | None:
    name = formats.name_of(location)
    stem, _, suffix = name.stem.rpartition(".")
    return name.format or (_MORE_SUFFIXES.get(suffix.lower()) if stem else None)


def stem_of(location: str) -> str:
    name = formats.name_of(location)
    return name.stem.rpartition(".")[0] if format_by_name(location) and not name.format else name.stem


def is_remote_file(path: UPath) -> bool:
    """Whether a server has a file here. The page that it shows for a directory does not count."""
    with suppress(OSError):
        data = storage.read_bytes(path)
        return bool(data) and not re.match(rb"(?is)\s*<(?!.{0,2000}?VOTABLE)", data)
    return False


def read(path: UPath, position: tuple[str, ...], options: ReadOptions) -> Rows:
    return parse(path, Request(locations.printable(path), position, options))


def parse(path: UPath, request: Request, data: bytes | None = None) -> Rows:
    """Read a file, or `data` in its place."""
    options, named = request.options, _named_format(request)
    if data is None and named in (None, "fits") and (rows := _local_fits(path, request)):
        return rows
    with explained(path, request):
        data = unpacking.decompressed(storage.read_bytes(path)) if data is None else data
        name = str(path)
        if zipped := unpacking.zipped_file(data, request):
            name, data, is_chosen = zipped
            name = name if format_by_name(name) else str(path)
            request = replace(request, options=replace(options, table=None)) if is_chosen else request
    kind = format_of(name, data, request)
    if kind in BINARY:
        with explained(path, request, kind):
            _check_options(kind, request)
            return BINARY[kind](data, request)
    with explained(path, request, kind):
        text, encoding = unpacking.decoded(data, request)
        description = _from_readme(path) if named in (None, "cds") and kind in ("text", "cds") else None
    with explained(path, request, kind := named or _text_format(text, kind, description, request.origin)):
        _check_options(kind, request)
        return replace(_read_text(text, kind, request, description), format=kind, encoding=encoding)


def _local_fits(path: UPath, request: Request) -> Rows | None:
    """Read a FITS file on disk with no copy of its bytes in memory. Return None for any other file."""
    with explained(path, request):
        if not (locations.is_local(path) and path.is_file()):
            return None
        with open(path.path, "rb") as file:
            if not file.peek().startswith(fits.SIGNATURE):
                return None
            _check_options("fits", request)
            with explained(path, request, "fits"):
                return fits.read_file(file, request)


def format_of(name: object, head: bytes, request: Request) -> str:
    """The format is the one that the options name, or else that the content shows, or else that the suffix means."""
    shown = (kind for kind, signature in _BINARY_SIGNATURES.items() if re.match(signature, head[: headed.HEAD]))
    return _named_format(request) or next(shown, None) or format_by_name(str(name)) or "text"


@contextmanager
def explained(path: UPath, request: Request, kind: str | None = None) -> Iterator[None]:
    """Turn any failure to read a file into an error that names it."""
    try:
        yield
    except (AcidError, MemoryError):
        raise
    except FileNotFoundError:
        raise RegistryError(
            f"There is no file {request.origin}.", "Check the path and the working directory."
        ) from None
    except Exception as error:  # each library and file system has its own, with no common base
        reason = locations.redact(str(error), path) or type(error).__name__
        raise RegistryError(
            f"Cannot read {request.origin} as {kind or format_of(path, b'', request)}: {reason:.500}",
            "Check that the file is whole and readable. If it is in another format, name that with format=.",
        ) from None


def _named_format(request: Request) -> str | None:
    return None if request.options.format is None else _format_called(request.options.format)


def _format_called(given: str) -> str:
    name = given.lower().removeprefix(".").removeprefix("ascii.")
    own = [*_PLAIN, *BINARY, *_TEXT_SIGNATURES]
    if kind := name if name in own or name == "ascii" else formats.by_suffix(name) or _MORE_SUFFIXES.get(name):
        return kind
    from astropy.io.ascii.core import FORMAT_CLASSES

    if name not in FORMAT_CLASSES:
        raise ValidationError(f"There is no format {given!r}.", suggest(name, [*own, "xlsx", "mrt"], "formats"))
    return name


def _check_options(kind: str, request: Request) -> None:
    if request.options.table not in (None, 0) and kind not in _WITH_TABLES:
        raise ValidationError(f"{request.origin} is read as {kind}, which holds one table.", "Leave out table=.")
    if request.options.encoding is not None and kind in BINARY:
        raise ValidationError(f"{request.origin} is read as {kind}, which sets its encoding.", "Leave out encoding=.")


def _text_format(text: str, by_suffix: str, description: str | None, origin: str) -> str:
    head = re.sub(r"\r\n?", "\n", text[: headed.HEAD])
    shown = (kind for kind, signature in _TEXT_SIGNATURES.items() if re.match(signature, head))
    if kind := next(shown, "cds" if description else None):
        return kind
    for language, signature in _UNREAD.items():
        if by_suffix in _PLAIN and re.match(signature, head):
            raise RegistryError(
                f"{origin} holds {language}, which acid does not read as a table.",
                "Download it as a VOTable or CSV, or read it with pandas and open the DataFrame.",
            )
    if listings.is_underlined(head):
        return "underlined"
    return "text" if by_suffix in ("ipac", "ecsv") else by_suffix  # .tbl is also used for plain columns


def _from_readme(path: UPath) -> str | None:
    """CDS publishes a table as a bare .dat file, which the ReadMe beside it describes."""
    name, readme, data = path.name.removesuffix(".gz"), path.parent / "ReadMe", b""
    if locations.is_local(path) or name.endswith(".dat"):
        with suppress(OSError, AcidError):
            data = storage.read_bytes(readme)
    if not headed.cds_description(data.decode("latin-1"), name):  # an unrelated ReadMe may be in any encoding
        return None
    return headed.cds_description(unpacking.decoded(data, Request(locations.printable(readme)))[0], name)


def _read_text(text: str, kind: str, request: Request, description: str | None) -> Rows:
    match kind:
        case "csv" | "tsv" | "text" | "no_header":
            return delimited.read(text, request, spaced=kind in ("text", "no_header"), has_header=kind != "no_header")
        case "ecsv":
            return headed.read_ecsv(text, request)
        case "ipac":
            return headed.read_ipac(text, request)
        case "cds":
            return headed.read_cds(text, request, description)
        case "sextractor":
            return headed.read_sextractor(text, request)
        case _ if kind in _LISTINGS:
            return _LISTINGS[kind](re.sub(r"\r\n?", "\n", text) if "\r" in text else text, request)
        case _:
            return headed.by_astropy(text, request, "" if kind == "ascii" else kind)
