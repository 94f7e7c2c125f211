"""Decimals, which are read as the type that `--dtype` names.

Parquet holds 1.25 as the integer 125 with a scale of 2. It may be rounded to a float, but an
integer type must hold it exactly.
"""

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from seqbatch.format.schema import Column
from seqbatch.source.arrow import from_numbers, numbers
from seqbatch.source.encoders.encoder import does_not_fit
from seqbatch.source.nested import Nested
from seqbatch.source.screen import Screen

_MOST_DIGITS = 76
_TYPES = {32: pa.decimal32, 64: pa.decimal64, 128: pa.decimal128, 256: pa.decimal256}


def without_decimals(stored: Nested, column: Column, screen: Screen) -> Nested:
    """A column of any other type is returned as it is."""
    decimals = stored.values
    if not pa.types.is_decimal(decimals.type):
        return stored
    if "float" in column.dtype:
        return stored._replace(values=_floats(decimals))

    widest = pa.decimal256(_MOST_DIGITS, decimals.type.scale)
    exact = decimals.cast(widest)
    integers = exact.cast(pa.uint64() if column.dtype == "uint64" else pa.int64(), safe=False)
    differs = pc.not_equal(integers.cast(widest), exact)
    lost = np.flatnonzero(numbers(pc.and_kleene(differs, decimals.is_valid())))

    def explain(index: int) -> str:
        return does_not_fit(decimals[int(lost[index])].as_py(), column.dtype)

    screen.stop(column.name, stored.rows_of(lost), explain)
    return stored._replace(values=integers)


def _floats(decimals: pa.Array) -> pa.Array:
    """Arrow's own cast multiplies by 0.1 where this divides by 10, so its 0.3 is not Python's."""
    type = decimals.type
    unscaled = decimals.view(_TYPES[type.bit_width](type.precision, 0))
    return from_numbers(numbers(unscaled.cast(pa.float64())) / 10.0**type.scale)
