"""A user's rows, and where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from acid.arrays import Ints
from acid.errors import ValidationError
from acid.io.formats.sky_frames import Frame

if TYPE_CHECKING:
    from acid.io.formats.layout import Layout


@dataclass(frozen=True, eq=False)
class Rows:
    table: pa.Table
    origin: str
    lines: Ints | None = None  # the line of a text file on which each row starts
    untyped: tuple[str, ...] = ()  # columns left as text, because coordinates have spellings of their own
    frame: Frame | None = None  # what the file declares for the whole table
    frames: Mapping[str, Frame] = field(default_factory=dict)  # and for single columns
    format: str | None = None
    encoding: str | None = None  # of a text file
    layout: "Layout | None" = None  # of a delimited file

    def place_of(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def refuse(self, column: str, wrong: np.ndarray, why: str, hint: str) -> None:
        """Raise an error if any row is `wrong`. It shows the first, and counts them all."""
        if wrong.any():
            row = int(wrong.argmax())
            place, value = self.place_of(row), self.table[column][row].as_py()
            raise ValidationError(
                f"In {self.origin}, {place}, column {column!r}: {value!r:.80} {why}. {count_of(wrong)}", hint
            )


def count_of(wrong: np.ndarray) -> str:
    count = np.count_nonzero(wrong)
    return f"{count:,} of {len(wrong):,} rows {'is' if count == 1 else 'are'} bad."
