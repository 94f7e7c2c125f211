"""Arithmetic on runs: consecutive items in a flat array, each run given by its start and length.

Three rows laid end to end are three runs:

    values   [7, 1, 2, 3, 4, 4]
    lengths  [1, 3, 2]        n entries
    offsets  [0, 1, 4, 6]     n + 1 entries: run i is values[offsets[i] : offsets[i + 1]]
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CACHED_ROWS = 1 << 16
"""Per-row arrays are worked on this many rows at a time, so that temporaries stay in the cache."""


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def divide_up[Numbers: (int, Array)](numbers: Numbers, divisor: int | Numbers) -> Numbers:
    """The quotient, rounded up. An array must be of a signed type."""
    return -(-numbers // divisor)


def round_up[Numbers: (int, Array)](lengths: Numbers, multiple: int) -> Numbers:
    """The smallest multiple that holds each length; 0 stays 0."""
    rounded: Numbers = (lengths + (multiple - 1)) // multiple * multiple
    return rounded


def ranks_within(lengths: Array) -> Array:
    """0, 1, ... within each run: lengths 2, 3 give 0, 1, 0, 1, 2."""
    offsets = offsets_of(lengths)
    ranks: Array = np.arange(offsets[-1])
    ranks -= np.repeat(offsets[:-1], lengths)
    return ranks


def run_sums(values: Array, offsets: Array) -> Array:
    """The sum of each run, as int64; an empty run gives 0."""
    return np.diff(offsets_of(values)[offsets])


def narrowed(counts: Array) -> Array:
    """Counts in the smallest type that holds them. Widen them before any arithmetic."""
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))


def slices(count: int, step: int = CACHED_ROWS) -> Iterator[slice]:
    """Slices of at most `step` entries that cover `count` of them."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def bounded_ranges(sizes: Array, most: int) -> list[tuple[int, int]]:
    """Consecutive ranges that cover `sizes`. Each sums to at most `most`, or holds one entry.

    Sizes 2, 1, 9, 3 with `most` 4 give (0, 2), (2, 3), (3, 4).
    """
    offsets = offsets_of(sizes)
    cuts = [0]
    while cuts[-1] < len(sizes):
        start = cuts[-1]
        stop = int(offsets.searchsorted(int(offsets[start]) + most, "right")) - 1
        cuts.append(max(stop, start + 1))
    return list(pairwise(cuts))


def as_bytes(array: Array) -> memoryview:
    """The bytes of a contiguous array, with no copy."""
    return array.reshape(-1).view(np.uint8).data
