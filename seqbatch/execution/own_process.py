"""What may be done to a process that is ours, and never to one that only calls the library.

Ours are the command's, our own workers, and the workers of a cluster that we are handed.
"""

import os
import sys
lazy import ctypes
lazy import multiprocessing

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_REUSED_BYTES = 16 * 10**6
"""Freed temporaries up to this size are reused. Threads with memory to spare have twice that."""

_TIGHT_MEMORY_BYTES = 640 * 10**6

_UNSAFE_TO_FORK = ("seqbatch.storage.remote", "cupy", "tokenizers", "fastokens")
"""These keep connections or threads that a forked child cannot use."""

_claimed_bytes = 0
"""The command's `--memory`; 0 in any other process."""


def claim_process(memory_bytes: int) -> None:
    """Says that this process is the command's. Call it before pyarrow is imported."""
    global _claimed_bytes
    _claimed_bytes = memory_bytes
    if memory_bytes < _TIGHT_MEMORY_BYTES:
        # It is slower than Arrow's own, but NumPy can reuse what decoding frees: 40 MB less.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def tune_claimed_process() -> None:
    """`keep_heap_warm`, but only in the command's process."""
    if _claimed_bytes:
        is_tight = _claimed_bytes < _TIGHT_MEMORY_BYTES
        keep_heap_warm(_REUSED_BYTES if is_tight else 2 * _REUSED_BYTES)


def may_fork() -> bool:
    """Whether workers may be forked, which spares each of them the imports."""
    is_unsafe = any(module in sys.modules for module in _UNSAFE_TO_FORK)
    return _claimed_bytes > 0 and sys.platform == "linux" and not is_unsafe


def can_start_processes() -> bool:
    """False where starting a worker would fail, so that threads must do the work."""
    if multiprocessing.current_process().daemon:  # Such as a worker of a pool, or of Dask.
        return False
    if may_fork():
        return True
    try:  # loky does each of these as it starts a worker.
        sys.stdout.flush()
        sys.stderr.flush()
        os.getcwd()
    except AttributeError, ValueError, OSError:  # A stream is closed, or the folder is gone.
        return False
    return True


def keep_heap_warm(reused_bytes: int = _REUSED_BYTES) -> None:
    """Makes glibc reuse freed temporaries, and not return them and page-fault them in again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt:
        mallopt(_M_MMAP_THRESHOLD, reused_bytes)
        mallopt(_M_TRIM_THRESHOLD, 2 * reused_bytes)
        if reused_bytes == _REUSED_BYTES:
            mallopt(_M_ARENA_MAX, 1)  # Or each stage's threads would keep heaps of their own.
