"""Shards on a local disk, mapped into memory."""

import mmap
import os
from collections.abc import Callable
from errno import EMFILE
from functools import lru_cache, partial
from math import prod
from weakref import WeakValueDictionary

import numpy as np

from seqbatch.base.ragged import Array
from seqbatch.errors import PackError
from seqbatch.format.schema import Schema
from seqbatch.format.shard import Member
from seqbatch.reader.batch import Batch
from seqbatch.reader.contents import Contents
from seqbatch.reader.epochs.order import WINDOW_BLOCKS
from seqbatch.reader.shard import OpenShard
from seqbatch.storage import Location

_OPEN_SHARDS = 2 * WINDOW_BLOCKS
_OPEN_SHARDS_IN_ALL = 512
"""Half of the descriptors that a process usually may have."""

_REQUEST_BYTES = 1 << 17
"""Linux cuts a request to the larger of the disk's read-ahead size and its largest transfer, and
silently drops the rest. This is the default of the first."""


def shard_opener(contents: Contents, packs: int = 1) -> Callable[[int], MappedShard]:
    """Gives shards by number, and keeps the latest open: fewer, if several `packs` are in use."""
    open_shard = partial(MappedShard, contents, schema=contents.batch_schema, maps=_Maps())
    return lru_cache(min(max(_OPEN_SHARDS_IN_ALL // packs, 1), _OPEN_SHARDS))(open_shard)


class _Maps:
    """What outlasts a shard, so that opening it again costs no second descriptor or checksum."""

    def __init__(self) -> None:
        self.in_use: WeakValueDictionary[str, mmap.mmap] = WeakValueDictionary()
        self.checked_files: set[tuple[str, int, int]] = set()


class MappedShard(OpenShard):
    """Its map holds one descriptor, until this and every array cut from it are let go."""

    def __init__(self, contents: Contents, number: int, schema: Schema, maps: _Maps) -> None:
        super().__init__(contents, number, schema)
        in_use = maps.in_use.get(self.record.name)
        if in_use is not None:
            self._map = in_use
            self._check_framing()
            self.table = self._member(self.layout.members[0])
        else:
            self._open(maps)
        self._members = [self._member(member) for member in self.layout.members[1:]]

    def _open(self, maps: _Maps) -> None:
        try:
            self._map, stat = self.contents.reach(self.record.name, self._map_file)
        except OSError as error:
            message = f"Cannot map {self.place}: {error.strerror}."
            if error.errno == EMFILE:
                message += " An array keeps its shard open, so copy those that you keep."
            raise PackError(message) from error
        self._check_framing()
        self.table = self._member(self.layout.members[0])
        file = (self.record.name, stat.st_ino, stat.st_mtime_ns)
        if file not in maps.checked_files:
            self.check_table(self.table)
            maps.checked_files.add(file)
        maps.in_use[self.record.name] = self._map

    def _map_file(self, place: Location) -> tuple[mmap.mmap, os.stat_result]:
        with open(place.path, "rb") as file:
            stat = os.fstat(file.fileno())
            self.check_size(stat.st_size)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), stat

    def _member(self, member: Member) -> Array:
        items = np.frombuffer(self._map, member.dtype, prod(member.shape), member.data_offset)
        return items.reshape(member.shape)

    def _check_framing(self) -> None:
        self.check_size(self._map.size())
        self.check_framing(lambda offset, size: self._map[offset : offset + size])
        self._directory = self._map[self.layout.directory_offset :]

    def check_unchanged(self) -> None:
        """A copy over the file changes it in place, and a page past its end kills the process."""
        self.check_size(self._map.size())
        if self._map[self.layout.directory_offset :] != self._directory:
            self._check_framing()

    def batch(self, number: int) -> Batch:
        self.check_unchanged()
        return self.cut(self.table[number].tolist(), self._members, number)

    def member(self, number: int) -> Array:
        """Array `number` of all the shard's batches."""
        self.check_unchanged()
        return self._members[number]

    def entries(self, numbers: Array) -> Array:
        self.check_unchanged()
        return super().entries(numbers)

    def read_ahead(self, start: int, stop: int) -> bool:
        """Asks the kernel to read batches `start` to `stop`. False if they are cached already."""
        ranges = self.byte_ranges(start, stop)
        # The ends of a range share pages with other batches, so its middle speaks for it.
        largest = max(ranges, key=len)
        if _is_cached(self.place.path, (largest.start + largest.stop) // 2):
            return False
        for wanted in filter(None, ranges):
            page_start = wanted.start - wanted.start % mmap.PAGESIZE
            for offset in range(page_start, wanted.stop, _REQUEST_BYTES):
                size = min(_REQUEST_BYTES, wanted.stop - offset)
                self._map.madvise(mmap.MADV_WILLNEED, offset, size)
        return True

    def byte_ranges(self, start: int, stop: int) -> list[range]:
        """Where each array of batches `start` to `stop` lies in the file."""
        self.check_unchanged()
        firsts = self.table[start, :, 0].tolist()
        lasts = self.table[stop, :, 0].tolist() if stop < len(self.table) else self.record.items
        ranges = []
        for number, values in enumerate(self._members):
            # A table that is out of range is reported when the batch is cut, and not here.
            items = range(len(values))[firsts[number] : lasts[number]]
            offset = self.layout.members[number + 1].data_offset
            ranges.append(
                range(offset + items.start * values.itemsize, offset + items.stop * values.itemsize)
            )
        return ranges


def _is_cached(path: str, offset: int) -> bool:
    """Whether that byte is in the page cache. False where the system cannot tell."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.preadv(file.fileno(), [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except OSError, AttributeError:  # Only Linux has the flag.
        return False
