"""What a stage asks of whatever runs its tasks: threads, processes or a cluster.

A stage is a function and a list of tasks. Tasks are independent, and safe to run twice. They and
their results must pickle, unless the workers are threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from seqbatch.execution.progress import Progress
from seqbatch.execution.share import NO_NEEDS, Needs, Share


class Reach(Enum):
    """What the workers have in common with the caller."""

    PROCESS = auto()
    MACHINE = auto()
    FOLDERS = auto()


class Context:
    """What a task is given besides its own input. This one reports to nobody."""

    def advance(self, amount: int) -> None:
        """Reports progress. It raises once the stage has been stopped."""

    def map[Task, Result](
        self, function: Callable[[Task], Result], subtasks: Iterable[Task]
    ) -> Generator[Result]:
        """The subtasks' results in order. In a divided stage they run side by side."""
        yield from map(function, subtasks)

    def paced[Task](
        self, items: Iterable[Task], total: int, size: Callable[[Task], int]
    ) -> Iterator[Task]:
        """`items`, advancing by each one's size, and at the end by what is left of `total`."""
        for item in items:
            yield item
            self.advance(size(item))
            total -= size(item)
        self.advance(total)


class Division(NamedTuple):
    """Says that a stage's tasks do their work through `Context.map`."""

    most_at_once: int
    """Subtasks on one machine, where memory allows fewer than there are workers."""


class Stage[Task, Result](NamedTuple):
    """The arguments of `Workers.each`."""

    function: Callable[[Task, Context], Result]
    tasks: Iterable[Task]
    sizes: Sequence[int]
    collect: Callable[[Result], object]
    division: Division | None


class Workers(ABC):
    reach: Reach
    progress: Progress

    @property
    @abstractmethod
    def share(self) -> Share:
        """Of one machine."""

    @property
    def slots(self) -> int:
        """How many tasks run at once, over all the machines."""
        return self.share.workers

    def for_job(
        self, work_bytes: int, needs: Needs = NO_NEEDS, *, holds_gil: bool = False
    ) -> AbstractContextManager[Workers]:
        """The workers that suit a job which decodes or reads about `work_bytes`.

        A job that `holds_gil` gains nothing from a second thread.
        """
        return nullcontext(self)

    def require_folders(self, folders: Iterable[Path]) -> None:  # noqa: B027
        """Fails unless every worker can write to them."""

    def each[Task, Result](
        self,
        label: str,
        function: Callable[[Task, Context], Result],
        tasks: Iterable[Task],
        sizes: Sequence[int],
        collect: Callable[[Result], object],
        *,
        unit: str = "row",
        division: Division | None = None,
    ) -> None:
        """Gives `collect` each task's result, in order. A task advances its context by its size."""
        self.progress.start(label, sum(sizes), unit)
        try:
            self._run(Stage(function, tasks, sizes, collect, division))
        finally:
            self.progress.stop()

    def run[Task, Result](
        self,
        label: str,
        function: Callable[[Task, Context], Result],
        tasks: Iterable[Task],
        sizes: Sequence[int],
        *,
        unit: str = "row",
        division: Division | None = None,
    ) -> list[Result]:
        """`each`, with the results in a list."""
        results: list[Result] = []
        self.each(label, function, tasks, sizes, results.append, unit=unit, division=division)
        return results

    @abstractmethod
    def _run[Task, Result](self, stage: Stage[Task, Result]) -> None: ...
