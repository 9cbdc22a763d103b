"""Picking fields out of Thrift's compact protocol, for the parts of Parquet's metadata that pyarrow does not show."""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from acid.arrays import Ints, brief, inlined
from acid.io.parquet.contents import Bytes

ABSENT = -(1 << 62)
LENGTH_BITS = 32  # a binary value is given as its start, shifted by this, plus its length
_STOP, _TRUE, _FALSE, _BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _SET, STRUCT = 0, 1, 2, 3, 4, 6, 7, 8, 9, 10, 12
_FIELDS = 64  # more than any struct of Parquet has
_DEEPEST = 10  # and so a path fits in an integer
_PLACE = np.array([-1, 1])  # a negated path asks for the place of a field
_PATH, _FIELD, _LEFT, _KIND = range(4)  # what is noted of each struct or list that is open


def selection(columns: Mapping[tuple[int, ...], int]) -> Ints:
    """Say in which column of a table each field goes. A field is named by the field numbers that lead to it."""
    return np.array([(reduce(lambda path, field: path * _FIELDS + field, key), at) for key, at in columns.items()])


def places_of(wanted: Ints) -> Ints:
    """Ask where the values of some fields start, instead of what they are."""
    return wanted * _PLACE


def table_in(data: Bytes, wanted: Ints, rows: int) -> Ints | None:
    """Return the wanted fields of the struct that `data` holds. None if it is malformed or has more rows."""
    table = np.full((rows, len(wanted)), ABSENT)
    return table if read_struct(data, 0, wanted, table) > 0 else None


@inlined
def varint(data: Bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while at < len(data) and shift < 63:
        value |= int(np.int64(data[at]) & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            break
    return value, at


@inlined
def _signed(data: Bytes, at: int) -> tuple[int, int]:
    number, at = varint(data, at)
    return (number >> 1) ^ -(number & 1), at


@brief
def read_struct(data: Bytes, at: int, wanted: Ints, table: Ints) -> int:
    """Fill `table` from the struct at `at`, and return where it ends, or -1 if it is malformed or cut short.

    Each time that a wanted field occurs, it goes in the next row of its column. A wanted struct starts a new row of
    every column, so that optional fields stay in line.
    """
    stack, filled, depth = np.zeros((_DEEPEST, 4), np.int64), np.zeros(table.shape[1], np.int64), 0
    stack[0, _LEFT] = -1
    while depth >= 0:
        in_list = stack[depth, _LEFT] >= 0
        if stack[depth, _LEFT] == 0:
            depth -= 1
            continue
        if at >= len(data):
            return -1
        if in_list:
            kind, path = stack[depth, _KIND], stack[depth, _PATH]
            stack[depth, _LEFT] -= 1
        else:
            kind, step, at = np.int64(data[at]) & 15, np.int64(data[at]) >> 4, at + 1
            if kind == _STOP:
                depth -= 1
                continue
            field, at = (stack[depth, _FIELD] + step, at) if step else _signed(data, at)
            stack[depth, _FIELD] = field
            path = stack[depth, _PATH] * _FIELDS + min(max(field, 1), _FIELDS - 1)
        start = at
        value, at = _value(data, at, kind, in_list)
        if at < 0:
            return -1
        if kind >= _LIST:
            depth += 1
            if depth == _DEEPEST:
                return -1
            stack[depth, _PATH], stack[depth, _FIELD] = path, 0
            stack[depth, _LEFT], stack[depth, _KIND] = -1 if kind == STRUCT else value >> 4, value & 15
        for place in range(len(wanted) if kind not in (_LIST, _SET) else 0):
            if abs(wanted[place, 0]) == path:
                column = wanted[place, 1]
                row = filled[column]
                if row == len(table):
                    return -1
                if kind == STRUCT:
                    filled[:] = row
                table[row, column], filled[column] = value if wanted[place, 0] > 0 else start, row + 1
    return at


@inlined
def _value(data: Bytes, at: int, kind: int, in_list: bool) -> tuple[int, int]:
    """Return a value and where it ends, or -1 for that. A list gives 16 times its length, plus its items' type."""
    value = 0
    if kind == STRUCT:
        pass
    elif kind in (_TRUE, _FALSE) and not in_list:
        value = int(kind == _TRUE)
    elif at >= len(data):
        at = -1
    elif kind in (_TRUE, _FALSE, _BYTE):
        value, at = int(data[at] == _TRUE), at + 1
    elif _I16 <= kind <= _I64:
        value, at = _signed(data, at)
    elif kind == _DOUBLE:
        at += 8
    elif kind == _BINARY:
        length, at = varint(data, at)
        value, at = (at << LENGTH_BITS) + length, at + length if length <= len(data) else -1
    elif kind in (_LIST, _SET):
        value, at = int(np.int64(data[at])), at + 1
        if value >> 4 == 15:
            length, at = varint(data, at)
            value = min(length, len(data)) << 4 | value & 15
    else:
        at = -1
    return value, at if at <= len(data) else -1
