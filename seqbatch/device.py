"""Where sequence values are held and padded. This is the CPU; `seqbatch.cuda` overrides it for a GPU."""

from typing import Any

import numpy as np

from seqbatch.ragged import Array, copy_runs


class Device:
    xp: Any = np
    """The array library. Its arrays are this device's; all others are NumPy's."""

    piece_bytes = 1 << 22
    """How much output to build at once: enough to pay for the calls, little enough to stay in the cache."""

    def room(self, memory_bytes: int) -> int:
        """How much of `memory_bytes` this device can hold."""
        return memory_bytes

    def store(self, out: Any, values: Array) -> None:
        out[:] = values

    def fetch(self, array: Any) -> Array:
        """`array` on the host, good until this thread's next fetch."""
        return np.asarray(array)

    def copy_runs(self, out: Any, out_starts: Array, values: Any, starts: Array, lengths: Array) -> None:
        copy_runs(out, out_starts, values, starts, lengths)


CPU = Device()
