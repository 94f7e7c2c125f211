"""One frozen, checked `Options` from flags, TOML or Python."""

from seqbatch.options.declared import Options
from seqbatch.options.load import load_options

__all__ = ["Options", "load_options"]
