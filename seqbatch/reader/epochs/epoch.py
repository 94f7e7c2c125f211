"""One rank's pass through one epoch: a schedule, a position in it, and a delivery."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from seqbatch.reader.epochs.schedule import Schedule, Step
from seqbatch.reader.epochs.turns import Position, Turns

type Delivery[Delivered] = Callable[[Iterator[Step]], Iterator[Delivered]]
"""Gives one result for each step, in order. It may work ahead, and stops when it is let go."""


class Epoch[Delivered](Iterator[Delivered]):
    """An iterator whose `len` is the steps left. A step counts once it is handed out."""

    def __init__(
        self,
        schedule: Schedule,
        start: Position,
        deliver: Delivery[Delivered],
        on_resume: Callable[[Turns], None] = lambda turns: None,
    ) -> None:
        self.schedule = schedule
        self._deliver = deliver
        self._on_resume = on_resume
        self._go_to(start)

    def _go_to(self, position: Position) -> None:
        self.epoch = position.epoch
        self._done = position.done
        self._delivered: Iterator[Delivered] | None = None

    @property
    def position(self) -> Position:
        return Position(self.epoch, self._done)

    def __len__(self) -> int:
        return self.schedule.steps_left(self._done)

    def __next__(self) -> Delivered:
        if self._delivered is None:
            self._delivered = self._deliver(self.indexes())
        try:
            result = next(self._delivered)
        except StopIteration:
            self._done = self.schedule.batches
            raise
        except BaseException:
            # A generator that has raised is empty, which would pass for the epoch's end.
            self._delivered = None
            raise
        self._done = min(self._done + self.schedule.world_size, self.schedule.batches)
        return result

    def indexes(self) -> Iterator[Step]:
        """The steps left. This reads and consumes nothing."""
        return self.schedule.steps(self.position)

    def close(self) -> None:
        """Stops the work ahead, and frees its memory. The position stays."""
        self._delivered = None

    def state_dict(self) -> dict[str, Any]:
        """JSON values, the same on every rank at the same step."""
        return self.schedule.state_of(self.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on from a saved state, in its epoch, on any number of ranks."""
        self.schedule, position = self.schedule.resumed(state)
        self._on_resume(self.schedule.turns)
        self._go_to(position)
