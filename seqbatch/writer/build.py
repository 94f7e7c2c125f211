"""Build: pads the rows and writes the shards.

The plan fixes the place of every byte. So several tasks can write one shard side by side, each a
few consecutive batches, and their checksums are combined at the end. The bytes do not depend on
how the work was divided.

A shard that an earlier run left is trusted only after its batches have been padded again, without
writing them, and give the same checksums. A source may have changed with no sign in its size or
time, and a pack must never mix old rows with new.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from seqbatch.base.ragged import Array, as_bytes, offsets_of
from seqbatch.batching.device import Device
from seqbatch.batching.extents import Extents
from seqbatch.batching.kernel import pad
from seqbatch.errors import DataError
from seqbatch.execution.workers import Context
from seqbatch.format.manifest import ShardRecord
from seqbatch.format.shard import ShardLayout
from seqbatch.storage import Location
from seqbatch.storage.local import start_writeback, write_at
from seqbatch.writer.feeds import Feed
from seqbatch.writer.store.samples import scale_down, scaled_columns


class ContentsDifferError(DataError):
    """The sources give other bytes than the published pack has."""


class BuildTask(NamedTuple):
    """Consecutive batches of one shard."""

    extents: Extents
    feed: Feed


class ShardTask(NamedTuple):
    destination: Location
    extents: Extents
    tasks: list[BuildTask]
    required: ShardRecord | None
    """What the published manifest says of this shard, when that pack is being repaired."""


class _Place(NamedTuple):
    path: Path
    offsets: list[int]
    """The byte at which a task starts writing each array."""


class _Written(NamedTuple):
    """For each array, the checksum and the size of what a task gave it."""

    crcs: list[int]
    sizes: list[int]


class Builder(NamedTuple):
    folder: Path
    """Where shards lie until they are finished."""
    device: Device
    block_bytes: int

    def build_shard(self, shard: ShardTask, context: Context) -> ShardRecord:
        layout = shard.extents.layout()
        table = shard.extents.table()
        found_crcs = _recorded_crcs(shard.destination, layout)
        if found_crcs:
            record = self._record(shard, layout, table, None, context)
            if record.crc32 == found_crcs:
                return record

        path = self.folder / f"{os.urandom(8).hex()}.partial"  # A task may run twice, even at once.
        with path.open("xb", buffering=0) as file:
            record = self._record(shard, layout, table, path, context)
            write_at(file.fileno(), layout.members[0].data_offset, as_bytes(table))
            for offset, contents in layout.framing(record.crc32):
                write_at(file.fileno(), offset, contents)
        context.advance(0)
        shard.destination.install(path)
        return record

    def _record(
        self,
        shard: ShardTask,
        layout: ShardLayout,
        table: Array,
        path: Path | None,
        context: Context,
    ) -> ShardRecord:
        """Pads all the shard's batches, and with a `path` writes their arrays there."""
        table_member, *members = layout.members
        table_crc = crc32(as_bytes(table), crc32(table_member.npy_header))
        crcs = [crc32(member.npy_header) for member in members]

        item_bytes = [array.itemsize for array in shard.extents.schema.arrays]
        first_items = table[:, :, 0]
        batch_offsets = first_items * item_bytes + [member.data_offset for member in members]

        def subtasks() -> Iterator[tuple[BuildTask, _Place | None]]:
            first_batch = 0
            for task in shard.tasks:
                place = _Place(path, batch_offsets[first_batch].tolist()) if path else None
                yield task, place
                first_batch += len(task.extents.batches.counts)

        with closing(context.map(self._build, subtasks())) as results:
            for written, task in zip(results, shard.tasks, strict=True):
                crcs = list(map(crc32_combine, crcs, written.crcs, written.sizes, strict=True))
                context.advance(task.extents.num_rows)

        items = shard.extents.member_items()
        name = shard.destination.name
        record = ShardRecord(name, layout.bytes, len(table), items, [table_crc, *crcs])
        if shard.required and record != shard.required:
            raise ContentsDifferError
        return record

    def _build(self, subtask: tuple[BuildTask, _Place | None]) -> _Written:
        """With no place, it only works out the checksums."""
        task, place = subtask
        numbers = {array.key: number for number, array in enumerate(task.extents.schema.arrays)}
        scaled = scaled_columns(task.extents.schema)
        crcs = [0] * len(numbers)
        sizes = [0] * len(numbers)
        blocks = task.extents.blocks(self.device.block_bytes(self.block_bytes))
        row_offsets = offsets_of(np.array([block.num_rows for block in blocks])).tolist()
        row_ranges = [slice(start, stop) for start, stop in pairwise(row_offsets)]

        with ExitStack() as stack:
            rows_by_block = stack.enter_context(closing(task.feed.blocks(row_ranges, self.device)))
            if place:
                descriptor = stack.enter_context(place.path.open("r+b", buffering=0)).fileno()
            for block, rows in zip(blocks, rows_by_block, strict=True):
                for key, array in pad(rows, block, self.device):
                    if key in scaled:
                        scale_down(array)
                    number = numbers[key]
                    contents = as_bytes(array)
                    if place:
                        write_at(descriptor, place.offsets[number] + sizes[number], contents)
                    crcs[number] = crc32(contents, crcs[number])
                    sizes[number] += len(contents)
                    del array, contents  # Or a huge array would be held while the next is made.
            if place:
                for offset, size in zip(place.offsets, sizes, strict=True):
                    start_writeback(descriptor, offset, offset + size)
        return _Written(crcs, sizes)


def _recorded_crcs(shard: Location, layout: ShardLayout) -> list[int] | None:
    """The checksums in a shard's ZIP directory; None unless it is whole, and has this layout."""
    stat = shard.stat()
    if not stat or stat.bytes != layout.bytes:
        return None
    directory = shard.read(layout.directory_offset, layout.bytes - layout.directory_offset)
    return layout.recorded_crcs(directory)
