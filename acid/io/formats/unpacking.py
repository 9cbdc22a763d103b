"""From a file's bytes to its content: decompression, and the decoding of text."""

import io
import re
import zipfile
from typing import IO

import pyarrow as pa
from fsspec.compression import compr

from acid.errors import RegistryError, ValidationError, warn
from acid.io.formats.request import Part, Request

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "compress": rb"\x1f\x9d",
}
_SIGNATURE_BYTES = 16
_ENCODINGS = ["utf-8", "windows-1252"]


def decompressed(data: bytes) -> bytes:
    """The first bytes tell the compression, for browsers and servers add and remove it without renaming the file."""
    kind = _compression(data)
    if kind in ("gzip", "zstd"):
        return bytes(pa.input_stream(pa.py_buffer(data), compression=kind).read())
    if kind == "compress":
        from uncompresspy import LZWFile

        return bytes(LZWFile(io.BytesIO(data)).read())
    return bytes(compr[kind](io.BytesIO(data), mode="rb").read()) if kind else data


def decompressing(file: IO[bytes]) -> IO[bytes]:
    """Return a file of the content, which is decompressed only as far as it is read."""
    kind = _compression(file.read(_SIGNATURE_BYTES))
    file.seek(0)
    if kind in ("gzip", "bz2", "xz"):
        return compr[kind](file, mode="rb")
    return io.BytesIO(decompressed(file.read())) if kind else file


def _compression(head: bytes) -> str | None:
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head)), None)


def zipped_file(data: bytes, request: Request) -> tuple[str, bytes, bool] | None:
    """Return the name and bytes of the file in a zip archive, and whether `table=` chose it among several."""
    if not data.startswith(b"PK\x03\x04"):
        return None
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|(^|/)\.[^/]*$|/$", name)]
        if {"[Content_Types].xml", "mimetype"} & set(names):  # a workbook
            return None
        if len(names) > 1 and request.options.table is None:
            raise RegistryError(f"{request.origin} holds several files: {names!r:.300}.", "Choose one with table=.")
        parts = [Part(number, [name], list, name) for number, name in enumerate(names)]
        is_chosen = len(names) != 1 or request.options.table in names
        name = request.choose(parts).content if is_chosen else names[0]
        return name, archive.read(name), is_chosen


def decoded(data: bytes, request: Request) -> tuple[str, str]:
    """Return the text and its encoding: the one that the user or a byte-order mark names, or UTF-8, or Windows-1252."""
    from bs4 import UnicodeDammit  # slow to import

    hint = 'Name its encoding, as in encoding="windows-1252" or "shift_jis", or save it again in UTF-8.'
    if request.options.encoding is not None or not data:
        encoding = request.options.encoding or "utf-8"
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise ValidationError(f"There is no encoding {encoding!r}.", hint) from None
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise RegistryError(f"Line {line} of {request.origin} is not {encoding} text.", hint) from None
    else:
        found = UnicodeDammit(data, user_encodings=_ENCODINGS)
        # Any other answer is a guess, by whichever detector happens to be installed.
        allowed = [found.detector.sniffed_encoding] if found.detector.sniffed_encoding else _ENCODINGS
        if found.contains_replacement_characters or found.original_encoding not in allowed:
            raise RegistryError(f"{request.origin} is not text in UTF-8, UTF-16 or Windows-1252.", hint)
        text, encoding = found.unicode_markup or "", str(found.original_encoding)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise RegistryError(f"{request.origin} is not plain text: line {line} holds a NUL.", hint)
    if encoding == "windows-1252" and request.options.encoding is None:
        _warn_of_fallback(text, request.origin)
    return text.removesuffix("\x1a"), encoding  # that character ends a file under DOS


def _warn_of_fallback(text: str, origin: str) -> None:
    """Nearly any bytes are valid Windows-1252, so only the user can tell whether that is right."""
    if odd := re.search(r"[^\0-\x7f][^\r\n]{0,20}", text):
        shown = text[max(odd.start() - 20, text.rfind("\n", 0, odd.start()) + 1) : odd.end()]
        warn(
            f"{origin} is not UTF-8, and was read as Windows-1252, which gives {shown!r}. "
            'If that is right, pass encoding="windows-1252". If not, name the true one with encoding=.'
        )
