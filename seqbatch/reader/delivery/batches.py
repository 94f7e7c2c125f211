"""The batch of each step, made ahead of its use: mapped, fetched from a store, or dealt again."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

from seqbatch.errors import UsageError
from seqbatch.reader.batch import Batch
from seqbatch.reader.delivery.ahead import Prefetcher
from seqbatch.reader.epochs.order import WINDOW_BLOCKS
from seqbatch.reader.epochs.schedule import Step
from seqbatch.reader.source import BatchSource
lazy from seqbatch.base.ordered import prefetched
lazy from seqbatch.reader.delivery.dealt import Dealer

_FEWEST_STEPS_AHEAD = 4
_AHEAD_BYTES = 1 << 26
_MOST_STEPS_AHEAD = WINDOW_BLOCKS  # More would close shards that were opened and not yet read.
_REMOTE_AHEAD_BYTES = 1 << 28
_MOST_REMOTE_STEPS_AHEAD = 32


def check_remix(source: BatchSource, remix: bool) -> bool:
    """`remix`, if the source allows it."""
    for pack in source.packs:
        if remix and pack.is_remote:
            raise UsageError(
                f"remix=True would take a request for each row of {pack.contents.folder}. "
                "Copy the pack to a local disk, or leave remix out."
            )
    return bool(remix)


def batches_at(source: BatchSource, steps: Iterator[Step], remix: bool = False) -> Iterator[Batch]:
    if remix:
        return Dealer(source).batches_at(steps)
    if any(pack.is_remote for pack in source.packs):
        depth = _steps_ahead(source, _REMOTE_AHEAD_BYTES, _MOST_REMOTE_STEPS_AHEAD)
        fetches = (partial(stored_batch, source, step) for step in steps)
        return prefetched(fetches, depth, threads=depth)
    return _mapped_batches(source, steps)


def stored_batch(source: BatchSource, step: Step) -> Batch:
    batch = source.packs[step.pack][step.number]
    batch.repeated = step.repeated
    source.mark(batch, step.pack)
    return batch


def _steps_ahead(source: BatchSource, ahead_bytes: int, most: int) -> int:
    steps = ahead_bytes // max(pack.mean_batch_bytes for pack in source.packs)
    return min(max(steps, _FEWEST_STEPS_AHEAD), most)


def _mapped_batches(source: BatchSource, steps: Iterator[Step]) -> Iterator[Batch]:
    depth = _steps_ahead(source, _AHEAD_BYTES, _MOST_STEPS_AHEAD)
    prefetchers = [Prefetcher(pack) for pack in source.packs]
    waiting: deque[Step] = deque()
    while True:
        # The lead grows by a few steps at a time, so that the first batch does not wait for it all.
        wanted = _FEWEST_STEPS_AHEAD if len(waiting) < depth else 1
        for step in islice(steps, wanted):
            prefetchers[step.pack].expect(step.number)
            waiting.append(step)
        if not waiting:
            return
        yield stored_batch(source, waiting.popleft())
