"""What a chunk is made of, and the table that says where each chunk lies.

A chunk is one flat array for each field: each group's lengths, and each column. The rows [7],
[1, 2, 3] and [4, 4] of a column x, with their row numbers, are

    lengths   1 3 2
    x         7 1 2 3 4 4
    row       0 1 2

Each array has its own type, so one chunk may hold as uint16 what another needs int32 for.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from seqbatch.base.ragged import Array, offsets_of
from seqbatch.batching.rows import Ragged, Rows, stored_dtype
from seqbatch.format.schema import NUMBER_TYPES, Schema

POSITION = "\0position"
"""The key, in `Rows.fixed`, of each row's place in the pack. Only sorted chunks have it."""

ROW_OVERHEAD_BYTES = 32
"""What loading a row takes beyond its values, for each group: its start and place in an order."""

TYPES = tuple(dict.fromkeys(map(stored_dtype, NUMBER_TYPES)))
ITEM_BYTES = np.array([dtype.itemsize for dtype in TYPES])


class Field(NamedTuple):
    name: str
    group: int | None
    """The group whose elements it has an entry for; None if it has one for each row."""
    items: int
    """In an entry."""


class Layout(NamedTuple):
    """The fields of a chunk. The first are the lengths of each group."""

    groups: int
    fields: tuple[Field, ...]

    @classmethod
    def of(cls, schema: Schema) -> Self:
        fields = [Field(f"\0lengths {number}", None, 1) for number in range(len(schema.groups))]
        for number, columns in enumerate(schema.groups):
            fields += [Field(column.name, number, column.frame_items) for column in columns]
        fixed = [column for column in schema.columns if not column.ragged]
        fields += [Field(column.name, None, column.frame_items) for column in fixed]
        return cls(len(schema.groups), tuple(fields))

    def with_positions(self) -> Layout:
        position = Field(POSITION, None, 1)
        return self if position in self.fields else Layout(self.groups, (*self.fields, position))

    def arrays_of(self, rows: Rows) -> list[Array]:
        """An array for each field, from rows that lie end to end."""
        lengths = [group.lengths.astype(np.int32, copy=False) for group in rows.groups]
        return lengths + [rows.values(field.name) for field in self.fields[self.groups :]]

    def rows_of(self, arrays: Sequence[Array]) -> Rows:
        """The opposite of `arrays_of`."""
        values: dict[int | None, dict[str, Array]] = {field.group: {} for field in self.fields}
        for field, array in zip(self.fields[self.groups :], arrays[self.groups :], strict=True):
            values[field.group][field.name] = array.reshape(-1, field.items)
        groups = [Ragged.packed(values[number], arrays[number]) for number in range(self.groups)]
        return Rows(tuple(groups), values[None])


class Chunks(NamedTuple):
    """A table with an entry for each of some chunks."""

    layout: Layout
    files: Array
    """The name of the file that holds it, as a Python string."""
    rows: Array
    elements: Array
    """(chunks, groups)"""
    offsets: Array
    """(chunks, fields): the byte of the file at which each array starts."""
    types: Array
    """(chunks, fields): each array's place in `TYPES`."""

    @classmethod
    def joined(cls, tables: Sequence[Chunks]) -> Chunks:
        """At least one table, all of one layout."""
        return cls(
            tables[0].layout,
            files=np.concatenate([table.files for table in tables]),
            rows=np.concatenate([table.rows for table in tables]),
            elements=np.concatenate([table.elements for table in tables]),
            offsets=np.concatenate([table.offsets for table in tables]),
            types=np.concatenate([table.types for table in tables]),
        )

    def take(self, chosen: Array | slice) -> Chunks:
        return Chunks(
            self.layout,
            files=self.files[chosen],
            rows=self.rows[chosen],
            elements=self.elements[chosen],
            offsets=self.offsets[chosen],
            types=self.types[chosen],
        )

    def items(self) -> Array:
        """(chunks, fields): the size of each array."""
        entries = np.column_stack([self.elements, self.rows])
        fields = self.layout.fields
        counted_by = [-1 if field.group is None else field.group for field in fields]
        return np.asarray(entries[:, counted_by] * [field.items for field in fields])

    def array_bytes(self) -> Array:
        """(chunks, fields)"""
        return np.asarray(self.items() * ITEM_BYTES[self.types])

    def common_types(self) -> list[np.dtype]:
        """For each field, the narrowest type that holds it in every chunk."""
        codes = (np.flatnonzero(np.bincount(field_types)) for field_types in self.types.T)
        return [np.result_type(*(TYPES[code] for code in present)) for present in codes]

    def loaded_bytes(self) -> Array:
        """The memory that each chunk takes once it is loaded with the others."""
        item_bytes = [dtype.itemsize for dtype in self.common_types()]
        overhead = self.rows * self.layout.groups * ROW_OVERHEAD_BYTES
        return np.asarray(self.items() @ item_bytes + overhead)

    def divided(self, rows: Rows, row_offsets: Array) -> Chunks:
        """This table's one chunk, which holds `rows`, as one for each range of `row_offsets`."""
        element_offsets = [offsets_of(group.lengths)[row_offsets] for group in rows.groups]
        smaller = self.take(np.zeros(len(row_offsets) - 1, np.intp))
        smaller = smaller._replace(rows=np.diff(row_offsets), elements=np.diff(element_offsets).T)
        sizes = smaller.array_bytes()
        bytes_before = sizes.cumsum(axis=0) - sizes
        return smaller._replace(offsets=smaller.offsets + bytes_before)
