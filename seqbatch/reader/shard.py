"""One shard, checked against its record in the manifest, and cut into batches.

Each array of all the shard's batches lies in one flat member. The table gives each batch an entry
(first item, first dimension, second dimension or -1) for each array. So (128, 2, 3) in a member
with frames of shape (4,) is `member[128:152].reshape(2, 3, 4)`.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np

from seqbatch.base.ragged import Array
from seqbatch.errors import PackError
from seqbatch.format.kept_lists import Kept, from_bytes
from seqbatch.format.manifest import REPACK
from seqbatch.format.schema import KeptList, Schema, lengths_key
from seqbatch.format.shard import ShardLayout
from seqbatch.reader.batch import Batch
from seqbatch.reader.contents import Contents
from seqbatch.storage import Location

_ABSENT = -1


class Cutter:
    """Cuts batches from flat members, a shard's or a block's."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._arrays = [(array.key, array.frame, prod(array.frame)) for array in schema.arrays]

    def cut(self, entries: Iterable[Sequence[int]], members: Sequence[Array]) -> Batch:
        """Raises `ValueError` where the entries do not fit the members."""
        batch = Batch()
        batch.schema = self._schema
        for array, member, entry in zip(self._arrays, members, entries, strict=True):
            key, frame, frame_items = array
            start, first, second = entry
            if start < 0 or first < 0 or second < _ABSENT:
                raise ValueError
            if second == _ABSENT:
                stop = start + first * frame_items
                batch[key] = member[start:stop].reshape((first, *frame))
            else:
                stop = start + first * second * frame_items
                batch[key] = member[start:stop].reshape((first, second, *frame))
        for column in self._schema.strings:
            lengths = batch.pop(lengths_key(column.name))
            kind = self._schema.kept_lists.get(column.name)
            batch[column.name] = _kept_values(batch[column.name], lengths, kind)
        return batch


class Shard:
    """The checks and the cutting, however the bytes are reached."""

    table: Array

    def __init__(self, contents: Contents, number: int, schema: Schema) -> None:
        self.contents = contents
        self.schema = schema
        self.record = contents.manifest.shards[number]
        self.first_batch = contents.batch_offsets[number]
        self.layout = ShardLayout(schema, self.record.batches, self.record.items)
        self._cutter = Cutter(schema)

    @property
    def place(self) -> Location:
        return self.contents.place(self.record.name)

    def damaged(self, problem: str) -> PackError:
        return PackError(f"{self.place}: {problem}. {REPACK}")

    def check_size(self, file_bytes: int) -> None:
        if file_bytes != self.record.bytes or file_bytes != self.layout.bytes:
            raise self.damaged(
                f"it has {file_bytes:,} bytes, where the manifest expects {self.record.bytes:,}"
            )

    def check_framing(self, read: Callable[[int, int], bytes]) -> None:
        """The framing holds every member's size and checksum, so no other shard passes.

        `read(offset, size)` gives the file's bytes.
        """
        for offset, expected in self.layout.framing(self.record.crc32):
            if read(offset, len(expected)) != expected:
                raise self.damaged(
                    "its headers are not those in the manifest, so it is damaged or another shard"
                )

    def check_table(self, table: Array) -> None:
        header_crc = zlib.crc32(self.layout.members[0].npy_header)
        if zlib.crc32(table.data, header_crc) != self.record.crc32[0]:
            raise self.damaged("its table of batches fails its checksum")

    def entries(self, numbers: Array) -> Array:
        """(batches, arrays, 3): the table's entries for those batches, if all lie in the shard."""
        entries: Array = self.table[numbers]
        starts, firsts, seconds = np.moveaxis(entries.astype(np.float64), 2, 0)
        frame_items = np.array([prod(array.frame) for array in self.schema.arrays])
        stops = starts + firsts * abs(seconds) * frame_items
        is_negative = (starts < 0) | (firsts < 0) | (seconds < _ABSENT)
        if (is_negative | (stops > self.record.items)).any():
            raise self.damaged("its table has an offset out of range")
        return entries

    def cut(self, entries: Iterable[Sequence[int]], members: Sequence[Array], number: int) -> Batch:
        """Batch `number` of this shard, from its entries in the table."""
        index = self.first_batch + number
        try:
            batch = self._cutter.cut(entries, members)
        except ValueError, TypeError, OverflowError:
            raise self.damaged(
                f"batch {index} has an offset out of range, or text that is not UTF-8"
            ) from None
        batch.index = index
        return batch


class OpenShard(Shard, ABC):
    """A shard whose table is checked and at hand, so that its batches come in any order."""

    @abstractmethod
    def check_unchanged(self) -> None:
        """Raises if the file is no longer the one that was opened."""

    @abstractmethod
    def batch(self, number: int) -> Batch: ...

    def read_ahead(self, start: int, stop: int) -> bool:
        """Starts to read batches `start` to `stop`, if that can be done with no thread."""
        return False


def _kept_values(stored: Array, lengths: Array, kind: KeptList | None) -> list[Kept]:
    text = stored.tobytes()
    offsets = [0, *accumulate(lengths.tolist())]
    if offsets[-1] != len(text):
        raise ValueError
    return [from_bytes(text[start:stop], kind) for start, stop in pairwise(offsets)]
