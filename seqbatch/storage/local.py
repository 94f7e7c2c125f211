"""A file or folder on this machine."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Self

lazy import pyarrow as pa

from seqbatch.base.text import printable
from seqbatch.storage.location import Location, Stat

_WRITEBACK_BYTES = 1 << 20


class LocalPath(Location):
    def __init__(self, path: str, shown: str) -> None:
        self.path = path
        self._shown = shown  # As the user wrote it, for messages.

    @classmethod
    def named(cls, path: Path) -> Self:
        """Links stay as they are named, so a pack's record of its sources does too."""
        absolute = Path(path.anchor) if path.is_absolute() else Path.cwd()
        for name in path.parts:
            # After a link, ".." is the parent of what the link points to.
            absolute = absolute.resolve().parent if name == ".." else absolute / name
        shown = path
        if ".." in path.parts and absolute.is_relative_to(Path.cwd()):
            shown = absolute.relative_to(Path.cwd())  # "data" for a config's "configs/../data".
        return cls(absolute.as_posix(), shown.as_posix())

    @property
    def address(self) -> str:
        return self.path

    def __str__(self) -> str:
        return printable(self._shown)

    def __truediv__(self, name: str) -> Self:
        shown = name if self._shown == "." else os.path.join(self._shown, name)
        return type(self)(os.path.join(self.path, name), shown)

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.path), os.path.dirname(self._shown) or ".")

    def stat(self) -> Stat | None:
        try:
            found = os.stat(self.path)
        except FileNotFoundError, NotADirectoryError:
            return None
        return Stat(
            is_folder=stat.S_ISDIR(found.st_mode),
            bytes=found.st_size,
            mtime_ns=found.st_mtime_ns,
            identity=(found.st_dev, found.st_ino),
            ctime_ns=found.st_ctime_ns,
            is_special=not (stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode)),
        )

    def children(self) -> list[tuple[Self, Stat | None]]:
        inside = [self / name for name in os.listdir(self.path)]
        return [(child, child.stat()) for child in inside]

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        found = self.stat()
        if found and found.is_special:  # A FIFO would block, and a device might never end.
            raise OSError(errno.EINVAL, "Not a regular file", self.path)
        with open(self.path, "rb") as file:
            file.seek(offset)
            return file.read(size)

    def open_for_arrow(self) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(self.path))

    def install(self, finished: Path) -> None:
        sync(finished)
        os.replace(finished, self.path)
        sync(self.parent.path)

    def replace(self, contents: bytes, via: Self) -> None:
        via.remove()  # If a link has that name, writing would change the file behind it.
        with open(via.path, "xb") as file:
            file.write(contents)
        self.install(Path(via.path))

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)


def sync(path: str | Path) -> None:
    """Makes a file's contents, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_at(descriptor: int, offset: int, contents: bytes | memoryview) -> None:
    """Writes all of `contents`; one call may stop short, at 2 GiB or on a full disk."""
    rest = memoryview(contents)
    while rest:
        written = os.pwrite(descriptor, rest, offset)
        offset += written
        rest = rest[written:]


def start_writeback(descriptor: int, start: int, stop: int) -> None:
    """Has the disk take a large range now, while work goes on, and not all at the final sync."""
    if stop - start >= _WRITEBACK_BYTES and hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, stop - start, os.POSIX_FADV_DONTNEED)
