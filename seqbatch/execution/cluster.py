"""Runs tasks on any `concurrent.futures.Executor`, whose workers may be on other machines.

Tasks carry plans and return small records. Rows move only through folders that every worker sees.
"""

import os
import pickle
import socket
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from seqbatch.errors import SeqbatchError
from seqbatch.execution.own_process import keep_heap_warm
from seqbatch.execution.parcel import Parcel
from seqbatch.execution.progress import Progress
from seqbatch.execution.share import Share
from seqbatch.execution.workers import Context, Reach, Stage, Workers
from seqbatch.version import __version__

Outcome = tuple[bool, Any]
"""(True, a task's result) or (False, its error)."""

_LEAST_TASKS_AHEAD = 32


class Cluster(Workers):
    reach = Reach.FOLDERS

    def __init__(self, executor: Executor, share: Share, progress: Progress) -> None:
        self._executor = executor
        self._share = share
        self.progress = progress
        self._folders: list[str] = []

    @property
    def share(self) -> Share:
        return self._share

    def require_folders(self, folders: Iterable[Path]) -> None:
        self._folders = [str(folder) for folder in folders]
        with explaining_cluster_errors():
            outcomes = self._greet_workers()
        for outcome in outcomes:
            _result(outcome)

    def _greet_workers(self) -> Iterable[Outcome]:
        """Runs a task that only checks the release and the folders, on all that can be named."""
        return [self._executor.submit(run_task, __version__, self._folders).result()]

    def _wait_for(self, future: Future[Outcome]) -> None:
        wait([future])

    def _run[Task, Result](self, stage: Stage[Task, Result]) -> None:
        """A task runs whole on one worker: a network filesystem cannot share a file's writers."""
        function = pickle.dumps((_process_name(), Parcel(stage.function)))
        tasks_ahead = max(4 * self.slots, _LEAST_TASKS_AHEAD)
        unsent = iter(stage.tasks)
        pending: deque[Future[Outcome]] = deque()
        try:
            for size in stage.sizes:
                with explaining_cluster_errors():
                    for task in islice(unsent, tasks_ahead - len(pending)):
                        arguments = (__version__, self._folders, function, pickle.dumps(task))
                        pending.append(self._executor.submit(run_task, *arguments))
                    self._wait_for(pending[0])
                    outcome = pending.popleft().result()
                stage.collect(_result(outcome))
                self.progress.advance(size)
        except BaseException as error:
            started = [future for future in pending if not future.cancel()]
            if isinstance(error, Exception):  # They must not write after the run has cleared up.
                wait(started)
            raise


def run_task(version: str, folders: list[str], stage: bytes = b"", task: bytes = b"") -> Outcome:
    """Runs on a worker. Other releases call this too, so its name and signature must stay.

    The task comes as bytes, to be unpickled only by the same release. An error is returned and not
    raised, because Dask logs the arguments of a task that raises, and those may hold credentials.
    """
    try:
        _check_worker(version, folders)
        if not stage:
            return True, None
        caller, function = pickle.loads(stage)
        if caller != _process_name():
            keep_heap_warm()  # Dask starts its workers with the opposite setting.
        return True, function(pickle.loads(task), _ClusterContext(folders))
    except Exception as error:
        return False, error


class _ClusterContext(Context):
    """A cluster cannot stop a task that has started. It stops once its run's folders are gone."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def advance(self, amount: int) -> None:
        if not all(map(os.path.isdir, self._folders)):
            raise SeqbatchError("The run's temporary folder was removed. Run again.")


def _process_name() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _check_worker(version: str, folders: list[str]) -> None:
    worker = f"A worker on {socket.gethostname()}"
    if version != __version__:
        raise SeqbatchError(
            f"{worker} has seqbatch {__version__}, but this is {version}. Install the same on both."
        )
    for folder in folders:
        if not os.access(folder, os.W_OK):
            raise SeqbatchError(
                f"{worker} cannot write to {os.path.dirname(folder)}.\nPut a local --out, and "
                "--temp-dir, on a filesystem that every worker mounts at the same path."
            )


def _result(outcome: Outcome) -> Any:
    succeeded, value = outcome
    if not succeeded:
        raise value
    return value


@contextmanager
def explaining_cluster_errors() -> Iterator[None]:
    """Our tasks' errors come back as results, so whatever else is raised is the cluster's."""
    try:
        yield
    except SeqbatchError:
        raise
    except (Exception, CancelledError) as error:
        raise SeqbatchError(
            f"The cluster failed: {type(error).__name__}: {error}\n"
            f"Check that the scheduler and its workers are up and have seqbatch {__version__}, "
            "with memory for --memory. Then run again; finished shards are reused."
        ) from error
