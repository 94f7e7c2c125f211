"""A pack's manifest, and where each of its batches and files lies."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate

from seqbatch.errors import PackError
from seqbatch.format.manifest import Manifest, digest, read_manifest
from seqbatch.format.schema import Schema
from seqbatch.storage import Location


class Contents:
    """Files are known by their names in the manifest as it was when the pack was opened.

    A rebuild gives the files new names even where their bytes are the same. This follows it.
    """

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.batch_offsets = [0, *accumulate(shard.batches for shard in self.manifest.shards)]
        self._new_names: dict[str, str] = {}

    @cached_property
    def identity(self) -> str:
        """Follows from the shards' contents, so a copy or an exact rebuild has the same."""
        return _identity(self.manifest)

    @cached_property
    def batch_schema(self) -> Schema:
        """Batches carry their schema and may be pickled one by one, so it has no vocabularies."""
        return self.manifest.schema.without_vocabularies()

    def find(self, index: int) -> tuple[int, int]:
        """The shard that holds batch `index` of the pack, and the batch's number in that shard."""
        shard = bisect_right(self.batch_offsets, index) - 1
        return shard, index - self.batch_offsets[shard]

    def place(self, name: str) -> Location:
        """Where that file was last known to be."""
        return self.folder / self._new_names.get(name, name)

    def reach[Result](self, name: str, use: Callable[[Location], Result]) -> Result:
        """`use` of that file, under the name that it has now."""
        while True:
            place = self.place(name)
            try:
                return use(place)
            except FileNotFoundError:
                self._follow_rebuild()
                if self.place(name).name == place.name:
                    raise PackError(
                        f"{place} is missing. "
                        "If the pack was replaced since it was opened, open it again."
                    ) from None

    def _follow_rebuild(self) -> None:
        try:
            latest = read_manifest(self.folder)
        except OSError, PackError:
            return  # The caller reports the file that it missed.
        if _identity(latest) != self.identity:
            return
        shards = zip(self.manifest.shards, latest.shards, strict=True)
        new_names = {old.name: new.name for old, new in shards}
        old_omissions = self.manifest.document["omissions"]
        new_omissions = latest.document["omissions"]
        if old_omissions and new_omissions and old_omissions["crc32"] == new_omissions["crc32"]:
            new_names[old_omissions["name"]] = new_omissions["name"]
        self._new_names = new_names


def _identity(manifest: Manifest) -> str:
    return digest([shard.crc32 for shard in manifest.shards])[:16]
