"""Which pack gives each batch of an epoch: one pack, several as one, or a mixture.

Each pack is an endless stream: its epoch 0 in that epoch's order, then its epoch 1, and so on. So
one number, the batches taken from it, says where it stands. A mixture of a (3 batches) and b (5),
by weights 2 and 1, in epochs of 6:

    epoch           0                       1
    pack            a   a   b   a   b   a   a   a   b ...
    taken before    0   1   0   2   1   3   4   5   2 ...
    its own epoch   0   0   0   0   0   1   1   1   0 ...

A state holds that number for each pack. So it can be loaded with more packs or other weights, and
each pack goes on with its next batch.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, Self

from seqbatch.errors import UsageError
from seqbatch.reader.epochs.interleaving import Interleaving

State = Mapping[str, Any]


class Position(NamedTuple):
    epoch: int
    done: int = 0
    """The batches of the epoch's order that all the ranks together have taken."""


class Member(NamedTuple):
    """A pack, as an epoch sees it."""

    identity: str
    """It seeds the pack's order, and names it in a state."""
    batches: int


class Turns(Protocol):
    members: Sequence[Member]
    batches: int
    """Of an epoch."""

    def turn_at(self, epoch: int, done: int, shuffle: bool) -> tuple[int, int]:
        """Which member gives the next batch, and how many were taken from it before."""

    def state_at(self, position: Position, shuffle: bool) -> dict[str, Any]:
        """What a state says of the packs."""

    def resumed(self, state: State) -> tuple[Turns, Position]:
        """The turns that go on from a state, and the position among them."""


def _another_pack() -> UsageError:
    return UsageError(
        "The state is from another pack, whose batches differ. Open that one, or start anew."
    )


class OnePack:
    def __init__(self, member: Member) -> None:
        self.members: Sequence[Member] = [member]
        self.batches = member.batches

    def turn_at(self, epoch: int, done: int, shuffle: bool) -> tuple[int, int]:
        return 0, epoch * self.batches + done

    def state_at(self, position: Position, shuffle: bool) -> dict[str, Any]:
        return {"pack": self.members[0].identity}

    def resumed(self, state: State) -> tuple[Self, Position]:
        if self.members[0].identity in state.get("packs", {}):
            raise UsageError(
                "The state is from a list or a mixture that has this pack. "
                "Open the packs that way again: a list may hold just one."
            )
        if state.get("pack") != self.members[0].identity or state["done"] > self.batches:
            raise _another_pack()
        return self, Position(state["epoch"], state["done"])


def _saved_taken(state: State, members: Sequence[Member]) -> dict[str, int]:
    """By identity, the batches taken from those of the members that the state knows."""
    sizes = dict(members)
    saved: dict[str, int] = state.get("packs", {})
    if state.get("pack") in sizes:
        saved = {state["pack"]: state["epoch"] * sizes[state["pack"]] + state["done"]}
    known = {identity: taken for identity, taken in saved.items() if identity in sizes}
    if not known:
        raise _another_pack()
    if len(known) < len(saved) and state["done"] and not state.get("at_end"):
        raise UsageError(
            f"The state was saved in mid-epoch with {len(saved):,} packs, and "
            f"{len(saved) - len(known):,} of them are missing here or were packed anew. "
            "List them too (a mixture takes a weight of 0), or resume from the end of an epoch."
        )
    return known


def _by_identity(members: Sequence[Member], numbers: Sequence[int]) -> dict[str, int]:
    return {member.identity: number for member, number in zip(members, numbers, strict=True)}


class _Stretch:
    """Steps that take just `counts` batches from the packs: evenly, or one pack after another."""

    def __init__(self, counts: Sequence[int]) -> None:
        self.counts = counts
        self._offsets = [0, *accumulate(counts)]
        self.steps = self._offsets[-1]
        self._evenly = Interleaving(counts) if self.steps else None

    def turn_at(self, step: int, shuffle: bool) -> tuple[int, int]:
        if shuffle and self._evenly:
            return self._evenly.turn_at(step)
        pack = bisect_right(self._offsets, step) - 1
        return pack, step - self._offsets[pack]

    def turns_before(self, step: int, shuffle: bool) -> list[int]:
        if shuffle and self._evenly:
            return self._evenly.turns_before(step)
        packs = zip(self._offsets, self.counts, strict=False)
        return [min(max(step - start, 0), count) for start, count in packs]


class JoinedTurns:
    """Every batch of every pack, once an epoch.

    An epoch in which packs were added has two stretches: what was taken by then, and all the rest.
    """

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = members
        self._sizes = [member.batches for member in members]
        self.batches = sum(self._sizes)
        self._usual = _Stretch([0] * len(members)), _Stretch(self._sizes)
        self._changed: dict[int, tuple[_Stretch, _Stretch]] = {}

    def turn_at(self, epoch: int, done: int, shuffle: bool) -> tuple[int, int]:
        before, after = self._changed.get(epoch, self._usual)
        if done < before.steps:
            pack, taken = before.turn_at(done, shuffle)
        else:
            pack, taken = after.turn_at(done - before.steps, shuffle)
            taken += before.counts[pack]
        return pack, epoch * self._sizes[pack] + taken

    def state_at(self, position: Position, shuffle: bool) -> dict[str, Any]:
        before, after = self._changed.get(position.epoch, self._usual)
        early = before.turns_before(min(position.done, before.steps), shuffle)
        late = after.turns_before(max(position.done - before.steps, 0), shuffle)
        taken = [
            position.epoch * size + early[pack] + late[pack]
            for pack, size in enumerate(self._sizes)
        ]
        state = {"packs": _by_identity(self.members, taken)}
        if before.steps:
            state["packs_when_changed"] = _by_identity(self.members, before.counts)
        return state

    def resumed(self, state: State) -> tuple[Self, Position]:
        epoch = state["epoch"]
        saved = _saved_taken(state, self.members)
        taken = [saved.get(name, epoch * size) - epoch * size for name, size in self.members]
        position = Position(epoch, sum(taken))
        changed = self._changed_at(epoch, taken)  # First, as it refuses counts beyond the epoch.

        earlier = state.get("packs_when_changed", {})
        as_saved = self._changed_at(epoch, [earlier.get(name, 0) for name, _ in self.members])
        if as_saved.state_at(position, state.get("shuffle", True))["packs"] == saved:
            return as_saved, position
        return changed, position

    def _changed_at(self, epoch: int, taken: list[int]) -> Self:
        left = [size - taken[pack] for pack, size in enumerate(self._sizes)]
        if min(taken + left) < 0:
            raise UsageError("The state is from a mixture. Load it into one, from seqbatch.mix.")
        changed = copy(self)
        changed._changed = {epoch: (_Stretch(taken), _Stretch(left))} if any(taken) else {}
        return changed


class MixedTurns:
    """Entries by weight. An entry is one pack, or joined packs, which share its turns by size."""

    def __init__(
        self,
        members: Sequence[Member],
        entries: Sequence[range],
        by_weight: Interleaving,
        batches: int,
    ) -> None:
        """`entries` says which members each has."""
        self.members = members
        self.batches = batches
        self._entries = entries
        self._by_weight = by_weight
        self._by_size = [
            Interleaving([members[pack].batches for pack in packs]) if len(packs) > 1 else None
            for packs in entries
        ]
        self._leads = [0] * len(members)
        """How far each pack is ahead of where these weights alone would have brought it."""

    def turn_at(self, epoch: int, done: int, shuffle: bool) -> tuple[int, int]:
        entry, taken = self._by_weight.turn_at(epoch * self.batches + done)
        place = 0
        if by_size := self._by_size[entry]:
            place, taken = by_size.turn_at(taken)
        pack = self._entries[entry][place]
        return pack, taken + self._leads[pack]

    def _taken_by_weight(self, position: Position) -> list[int]:
        taken = []
        turns = self._by_weight.turns_before(position.epoch * self.batches + position.done)
        for by_size, entry_turns in zip(self._by_size, turns, strict=True):
            taken += by_size.turns_before(entry_turns) if by_size else [entry_turns]
        return taken

    def state_at(self, position: Position, shuffle: bool) -> dict[str, Any]:
        by_weight = self._taken_by_weight(position)
        taken = [by_weight[pack] + lead for pack, lead in enumerate(self._leads)]
        return {"packs": _by_identity(self.members, taken)}

    def resumed(self, state: State) -> tuple[Self, Position]:
        saved = _saved_taken(state, self.members)
        position = Position(state["epoch"], min(state["done"], self.batches))
        by_weight = _by_identity(self.members, self._taken_by_weight(position))
        turns = copy(self)
        turns._leads = [saved.get(identity, 0) - taken for identity, taken in by_weight.items()]
        return turns, position
