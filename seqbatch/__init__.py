"""Variable-length sequences in Parquet to sorted, padded, memory-mapped batches.

Each name is imported on first use. So reading a pack never loads pyarrow, `--help` never loads
NumPy, and the command is ready for Ctrl-C before it has loaded anything.
"""

from seqbatch.version import __version__
lazy from seqbatch.api import pack, plan
lazy from seqbatch.errors import DataError, PackError, SeqbatchError, UsageError
lazy from seqbatch.format.figures import Figures, PackFigures
lazy from seqbatch.reader.batch import Batch
lazy from seqbatch.reader.metrics import truth_probability
lazy from seqbatch.reader.pack import Pack
lazy from seqbatch.reader.several import Joined, Mixture, mix, open
lazy from seqbatch.verification import verify

__all__ = [
    "Batch",
    "DataError",
    "Figures",
    "Joined",
    "Mixture",
    "Pack",
    "PackError",
    "PackFigures",
    "SeqbatchError",
    "UsageError",
    "__version__",
    "mix",
    "open",
    "pack",
    "plan",
    "truth_probability",
    "verify",
]
