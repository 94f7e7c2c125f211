"""Variable-length sequences in Parquet to sorted, padded, memory-mapped batches."""

from importlib import import_module
from typing import TYPE_CHECKING

from seqbatch.errors import DataError, PackError, SeqbatchError, UsageError
from seqbatch.version import __version__

__all__ = [
    "Batch",
    "DataError",
    "Pack",
    "PackError",
    "SeqbatchError",
    "UsageError",
    "__version__",
    "open",
    "pack",
    "plan",
    "truth_probability",
    "verify",
]

if TYPE_CHECKING:
    from seqbatch.api import pack, plan
    from seqbatch.reader.batch import Batch
    from seqbatch.reader.metrics import truth_probability
    from seqbatch.reader.pack import Pack, open
    from seqbatch.verification import verify
else:
    # Imported on first use, so that reading a pack never loads pyarrow and `--help` never loads NumPy.
    _HOMES = {
        "Batch": "reader.batch",
        "Pack": "reader.pack",
        "open": "reader.pack",
        "pack": "api",
        "plan": "api",
        "truth_probability": "reader.metrics",
        "verify": "verification",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'seqbatch' has no attribute {name!r}")
        return getattr(import_module(f"seqbatch.{_HOMES[name]}"), name)
