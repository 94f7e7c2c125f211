"""`Sampler`: a rank's steps, loop after loop, for a `Loader` or a stock `DataLoader`."""

import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed
import torch.utils.data

from seqbatch.errors import UsageError
from seqbatch.reader import several
from seqbatch.reader.delivery.batches import check_remix
from seqbatch.reader.epochs.cursor import Cursor
from seqbatch.reader.epochs.epoch import Delivery
from seqbatch.reader.epochs.schedule import Schedule, Step, launched_as_one_of_several
from seqbatch.reader.epochs.turns import Position
from seqbatch.reader.trainable import Trainable
from seqbatch.torch import frameworks, lightning

PackOrFolder = Trainable | str | os.PathLike[str] | list[Any]


def opened(pack: PackOrFolder) -> Trainable:
    return pack if isinstance(pack, Trainable) else several.open(pack)


class Sampler(torch.utils.data.DistributedSampler[Step]):
    """This rank's share of `pack.epoch`'s order. Its loops and its state are as `Loader`'s.

    It is a `DistributedSampler` in name alone, because Lightning shards any other kind again.
    """

    def __init__(
        self,
        pack: PackOrFolder,
        *,
        seed: int = 0,
        shuffle: bool = True,
        remix: bool = False,
        tail: str = "repeat",
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if (rank is None) != (world_size is None):
            raise UsageError("Give both rank and world_size, or neither.")
        self.pack = opened(pack)
        self.seed = operator.index(seed)
        self.shuffle = shuffle
        self.remix = check_remix(self.pack, remix)
        self.tail = tail
        self._turns = self.pack.turns
        self._cursor = Cursor()
        self._just_loaded: Position | None = None
        self._lightning_lead = 0
        """By how many epochs Lightning's count has run ahead."""
        self._given_rank = rank
        self._given_world_size = world_size
        # Mistakes are reported at once, but Lightning starts its ranks later, inside `fit`.
        if not (lightning.is_imported() and launched_as_one_of_several()):
            self.schedule()

    def schedule(self) -> Schedule:
        """For the ranks as they are now: a process group may start after the sampler is made."""
        return self._schedule_for(*self._rank_and_world_size())

    def _schedule_for(self, rank: int, world_size: int) -> Schedule:
        return Schedule(
            turns=self._turns,
            seed=self.seed,
            shuffle=self.shuffle,
            remix=self.remix,
            tail=self.tail,
            rank=rank,
            world_size=world_size,
        )

    def _rank_and_world_size(self) -> tuple[int, int]:
        if self._given_rank is not None and self._given_world_size is not None:
            return operator.index(self._given_rank), operator.index(self._given_world_size)
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        if launched_as_one_of_several():
            raise UsageError(
                "WORLD_SIZE is set but torch.distributed is not initialised, so every rank would "
                "get the same batches.\nCall init_process_group first, or give rank and world_size."
            )
        return 0, 1

    @property
    def epoch(self) -> int:  # type: ignore[override]
        """That of the loop under way, or else that of the next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch. A loaded position in that epoch is kept."""
        self._cursor.set_epoch(operator.index(epoch) - self._lightning_lead)

    def __len__(self) -> int:
        """The steps of a whole epoch on this rank."""
        return self.schedule().steps_left(0)

    def __iter__(self) -> Iterator[Step]:
        schedule = self.schedule()
        frameworks.refuse_second_sharding(schedule.world_size)
        return self.loop(schedule, deliver=iter)

    def loop[Delivered](
        self, schedule: Schedule, deliver: Delivery[Delivered]
    ) -> Iterator[Delivered]:
        """The next loop, with its steps passed through `deliver`."""
        steps = lightning.epoch_steps()
        if steps is not None:
            planned = self._cursor.next_start
            start = lightning.right_start(schedule, planned, self._just_loaded, steps)
            self._lightning_lead += planned.epoch - start.epoch
            self._cursor.go_to(start)
        self._just_loaded = None
        yield from self._cursor.loop(schedule, deliver, frameworks.is_in_for_statement())

    def state_dict(self) -> dict[str, Any]:
        """JSON values, the same on every rank at the same step."""
        return self._schedule_for(0, 1).state_of(self._cursor.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next loop goes on from a saved state, in its epoch, on any number of ranks."""
        schedule, position = self._schedule_for(0, 1).resumed(state)
        self._turns = schedule.turns
        self._cursor.go_to(position)
        self._just_loaded = position
        self._lightning_lead = 0
