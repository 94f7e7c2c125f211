"""A pool of worker processes that never outlive their run.

The command forks its workers. Any other caller may hold threads or CUDA, which a fork would break,
and may have no main guard, which `multiprocessing`'s spawn needs. There loky starts them afresh.

Each worker has a thread that waits on a pipe from the parent, its lifeline. The wait ends when the
parent writes to the pipe, or dies in any way, and the worker then exits at once.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any

lazy import loky

from seqbatch.errors import SeqbatchError
from seqbatch.execution.own_process import keep_heap_warm, may_fork

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_WATCH_SECONDS = 0.5


@contextmanager
def process_pool(workers: int) -> Iterator[Executor]:
    lifeline, parents_end = multiprocessing.Pipe(duplex=False)
    with lifeline, parents_end:
        pool = _new_pool(workers, lifeline, parents_end)
        guard = _Guard(pool, parents_end)
        try:
            _start(pool)
            with guard.watching():
                yield pool
        except BaseException as error:
            guard.end_workers()
            if isinstance(error, BrokenExecutor):
                raise SeqbatchError(
                    "A worker process was killed, perhaps for lack of memory.\n"
                    "Run again, and if it recurs, lower --memory or --workers."
                ) from None
            raise
        finally:
            pool.shutdown()  # It waits, so no worker writes after the run has cleared up.


class _Guard:
    """Ends a pool's workers so that the pool notices.

    All results come through one pipe. If a worker ends halfway through sending one, the pool waits
    for the rest until every writing end is closed: the other workers', and our own. Neither kind of
    pool has a public way to that pipe, or to its processes.
    """

    def __init__(self, pool: Any, parents_end: Connection) -> None:
        self._parents_end = parents_end
        self._results_end: Connection = pool._result_queue._writer
        self._processes: dict[int, BaseProcess] = pool._processes

    def end_workers(self) -> None:
        self._parents_end.send_bytes(b"")
        self._results_end.close()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Inside the block, one worker's death ends them all."""
        finished = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[finished], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()

    def _watch(self, finished: threading.Event) -> None:
        while not finished.wait(_WATCH_SECONDS):
            if any(process.exitcode for process in list(self._processes.values())):
                self.end_workers()
                return


def _new_pool(workers: int, lifeline: Connection, parents_end: Connection) -> Executor:
    if may_fork():
        fork = multiprocessing.get_context("fork")
        return ProcessPoolExecutor(workers, fork, _prepare_worker, (lifeline, parents_end))

    pool: Executor = loky.ProcessPoolExecutor(
        workers,
        initializer=_prepare_worker,
        initargs=(lifeline,),
        env={"OPENBLAS_NUM_THREADS": "1"},  # Nothing uses BLAS, whose threads spin at start-up.
    )
    return pool


def _start(pool: Executor) -> None:
    """Workers start with signals held back, or a Ctrl-C would print a traceback from each."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        pool.submit(os.getpid)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _prepare_worker(lifeline: Connection, inherited_end: Connection | None = None) -> None:
    if inherited_end:
        inherited_end.close()  # While any process has it open, the parent's death goes unseen.
    threading.Thread(target=_exit_after, args=[lifeline], daemon=True).start()

    # A terminal sends SIGINT and SIGHUP to every process of a job. The parent decides what to do.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    keep_heap_warm()


def _exit_after(lifeline: Connection) -> None:
    lifeline.poll(None)
    os._exit(1)
