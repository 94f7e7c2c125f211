"""Decoded rows: what a source gives, and the store keeps."""

from typing import NamedTuple

import numpy as np

from seqbatch.base.copying import take_runs
from seqbatch.base.ragged import Array, offsets_of
from seqbatch.format.schema import IGNORE, ROW, STORAGE, Column, Schema


class Ragged(NamedTuple):
    """Columns that share their lengths. Row i of each is `values[starts[i] :][: lengths[i]]`."""

    values: dict[str, Array]
    """By column, as (elements, items in a frame)."""
    starts: Array
    lengths: Array

    @classmethod
    def packed(cls, values: dict[str, Array], lengths: Array) -> Ragged:
        """From rows that lie end to end."""
        return cls(values, offsets_of(lengths)[:-1], lengths)

    def take(self, rows: Array, lengths: Array | None = None) -> Ragged:
        """A copy of those rows, end to end; with `lengths`, of only that much of each."""
        starts = self.starts.take(rows)
        if lengths is None:
            lengths = self.lengths.take(rows)
        taken = {name: take_runs(values, starts, lengths) for name, values in self.values.items()}
        return self.packed(taken, lengths)


class Rows(NamedTuple):
    groups: tuple[Ragged, ...]
    """One for each of the schema's groups."""
    fixed: dict[str, Array]
    """The columns with one entry a row, as (rows, items in a frame)."""

    @property
    def num_rows(self) -> int:
        return len(self.groups[0].lengths if self.groups else self.fixed[ROW])

    def row_bytes(self) -> Array:
        """The size of each row's values."""
        fixed_bytes = sum(values.shape[1] * values.itemsize for values in self.fixed.values())
        sizes = np.full(self.num_rows, fixed_bytes)
        for group in self.groups:
            element_bytes = sum(each.shape[1] * each.itemsize for each in group.values.values())
            sizes += group.lengths * np.int64(element_bytes)
        return sizes

    def group_of(self, column: str) -> Ragged | None:
        return next((group for group in self.groups if column in group.values), None)

    def values(self, column: str) -> Array:
        group = self.group_of(column)
        return group.values[column] if group else self.fixed[column]

    def item_offsets(self, column: str) -> Array:
        """Where each row starts in the column's flattened values. The rows must lie end to end."""
        group = self.group_of(column)
        elements = offsets_of(group.lengths) if group else np.arange(self.num_rows + 1)
        return np.asarray(elements * self.values(column).shape[1])

    def with_values(self, column: str, values: Array) -> Rows:
        """The same rows, with other values in one column."""

        def updated(columns: dict[str, Array]) -> dict[str, Array]:
            return columns | {column: values} if column in columns else columns

        groups = tuple(group._replace(values=updated(group.values)) for group in self.groups)
        return Rows(groups, updated(self.fixed))

    def take(self, rows: Array) -> Rows:
        """A copy of those rows, end to end."""
        fixed = {name: values.take(rows, axis=0) for name, values in self.fixed.items()}
        return Rows(tuple(group.take(rows) for group in self.groups), fixed)


def stored_dtype(dtype: str) -> np.dtype:
    """The type whose bytes a shard holds. Times are handled as their ticks."""
    stored = np.dtype(STORAGE[dtype])
    return np.dtype(np.int64) if stored.kind in "mM" else stored


def held_dtype(schema: Schema, column: Column) -> np.dtype:
    """The type in which a source gives a column. Class labels take the narrowest one."""
    if column.name != schema.target or not schema.num_classes:
        return stored_dtype(column.dtype)
    magnitude = max(-IGNORE, schema.num_classes, abs(int(column.pad_value)) + 1)
    return np.min_scalar_type(-min(magnitude, 2**63))
