"""Where each row of some stored batches lies in the mapped shards."""

from collections.abc import Sequence

import numpy as np

from seqbatch.base.copying import take_runs
from seqbatch.base.ragged import Array, offsets_of, ranks_within, run_sums
from seqbatch.batching.dealing import WindowRows
from seqbatch.errors import PackError
from seqbatch.format.manifest import REPACK
from seqbatch.format.schema import ROW, SEGMENT_IDS, Column, lengths_key
from seqbatch.reader.mapped import MappedShard
from seqbatch.reader.source import StoredPack


class StoredRows:
    """The real rows of some batches of a local pack, numbered batch after batch.

    Only their lengths are read. No shard is kept open, as a window may lie in thousands.
    """

    def __init__(self, pack: StoredPack, numbers: Sequence[int]) -> None:
        """`numbers` are those of the batches, ascending."""
        self._pack = pack
        self.numbers = np.array(numbers)
        batch_offsets = np.array(pack.contents.batch_offsets)
        self.shards = batch_offsets.searchsorted(self.numbers, "right") - 1
        """Of each batch."""
        self._by_shard = equal_runs(self.shards)
        self.distinct_shards = [shard for shard, _ in self._by_shard]
        self.shard_places = np.searchsorted(self.distinct_shards, self.shards).astype(np.uint16)
        """Of each batch's shard among the distinct ones."""
        self.schema = self._shard(int(self.shards[0])).schema
        self._arrays = {array.key: number for number, array in enumerate(self.schema.arrays)}

        in_shard = self.numbers - batch_offsets[self.shards]
        tables = [self._shard(shard).entries(in_shard[each]) for shard, each in self._by_shard]
        self._table = np.concatenate(tables)
        shapes = self._table[:, [self._arrays[each[0].name] for each in self.schema.padded_groups]]
        heights, widths = self.schema.in_layout(shapes[:, :, 1].T, shapes[:, :, 2].T)
        self.heights: Array = heights[0]
        self.widths: Array = widths

        self.counts = self._real_rows()
        self.row_offsets = offsets_of(self.counts)
        self.batches = np.repeat(np.arange(len(numbers)), self.counts)
        """Of each row."""
        self.lengths = [
            self._first_items(lengths_key(group[0].name), self.counts)
            for group in self.schema.groups
        ]
        self.line_counts = self._rows_a_line() if self.schema.filled else None
        if not self._all_fit():
            raise self.damaged("the lengths of some rows do not fit their batch")
        self._string_offsets = [offsets_of(each) for each in self.lengths[len(self.widths) :]]
        self.line_heads = None
        if self.line_counts is not None:
            self.line_heads = ranks_within(self.line_counts) == 0
            self._find_places_on_lines(self.line_counts)

    def for_dealing(self) -> WindowRows:
        line_counts = self.line_counts
        if line_counts is not None:
            line_counts = line_counts[line_counts > 0]
        return WindowRows(self.lengths[: len(self.widths)], self.counts, self.widths, line_counts)

    def _shard(self, number: int) -> MappedShard:
        shard = self._pack.shard(number)
        assert isinstance(shard, MappedShard)
        return shard

    def member(self, shard: int, key: str) -> Array:
        """One array of all the shard's batches."""
        return self._shard(shard).member(self._arrays[key])

    def batch_starts(self, key: str) -> Array:
        """Where each batch starts in its shard's member, in items."""
        starts: Array = self._table[:, self._arrays[key], 0]
        return starts

    def most_items(self, column: Column) -> int:
        """Of that column, in any batch."""
        _, first, second = self._table[:, self._arrays[column.name]].T
        return int((first * abs(second)).max()) * column.frame_items

    def _first_items(self, key: str, counts: Array) -> Array:
        """That many items of an array of each batch, end to end."""
        starts = self.batch_starts(key)
        taken = [
            take_runs(self.member(shard, key), starts[each], counts[each])
            for shard, each in self._by_shard
        ]
        return np.concatenate(taken)

    def _real_rows(self) -> Array:
        """In each batch. Filler comes last, so the last row shows whether a batch has any."""
        counts: Array = self._table[:, self._arrays[ROW], 1].copy()
        starts = self.batch_starts(ROW)
        for shard, each in self._by_shard:
            rows = self.member(shard, ROW)
            has_filler = rows[starts[each] + counts[each] - 1] < 0
            padded = each.start + np.flatnonzero(has_filler)
            is_real = take_runs(rows, starts[padded], counts[padded]) >= 0
            counts[padded] = run_sums(is_real, offsets_of(counts[padded]))
        return counts

    def _rows_a_line(self) -> Array:
        """For each line of each batch, filler too. A line's greatest segment id counts its rows."""
        counts = []
        starts = self.batch_starts(SEGMENT_IDS)
        for batch, shard in enumerate(self.shards.tolist()):
            shape = self.schema.in_layout(self.heights[batch], self.widths[0, batch])
            ids = self.member(shard, SEGMENT_IDS)[starts[batch] :][: shape[0] * shape[1]]
            counts.append(self.schema.by_line(ids.reshape(shape)).max(axis=1))
        return np.concatenate(counts).astype(np.int64)

    def _all_fit(self) -> bool:
        """Whether every row lies inside its batch. Otherwise a copy would read other memory."""
        for group, columns in enumerate(self.schema.padded_groups):
            shape = np.transpose(self.schema.in_layout(self.heights, self.widths[group]))
            if any(
                (self._table[:, self._arrays[each.name], 1:] != shape).any() for each in columns
            ):
                return False
        for column in self.schema.columns:
            entries = self._table[:, self._arrays[column.name]]
            if not column.ragged and (entries[:, 1] * abs(entries[:, 2]) < self.counts).any():
                return False
        if self.counts.min() < 1 or min(lengths.min() for lengths in self.lengths) < 0:
            return False
        for group, widths in enumerate(self.widths):
            longest = np.maximum.reduceat(self.lengths[group], self.row_offsets[:-1])
            if (longest > widths).any():
                return False
        for group, column in enumerate(self.schema.strings, len(self.widths)):
            text_bytes = self._table[:, self._arrays[column.name], 1]
            if (run_sums(self.lengths[group], self.row_offsets) != text_bytes).any():
                return False
        if self.line_counts is not None:
            rows = run_sums(self.line_counts, offsets_of(self.heights))
            if self.line_counts.min() < 0 or (rows != self.counts).any():
                return False
            if run_sums(self.lengths[0], offsets_of(self.line_counts)).max() > self.widths.min():
                return False
        return True

    def damaged(self, problem: str) -> PackError:
        return PackError(f"{self._pack.contents.folder}: {problem}. {REPACK}")

    def _find_places_on_lines(self, line_counts: Array) -> None:
        offsets = offsets_of(self.lengths[0])
        line_starts = offsets[offsets_of(line_counts)[:-1]]
        self._lines = np.repeat(ranks_within(self.heights), line_counts)
        self._steps_before = offsets[:-1] - np.repeat(line_starts, line_counts)

    def first_elements(self, group: int, rows: Array, batches: Array, ranks: Array) -> Array:
        """Where those rows start in their batches' arrays of a group, in elements or bytes.

        `batches` has the batch of each, and `ranks` its number there.
        """
        if group >= len(self.widths):
            offsets = self._string_offsets[group - len(self.widths)]
            before: Array = offsets[rows] - offsets[rows - ranks]
            return before
        lines = ranks
        steps: Array | int = 0
        if self.schema.filled:
            lines = self._lines[rows]
            steps = self._steps_before[rows]
        elif self.schema.left_padded:
            steps = self.widths[group].take(batches) - self.lengths[group].take(rows)
        if self.schema.time_major:
            return np.asarray(steps * self.heights.take(batches) + lines)
        return np.asarray(lines * self.widths[group].take(batches) + steps)


def equal_runs(values: Array) -> list[tuple[int, slice]]:
    """Each value of a sorted array, with where it lies."""
    starts = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist()]
    stops = [*starts[1:], len(values)]
    return [
        (int(values[start]), slice(start, stop)) for start, stop in zip(starts, stops, strict=True)
    ]
