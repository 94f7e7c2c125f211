"""How many rows have each length. Batches and lines follow from this, far faster than from rows.

Lengths 3, 1, 3, 3, 2 give `lengths` 1, 2, 3 and `counts` 1, 1, 3. Each distinct length is a bin.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from seqbatch.base.ragged import CACHED_ROWS, Array, divide_up, offsets_of, round_up, slices


class Histogram(NamedTuple):
    lengths: Array
    """Distinct and ascending."""
    counts: Array

    @classmethod
    def of(cls, lengths: Array) -> Self:
        bins = int(lengths.max(initial=0)) + 1
        if bins > len(lengths):  # A few long rows: a count for each length would be mostly zeros.
            distinct, counts = np.unique(lengths, return_counts=True)
            return cls(distinct.astype(np.int64), counts)
        counts = np.zeros(bins, np.int64)
        for rows in slices(len(lengths), max(bins, CACHED_ROWS)):
            counts += np.bincount(lengths[rows], minlength=bins)
        distinct = np.flatnonzero(counts)
        return cls(distinct, counts[distinct])

    @classmethod
    def summed(cls, lengths: Array, counts: Array) -> Self:
        """From lengths that may repeat, in any order."""
        distinct, places = np.unique(lengths, return_inverse=True)
        total = np.zeros(len(distinct), np.int64)
        np.add.at(total, places, counts)
        return cls(distinct, total)

    @classmethod
    def joined(cls, several: Sequence[Histogram]) -> Self:
        none = np.empty(0, np.int64)
        lengths = np.concatenate([none, *(each.lengths for each in several)])
        counts = np.concatenate([none, *(each.counts for each in several)])
        return cls.summed(lengths, counts)

    def rounded(self, multiple: int) -> Self:
        return self.summed(round_up(self.lengths, multiple), self.counts)

    @property
    def offsets(self) -> Array:
        """Where each length starts among the sorted rows."""
        return offsets_of(self.counts)

    def length_at(self, places: Array) -> Array:
        """The length of the rows at those places among the sorted rows."""
        return self.lengths[self.offsets.searchsorted(places, "right") - 1]

    def percentile(self, percent: int) -> int:
        """The least length that so many of the rows do not pass."""
        return int(self.length_at(np.array(divide_up(self.rows * percent, 100) - 1)))

    @property
    def rows(self) -> int:
        return int(self.counts.sum())

    @property
    def elements(self) -> int:
        return int(self.lengths @ self.counts)
