"""Finds any row in the store, for builders that fetch rows one by one.

Number each group's elements end to end over all the chunks. Within one chunk, an element's place
in its file then differs from its number by a constant. So the index holds only, for each row, its
chunk and its first element's number; and for each chunk and column, that constant.
"""

from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, narrowed, offsets_of
from seqbatch.writer.store.chunks import ITEM_BYTES, Chunks


class Addresses(NamedTuple):
    """Where one column of some rows lies."""

    dtype: np.dtype
    """It holds every row's values."""
    starts: Array
    """In its file, counted in items of the row's own type."""
    types: Array | None
    """Each row's own type, by its place in `TYPES`; None where all have `dtype`."""


class Located(NamedTuple):
    """Where some rows lie."""

    chunks: Array
    lengths: list[Array]
    """For each group."""
    columns: dict[str, Addresses]

    def cut(self, rows: slice) -> Located:
        columns = {}
        for name, (dtype, starts, types) in self.columns.items():
            columns[name] = Addresses(dtype, starts[rows], None if types is None else types[rows])
        return Located(self.chunks[rows], [group[rows] for group in self.lengths], columns)


class RowIndex:
    def __init__(self, chunks: Chunks, lengths: list[Array]) -> None:
        """`lengths` has, for each group, those of the chunks' rows."""
        self.files = chunks.files
        self._lengths = lengths
        self._chunk_of_row = np.repeat(narrowed(np.arange(len(chunks.rows))), chunks.rows)
        self._element_offsets = [_compact_offsets(group) for group in lengths]

        self._fields = []
        layout, common_types = chunks.layout, chunks.common_types()
        items = chunks.items()
        items_before = items.cumsum(axis=0) - items
        for number in range(layout.groups, len(layout.fields)):
            types = chunks.types[:, number]
            shifts = chunks.offsets[:, number] // ITEM_BYTES[types] - items_before[:, number]
            is_mixed = (types != types[0]).any()
            field = layout.fields[number]
            self._fields.append((field, common_types[number], shifts, types if is_mixed else None))

    def locate(self, rows: Array) -> Located:
        rows = rows.astype(np.intp)
        chunks = self._chunk_of_row.take(rows).astype(np.intp)
        firsts = [offsets.take(rows).astype(np.int64) for offsets in self._element_offsets]
        lengths = [group.take(rows).astype(np.int64) for group in self._lengths]

        columns = {}
        for field, dtype, shifts, types in self._fields:
            entries = rows if field.group is None else firsts[field.group]
            starts = shifts.take(chunks)
            starts += entries * field.items if field.items > 1 else entries
            row_types = None if types is None else types.take(chunks)
            columns[field.name] = Addresses(dtype, starts, row_types)
        return Located(chunks, lengths, columns)


def _compact_offsets(lengths: Array) -> Array:
    """`offsets_of`, in 4 bytes a row where that is enough."""
    if lengths.sum(dtype=np.int64) >= 2**32:
        return offsets_of(lengths)
    offsets = np.zeros(len(lengths) + 1, np.uint32)
    np.cumsum(lengths, dtype=np.uint32, out=offsets[1:])
    return offsets
