"""Where sequence values are held and padded. This is the CPU; `seqbatch.cuda` overrides it for a GPU."""

from typing import Any

import numpy as np

from seqbatch.ragged import Array, copy_runs


class Device:
    piece_bytes = 1 << 23
    """How much output to build at once: enough to pay for the calls, little enough to stay in the cache."""

    @property
    def xp(self) -> Any:
        """The array library."""
        return np

    def room(self, memory_bytes: int, arrays: int) -> int:
        """How large, up to `memory_bytes`, each of that many reserved arrays may be."""
        return memory_bytes

    def store(self, out: Any, values: Array) -> None:
        out[:] = values

    def fetch(self, array: Any) -> Array:
        """`array` on the host, good until this thread's next fetch."""
        return np.asarray(array)

    def copy_runs(self, out: Any, out_starts: Array, values: Any, starts: Array, lengths: Array) -> None:
        copy_runs(out, out_starts, values, starts, lengths)


CPU = Device()
