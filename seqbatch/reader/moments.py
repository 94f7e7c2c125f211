"""The mean and standard deviation of a column's frames, without padding, in one pass.

A sum of squares would lose a small spread around a large mean. So a few frames at a time give their
own mean and squared deviations, which join the running ones by Chan's formula:

    values   count   mean   squared deviations
    1 3      2       2      2
    8        1       8      0
    both     3       4      2 + 0 + (8 - 2)^2 x 2 x 1 / 3 = 26
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, slices
from seqbatch.errors import UsageError, did_you_mean, listed
from seqbatch.format.schema import NUMBER_TYPES, ROW, Column, Schema
from seqbatch.reader.batch import Batch

_ITEMS_AT_ONCE = 1 << 17


class _Moments(NamedTuple):
    """Each has an entry for every item of a frame."""

    counts: Array
    means: Array
    squares: Array
    """The sums of the squared deviations from the means."""

    @classmethod
    def of(cls, frames: Array) -> _Moments:
        """Of the finite values in float64 (frames, items)."""
        finite = np.isfinite(frames)
        counts = finite.sum(axis=0)
        means = np.where(finite, frames, 0).sum(axis=0) / counts.clip(1)
        deviations = np.where(finite, frames - means, 0)
        return cls(counts, means, np.einsum("ij,ij->j", deviations, deviations))

    def joined(self, other: _Moments) -> _Moments:
        counts = self.counts + other.counts
        other_share = other.counts / counts.clip(1)
        gap = other.means - self.means
        squares = self.squares + other.squares + self.counts * other_share * gap * gap
        return _Moments(counts, self.means + gap * other_share, squares)


def mean_and_std(batches: Iterable[Batch], schema: Schema, name: str) -> tuple[Array, Array]:
    """Two float64 arrays in the shape of a frame. An item that is never finite gets NaN in both."""
    names = [column.name for column in schema.columns if column.dtype in NUMBER_TYPES]
    if name not in names:
        raise UsageError(
            f"{name!r} is not a column of numbers.{did_you_mean(name, names)} Use {listed(names)}."
        )
    column = schema.by_name[name]

    total = _Moments.of(np.empty((0, column.frame_items)))
    for batch in batches:
        for frames in _real_frames(batch, column):
            total = total.joined(_Moments.of(frames))

    means = np.where(total.counts > 0, total.means, np.nan)
    deviations = np.where(total.counts > 0, np.sqrt(total.squares / total.counts.clip(1)), np.nan)
    return means.reshape(column.frame), deviations.reshape(column.frame)


def _real_frames(batch: Batch, column: Column) -> Iterator[Array]:
    """As float64 (frames, items), a few at a time, however large the batch is.

    What no loss counts of a target comes as NaN.
    """
    is_real = batch.mask(column.name) if column.sequence else batch[ROW] >= 0
    is_real = is_real.reshape(-1)
    frames = batch[column.name].reshape(-1, column.frame_items)
    is_labelled = None
    if column.name == batch.schema.target:
        is_labelled = batch.labelled().reshape(frames.shape)
    for some in slices(len(frames), max(_ITEMS_AT_ONCE // column.frame_items, 1)):
        real = frames[some][is_real[some]]
        if column.dtype == "bfloat16":  # Its bits are the upper half of a float32's.
            real = (real.astype(np.uint32) << 16).view(np.float32)
        real = real.astype(np.float64)
        if is_labelled is not None:
            real[~is_labelled[some][is_real[some]]] = np.nan
        yield real
