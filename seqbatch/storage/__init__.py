"""Files and folders, on this machine or in an object store, behind one small interface."""

import os
from pathlib import Path
from urllib.parse import unquote, urlsplit

from seqbatch.storage.local import LocalPath
from seqbatch.storage.location import Location, Stat
from seqbatch.storage.uri import is_uri
lazy from seqbatch.storage.remote import RemotePath

__all__ = ["LocalPath", "Location", "Stat", "locate"]


def locate(place: str | os.PathLike[str]) -> Location:
    """The file or folder at a path or URI. Nothing is read, and it need not exist."""
    text = os.fspath(place)
    if text.startswith("file://"):
        return LocalPath.named(Path(unquote(urlsplit(text).path)))
    if is_uri(text):
        return RemotePath.named(text)
    return LocalPath.named(Path(text))
