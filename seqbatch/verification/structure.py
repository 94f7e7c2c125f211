"""What must hold in every batch, checked the obvious way: with masks.

The batches of a block are laid end to end, line after line, so that small ones cost few NumPy
calls. For a batch of 2 x 3 and one of 1 x 2, padded with 0:

    values    7 8 9  5 0 0 | 4 6
    lengths   3      1     | 2
    mask      T T T  T F F | T T

What lies outside the mask must be the pad value, and what lies inside it is the rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, offsets_of, ranks_within, run_sums
from seqbatch.batching.casts import pad_item, stored_number
from seqbatch.batching.rows import Ragged, Rows, stored_dtype
from seqbatch.format.kept_lists import to_bytes
from seqbatch.format.meanings import Meanings
from seqbatch.format.schema import (
    IGNORE,
    POSITION_IDS,
    ROW,
    SEGMENT_IDS,
    TARGET_INDEX,
    Column,
    Schema,
    is_integer,
    lengths_key,
)
from seqbatch.reader.batch import Batch


class Checked(NamedTuple):
    rows: Rows
    """The real ones, end to end, without their padding."""
    labels: int
    """How many of them a loss counts."""


def check_block(
    batches: Sequence[Batch], source_rows: int, allow_empty: bool, meanings: Meanings
) -> Checked:
    """A fault is a `ValueError` that names its batch."""
    block = _Block(batches, allow_empty)
    schema = block.schema
    block.check_row_shapes()
    in_range = (block.numbers >= -1) & (block.numbers < source_rows)
    block.require_all(in_range, block.counts, "a row number is out of range")

    groups = [block.sequences(columns) for columns in schema.padded_groups]
    groups += [block.strings(column) for column in schema.strings]
    fixed_columns = [column for column in schema.columns if not column.ragged]
    fixed = {column.name: block.frames(column)[block.real] for column in fixed_columns}
    rows = Rows(tuple(groups), fixed)

    target = schema.target_column
    if target is None:
        return Checked(rows, labels=0)
    if schema.num_classes:
        block.check_target_index(target, schema.num_classes)
    return Checked(rows, _count_labels(rows, target, schema, meanings))


def _count_labels(rows: Rows, target: Column, schema: Schema, meanings: Meanings) -> int:
    labels = rows.values(target.name)
    if schema.label_mask:
        return int(np.count_nonzero(rows.values(schema.label_mask))) * target.frame_items
    if meanings.floats_are_all_labels and not is_integer(target.dtype):
        return labels.size
    ignored = stored_number(IGNORE, target.dtype)
    if ignored is None:  # Its type cannot hold that.
        return labels.size
    return int(np.count_nonzero(labels != ignored))


class _Block:
    def __init__(self, batches: Sequence[Batch], allow_empty: bool) -> None:
        self._batches = batches
        self._allow_empty = allow_empty
        self.schema = batches[0].schema
        self.counts = np.array([batch[ROW].size for batch in batches])
        """The rows of each batch, filler included."""
        self.numbers = self._joined(ROW)
        self.real = self.numbers >= 0
        """For each row, whether it is not filler."""

    def require_each(self, holds: Array | Sequence[bool], problem: str) -> None:
        """`holds` has one entry for each batch."""
        if not np.all(holds):
            raise ValueError(f"in batch {self._batches[int(np.argmin(holds))].index}, {problem}")

    def require_all(self, holds: Array, sizes: Array, problem: str) -> None:
        """`holds` has `sizes` entries for each batch."""
        if not holds.all():
            self.require_each(run_sums(holds, offsets_of(sizes)) == sizes, problem)

    def _require_shapes(self, key: str, shapes: Sequence[tuple[int, ...]]) -> None:
        pairs = zip(self._batches, shapes, strict=True)
        fits = [batch[key].shape == shape for batch, shape in pairs]
        self.require_each(fits, f"{key!r} has the wrong shape")

    def _joined(self, key: str) -> Array:
        """The batches' items, flat and in their stored order."""
        return np.concatenate([batch[key].reshape(-1) for batch in self._batches])

    def _joined_lines(self, key: str) -> Array:
        """The items of a sequence array, flat and line after line."""
        arrays = [self.schema.by_line(batch[key]) for batch in self._batches]
        return np.concatenate([array.reshape(-1) for array in arrays])

    def frames(self, column: Column) -> Array:
        """(elements, items in a frame), padding and filler included."""
        items = self._joined_lines(column.name) if column.sequence else self._joined(column.name)
        return items.view(stored_dtype(column.dtype)).reshape(-1, column.frame_items)

    def check_row_shapes(self) -> None:
        """Each array that has an entry a row."""
        counts = self.counts.tolist()
        for column in self.schema.columns:
            if column.sequence:
                self._require_shapes(lengths_key(column.name), [(count,) for count in counts])
            elif column.dtype == "str":
                found = np.array([len(batch[column.name]) for batch in self._batches])
                self.require_each(found == self.counts, "strings are missing")
            else:
                self._require_shapes(column.name, [(count, *column.frame) for count in counts])

    def strings(self, column: Column) -> Ragged:
        """The real rows of a column of strings or kept lists, as they are stored."""
        texts = [to_bytes(each) for batch in self._batches for each in batch[column.name]]
        values = np.frombuffer(b"".join(texts), np.uint8).reshape(-1, 1)
        lengths = np.array([len(text) for text in texts])
        return Ragged.packed({column.name: values}, lengths).take(np.flatnonzero(self.real))

    def sequences(self, columns: tuple[Column, ...]) -> Ragged:
        """The real rows of columns that share their lengths."""
        heights, widths = self._checked_sizes(columns)
        lengths = self._checked_lengths(columns, widths)
        if self.schema.filled:
            mask = self._mask_of_filled_lines(lengths, heights, widths)
        else:
            problem = f"{columns[0].name!r} does not have a line for each row"
            self.require_each(heights == self.counts, problem)
            mask = _mask_of_lines(lengths, np.repeat(widths, self.counts), self.schema.left_padded)
        values = {column.name: self._unpadded(column, mask, heights * widths) for column in columns}
        return Ragged.packed(values, lengths[self.real])

    def _checked_sizes(self, columns: tuple[Column, ...]) -> tuple[Array, Array]:
        """Each batch's height and width, which all the columns must have."""
        shapes = [batch[columns[0].name].shape[:2] for batch in self._batches]
        problem = f"{columns[0].name!r} has the wrong shape"
        self.require_each([len(shape) == 2 for shape in shapes], problem)
        for column in columns:
            self._require_shapes(column.name, [shape + column.frame for shape in shapes])
        if self.schema.filled:
            self._require_shapes(POSITION_IDS, shapes)
            self._require_shapes(SEGMENT_IDS, shapes)
        dimensions = np.array(shapes)
        return self.schema.in_layout(dimensions[:, 0], dimensions[:, 1])

    def _checked_lengths(self, columns: tuple[Column, ...], widths: Array) -> Array:
        first, *others = columns
        lengths = self._joined(lengths_key(first.name)).astype(np.int64)
        for column in others:
            equal = self._joined(lengths_key(column.name)) == lengths
            self.require_all(equal, self.counts, "aligned columns differ in length")

        shortest = 0 if self._allow_empty or first.name != self.schema.inputs[0] else 1
        fits = (lengths >= shortest) & (lengths <= np.repeat(widths, self.counts))
        in_range = np.where(self.real, fits, lengths == 0)
        self.require_all(in_range, self.counts, "a length is out of range")
        return lengths

    def _mask_of_filled_lines(self, lengths: Array, heights: Array, widths: Array) -> Array:
        """True on real steps. The ids must spell out the rows' lengths, as these do 2 and 3:

        segment_ids    1 1 2 2 2 0
        position_ids   0 1 0 1 2 0
        """
        problem = "positions and segments do not match the lengths"
        segments = self._joined_lines(SEGMENT_IDS)
        positions = self._joined_lines(POSITION_IDS)
        mask = segments > 0
        sizes = heights * widths

        elements = run_sums(lengths, offsets_of(self.counts))
        self.require_each(run_sums(mask, offsets_of(sizes)) == elements, problem)
        self.require_all(positions[mask] == ranks_within(lengths), elements, problem)

        # Along a line, the segment rises by one where a row starts, and no row follows padding.
        line_starts = offsets_of(np.repeat(widths, heights))[:-1]
        previous = np.roll(segments, 1)
        previous[line_starts] = 0
        follows_a_row = previous > 0
        follows_a_row[line_starts] = True
        is_next = follows_a_row & (segments == previous + (positions == 0))
        self.require_all(np.where(mask, is_next, positions == 0), sizes, problem)
        return mask

    def _unpadded(self, column: Column, mask: Array, sizes: Array) -> Array:
        """The frames under `mask`. All others must be padding; `sizes` counts both, by batch."""
        pad = np.full(column.frame_items, pad_item(column), stored_dtype(column.dtype))
        # As raw bytes, a frame is one value to select, and a NaN equals itself.
        frames = self.frames(column).view((np.void, pad.nbytes))[:, 0]
        padding = frames[~mask]
        if padding.tobytes() != pad.tobytes() * len(padding):
            problem = f"the padding of {column.name!r} is not its pad value"
            self.require_all(mask | (frames == pad.view(frames.dtype)), sizes, problem)
        real: Array = frames[mask]
        return real.view(pad.dtype).reshape(-1, column.frame_items)

    def check_target_index(self, target: Column, classes: int) -> None:
        """Each label that counts must be there, as its position in the batch x classes + itself."""
        labels = self._joined(target.name)
        counted = labels != IGNORE
        if target.pad_value != IGNORE:  # Then padding looks like a label.
            counted &= np.repeat(self._real_steps(target), target.frame_items)
        positions = np.flatnonzero(counted)
        labels = labels[positions]

        offsets = offsets_of(np.array([batch[target.name].size for batch in self._batches]))
        label_counts = np.diff(positions.searchsorted(offsets))
        in_range = (labels >= 0) & (labels < classes)
        self.require_all(in_range, label_counts, "a label is out of range")
        self._require_shapes(TARGET_INDEX, [(count,) for count in label_counts.tolist()])

        positions_in_batch = positions - np.repeat(offsets[:-1], label_counts)
        expected = positions_in_batch * classes + labels.astype(np.int64)
        is_right = self._joined(TARGET_INDEX) == expected
        self.require_all(is_right, label_counts, "the target index is wrong")

    def _real_steps(self, column: Column) -> Array:
        """For each of a column's frames, in stored order: whether it is not padding or filler."""
        if not column.sequence:
            return self.real
        return np.concatenate([batch.mask(column.name).reshape(-1) for batch in self._batches])


def _mask_of_lines(lengths: Array, widths: Array, left_padded: bool) -> Array:
    """True on real steps, for lines that hold one row each and lie end to end."""
    steps = np.stack([lengths, widths - lengths], axis=1)
    is_real = np.tile([True, False], (len(lengths), 1))
    if left_padded:
        steps = steps[:, ::-1]
        is_real = is_real[:, ::-1]
    return np.repeat(is_real.reshape(-1), steps.reshape(-1))
