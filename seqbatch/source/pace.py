"""How many rows to ask Arrow for, so that a chunk stays small although rows differ in size.

Arrow reads a number of rows, not of bytes, and a footer gives only a row group's totals. A small
section fits in memory whatever its order, so it is read by its mean. A large one starts with a few
rows, and each chunk then sizes the next.

That alone would run from short rows straight into thousands of long ones. But the totals give
warning. Take 500,000 rows of 20 values, and then 1,400 of 100,000:

    rows read   rows left   values left   mean of those left   mean of the last chunk
            8     501,392   149,999,840                  299                       20

The rows to come are unlike the last ones, and the change may come at any row. So for as long as
the two means differ by more than chance, each call reads only a few rows, and a chunk is made of
many calls. Where rows are in no particular order the means agree, and a chunk is one call.
"""

from math import sqrt

import numpy as np
import pyarrow as pa

from seqbatch.base.ragged import Array
from seqbatch.source.footer import Stored
from seqbatch.source.leaves import is_list
from seqbatch.source.nested import row_values
from seqbatch.source.parquet import Section

_FEW_ROWS = 8
_GROWTH = 4
"""A chunk has at most this many times the rows of the one before."""

_SMALL_SECTION_CHUNKS = 8
_HARMLESS_CHUNKS = 4
"""So many chunks' worth of unexpected values fit in memory, even if they all come in one call."""

_CHANCE_ERRORS = 4
"""The mean of a chunk may be this many standard errors off by chance."""

_CALL_VALUES = 1024
"""One extra call is spent on this many unexpected values, so the time stays in proportion."""

_LENGTH_BYTES = 4
"""Parquet stores this much before each string."""


def usual_rows(section: Section, columns: list[Stored]) -> int:
    """The rows of a chunk, if all are of the mean size."""
    values = max(sum(map(section.own_values, columns)), 1)
    fitting = section.chunk_values * section.rows // values
    most = section.chunk_values // 4  # A row costs a few values in offsets and flags.
    return max(min(fitting, most), 1)


class Pace:
    """The next chunk has up to `chunk_rows` rows, which are read `call_rows` at a time."""

    def __init__(
        self, section: Section, columns: list[Stored], most_rows: int, *, start_small: bool
    ) -> None:
        self._chunk_bytes = section.chunk_bytes
        self._harmless_values = _HARMLESS_CHUNKS * section.chunk_values
        self._most_rows = most_rows
        self._rows_left = section.rows

        uneven = [each for each in columns if each.leaf.is_text or None in each.leaf.levels]
        uneven_values = sum(map(section.own_values, uneven))
        is_large = uneven_values > _SMALL_SECTION_CHUNKS * section.chunk_values
        self._watched = uneven if is_large else []
        self._values_left = [section.own_values(column) for column in self._watched]

        self._grows_slowly = is_large or start_small
        # A footer does not give the size of strings that repeat, so they are always measured.
        self._measures = self._grows_slowly or any(each.leaf.has_strings for each in columns)
        self.chunk_rows = min(most_rows, _FEW_ROWS) if self._measures else most_rows
        self.call_rows = self.chunk_rows

    def follow(self, chunk: pa.RecordBatch) -> None:
        """Sizes the next chunk from the one just read."""
        self._rows_left -= chunk.num_rows
        if not self._measures or self._rows_left <= 0:
            return
        decoded_bytes = max(sum(map(_decoded_bytes, chunk.columns)), 1)
        rows = min(self._most_rows, self._chunk_bytes * chunk.num_rows // decoded_bytes)
        if self._grows_slowly:
            rows = min(rows, _GROWTH * chunk.num_rows)
        self.chunk_rows = max(rows, 1)
        self.call_rows = self.chunk_rows

        unexpected = self._unexpected_values(chunk)
        if unexpected > self._harmless_values:
            call_values = _CALL_VALUES + sum(map(_categories, chunk.columns))
            careful_rows = int(self._rows_left * call_values / unexpected)
            self.call_rows = min(self.chunk_rows, max(careful_rows, _FEW_ROWS))

    def _unexpected_values(self, chunk: pa.RecordBatch) -> float:
        """By how many values the rest of the section differs from what this chunk foretells."""
        unexpected = 0.0
        for number, column in enumerate(self._watched):
            sizes = row_values(chunk, column.leaf)
            if sizes is None:
                continue
            if column.leaf.is_text:
                sizes = sizes + _LENGTH_BYTES
            self._values_left[number] -= int(sizes.sum())
            gap = self._values_left[number] / self._rows_left - float(sizes.mean())
            # Shorter rows to come may hide longer ones. But text that repeats only seems shorter.
            gap = gap if column.leaf.is_text else abs(gap)
            if gap * self._rows_left > self._harmless_values / len(self._watched):
                gap -= _chance(sizes)  # It is slow to work out, and cannot matter for a small gap.
            unexpected += max(gap, 0) * self._rows_left
        return unexpected


def _chance(sizes: Array) -> float:
    """How far the mean of these rows may be from that of others like them."""
    standard_error = float(np.std(sizes)) / sqrt(len(sizes))
    # A few huge rows among these would otherwise excuse any gap.
    return min(_CHANCE_ERRORS * standard_error, float(sizes.mean()) / 2)


def _decoded_bytes(column: pa.Array) -> int:
    """Categories come whole with every chunk, so they count only by the entries that it takes."""
    if pa.types.is_dictionary(column.type):
        categories = column.dictionary
        return int(categories.get_total_buffer_size() * len(column) // max(len(categories), 1))
    if isinstance(column, pa.StructArray):
        return sum(map(_decoded_bytes, column.flatten()))
    if is_list(column.type):
        return 4 * len(column) + _decoded_bytes(column.values)
    return int(column.get_total_buffer_size())


def _categories(column: pa.Array) -> int:
    """Arrow copies them all in every call, which makes a call dearer."""
    if pa.types.is_dictionary(column.type):
        return len(column.dictionary)
    if isinstance(column, pa.StructArray):
        return sum(map(_categories, column.flatten()))
    return _categories(column.values) if is_list(column.type) else 0
