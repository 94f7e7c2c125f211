"""Which batch each rank takes at each step, as a pure function of a position.

The ranks take the epoch's order in turn. With the order 4 0 3 1 2 on two ranks:

    tail       rank 0    rank 1
    repeat     4 3 2     0 1 4      the second 4 is marked as repeated
    drop       4 3       0 1
    uneven     4 3 2     0 1

After one step, 2 batches are done. That number is all that any world size needs to go on.
"""

import os
from binascii import crc32
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from seqbatch.base.ragged import divide_up
from seqbatch.errors import UsageError, did_you_mean, listed
from seqbatch.format.shape import ByName, IfPresent, Within, check_shape
from seqbatch.reader.epochs.order import Order
from seqbatch.reader.epochs.turns import Position, Turns

_TAILS = ("repeat", "drop", "uneven")
_STATE = {
    "seed": int,
    "epoch": int,
    "done": Within(0, 2**63),
    "pack": IfPresent(str),
    "packs": IfPresent(ByName(int)),
    "packs_when_changed": IfPresent(ByName(int)),
}


class PackOrder(NamedTuple):
    """What decides the order of one pass through a pack, and how its rows are dealt again."""

    identity: str
    seed: int
    epoch: int
    """The pack's own. In a mixture, that counts how often it was used up."""
    shuffle: bool

    def of(self, batches: int) -> Order | range:
        """The batch at each position."""
        if self.shuffle:
            return Order(batches, self.identity, self.seed, self.epoch)
        return range(batches)


class Step(NamedTuple):
    """All that any process needs to make one batch."""

    pack: int
    """Its place among the source's packs."""
    number: int
    """Of the batch, in that pack."""
    repeated: bool = False
    """Whether it is an extra that evens out the ranks."""
    dealt_in: PackOrder | None = None
    """With `remix`: the order whose windows are dealt again."""
    position: int = 0
    """In that order."""
    packs_checksum: int = 0
    """Of all the source's packs, so that a step is never taken from another source."""


def launched_as_one_of_several() -> bool:
    """Whether a launcher such as torchrun started this process beside others."""
    return os.environ.get("WORLD_SIZE", "1") not in ("", "1")


@dataclass(frozen=True)
class Schedule:
    turns: Turns
    seed: int
    shuffle: bool
    remix: bool
    tail: str = "repeat"
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.rank < self.world_size:
            raise UsageError(
                "The rank must be from 0 to world_size - 1, "
                f"but it is {self.rank} of {self.world_size}."
            )
        if self.tail not in _TAILS:
            raise UsageError(
                f"The tail is one of {listed(_TAILS)}, not {self.tail!r}."
                f"{did_you_mean(self.tail, _TAILS)}"
            )
        if self.tail == "drop" and self.batches < self.world_size:
            raise UsageError(
                f"With {self.batches} batches on {self.world_size} ranks, "
                "tail='drop' leaves none. Use 'repeat'."
            )

    @property
    def batches(self) -> int:
        """Of an epoch, on all the ranks together."""
        return self.turns.batches

    def steps_left(self, done: int) -> int:
        """This rank's steps, once `done` batches are taken."""
        left = self.batches - done
        if self.tail == "drop":
            return left // self.world_size
        if self.tail == "uneven":
            left = max(left - self.rank, 0)
        return int(divide_up(left, self.world_size))

    def is_over(self, done: int) -> bool:
        """Whether no rank has a step left."""
        fewest_for_a_step = self.world_size if self.tail == "drop" else 1
        return self.batches - done < fewest_for_a_step

    def steps(self, start: Position) -> Iterator[Step]:
        """This rank's steps from `start` to the epoch's end."""
        first = start.done + self.rank
        stop = first + self.steps_left(start.done) * self.world_size
        finder = StepFinder(self)
        return (finder.step_at(start.epoch, done) for done in range(first, stop, self.world_size))

    def state_of(self, position: Position) -> dict[str, Any]:
        """JSON values that name the order and the position in it, and not the rank."""
        packs = self.turns.state_at(position, self.shuffle)
        state = {**packs, "seed": self.seed, **position._asdict()}
        if "packs" in packs and position.done == self.batches:
            state["at_end"] = True  # With a pack left out, `done` alone cannot tell.
        if not self.shuffle:
            state["shuffle"] = False
        if self.remix:
            state["remix"] = True
        return state

    def resumed(self, state: Mapping[str, Any]) -> tuple[Self, Position]:
        """The schedule that goes on from a saved state, and its position there."""
        try:
            check_shape(dict(state), _STATE)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{state!r} is not the state of an epoch: {error}.") from None
        turns, position = self.turns.resumed(state)
        if state["seed"] != self.seed:
            raise UsageError(
                f"The state is from seed {state['seed']}, not {self.seed}. "
                f"Pass seed={state['seed']}."
            )
        for name, default in (("shuffle", True), ("remix", False)):
            saved = state.get(name, default)
            if saved != getattr(self, name):
                raise UsageError(f"The state is from another order. Pass {name}={saved}.")
        return replace(self, turns=turns), position


class StepFinder:
    """The step at any place of any epoch. It keeps each pack's latest order."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._turns = schedule.turns
        identities = "/".join(member.identity for member in self._turns.members)
        self.packs_checksum = crc32(identities.encode())
        self._orders: dict[int, tuple[PackOrder, Order | range]] = {}

    def step_at(self, epoch: int, done: int) -> Step:
        """Past the epoch's end, its first steps come again, as repeats."""
        schedule = self._schedule
        batches = self._turns.batches
        pack, taken = self._turns.turn_at(epoch, done % batches, schedule.shuffle)
        member = self._turns.members[pack]
        pack_epoch, position = divmod(taken, member.batches)
        if pack not in self._orders or self._orders[pack][0].epoch != pack_epoch:
            key = PackOrder(member.identity, schedule.seed, pack_epoch, schedule.shuffle)
            self._orders[pack] = key, key.of(member.batches)
        key, order = self._orders[pack]
        dealt_in = key if schedule.remix else None
        return Step(pack, order[position], done >= batches, dealt_in, position, self.packs_checksum)
