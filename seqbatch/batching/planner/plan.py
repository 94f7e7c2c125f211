"""What the planner gives: which rows each batch holds, and the shape that they are padded to."""

from typing import NamedTuple

import numpy as np

from seqbatch.base.copying import copy_runs, take_runs
from seqbatch.base.ragged import CACHED_ROWS, Array, bounded_ranges, offsets_of, slices


class BatchShapes(NamedTuple):
    counts: Array
    """The real rows in each batch."""
    heights: Array
    """B: the lines in each batch, filler included."""
    widths: Array
    """T, as (groups of aligned columns, batches)."""
    line_heads: Array | None
    """For filled lines: whether each row, in batch order, is the first of its line."""

    def cut(self, start: int, stop: int, row_offsets: Array) -> BatchShapes:
        """Batches `start` to `stop`. `row_offsets` is `offsets_of(counts)`."""
        heads = self.line_heads
        if heads is not None:
            heads = heads[row_offsets[start] : row_offsets[stop]]
        batches = slice(start, stop)
        return BatchShapes(
            self.counts[batches], self.heights[batches], self.widths[:, batches], heads
        )


class Plan(NamedTuple):
    order: Array
    """The rows, batch after batch."""
    batches: BatchShapes

    def sums(self, numbers: Array) -> Array:
        """From a number for each row to their sum for each batch."""
        return reduce_batches(np.add, numbers, self.order, offsets_of(self.batches.counts))

    def batches_without(self, marks: Array) -> int:
        """How many batches have no row that is marked. A batch's first row usually settles it."""
        counts = self.batches.counts
        starts = offsets_of(counts)[:-1]
        unsure = np.flatnonzero(~marks[self.order[starts]])
        rows = take_runs(self.order, starts[unsure], counts[unsure])
        marked = reduce_batches(np.add, marks, rows, offsets_of(counts[unsure]))
        return int(np.count_nonzero(marked == 0))

    def reordered(self, batch_order: Array) -> Plan:
        """The same batches, with batch `batch_order[i]` in place i."""
        old = self.batches
        counts = old.counts[batch_order]
        starts = offsets_of(old.counts)[batch_order]
        places = offsets_of(counts)

        def moved(by_row: Array) -> Array:
            out = np.empty_like(by_row)
            for start, stop in bounded_ranges(counts, 16 * CACHED_ROWS):
                block = slice(start, stop)
                copy_runs(out, places[block], by_row, starts[block], counts[block])
            return out

        heads = None if old.line_heads is None else moved(old.line_heads)
        shapes = BatchShapes(counts, old.heights[batch_order], old.widths[:, batch_order], heads)
        return Plan(moved(self.order), shapes)


def reduce_batches(operation: np.ufunc, numbers: Array, order: Array, offsets: Array) -> Array:
    """`operation.reduceat(numbers[order], offsets[:-1])` as int64, a few batches at a time.

    So it needs no memory for each row. No batch may be empty.
    """
    result = np.empty(len(offsets) - 1, np.int64)
    for start, stop in bounded_ranges(np.diff(offsets), CACHED_ROWS):
        rows = order[offsets[start] : offsets[stop]]
        if stop - start == 1:  # This batch may be of any size.
            partial = [
                int(operation.reduce(numbers.take(rows[each]))) for each in slices(len(rows))
            ]
            result[start] = operation.reduce(partial)
        else:
            firsts = offsets[start:stop] - offsets[start]
            result[start:stop] = operation.reduceat(numbers.take(rows), firsts, dtype=np.int64)
    return result
