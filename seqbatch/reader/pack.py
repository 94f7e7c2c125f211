"""An open pack: its batches by number, and its epochs."""

import operator
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np

from seqbatch.errors import PackError
from seqbatch.format.schema import Schema
from seqbatch.reader.batch import Batch
from seqbatch.reader.contents import Contents
from seqbatch.reader.counts import CausalColumns
from seqbatch.reader.epochs.turns import Member, OnePack, Turns
from seqbatch.reader.mapped import shard_opener
from seqbatch.reader.shard import OpenShard
from seqbatch.reader.trainable import Trainable
from seqbatch.storage import LocalPath, locate
lazy from seqbatch.batching.figures import largest_batches
lazy from seqbatch.reader.fetched import remote_shard_opener


class Pack(Trainable):
    """The batches in one folder: mapped from a local disk, or fetched from an object store."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        place = locate(folder)
        try:
            self.contents = Contents(place)
        except OSError as error:
            raise PackError(f"Cannot open the pack {place}: {error.strerror or error}.") from error
        self.manifest: dict[str, Any] = self.contents.manifest.document
        self._shard: Callable[[int], OpenShard] = shard_opener(self.contents)
        if self.is_remote:
            self._shard = remote_shard_opener(self.contents)

    def open_as_one_of(self, packs: int) -> None:
        """Keeps fewer shards open, so that so many packs do not run out of descriptors."""
        if not self.is_remote:
            self._shard = shard_opener(self.contents, packs)

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.contents.folder, LocalPath)

    @property
    def schema(self) -> Schema:
        return self.contents.manifest.schema

    @property
    def packs(self) -> Sequence[Pack]:
        return (self,)

    @property
    def turns(self) -> Turns:
        return OnePack(Member(self.identity, len(self)))

    def mark(self, batch: Batch, pack: int) -> None:
        """The batches of a single pack have their `source` and `index` already."""

    def shard(self, number: int) -> OpenShard:
        return self._shard(number)

    @property
    def num_rows(self) -> int:
        return int(self.manifest["figures"]["rows"])

    @property
    def num_targets(self) -> int:
        """The labels that count: neither padding nor -100."""
        return int(self.manifest["figures"]["targets"])

    @cached_property
    def num_shifted_targets(self) -> int:
        """The labels that the loss of `causal_lm` counts, which leaves out each row's first.

        Where the manifest does not have this figure, the first call reads the labels to find it.
        """
        figures = self.manifest["figures"]
        if "shifted_targets" in figures and not CausalColumns.of(self.schema).chosen_by_name:
            return int(figures["shifted_targets"])
        return sum(batch.num_shifted_targets for batch in self)

    @property
    def identity(self) -> str:
        """Follows from the shards' contents, so a copy or an exact rebuild has the same."""
        return self.contents.identity

    @property
    def mean_batch_bytes(self) -> int:
        return max(int(self.manifest["figures"]["bytes"]) // len(self), 1)

    def __len__(self) -> int:
        return self.contents.batch_offsets[-1]

    def __getitem__(self, index: SupportsIndex) -> Batch:
        shard, number = self.contents.find(batch_number(index, len(self)))
        return self._shard(shard).batch(number)

    def __repr__(self) -> str:
        return f"<Pack {self.contents.folder}: {len(self):,} batches, {self.num_rows:,} rows>"

    def __reduce__(self) -> tuple[Callable[[str, str], Pack], tuple[str, str]]:
        return _reopen, (self.contents.folder.address, self.identity)

    def largest_batches(self) -> list[Batch]:
        """The worst cases by elements, width, rows and rows x width^2, each once.

        If these fit in memory, all should.
        """
        # An older manifest lacks the last measure, and the tables do not tell rows from filler.
        listed = self.manifest["figures"]["largest_batches"]
        indexes = listed + largest_batches(*self._heights_and_widths())
        return [self[index] for index in dict.fromkeys(indexes)]

    def _heights_and_widths(self) -> tuple[np.ndarray, np.ndarray]:
        """(batches,) and (groups of aligned columns, batches), from the shards' tables."""
        keys = [array.key for array in self.schema.arrays]
        arrays = [keys.index(group[0].name) for group in self.schema.padded_groups]
        shapes = []
        for number in range(len(self.contents.manifest.shards)):
            shard = self._shard(number)
            shard.check_unchanged()
            shapes.append(shard.table[:, arrays, 1:])
        first_axes, second_axes = np.concatenate(shapes).T
        heights, widths = self.schema.in_layout(first_axes, second_axes)
        return heights[0], widths

    def read_ahead(self, start: int, stop: int) -> bool:
        """Starts reading batches `start` to `stop` from disk. False if they are cached already."""
        stop = min(stop, len(self))
        any_asked = False
        while start < stop:
            shard_number, number = self.contents.find(start)
            shard = self._shard(shard_number)
            count = min(stop - start, shard.record.batches - number)
            any_asked |= shard.read_ahead(number, number + count)
            start += count
        return any_asked


def batch_number(index: SupportsIndex, batches: int) -> int:
    """From an index that may count from the end."""
    asked = operator.index(index)
    if not -batches <= asked < batches:
        raise IndexError(f"There is no batch {asked}: the pack has {batches:,}.")
    return asked % batches


def _reopen(folder: str, identity: str) -> Pack:
    pack = Pack(folder)
    if pack.identity != identity:
        raise PackError(
            f"The pack {locate(folder)} was replaced since it was opened. Open it again."
        )
    return pack
