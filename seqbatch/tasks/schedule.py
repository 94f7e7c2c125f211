"""Turns a plan into build tasks that fit in memory and on disk, routing the rows first unless they are held."""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from copy import copy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqbatch.device import Device
from seqbatch.errors import SeqbatchError
from seqbatch.format.manifest import ShardRecord
from seqbatch.planner.shards import Extents
from seqbatch.ragged import Array, bounded_ranges, offsets_of
from seqbatch.resources import THREAD_BYTES
from seqbatch.rows import ROW_OVERHEAD_BYTES, Rows, held_dtype
from seqbatch.source.decoder import Decoder
from seqbatch.source.parquet import Unit
from seqbatch.spill import slices_for
from seqbatch.storage import LocalPath, Location
from seqbatch.tasks.build import Part, ShardTask, build_shard, finished_shard, load_spilled
from seqbatch.tasks.route import Router
from seqbatch.tasks.scan import Hold, Scan
from seqbatch.text import size_text
from seqbatch.workers import InParts, Workers

_PIECES_A_PART = 4
_COPIES_OF_A_BATCH = 3
"""Its rows, its padded arrays, and one temporary."""

Loader = Callable[[], tuple[Rows, Array]]


class Work(NamedTuple):
    decoder: Decoder
    units: list[Unit]
    scan: Scan
    hold: Hold
    order: Array
    shards: list[Extents]


def build_shards(
    work: Work, destinations: list[Location], folders: tuple[Path, Path], device: Device, workers: Workers
) -> list[ShardRecord]:
    """`folders` are for unfinished shards and for the spill. Shards that an earlier run finished are reused."""
    records = [finished_shard(*shard) for shard in zip(destinations, work.shards, strict=True)]
    missing = [number for number, record in enumerate(records) if record is None]
    if not missing:
        return list(filter(None, records))
    builders = _builders(work, workers)
    held = work.hold.buffer
    room = device.room(builders.share.task_bytes, builders.share.threads * len(work.decoder.names))
    most_bytes = _PIECES_A_PART * device.piece_bytes if held else room

    first_rows = offsets_of(np.array([shard.batches.counts.sum() for shard in work.shards]))
    parts, row_ranges = [], []
    for number in missing:
        shard = work.shards[number]
        sizes = shard.stored_bytes() if held else _held_bytes(shard)
        rows = first_rows[number] + offsets_of(shard.batches.counts)
        for start, stop in bounded_ranges(sizes, most_bytes):
            parts.append((number, start, stop, int(sizes[start:stop].sum())))
            row_ranges.append((rows[start], rows[stop]))

    shard_bytes = sorted(work.shards[number].layout().bytes for number in missing)
    on_disk = sum(shard_bytes if isinstance(destinations[0], LocalPath) else shard_bytes[-workers.slots :])
    loaders: list[Loader]
    if held:
        _require_space({folders[0]: on_disk})
        all_rows = held.joined()
        loaders = [partial(_load_held, all_rows, work.order[start:stop]) for start, stop in row_ranges]
    else:
        router = Router(np.array(row_ranges), folders[1], workers)
        spill_bytes = sum(work.scan.unit_bytes) * min(router.passes, 2)
        _require_space(Counter({folders[0]: on_disk}) + Counter({folders[1]: spill_bytes}))
        routed = router.route(work.decoder, work.units, work.scan, work.order)
        loaders = [
            partial(load_spilled, slices_for(*files), work.decoder.schema, part[3], device)
            for part, files in zip(parts, routed, strict=True)
        ]

    tasks = {number: ShardTask(destinations[number], work.shards[number], []) for number in missing}
    for (number, start, stop, _), load in zip(parts, loaders, strict=True):
        tasks[number].parts.append(Part(start, stop, load))
    sizes_in_rows = np.diff(first_rows)[missing].tolist()
    built = iter(builders.run("Packing", InParts(build_shard, folders[0], device), list(tasks.values()), sizes_in_rows))
    return [record or next(built) for record in records]


def _load_held(rows: Rows, order: Array) -> tuple[Rows, Array]:
    return rows, order


def _held_bytes(shard: Extents) -> Array:
    """At least what holding each batch's rows takes, by `Rows.held_bytes`, with their positions."""
    schema = shard.schema
    total = shard.batches.counts * (len(schema.groups) * ROW_OVERHEAD_BYTES + 8)
    for column in schema.columns:
        size = shard.items(column.name, column.frame) * held_dtype(schema, column).itemsize
        total = total + (size if column.ragged else 2 * size)
    return total


def _builders(work: Work, workers: Workers) -> Workers:
    """The workers, with fewer threads or less held where batches are larger than a thread's working buffers."""
    share, batch_bytes = workers.share, max(int(shard.stored_bytes().max()) for shard in work.shards)
    extra = max(_COPIES_OF_A_BATCH * batch_bytes - THREAD_BYTES // 2, 0)
    if extra > share.memory_bytes:
        raise SeqbatchError(
            f"The largest batch is {size_text(batch_bytes)}, and building it takes {size_text(extra)} of memory, where "
            f"{size_text(share.memory_bytes)} is allowed.\nRaise --memory, or make batches smaller with --max-elements."
        )
    if not extra:
        return workers
    if work.hold.buffer and work.hold.buffer.held_bytes + extra > share.data_bytes:
        work.hold.buffer = None
    free = share.data_bytes - (work.hold.buffer.held_bytes if work.hold.buffer else 0)
    # A cluster runs as many tasks as it has threads.
    threads = max(1, min(share.threads, free // extra)) if workers.share_memory else share.threads
    builders = copy(workers)
    builders.share = share._replace(threads=threads, data_bytes=max(free - threads * extra, 0))
    return builders


def _require_space(needs: dict[Path, int]) -> None:
    for folder in needs:
        needed = sum(size for other, size in needs.items() if os.stat(other).st_dev == os.stat(folder).st_dev)
        if needed > (free := shutil.disk_usage(folder).free):
            raise SeqbatchError(
                f"This run needs {size_text(needed)} of disk in {LocalPath.named(folder.parent)}, where "
                f"{size_text(free)} is free.\nFree some, or choose another --out or --temp-dir."
            )
