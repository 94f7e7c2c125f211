"""Spill files: rows grouped by destination, so that each destination reads one contiguous slice of a file.

A slice is a run of blocks. A block is its arrays' lengths as int64, then their bytes; their types follow from
the schema. The files last only as long as the run.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqbatch.format.schema import Schema
from seqbatch.ragged import Array, as_bytes, spans
from seqbatch.rows import Ragged, Rows, held_dtype

POSITION = "\0position"
"""The key, in `Rows.fixed`, of each row's place in the stored order."""

_BLOCK_BYTES = 1 << 21


class Slice(NamedTuple):
    path: str
    start: int
    stop: int


class SpillFile(NamedTuple):
    path: str
    offsets: Array
    """Of each destination's slice."""


def write_spill(rows: Rows, starts: Array, stops: Array, folder: Path) -> SpillFile:
    """Destination d gets the rows whose position is in `starts[d], stops[d]`; other rows are left out."""
    positions = rows.fixed[POSITION][:, 0]
    order = positions.argsort()
    firsts, lasts = (positions[order].searchsorted(bounds).tolist() for bounds in (starts, stops))
    block_rows = max(1, _BLOCK_BYTES * rows.num_rows // rows.held_bytes)
    path, offsets = folder / f"{os.urandom(8).hex()}.spill", [0]  # A task may run twice, even at once.
    with path.open("xb") as file:
        for first, last in zip(firsts, lasts, strict=True):
            for span in spans(last - first, block_rows):
                arrays = _arrays(rows.take(order[first:last][span]))
                file.write(as_bytes(np.array([len(array) for array in arrays], np.int64)))
                file.writelines(map(as_bytes, arrays))
            offsets.append(file.tell())
    return SpillFile(str(path), np.array(offsets))


def slices_for(destination: int, files: Iterable[SpillFile]) -> list[Slice]:
    slices = (Slice(file.path, *file.offsets[destination : destination + 2].tolist()) for file in files)
    return [each for each in slices if each.stop > each.start]


def read_spill(slices: Sequence[Slice], schema: Schema) -> Iterator[Rows]:
    """The slices' rows, a block at a time."""

    def read(dtype: np.dtype, *shape: int) -> Array:
        array = np.empty(shape, dtype)
        if file.readinto(as_bytes(array)) != array.nbytes:
            raise OSError(f"the spill file {path} was cut short")
        return array

    fixed = [column for column in schema.columns if not column.ragged]
    arrays = len(schema.groups) + len(schema.columns) + 1
    for path, start, stop in slices:
        with open(path, "rb") as file:
            file.seek(start)
            while file.tell() < stop:
                sizes = iter(read(np.dtype(np.int64), arrays).tolist())
                lengths = [read(np.dtype(np.int32), next(sizes)) for _ in schema.groups]
                values = [
                    {c.name: read(held_dtype(schema, c), next(sizes), c.frame_items) for c in columns}
                    for columns in (*schema.groups, fixed)
                ]
                positions = read(np.dtype(np.int32), next(sizes), 1)
                yield Rows(tuple(map(Ragged.packed, values, lengths)), values[-1] | {POSITION: positions})


def _arrays(rows: Rows) -> list[Array]:
    """In the schema's order, with the positions last."""
    lengths = [group.lengths.astype(np.int32, copy=False) for group in rows.groups]
    return [*lengths, *(values for group in rows.groups for values in group.values.values()), *rows.fixed.values()]
