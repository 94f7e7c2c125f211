"""`epoch` and `mean_and_std`, which are the same for one pack, joined packs and a mixture."""

import operator
from collections.abc import Iterator
from functools import partial

from seqbatch.base.ragged import Array
from seqbatch.errors import UsageError
from seqbatch.reader.batch import Batch
from seqbatch.reader.delivery.batches import batches_at, check_remix
from seqbatch.reader.epochs.epoch import Delivery, Epoch
from seqbatch.reader.epochs.schedule import Schedule, launched_as_one_of_several
from seqbatch.reader.epochs.turns import Position, Turns
from seqbatch.reader.moments import mean_and_std
from seqbatch.reader.source import BatchSource
lazy from seqbatch.reader.delivery.cupy_link import cupy_sender


class Trainable(BatchSource):
    def __len__(self) -> int:
        """The batches of an epoch."""
        return self.turns.batches

    def __iter__(self) -> Iterator[Batch]:
        """Every batch of an epoch, in the stored order."""
        return self.epoch(shuffle=False, rank=0, world_size=1)

    def epoch(
        self,
        epoch: int = 0,
        *,
        seed: int = 0,
        shuffle: bool = True,
        remix: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        tail: str = "repeat",
        device: str = "cpu",
    ) -> Epoch[Batch]:
        """This rank's batches, in an order that the pack, seed and epoch decide.

        With `remix`, the rows are dealt out again into the same shapes. `tail` is "repeat" or
        "drop" for equal steps on every rank, or "uneven" for each batch exactly once. With
        `device="cuda"`, batches come as CuPy arrays.
        """
        if None in (rank, world_size) and launched_as_one_of_several():
            raise UsageError(
                "WORLD_SIZE is set, and every rank would get the same batches. Pass rank and "
                "world_size; or rank=0, world_size=1 if each process is to take every batch."
            )
        if rank is None and world_size is not None and world_size > 1:
            raise UsageError(
                f"With world_size={world_size} alone, every process would get the batches of "
                "rank 0. Pass rank too."
            )
        schedule = Schedule(
            turns=self.turns,
            seed=operator.index(seed),
            shuffle=shuffle,
            remix=check_remix(self, remix),
            tail=tail,
            rank=0 if rank is None else operator.index(rank),
            world_size=1 if world_size is None else operator.index(world_size),
        )
        start = Position(operator.index(epoch))
        return Epoch(schedule, start, self._delivery(device, remix), self._resume_with)

    def mean_and_std(self, column: str | None = None) -> tuple[Array, Array]:
        """Of a column's frames, by default the first input's: float64, in the shape of a frame.

        It reads the batches of one epoch. Padding, filler, masked labels, NaN and inf are left out.
        """
        return mean_and_std(self, self.schema, self.schema.inputs[0] if column is None else column)

    def _resume_with(self, turns: Turns) -> None:
        """One of its epochs has loaded a state, and goes on with those turns."""

    def _delivery(self, device: str, remix: bool) -> Delivery[Batch]:
        on_host = partial(batches_at, self, remix=remix)
        if device == "cpu":
            return on_host
        if device == "cuda":
            send = cupy_sender(self.schema)
            return lambda steps: send(on_host(steps))
        raise UsageError(
            f"The device is 'cpu' or 'cuda', not {device!r}. For tensors, use seqbatch.torch."
        )
