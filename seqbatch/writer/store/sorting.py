"""Sorts the store's rows by destination, where they are too small to be fetched one by one.

A destination is the range of the pack's rows that one task will build. Each sorting task loads as
many chunks as it has memory for, and writes their rows again in the pack's order. Its file is then
a chunk for each destination, and a builder reads one chunk of each file:

    positions in the store    5 0 3 | 4 1 2      two tasks
    sorted                    0 3 5 | 1 2 4
    destination 0 to 3        0     | 1 2
    destination 3 to 6          3 5 |     4

With very many destinations those chunks would be too small to read quickly. Rows then go first to
a few wide ranges of destinations, and each range is sorted again.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array, bounded_ranges, offsets_of, slices
from seqbatch.base.shuffle import sorted_order
from seqbatch.batching.rows import Rows
from seqbatch.execution.workers import Context, Workers
from seqbatch.writer.store.chunks import POSITION, Chunks
from seqbatch.writer.store.files import Store, StoreFiles, is_on_disk

LEAST_FAN_OUT = 256
_LEAST_SORTED_CHUNK_BYTES = 1 << 17


class _Pile(NamedTuple):
    """The rows of some consecutive destinations, in no order."""

    chunks: Chunks
    bounds: Array
    """The position at which each destination starts, and then the last one's stop."""


class _Task(NamedTuple):
    chunks: Chunks
    positions: Array | None
    """Of the chunks' rows, unless they carry their own."""
    bounds: Array
    """Of the ranges that it sorts them into."""


class _Sorted(NamedTuple):
    chunks: Chunks
    ranges: Array
    """The number of the range that each chunk belongs to."""


def count_passes(destinations: int, task_bytes: int) -> int:
    """How many times the rows must be sorted."""
    most_fan_out = max(LEAST_FAN_OUT, task_bytes // _LEAST_SORTED_CHUNK_BYTES)
    return next(passes for passes in count(1) if most_fan_out**passes >= destinations)


def sort_rows(
    store: Store, chunks: Chunks, order: Array, bounds: Array, task_bytes: int, workers: Workers
) -> list[Chunks]:
    """The chunks of each destination. Files are deleted as soon as all their rows are sorted.

    `order` lists the rows of `chunks` as the pack holds them, and `bounds` cuts that order into
    destinations.
    """
    destinations = len(bounds) - 1
    passes = count_passes(destinations, task_bytes)
    fan_out = next(ranges for ranges in count(1) if ranges**passes >= destinations)
    sort_once = partial(_sort_piles, store, fan_out, task_bytes, workers)
    piles = sort_once([_Pile(chunks, bounds)], _positions(order))
    for _ in range(passes - 1):
        piles = sort_once(piles, None)
    return [pile.chunks for pile in piles]


def _positions(order: Array) -> Array:
    """Each row's place in `order`."""
    positions = np.empty(len(order), np.int32)
    for places in slices(len(order)):
        positions[order[places]] = np.arange(places.start, places.stop, dtype=np.int32)
    return positions


def _sort_piles(
    store: Store,
    fan_out: int,
    task_bytes: int,
    workers: Workers,
    piles: list[_Pile],
    positions: Array | None,
) -> list[_Pile]:
    """One pass: each pile becomes up to `fan_out` piles."""
    cuts = [_even_cuts(len(pile.bounds) - 1, fan_out) for pile in piles]
    tasks_by_pile = [
        list(_tasks(pile.chunks, positions, pile.bounds[pile_cuts], task_bytes))
        for pile, pile_cuts in zip(piles, cuts, strict=True)
    ]
    tasks = [task for pile_tasks in tasks_by_pile for task in pile_tasks]
    results = iter(_run(store, tasks, workers))

    smaller_piles = []
    for pile, pile_cuts, pile_tasks in zip(piles, cuts, tasks_by_pile, strict=True):
        by_range = _by_range([next(results) for _ in pile_tasks])
        for chunks, (start, stop) in zip(by_range, pairwise(pile_cuts), strict=True):
            smaller_piles.append(_Pile(chunks, pile.bounds[start : stop + 1]))
    return smaller_piles


def _even_cuts(destinations: int, fan_out: int) -> list[int]:
    ranges = min(fan_out, destinations)
    return [destinations * number // ranges for number in range(ranges + 1)]


def _tasks(
    chunks: Chunks, positions: Array | None, bounds: Array, task_bytes: int
) -> Iterator[_Task]:
    row_offsets = offsets_of(chunks.rows)
    for start, stop in bounded_ranges(chunks.loaded_bytes(), task_bytes):
        rows = slice(row_offsets[start], row_offsets[stop])
        own_positions = None if positions is None else positions[rows]
        yield _Task(chunks.take(slice(start, stop)), own_positions, bounds)


def _run(store: Store, tasks: list[_Task], workers: Workers) -> list[_Sorted]:
    unsorted_chunks = Counter(file for task in tasks for file in task.chunks.files)
    results: list[_Sorted] = []

    def collect(result: _Sorted) -> None:
        for file in tasks[len(results)].chunks.files:
            unsorted_chunks[file] -= 1
            if not unsorted_chunks[file] and is_on_disk(file):
                os.unlink(file)
        results.append(result)

    rows = [int(task.chunks.rows.sum()) for task in tasks]
    sort = partial(_sort_task, store, workers.share.chunk_bytes)
    workers.each("Sorting", sort, tasks, rows, collect)
    return results


def _by_range(results: list[_Sorted]) -> list[Chunks]:
    chunks = Chunks.joined([result.chunks for result in results])
    ranges = np.concatenate([result.ranges for result in results])
    order = ranges.argsort(kind="stable")
    cuts = np.flatnonzero(np.diff(ranges[order])) + 1
    return [chunks.take(members) for members in np.split(order, cuts)]


def _sort_task(store: Store, chunk_bytes: int, task: _Task, context: Context) -> _Sorted:
    layout = task.chunks.layout.with_positions()
    with closing(StoreFiles(store)) as files:
        rows = files.load(task.chunks)
        if task.positions is not None:
            rows = Rows(rows.groups, rows.fixed | {POSITION: task.positions.reshape(-1, 1)})
        order = sorted_order(rows.fixed[POSITION][:, 0])

        tables, ranges = [], []
        for start, stop in bounded_ranges(rows.row_bytes().take(order), chunk_bytes):
            taken = rows.take(order[start:stop])
            row_offsets = taken.fixed[POSITION][:, 0].searchsorted(task.bounds)
            with_rows = np.flatnonzero(np.diff(row_offsets))
            cuts = np.append(row_offsets[with_rows], taken.num_rows)
            tables.append(files.write(taken, layout).divided(taken, cuts))
            ranges.append(with_rows)
            context.advance(stop - start)
    return _Sorted(Chunks.joined(tables), np.concatenate(ranges))
