"""Changing the integers and lists of a well-formed struct in Thrift's compact protocol. All else stays as it is."""

from collections.abc import Sequence

import numpy as np

from acid.arrays import Ints
from acid.io.parquet.contents import Bytes
from acid.io.parquet.pages import thrift
from acid.io.parquet.pages.thrift import ABSENT, STRUCT

_SHORT_LIST = 15  # a shorter list has its length in the same byte as its items' type


def values_in(struct: bytes, wanted: Ints, rows: int) -> Ints:
    if (table := thrift.table_in(_array(struct), wanted, rows)) is None:
        raise OSError("the footer or page index of a stored file is damaged")
    return table


def with_values(struct: bytes, wanted: Ints, values: Ints) -> bytes:
    """Give the wanted fields these values. A field that is absent stays so."""
    earlier, places = (values_in(struct, fields, len(values)) for fields in (wanted, thrift.places_of(wanted)))
    changes = (earlier != values) & (earlier != ABSENT)
    pieces, at = [], 0
    for place, value in sorted(zip(places[changes].tolist(), values[changes].tolist(), strict=True)):
        pieces += [struct[at:place], signed(value)]
        at = place + 1
        while struct[at - 1] >= 128:
            at += 1
    return b"".join([*pieces, struct[at:]])


def split_at_list(struct: bytes, field: int, count: int) -> tuple[bytes, list[bytes], bytes]:
    """Return what comes before a list of so many structs, each of those, and what follows. It must not be empty."""
    wanted = thrift.places_of(thrift.selection({(field,): 0}))
    starts = values_in(struct, wanted, count)[:, 0].tolist()
    end = thrift.read_struct(_array(struct), starts[-1], wanted[:0], np.zeros((0, 0), np.int64))
    items = [struct[start:stop] for start, stop in zip(starts, [*starts[1:], end], strict=True)]
    return struct[: starts[0] - len(list_header(count))], items, struct[end:]


def list_of(structs: Sequence[bytes]) -> bytes:
    return b"".join([list_header(len(structs)), *structs])


def list_header(count: int) -> bytes:
    """Return the bytes that open a list of so many structs."""
    return bytes([min(count, _SHORT_LIST) << 4 | STRUCT]) + (_varint(count) if count >= _SHORT_LIST else b"")


def signed(number: int) -> bytes:
    return _varint(number << 1 ^ number >> 63)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _array(struct: bytes) -> Bytes:
    return np.frombuffer(struct, np.uint8)
