"""Where a loader stands, from one loop over it to the next.

With epochs of 10 steps, and positions as (epoch, done):

    what happens                 a saved state says    the next loop starts at
    a new loader                 (0, 0)                (0, 0)
    a loop runs to its end       (1, 0)                (1, 0)
    next(iter(loader))           (1, 0)                (1, 0)      a peek moves nothing
    a break after 1 step         (1, 1)                (1, 0)      it may be a peek, or a stop
    a break after 3 steps        (1, 3)                (2, 0)      every loop is a whole epoch
    that state is loaded         (1, 3)                (1, 3)      but for this one
    set_epoch(1)                 (1, 3)                (1, 3)
    set_epoch(5)                 (5, 0)                (5, 0)
"""

from collections.abc import Generator
from typing import Any

from seqbatch.reader.epochs.epoch import Delivery, Epoch
from seqbatch.reader.epochs.schedule import Schedule
from seqbatch.reader.epochs.turns import Position


class Cursor:
    def __init__(self) -> None:
        self.next_start = Position(0)
        self._stopped_at = Position(0)
        self._running: list[Epoch[Any]] = []
        """The loops under way, the latest last. A peek may come in the middle of another."""

    @property
    def epoch(self) -> int:
        """That of the loop under way, or else that of the next."""
        return self._running[-1].epoch if self._running else self.next_start.epoch

    @property
    def position(self) -> Position:
        """Where a resumed run should go on."""
        return self._running[-1].position if self._running else self._stopped_at

    def go_to(self, position: Position) -> None:
        self.next_start = position
        self._stopped_at = position
        self._running = []

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next loop's epoch. A loaded position in that epoch is kept."""
        keeps_its_place = epoch == self.next_start.epoch
        self.go_to(self.next_start if keeps_its_place else Position(epoch))

    def loop[Delivered](
        self, schedule: Schedule, deliver: Delivery[Delivered], in_for_statement: bool
    ) -> Generator[Delivered]:
        """The next loop. It finds its start at its first step, which may follow `set_epoch`."""
        planned = self.next_start
        steps = Epoch(schedule, planned, deliver)
        is_peek = True
        try:
            for number, result in enumerate(steps):
                if number == 1:
                    is_peek = False
                    self._count(steps, planned)
                if steps not in self._running:
                    self._running.append(steps)
                yield result
            is_peek = False
            self._count(steps, planned)
        finally:
            steps.close()
            if steps in self._running:
                self._running.remove(steps)
                if not is_peek or (in_for_statement and not self._running):
                    self._stopped_at = _resume_point(steps)

    def _count(self, steps: Epoch[Any], planned: Position) -> None:
        """This loop is no peek: it replaces any other, and the next is the next epoch."""
        self._running = [steps]
        if self.next_start is planned:  # Otherwise `go_to` has chosen since the loop began.
            self.next_start = Position(steps.epoch + 1)


def _resume_point(steps: Epoch[Any]) -> Position:
    if steps.schedule.is_over(steps.position.done):
        return Position(steps.epoch + 1)
    return steps.position
