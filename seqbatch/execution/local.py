"""Workers on this machine: threads for a small job, and processes for one that pays for them.

Threads start at once and share their memory. But they hand over the GIL at every NumPy call, so
more than a few only wait for each other.
"""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from math import ceil

from seqbatch.base.ordered import in_order
from seqbatch.execution.own_process import can_start_processes
from seqbatch.execution.parcel import Parcel
from seqbatch.execution.progress import Progress
from seqbatch.execution.share import NO_NEEDS, Needs, Share
from seqbatch.execution.workers import Context, Division, Reach, Stage, Workers
lazy from seqbatch.execution.pool import process_pool

LEAST_PROCESS_JOB_BYTES = 256 * 10**6
LEAST_PROCESSES = 3
WORK_BYTES_A_PROCESS = 16 * 10**6

_TASKS_AHEAD = 4
"""For each worker. Results are taken in order, so one slow task must not idle the others."""


class Threads(Workers):
    reach = Reach.PROCESS

    def __init__(
        self, memory_bytes: int, workers: int, progress: Progress, needs: Needs = NO_NEEDS
    ) -> None:
        self._share = Share.for_threads(memory_bytes, workers, needs)
        self._asked_workers = workers
        self.progress = progress

    @property
    def share(self) -> Share:
        return self._share

    @contextmanager
    def for_job(
        self, work_bytes: int, needs: Needs = NO_NEEDS, *, holds_gil: bool = False
    ) -> Iterator[Workers]:
        memory_bytes = self.share.memory_bytes
        useful = min(self._asked_workers, ceil(work_bytes / WORK_BYTES_A_PROCESS))
        share = Share.for_processes(memory_bytes, useful, needs)
        least_processes = 2 if holds_gil else LEAST_PROCESSES
        processes_pay = work_bytes >= LEAST_PROCESS_JOB_BYTES and share.workers >= least_processes
        if not (processes_pay and can_start_processes()):
            yield Threads(memory_bytes, self._asked_workers, self.progress, needs)
            return

        with process_pool(share.workers) as pool:
            yield Processes(share, pool, self.progress)

    def _run[Task, Result](self, stage: Stage[Task, Result]) -> None:
        with ExitStack() as stack:
            pool = ThreadPoolExecutor(self.slots)
            stack.callback(pool.shutdown, cancel_futures=True)
            if stage.division:
                _run_divided(stage, pool, self)
                return
            context = _ThreadContext(self.progress)
            stack.callback(context.stopped.set)
            submit = partial(pool.submit, partial(_with_context, stage.function, context))
            for result in in_order(submit, stage.tasks, lambda: _TASKS_AHEAD * self.slots):
                stage.collect(result)


class Processes(Workers):
    reach = Reach.MACHINE

    def __init__(self, share: Share, pool: Executor, progress: Progress) -> None:
        self._share = share
        self._pool = pool
        self.progress = progress

    @property
    def share(self) -> Share:
        return self._share

    def _run[Task, Result](self, stage: Stage[Task, Result]) -> None:
        if stage.division:
            _run_divided(stage, self._pool, self)
            return
        parcel = Parcel(partial(_with_context, stage.function, Context()))
        submit = partial(self._pool.submit, parcel)
        results = in_order(submit, stage.tasks, lambda: _TASKS_AHEAD * self.slots)
        for result, size in zip(results, stage.sizes, strict=True):
            stage.collect(result)
            self.progress.advance(size)


class _ThreadContext(Context):
    """For tasks that run on this process's threads."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.stopped = threading.Event()

    def advance(self, amount: int) -> None:
        if self.stopped.is_set():
            raise CancelledError
        self._progress.advance(amount)


class _DividedContext(_ThreadContext):
    """For tasks that each have a thread, which mostly waits for its subtasks to run in `pool`.

    Subtasks of one task write to one file, and so have to take turns. A task therefore has only one
    subtask out at a time, until there are too few tasks left to keep the workers busy in that way.
    """

    def __init__(
        self, progress: Progress, pool: Executor, workers: int, division: Division, tasks: int
    ) -> None:
        super().__init__(progress)
        self._pool = pool
        self._workers = workers
        self._unfinished_tasks = tasks
        self._lock = threading.Lock()

        # Twice as many as there are workers, so that none waits while a task syncs or uploads.
        self.outstanding = 2 * workers
        if division.most_at_once < workers:
            self.outstanding = division.most_at_once

    def run[Task, Result](self, function: Callable[[Task, Context], Result], task: Task) -> Result:
        result = function(task, self)
        with self._lock:
            self._unfinished_tasks -= 1
        return result

    def map[Task, Result](
        self, function: Callable[[Task], Result], subtasks: Iterable[Task]
    ) -> Generator[Result]:
        return in_order(
            lambda each: self._pool.submit(function, each), subtasks, self._subtasks_a_task
        )

    def _subtasks_a_task(self) -> int:
        if self._unfinished_tasks >= self._workers:
            return 1
        return max(1, self.outstanding // self._unfinished_tasks)


def _run_divided[Task, Result](
    stage: Stage[Task, Result], pool: Executor, workers: Workers
) -> None:
    assert stage.division
    tasks = len(stage.sizes)
    context = _DividedContext(workers.progress, pool, workers.slots, stage.division, tasks)
    with ExitStack() as stack:
        leaders = ThreadPoolExecutor(context.outstanding)
        stack.callback(leaders.shutdown, cancel_futures=True)
        stack.callback(context.stopped.set)
        submit = partial(leaders.submit, partial(context.run, stage.function))
        for result in in_order(submit, stage.tasks, lambda: 2 * context.outstanding):
            stage.collect(result)


def _with_context[Task, Result](
    function: Callable[[Task, Context], Result], context: Context, task: Task
) -> Result:
    return function(task, context)
