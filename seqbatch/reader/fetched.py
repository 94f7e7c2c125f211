"""Shards in an object store. A batch is fetched by one range for each of its arrays."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from math import prod
from threading import Lock

import numpy as np

from seqbatch.base.ragged import Array
from seqbatch.errors import explaining_os_errors
from seqbatch.format.schema import Schema, lengths_key
from seqbatch.reader.batch import Batch
from seqbatch.reader.contents import Contents
from seqbatch.reader.shard import OpenShard
from seqbatch.storage import Location
from seqbatch.storage.remote import RemoteFile, RemotePath

_KEPT_TABLES = 1 << 10


def remote_shard_opener(contents: Contents) -> Callable[[int], FetchedShard]:
    """Gives shards by number, to any thread. A forked process gets its own, with new sockets."""

    @lru_cache(_KEPT_TABLES)
    def shard_of(process: int, number: int) -> FetchedShard:
        return FetchedShard(contents, number, contents.batch_schema)

    return lambda number: shard_of(os.getpid(), number).opened()


class FetchedShard(OpenShard):
    def __init__(self, contents: Contents, number: int, schema: Schema) -> None:
        super().__init__(contents, number, schema)
        self._files: dict[str, RemoteFile] = {}
        self._lock = Lock()
        self._is_open = False
        self._unchanged_at_ns = 0

        # Aligned columns store the same lengths, so only the first column's are fetched.
        numbers = {array.key: number for number, array in enumerate(schema.arrays)}
        self._fetched_as = list(numbers.values())
        for group in schema.padded_groups:
            first = numbers[lengths_key(group[0].name)]
            for column in group:
                self._fetched_as[numbers[lengths_key(column.name)]] = first

    def opened(self) -> FetchedShard:
        """The first thread to ask fetches the table."""
        with self._lock:
            if not self._is_open:
                member = self.layout.members[0]
                found = self._read(member.data_offset, member.data_bytes)
                self.table = np.frombuffer(found, member.dtype).reshape(member.shape)
                self.check_table(self.table)
                self._is_open = True
        return self

    def _read(self, offset: int, size: int) -> bytes:
        def read(place: Location) -> bytes:
            assert isinstance(place, RemotePath)
            if place.name not in self._files:
                file = RemoteFile(place)
                self.check_size(file.size_bytes)
                self._files[place.name] = file
            return self._files[place.name].read(offset, size)

        with explaining_os_errors(f"read {self.place}"):
            found = self.contents.reach(self.record.name, read)
        if len(found) != size:
            raise self.damaged("it was cut short or replaced while it was read")
        return found

    def check_unchanged(self) -> None:
        """The directory holds every checksum, so what was fetched before it is from this shard.

        One request serves all the threads that were waiting when it began.
        """
        asked_at_ns = time.monotonic_ns()
        with self._lock:
            if self._unchanged_at_ns > asked_at_ns:
                return
            began_at_ns = time.monotonic_ns()
            offset = self.layout.directory_offset
            directory = self._read(offset, self.layout.bytes - offset)
            if self.layout.recorded_crcs(directory) != list(self.record.crc32):
                raise self.damaged(
                    "it is not the shard in the manifest: it was replaced or damaged"
                )
            self._unchanged_at_ns = began_at_ns

    def batch(self, number: int) -> Batch:
        entries = self.entries(np.array([number]))[0].tolist()
        wanted = sorted(set(self._fetched_as))
        with ThreadPoolExecutor(len(wanted)) as pool:
            fetches = {array: pool.submit(self._fetch, array, *entries[array]) for array in wanted}
        members = [fetches[array].result() for array in self._fetched_as]
        self.check_unchanged()
        return self.cut([(0, first, second) for _, first, second in entries], members, number)

    def _fetch(self, array: int, start: int, first: int, second: int) -> Array:
        """The items of one array, from its entry in the table."""
        member = self.layout.members[array + 1]
        itemsize = self.schema.arrays[array].itemsize
        items = first * abs(second) * prod(self.schema.arrays[array].frame)
        if not items:
            return np.frombuffer(b"", member.dtype)
        found = self._read(member.data_offset + start * itemsize, items * itemsize)
        return np.frombuffer(found, member.dtype)
