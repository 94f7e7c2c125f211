"""The size of every array of every batch, and so its place in a shard, before a byte is written.

A shard has one flat member for each array, in which each batch starts at a multiple of 64 bytes.
Batches of int32 with shapes 3 x 2 and 2 x 9 have 6 and 18 items. They take 16 and 32 items of the
member, and so start at items 0 and 16.
"""

from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, bounded_ranges, offsets_of, round_up
from seqbatch.batching.planner.plan import BatchShapes
from seqbatch.errors import UsageError
from seqbatch.format.schema import POSITION_IDS, SEGMENT_IDS, BatchArray, Schema
from seqbatch.format.shard import ALIGNMENT, TABLE_FIELDS, ShardLayout, most_framing_bytes

_TABLE_ITEM_BYTES = 8


class Extents(NamedTuple):
    """Consecutive batches, with all that decides the shapes of their arrays."""

    schema: Schema
    batches: BatchShapes
    sizes: dict[str, Array]
    """The items in each batch, for the arrays whose size depends on the data: strings and the
    target index."""

    @property
    def num_rows(self) -> int:
        return int(self.batches.counts.sum())

    def blocks(self, most_bytes: int) -> list[Extents]:
        """The batches in blocks that a shard stores in at most `most_bytes`, or of one batch."""
        return self.cut(bounded_ranges(self.stored_bytes(), most_bytes))

    def cut(self, ranges: list[tuple[int, int]]) -> list[Extents]:
        """The batches in each range."""
        row_offsets = offsets_of(self.batches.counts)
        blocks = []
        for start, stop in ranges:
            sizes = {key: size[start:stop] for key, size in self.sizes.items()}
            blocks.append(Extents(self.schema, self.batches.cut(start, stop, row_offsets), sizes))
        return blocks

    def dims(self, key: str) -> tuple[Array, ...]:
        """The one or two dimensions that an array has in each batch, before those of its frame."""
        schema, batches = self.schema, self.batches
        if key in self.sizes:
            return (self.sizes[key],)
        if schema.filled and key in (POSITION_IDS, SEGMENT_IDS):
            key = schema.inputs[0]
        for columns, widths in zip(schema.padded_groups, batches.widths, strict=True):
            if any(column.name == key for column in columns):
                return schema.in_layout(batches.heights, widths)
        # One entry a row. A filler row has an entry, and a filler line has none.
        return (batches.counts if schema.filled else batches.heights,)

    def items(self, key: str, frame: tuple[int, ...]) -> Array:
        """The items of an array in each batch."""
        return np.asarray(prod(self.dims(key)) * prod(frame))

    def stored_items(self, array: BatchArray) -> Array:
        """What each batch takes of the array's member: its items, and those that align the next."""
        return round_up(self.items(array.key, array.frame), ALIGNMENT // array.itemsize)

    def stored_bytes(self) -> Array:
        """What each batch takes of a shard."""
        arrays = self.schema.arrays
        table_bytes = len(arrays) * TABLE_FIELDS * _TABLE_ITEM_BYTES
        array_bytes = sum(self.stored_items(array) * array.itemsize for array in arrays)
        return np.asarray(array_bytes + table_bytes)

    def member_items(self) -> list[int]:
        """The items in each array's member, were these batches a shard."""
        return [int(self.stored_items(array).sum()) for array in self.schema.arrays]

    def layout(self) -> ShardLayout:
        return ShardLayout(self.schema, len(self.batches.counts), self.member_items())

    def table(self) -> Array:
        """The shard's table: for each batch and array, its first item and its dimensions."""
        arrays = self.schema.arrays
        table = np.full((len(self.batches.counts), len(arrays), TABLE_FIELDS), -1, np.int64)
        for number, array in enumerate(arrays):
            table[:, number, 0] = offsets_of(self.stored_items(array))[:-1]
            for axis, sizes in enumerate(self.dims(array.key)):
                table[:, number, 1 + axis] = sizes
        return table

    def with_index_dtype(self) -> Extents:
        """With the narrowest type that can index the predictions for every batch."""
        schema, target = self.schema, self.schema.target_column
        if target is None or not schema.num_classes:
            return self
        scores = int(self.items(target.name, target.frame).max()) * schema.num_classes
        if scores >= 2**63:
            raise UsageError(
                f"A batch would have {scores:,} scores, too many to index. Lower --num-classes."
            )
        index_dtype = "int32" if scores <= 2**31 else "int64"
        return self._replace(schema=replace(schema, index_dtype=index_dtype))

    def shards(self, shard_bytes: int) -> list[Extents]:
        """The batches in shards of at most `shard_bytes`, or of one batch."""
        return self.blocks(shard_bytes - most_framing_bytes(self.schema))
