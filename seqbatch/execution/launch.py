"""Chooses where a command's tasks run."""

from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext

from seqbatch.execution.local import Threads
from seqbatch.execution.own_process import tune_claimed_process
from seqbatch.execution.progress import Progress
from seqbatch.execution.resources import (
    DEFAULT_MEMORY_BYTES,
    usable_cores,
    usable_memory,
    usable_workers,
)
from seqbatch.execution.share import Share
from seqbatch.execution.workers import Workers
lazy from seqbatch.execution.cluster import Cluster
lazy from seqbatch.execution.dask_cluster import open_dask_cluster


def open_workers(
    *,
    memory: int | None = None,
    workers: int | None = None,
    quiet: bool = False,
    scheduler: str | None = None,
    executor: Executor | None = None,
) -> AbstractContextManager[Workers]:
    """Each argument is the option of that name. Local workers start as threads: see `for_job`."""
    tune_claimed_process()
    progress = Progress(quiet=quiet)
    workers = workers or usable_cores()
    if scheduler:
        return open_dask_cluster(scheduler, memory or DEFAULT_MEMORY_BYTES, progress)
    if executor:
        share = Share.for_cluster(memory or DEFAULT_MEMORY_BYTES, workers)
        return nullcontext(Cluster(executor, share, progress))
    return nullcontext(Threads(usable_memory(memory), usable_workers(workers), progress))
