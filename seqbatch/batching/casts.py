"""Casts that lose nothing silently: integers must fit, and floats may round but not overflow."""

from functools import lru_cache

import numpy as np
lazy import ml_dtypes

from seqbatch.base.ragged import Array
from seqbatch.batching.rows import stored_dtype
from seqbatch.format.schema import Column

_NOWHERE = np.empty(0, np.int64)
_EXPONENT_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}
"""All of these are set in NaN and inf, and in no other value."""


def cast(values: Array, dtype: str, *, may_round: bool = True) -> tuple[Array, Array]:
    """`values` as a shard stores `dtype`, and the flat positions of those that it cannot hold.

    Without `may_round`, an integer that the float type would round is one of them.
    """
    wanted = _working_dtype(dtype)
    if values.dtype == wanted:
        return values, _NOWHERE
    with np.errstate(all="ignore"):
        result = values.astype(wanted)
        stored = result.view(stored_dtype(dtype))
        if wanted.kind in "biu":
            lost = _outside_integers(values, wanted)
        elif values.dtype.kind in "iu" and not may_round:
            lost = np.flatnonzero(result.astype(values.dtype) != values)
        else:  # Only an overflow is lost: what was finite, and is no longer.
            lost = nonfinite(stored, dtype)
            lost = lost[np.isfinite(values.reshape(-1)[lost])]
    return stored, lost


def nonfinite(values: Array, dtype: str) -> Array:
    """The flat positions of NaN and inf."""
    if dtype in _EXPONENT_BITS:  # NumPy tests these one at a time, and their bits in bulk.
        exponent = _EXPONENT_BITS[dtype]
        finite = (values.view(np.uint16) & exponent) != exponent
    else:
        finite = np.isfinite(values)
    return _NOWHERE if finite.all() else np.flatnonzero(~finite)


def stored_number(value: int | float | str, dtype: str) -> int | float | None:
    """One number as a shard stores `dtype`; None if it does not fit."""
    return _stored_number(str(value), dtype)  # Cached as text, because -0.0 equals 0.0.


@lru_cache
def _stored_number(text: str, dtype: str) -> int | float | None:
    is_integer = text.lstrip("-").isdigit()
    number = np.array([int(text) if is_integer else float(text)])
    if number.dtype == object:  # It has over 64 bits.
        return None
    stored, lost = cast(number, dtype)
    return None if len(lost) else stored[0].item()


def pad_item(column: Column) -> int | float:
    """A new schema's pad values are checked, so only a damaged manifest can fail here."""
    item = stored_number(column.pad_value, column.dtype)
    if item is None:
        raise ValueError(
            f"the manifest's pad value for {column.name!r} does not fit {column.dtype}"
        )
    return item


def _working_dtype(dtype: str) -> np.dtype:
    if dtype == "bfloat16":
        bfloat16: np.dtype = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return stored_dtype(dtype)


def _outside_integers(values: Array, wanted: np.dtype) -> Array:
    """The flat positions of the values that are not whole numbers in the range of `wanted`."""
    if np.can_cast(values.dtype, wanted):
        return _NOWHERE
    least, most = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
    if values.dtype.kind == "f":
        wide = values.astype(np.float64)
        in_range = (wide >= least) & (wide < float(most + 1))  # `most` may not be an exact float.
        return np.flatnonzero(~(in_range & (wide == np.trunc(wide))))
    if least <= int(values.min(initial=0)) and int(values.max(initial=0)) <= most:
        return _NOWHERE
    return np.flatnonzero((values < least) | (values > most))
