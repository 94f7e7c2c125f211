"""The store's memory. It hands out room until it is full, and takes none back."""

import ctypes
import fcntl
import mmap
import os
import random
import threading
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array
from seqbatch.execution.resources import reservable

PRIVATE = ""
"""The file name of what lies in `PrivateMemory`."""

_MFD_CLOEXEC = 1


class Place(NamedTuple):
    file: str
    offset: int


class PrivateMemory:
    """For threads: one map, of which only the pages that are written take memory."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = reservable(most_bytes)
        pages = mmap.mmap(-1, max(self.most_bytes, 1), mmap.MAP_PRIVATE)
        with suppress(AttributeError, OSError):  # Only some Linux kernels have huge pages.
            pages.madvise(mmap.MADV_HUGEPAGE)
        self.contents: Array = np.frombuffer(pages, np.uint8)
        self.used_bytes = 0
        self._lock = threading.Lock()

    def reserve(self, size: int) -> Place | None:
        with self._lock:
            offset = self.used_bytes
            if offset + size > self.most_bytes:
                return None
            self.used_bytes += size
        return Place(PRIVATE, offset)

    def close(self) -> None:
        self.contents = np.empty(0, np.uint8)
        self.most_bytes = self.used_bytes = 0


class SharedMemory:
    """For processes: Linux's memory files, which they open by way of their parent's /proc folder.

    These do not count against /dev/shm, and they vanish with the run, however it ends. There are
    several, because writers of one file have to take turns.
    """

    def __init__(self, most_bytes: int, files: int) -> None:
        self.most_bytes = most_bytes
        self._descriptors = [_new_memory_file() for _ in range(files)]
        folder = os.path.realpath("/proc/self")
        self.files = [f"{folder}/fd/{descriptor}" for descriptor in self._descriptors]

    @staticmethod
    def is_available() -> bool:
        return hasattr(ctypes.CDLL(None), "memfd_create") and os.access("/proc/self/fd", os.R_OK)

    @property
    def used_bytes(self) -> int:
        return sum(os.fstat(descriptor).st_size for descriptor in self._descriptors)

    def reserve(self, size: int) -> Place | None:
        """A file's size is how much of it has been handed out."""
        name = random.SystemRandom().choice(self.files)
        with open(name, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            offset = file.seek(0, os.SEEK_END)
            if offset + size > self.most_bytes // len(self.files):
                return None
            file.truncate(offset + size)
        return Place(name, offset)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
        self.most_bytes = 0


def _new_memory_file() -> int:
    """Its descriptor. This asks libc, as conda-forge builds Python without `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"seqbatch", _MFD_CLOEXEC)
    if descriptor < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return descriptor


Memory = PrivateMemory | SharedMemory
