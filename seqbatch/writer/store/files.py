"""Writing chunks to the store and reading them back, wherever they lie."""

import errno
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, as_bytes, offsets_of, round_up
from seqbatch.batching.rows import Rows
from seqbatch.errors import SeqbatchError
from seqbatch.execution.resources import usable_files
from seqbatch.execution.workers import Reach, Workers
from seqbatch.format.shard import ALIGNMENT
from seqbatch.storage import LocalPath
from seqbatch.storage.local import write_at
from seqbatch.writer.store.chunks import TYPES, Chunks, Layout
from seqbatch.writer.store.memory import PRIVATE, Memory, Place, PrivateMemory, SharedMemory

_SUFFIX = ".rows"
_MOST_OPEN_FILES = 128


class Store(NamedTuple):
    """What a task needs in order to reach the store."""

    folder: Path
    memory: Memory | None
    tasks_a_process: int
    """The most that one process may run at once. They share its limit on open files."""
    is_memory_full: bool = False
    """Whether new chunks must go to files, even if there seems to be room."""

    @property
    def held_bytes(self) -> int:
        """The memory that is set aside for it."""
        return self.memory.most_bytes if self.memory else 0

    @property
    def used_memory_bytes(self) -> int:
        return self.memory.used_bytes if self.memory else 0


@contextmanager
def new_store(folder: Path, workers: Workers) -> Iterator[Store]:
    """An empty store that all these workers can reach. After a failure, its files stay."""
    memory: Memory | None = None
    if workers.reach is Reach.PROCESS:
        memory = PrivateMemory(workers.share.store_bytes)
    elif workers.reach is Reach.MACHINE and SharedMemory.is_available():
        memory = SharedMemory(workers.share.store_bytes, workers.slots)
    tasks_a_process = 1 if workers.reach is Reach.MACHINE else workers.share.workers
    try:
        yield Store(folder, memory, tasks_a_process)
    finally:
        if memory:
            memory.close()
    with ThreadPoolExecutor(workers.share.workers) as pool:  # One thread frees only 10 GB a second.
        pool.map(os.unlink, folder.glob(f"*{_SUFFIX}"))


def is_on_disk(file: str) -> bool:
    return file.endswith(_SUFFIX)


class StoreFiles:
    """One task's use of the store. Other tasks may read what it wrote once it is closed."""

    def __init__(self, store: Store) -> None:
        self._memory = store.memory
        self._is_memory_full = store.is_memory_full
        self._descriptors: dict[str, int] = {}
        self._most_open_files = min(_MOST_OPEN_FILES, usable_files(store.tasks_a_process))
        # A task may run twice, even at once, so its file has a name that no other can have.
        self._own_file = str(store.folder / f"{os.urandom(8).hex()}{_SUFFIX}")
        self._own_bytes = 0

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def write(self, rows: Rows, layout: Layout, types: Sequence[np.dtype] | None = None) -> Chunks:
        """Adds one chunk of rows that lie end to end. `types`, by field, must hold their values."""
        arrays = layout.arrays_of(rows)
        types = types or [array.dtype for array in arrays]
        sizes = [array.size * dtype.itemsize for array, dtype in zip(arrays, types, strict=True)]
        offsets = offsets_of(round_up(np.array(sizes), ALIGNMENT))
        place = self._reserve(int(offsets[-1]))
        offsets = offsets[:-1] + place.offset

        for array, dtype, offset in zip(arrays, types, offsets.tolist(), strict=True):
            if place.file == PRIVATE:
                held = self._private(offset, array.size * dtype.itemsize).view(dtype)
                held[:] = array.reshape(-1)
            else:
                self._write_at(place.file, offset, as_bytes(np.ascontiguousarray(array, dtype)))

        return Chunks(
            layout,
            files=np.array([place.file], object),
            rows=np.array([rows.num_rows]),
            elements=np.array([[group.lengths.sum(dtype=np.int64) for group in rows.groups]]),
            offsets=np.array([offsets]),
            types=np.array([[TYPES.index(dtype) for dtype in types]], np.uint8),
        )

    def load(self, chunks: Chunks) -> Rows:
        """The chunks' rows, end to end, each field in the narrowest type that holds it."""
        types = chunks.common_types()
        items = chunks.items()
        arrays = [np.empty(size, dtype) for size, dtype in zip(items.sum(0), types, strict=True)]
        places = items.cumsum(axis=0) - items
        entries = np.stack([chunks.offsets, chunks.types, places, items], axis=-1).tolist()
        for file, fields in zip(chunks.files, entries, strict=True):
            for array, (offset, code, place, size) in zip(arrays, fields, strict=True):
                destination = array[place : place + size]
                if TYPES[code] == array.dtype:
                    self.read_into(as_bytes(destination), file, offset)
                else:
                    narrow = np.empty(size, TYPES[code])
                    self.read_into(as_bytes(narrow), file, offset)
                    destination[:] = narrow
        return chunks.layout.rows_of(arrays)

    def read_into(self, out: memoryview, file: str, offset: int) -> None:
        """Fills `out` with the bytes from `offset` on."""
        if file == PRIVATE:
            out[:] = self._private(offset, len(out)).data
            return
        while out:  # One call may stop short, at 2 GiB.
            count = os.preadv(self._descriptor(file), [out], offset)
            if not count:
                raise OSError(f"the temporary file {file} was cut short")
            offset += count
            out = out[count:]

    def _reserve(self, size: int) -> Place:
        place = None
        if self._memory and not self._is_memory_full:
            place = self._memory.reserve(size)
        if place is None:
            place = Place(self._own_file, self._own_bytes)
            self._own_bytes += size
        return place

    def _write_at(self, file: str, offset: int, contents: memoryview) -> None:
        try:
            write_at(self._descriptor(file), offset, contents)
        except OSError as error:
            if not is_on_disk(file) or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            folder = LocalPath.named(Path(file).parent.parent)
            raise SeqbatchError(
                f"Cannot write the decoded rows to {folder}: {error.strerror}.\n"
                "Free some disk, choose another --temp-dir, or raise --memory."
            ) from error

    def _private(self, offset: int, size: int) -> Array:
        assert isinstance(self._memory, PrivateMemory)
        return self._memory.contents[offset : offset + size]

    def _descriptor(self, file: str) -> int:
        if file not in self._descriptors:
            if len(self._descriptors) == self._most_open_files:
                os.close(self._descriptors.popitem()[1])
            flags = os.O_RDWR | os.O_CREAT if file == self._own_file else os.O_RDWR
            self._descriptors[file] = os.open(file, flags, 0o666)
        return self._descriptors[file]
