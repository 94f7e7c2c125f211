"""What seqbatch needs of a file or folder. Failures are `OSError`s."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple, Self

lazy import pyarrow as pa


class Stat(NamedTuple):
    is_folder: bool
    bytes: int
    mtime_ns: int
    """0 if the store keeps no time."""
    identity: object
    """Equal for two names of one file."""
    ctime_ns: int = 0
    """When the file or its entry last changed, which no tool can set back; 0 if unknown."""
    is_special: bool = False
    """A FIFO, socket or device, which may block for ever when it is opened."""


class Location(ABC):
    path: str
    """Absolute, with `/` between its names."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    @abstractmethod
    def address(self) -> str:
        """How to find this again from anywhere. It holds no credentials."""

    @abstractmethod
    def __str__(self) -> str:
        """For messages: printable, and with no credentials."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @abstractmethod
    def stat(self) -> Stat | None:
        """None where nothing is there."""

    @abstractmethod
    def children(self) -> list[tuple[Self, Stat | None]]:
        """What a folder holds; a broken link has no `Stat`."""

    @abstractmethod
    def read(self, offset: int = 0, size: int | None = None) -> bytes: ...

    @abstractmethod
    def open_for_arrow(self) -> pa.NativeFile:
        """This file, open for reading at any offset."""

    @abstractmethod
    def install(self, finished: Path) -> None:
        """Moves a local file here, durably. If this fails, no file of the full size is wrong."""

    @abstractmethod
    def replace(self, contents: bytes, via: Self) -> None:
        """Gives this file new contents, durably and in one step. `via` is a temporary name."""

    @abstractmethod
    def remove(self) -> None:
        """Removes this file if it is there."""
