"""The three ways in which a building task gets its rows from the store.

    MemoryFeed   all the rows are in this process's memory, and are copied straight from there
    FileFeed     the rows are large, and each is read from its file straight into its batch
    SortedFeed   the rows are small, so they were sorted by destination, and are loaded in bulk

`supply.py` chooses one. The kernel cannot tell them apart.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from seqbatch.base.ragged import Array, as_bytes
from seqbatch.batching.device import Device
from seqbatch.batching.runs import ArrayRuns, BlockRows, MixedRuns, Runs
from seqbatch.writer.store.chunks import POSITION, TYPES, Chunks
from seqbatch.writer.store.files import Store, StoreFiles
from seqbatch.writer.store.index import Addresses, Located, RowIndex


class Feed(Protocol):
    def blocks(self, ranges: Sequence[slice], device: Device) -> Generator[BlockRows]:
        """The task's rows in each range, counted in the order in which its batches hold them."""


class MemoryFeed(NamedTuple):
    contents: Array
    """The bytes of the store, on the device."""
    row_index: RowIndex
    rows: Array

    def blocks(self, ranges: Sequence[slice], device: Device) -> Generator[BlockRows]:
        def runs_at(addresses: Addresses, dtype: np.dtype, rows: Array | slice) -> Runs:
            return ArrayRuns(self.contents.view(dtype), addresses.starts[rows], device)

        for rows in ranges:
            yield _block_rows(self.row_index.locate(self.rows[rows]), runs_at, device)


class FileFeed(NamedTuple):
    store: Store
    located: Located
    files: Array
    """The file of each row."""

    def blocks(self, ranges: Sequence[slice], device: Device) -> Generator[BlockRows]:
        def runs_at(
            files: Array, addresses: Addresses, dtype: np.dtype, rows: Array | slice
        ) -> Runs:
            return _FileRuns(dtype, store_files, files[rows], addresses.starts[rows])

        with closing(StoreFiles(self.store)) as store_files:
            for rows in ranges:
                runs_in_files = partial(runs_at, self.files[rows])
                yield _block_rows(self.located.cut(rows), runs_in_files, device)


class SortedFeed(NamedTuple):
    store: Store
    chunks: Chunks

    def blocks(self, ranges: Sequence[slice], device: Device) -> Generator[BlockRows]:
        with closing(StoreFiles(self.store)) as files:
            loaded = files.load(self.chunks)
        if loaded.num_rows != ranges[-1].stop:
            raise OSError("the temporary files hold other rows than were planned")
        # The rows hold every position of one range, so this orders them without a sort.
        positions = loaded.fixed[POSITION][:, 0]
        order = np.empty(len(positions), np.intp)
        order[positions - positions.min()] = np.arange(len(positions))

        layout = self.chunks.layout
        fields = [field for field in layout.fields[layout.groups :] if field.name != POSITION]
        values = {
            field.name: device.upload(loaded.values(field.name).reshape(-1)) for field in fields
        }
        for block in ranges:
            rows = order[block]
            firsts = [group.starts.take(rows) for group in loaded.groups]
            lengths = [group.lengths.take(rows).astype(np.int64) for group in loaded.groups]
            columns: dict[str, Runs] = {}
            for field in fields:
                entries = rows if field.group is None else firsts[field.group]
                columns[field.name] = ArrayRuns(values[field.name], entries * field.items, device)
            yield BlockRows(lengths, columns)


class _FileRuns(NamedTuple):
    dtype: np.dtype
    store_files: StoreFiles
    files: Array
    starts: Array

    def copy_to(self, out: Array, places: Array, sizes: Array) -> None:
        out_bytes = as_bytes(out)
        runs = np.stack([self.starts, places, sizes], axis=1) * self.dtype.itemsize
        for file, (offset, place, size) in zip(self.files, runs.tolist(), strict=True):
            self.store_files.read_into(out_bytes[place : place + size], file, offset)


def _block_rows(
    located: Located, runs_at: Callable[[Addresses, np.dtype, Array | slice], Runs], device: Device
) -> BlockRows:
    """`runs_at` gives the runs of those rows of a column that are held in one type."""
    columns = {}
    for name, addresses in located.columns.items():
        if addresses.types is None:
            columns[name] = runs_at(addresses, addresses.dtype, slice(None))
            continue
        sources = []
        for code in np.flatnonzero(np.bincount(addresses.types)):
            rows = np.flatnonzero(addresses.types == code)
            sources.append((rows, runs_at(addresses, TYPES[code], rows)))
        columns[name] = MixedRuns(addresses.dtype, sources, device)
    return BlockRows(located.lengths, columns)
