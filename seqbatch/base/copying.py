"""Copies many runs of different lengths at once. Every stage that moves rows is built on this.

NumPy has no such call. But it copies runs of one length quickly, by indexing a view whose entry i
is the run that starts at item i. Runs of nearly one length take two such copies. For lengths 4, 5
and 6, the first takes 4 items from each run's start, and the second takes 2 up to its end:

    run     a b c d     e f g h i     j k l m n o
    first   a b c d     e f g h       j k l m
    second      c d           h i             n o

That reads and writes nothing outside a run, provided that no run is over twice as long as another.
So runs are first grouped by the bit length of their length.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, as_bytes, offsets_of

_FEW_RUNS = 200
"""Up to this many, a loop is quicker than grouping them."""

_LONG_RUN_BYTES = 1 << 15
"""From this size, a loop is quicker than copying part of each run twice."""

_SHORT_RUN_BYTES = 1 << 8
_OPAQUE_RUN_BYTES = 1 << 11
_GIL_FREE_BYTES = 1 << 18
_FEW_STRETCHES = 40
_RUNS_A_STRETCH = 600


def copy_runs(out: Array, places: Array, values: Array, starts: Array, lengths: Array) -> None:
    """Between flat, contiguous arrays of one type, this equals:

    for place, start, length in zip(places, starts, lengths):
        out[place : place + length] = values[start : start + length]
    """
    if len(lengths) <= _FEW_RUNS:
        _copy_each(out, places, values, starts, lengths)
        return
    for members, shortest, longest in _alike_runs(lengths):
        group_places = places[members]
        group_starts = starts[members]
        if shortest * out.itemsize >= _LONG_RUN_BYTES:
            _copy_each(out, group_places, values, group_starts, lengths[members])
            continue
        if shortest > 1 and longest * out.itemsize <= _SHORT_RUN_BYTES:
            _prefetch(values, group_starts, shortest)
        _copy_equal(out, group_places, values, group_starts, shortest)
        tail = longest - shortest
        if tail:
            skipped = lengths[members] - tail
            _copy_equal(out, group_places + skipped, values, group_starts + skipped, tail)


def take_runs(values: Array, starts: Array, lengths: Array) -> Array:
    """The runs `values[start : start + length]` along the first axis, end to end."""
    starts = starts.astype(np.int64, copy=False)
    offsets = offsets_of(lengths)
    out = np.empty((offsets[-1], *values.shape[1:]), values.dtype)

    # A run that starts where the last one stops is copied with it. So dropping a few rows of a
    # chunk takes a few copies.
    is_first = np.ones(len(starts), bool)
    is_first[1:] = starts[1:] != starts[:-1] + lengths[:-1]
    firsts = np.flatnonzero(is_first)

    items = prod(values.shape[1:])
    places = np.append(offsets[firsts], offsets[-1]) * items
    flat_starts = starts[firsts] * items
    copy_runs(out.reshape(-1), places[:-1], values.reshape(-1), flat_starts, np.diff(places))
    return out


def take_equal_runs(values: Array, starts: Array, length: int) -> Array:
    """(runs, length): the runs `values[start : start + length]` of a flat array."""
    if length <= 1:
        items: Array = values.take(starts[:, None] + np.arange(length))
        return items
    if length * values.itemsize <= _SHORT_RUN_BYTES:
        _prefetch(values, starts, length)
    runs: Array = _runs_view(values, length)[starts]
    return runs.view(values.dtype).reshape(len(starts), length)


class _Group(NamedTuple):
    members: Array | slice
    shortest: int
    longest: int


def _alike_runs(lengths: Array) -> Iterator[_Group]:
    """Groups of runs in which no length is over twice another."""
    changes = np.flatnonzero(lengths[1:] != lengths[:-1]) + 1
    if len(changes) < _FEW_STRETCHES + len(lengths) // _RUNS_A_STRETCH:
        # The rows of a large batch are sorted, so they already come in stretches of one length.
        for start, stop in pairwise([0, *changes.tolist(), len(lengths)]):
            length = int(lengths[start])
            yield _Group(slice(start, stop), length, length)
        return

    bit_lengths = np.frexp(lengths)[1].astype(np.uint8)
    order = bit_lengths.argsort(kind="stable")
    changes = np.flatnonzero(np.diff(bit_lengths[order])) + 1
    for members in np.split(order, changes):
        group_lengths = lengths[members]
        yield _Group(members, int(group_lengths.min()), int(group_lengths.max()))


def _prefetch(values: Array, starts: Array, length: int) -> None:
    """Brings both ends of each run into the cache, which takes 30% off copying scattered runs.

    `take` waits for many cache misses at once, where the copy would wait for each in turn.
    """
    values.take(starts)
    values[length - 1 :].take(starts)


def _copy_equal(out: Array, places: Array, values: Array, starts: Array, length: int) -> None:
    if length == 1:
        out[places] = values.take(starts)
    elif length:
        _runs_view(out, length)[places] = _runs_view(values, length)[starts]


def _runs_view(values: Array, length: int) -> Array:
    """A view whose entry i is `values[i : i + length]`.

    A short run is quickest as one opaque item. But NumPy holds the GIL while it copies fewer than
    500 items, however large they are, so a longer run is a row of its own items.
    """
    count = len(values) - length + 1
    itemsize = values.itemsize
    if length * itemsize <= _OPAQUE_RUN_BYTES:
        return np.ndarray(count, f"V{length * itemsize}", values, strides=itemsize)
    return np.ndarray((count, length), values.dtype, values, strides=(itemsize, itemsize))


def _copy_each(out: Array, places: Array, values: Array, starts: Array, lengths: Array) -> None:
    runs = np.array([places, starts, lengths], np.int64).T
    if int(lengths.max(initial=0)) * out.itemsize >= _GIL_FREE_BYTES:
        for place, start, length in runs.tolist():
            out[place : place + length] = values[start : start + length]
        return

    # NumPy would let go of the GIL, and winning it back takes longer than these copies do.
    out_bytes = as_bytes(out)
    value_bytes = as_bytes(values)
    for place, start, size in (runs * out.itemsize).tolist():
        out_bytes[place : place + size] = value_bytes[start : start + size]
