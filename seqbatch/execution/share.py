"""How one machine's `--memory` is divided between its workers and the store.

With 2 GB and two threads, each thread decodes chunks of 12 MB, for which it needs 144 MB. Of the
1,712 MB that are spare, the store takes seven eighths, and the rest makes sorting tasks larger.
"""

from typing import NamedTuple, Self

LEAST_CHUNK_BYTES = 4 * 10**6
"""It fits the processor's cache, and is enough to pay for the calls that a chunk takes."""

_MOST_CHUNK_BYTES = 12 * 10**6
"""Larger chunks take less of the interpreter's time, and threads hand over the GIL less often."""

_CHUNKS_A_WORKER = 12
"""What a worker needs at its peak, with Parquet's pages and every temporary."""

_PROCESS_BYTES = 80 * 10**6
"""Python, NumPy and pyarrow."""


class Needs(NamedTuple):
    """The memory that a job takes beyond the usual buffers, whatever its number of rows."""

    fixed_bytes: int = 0
    """In each process, and in their parent: vocabularies and a tokenizer."""
    page_bytes: int = 0
    """In each worker, for Parquet pages that are far larger than usual."""


NO_NEEDS = Needs()


class Share(NamedTuple):
    memory_bytes: int
    workers: int
    chunk_bytes: int
    """How much of a source to decode at once."""
    spare_bytes: int
    """What the workers' own needs leave."""

    @classmethod
    def for_threads(cls, memory_bytes: int, workers: int, needs: Needs) -> Self:
        """For at most `workers` threads.

        Their buffers get at most half of the memory. The stated overhead covers those of two.
        """
        affordable = memory_bytes // 2 // (_CHUNKS_A_WORKER * LEAST_CHUNK_BYTES)
        threads = min(workers, max(2, affordable))
        fitting_bytes = memory_bytes // 2 // threads // _CHUNKS_A_WORKER
        chunk_bytes = max(LEAST_CHUNK_BYTES, min(fitting_bytes, _MOST_CHUNK_BYTES))
        buffer_bytes = min(threads * _CHUNKS_A_WORKER * chunk_bytes, memory_bytes // 2)
        free_bytes = memory_bytes - buffer_bytes - needs.fixed_bytes
        if needs.page_bytes:
            threads = max(1, min(threads, free_bytes // needs.page_bytes))
        spare_bytes = max(free_bytes - threads * needs.page_bytes, 0)
        return cls(memory_bytes, threads, chunk_bytes, spare_bytes)

    @classmethod
    def for_processes(cls, memory_bytes: int, workers: int, needs: Needs) -> Self:
        """For at most `workers` processes."""
        buffer_bytes = _CHUNKS_A_WORKER * LEAST_CHUNK_BYTES
        worker_bytes = _PROCESS_BYTES + buffer_bytes + needs.fixed_bytes + needs.page_bytes
        # The parent decodes nothing, so what the stated overhead has for buffers goes to them.
        for_workers = memory_bytes + buffer_bytes - needs.fixed_bytes
        processes = max(1, min(workers, for_workers // worker_bytes))
        spare_bytes = max(for_workers - processes * worker_bytes, 0)

        # Up to half of what is left makes the chunks larger.
        fitting_bytes = LEAST_CHUNK_BYTES + spare_bytes // 2 // processes // _CHUNKS_A_WORKER
        chunk_bytes = min(fitting_bytes, _MOST_CHUNK_BYTES)
        spare_bytes -= processes * _CHUNKS_A_WORKER * (chunk_bytes - LEAST_CHUNK_BYTES)
        return cls(memory_bytes, processes, chunk_bytes, spare_bytes)

    @classmethod
    def for_cluster(cls, memory_bytes: int, workers: int) -> Self:
        """For a machine that runs that many tasks at once, whatever the memory."""
        buffer_bytes = workers * _CHUNKS_A_WORKER * LEAST_CHUNK_BYTES
        return cls(memory_bytes, workers, LEAST_CHUNK_BYTES, max(memory_bytes - buffer_bytes, 0))

    @property
    def block_bytes(self) -> int:
        """How much of a shard to build at once."""
        return self.chunk_bytes

    @property
    def store_bytes(self) -> int:
        """How much of the store may be in memory."""
        return self.spare_bytes * 7 // 8

    def task_bytes(self, held_bytes: int) -> int:
        """The rows that one task may load, while `held_bytes` are set aside for the store.

        Such a task decodes nothing, so it also has some of the worker's own buffers.
        """
        return 4 * self.chunk_bytes + max(self.spare_bytes - held_bytes, 0) // self.workers // 2
