"""Several packs as one, and mixtures of packs by weight."""

import math
import operator
import os
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from fractions import Fraction
from itertools import accumulate, pairwise
from numbers import Real
from typing import Any, SupportsIndex, overload

from seqbatch.errors import UsageError
from seqbatch.format.schema import Schema
from seqbatch.reader.alike import check_alike
from seqbatch.reader.batch import Batch
from seqbatch.reader.epochs.interleaving import Interleaving
from seqbatch.reader.epochs.turns import JoinedTurns, Member, MixedTurns, Turns
from seqbatch.reader.pack import Pack, batch_number
from seqbatch.reader.trainable import Trainable

type Folder = str | os.PathLike[str]
type Entry = Folder | Pack | Joined

_LARGEST_DENOMINATOR = 10**9


@overload
def open(folder: Folder) -> Pack: ...  # type: ignore[overload-overlap]  # A str is iterable.
@overload
def open(folder: Iterable[Entry]) -> Joined: ...
def open(folder: Folder | Iterable[Entry]) -> Pack | Joined:
    """A pack, from a local folder or a URI; or from a list of those, several packs as one.

    It reads the manifests. A shard is opened when a batch is first taken from it.
    """
    if isinstance(folder, str | os.PathLike):
        return Pack(folder)
    if isinstance(folder, Mapping | set | frozenset | Trainable):
        raise UsageError(
            f"open takes a folder or a list of them, not a {type(folder).__name__}. "
            "For weights, use seqbatch.mix."
        )
    return Joined(folder)


def mix(weights: Mapping[Any, float], batches: int | None = None) -> Mixture:
    """Packs, folders or joined packs by weight, in shares of the batches.

    An epoch has `batches` batches: by default, as many as all the packs together.
    """
    return Mixture(weights, batches)


class _Several(Trainable):
    """Entries, each of which is one pack or joined packs."""

    _turns: Turns

    def __init__(self, entries: Iterable[Entry]) -> None:
        packs_by_entry = [_packs_of(entry) for entry in entries]
        if not packs_by_entry:
            raise UsageError("There are no packs in the list. Give at least one.")
        self._packs = [pack for packs in packs_by_entry for pack in packs]
        check_alike(self._packs)
        self._share_descriptors()

        pack_offsets = [0, *accumulate(map(len, packs_by_entry))]
        self._entries = [range(start, stop) for start, stop in pairwise(pack_offsets)]
        """Which packs each entry has."""
        self._entry_of = [entry for entry, packs in enumerate(self._entries) for _ in packs]
        self._batch_offsets = [0, *accumulate(map(len, self._packs))]

        self.manifest: dict[str, Any] = {
            field.name: self._packs[0].manifest.get(field.name, getattr(self.schema, field.name))
            for field in fields(Schema)
        }
        """What the packs' manifests say of their columns."""

    def _share_descriptors(self) -> None:
        for pack in self._packs:
            pack.open_as_one_of(len(self._packs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._share_descriptors()

    @property
    def schema(self) -> Schema:
        return self._packs[0].schema

    @property
    def packs(self) -> Sequence[Pack]:
        return self._packs

    @property
    def turns(self) -> Turns:
        return self._turns

    def _members(self) -> list[Member]:
        """Copies of one pack get identities of their own, and so their own orders."""
        copies: Counter[str] = Counter()
        members = []
        for pack in self._packs:
            copies[pack.identity] += 1
            suffix = f"-{copies[pack.identity]}" if copies[pack.identity] > 1 else ""
            members.append(Member(pack.identity + suffix, len(pack)))
        return members

    def largest_batches(self) -> list[Batch]:
        """Each pack's worst cases. If these fit in memory, all should."""
        batches = []
        for number, pack in enumerate(self._packs):
            for batch in pack.largest_batches():
                self.mark(batch, number)
                batches.append(batch)
        return batches

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._packs):,} packs: {len(self):,} batches>"


class Joined(_Several):
    """Several packs as one: their batches are numbered through, and each comes once an epoch."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        super().__init__(entries)
        self._turns = JoinedTurns(self._members())

    @property
    def num_rows(self) -> int:
        return sum(pack.num_rows for pack in self._packs)

    @property
    def num_targets(self) -> int:
        return sum(pack.num_targets for pack in self._packs)

    @property
    def num_shifted_targets(self) -> int:
        return sum(pack.num_shifted_targets for pack in self._packs)

    def mark(self, batch: Batch, pack: int) -> None:
        batch.source = self._entry_of[pack]
        batch.index += self._batch_offsets[pack]

    def __getitem__(self, index: SupportsIndex) -> Batch:
        number = batch_number(index, len(self))
        pack = bisect_right(self._batch_offsets, number) - 1
        batch = self._packs[pack][number - self._batch_offsets[pack]]
        self.mark(batch, pack)
        return batch


class Mixture(_Several):
    """Its batches differ from epoch to epoch, so `batch.index` is a place in the batch's source."""

    def __init__(self, weights: Mapping[Any, float], batches: int | None = None) -> None:
        if not isinstance(weights, Mapping):
            raise UsageError(
                f"mix takes a dict from packs to weights, not a {type(weights).__name__}. "
                "For every batch once an epoch, give seqbatch.open a list."
            )
        super().__init__(weights)
        steps = self._batch_offsets[-1] if batches is None else operator.index(batches)
        if steps < 1:
            raise UsageError(f"An epoch needs at least one batch, so batches cannot be {steps}.")
        by_weight = Interleaving(_whole_numbers(weights), steps)
        for (entry, weight), turns in zip(weights.items(), by_weight.pattern_turns, strict=True):
            if weight and not turns:
                raise UsageError(
                    f"With a weight of {weight}, {entry} would never give a batch. "
                    "Raise its weight or batches, or give it a weight of 0."
                )
        self._turns = MixedTurns(self._members(), self._entries, by_weight, steps)

    def _resume_with(self, turns: Turns) -> None:
        """After a change of weights, later epochs too must go on from where each pack stands."""
        self._turns = turns

    def mark(self, batch: Batch, pack: int) -> None:
        batch.source = self._entry_of[pack]
        first_pack = self._entries[batch.source].start
        batch.index += self._batch_offsets[pack] - self._batch_offsets[first_pack]


def _packs_of(entry: Entry) -> Sequence[Pack]:
    if isinstance(entry, str | os.PathLike):
        return [Pack(entry)]
    if isinstance(entry, Pack | Joined):
        return entry.packs
    raise UsageError(f"{entry!r} is not a folder, a pack, or packs joined by seqbatch.open.")


def _whole_numbers(weights: Mapping[Any, float]) -> list[int]:
    """In the same proportion: 0.75 and 0.25 give 3 and 1."""
    for entry, weight in weights.items():
        if not isinstance(weight, Real) or not 0 <= weight < math.inf:
            raise UsageError(f"The weight of {entry} is {weight!r}. Give a number, 0 or more.")
    greatest = float(max(weights.values()))
    if not greatest:
        raise UsageError("Every weight is 0. Give at least one pack more.")
    shares = [
        Fraction(float(weight) / greatest).limit_denominator(_LARGEST_DENOMINATOR)
        for weight in weights.values()
    ]
    denominator = math.lcm(*(share.denominator for share in shares))
    return [int(share * denominator) for share in shares]
