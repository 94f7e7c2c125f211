"""Float audio waits in the store as 16-bit samples, since most of it was recorded as those.

    decoded   0.5     -0.25    1 / 32768
    store     16384   -8192    1             as int16, or as float32 if any is not whole

Multiplying by a power of two rounds nothing, so a shard has exactly the floats that were decoded.
"""

import numpy as np

from seqbatch.base.ragged import Array, slices
from seqbatch.batching.rows import Rows
from seqbatch.format.schema import Schema

_FULL_SCALE = np.float32(1 << 15)


def scaled_columns(schema: Schema) -> list[str]:
    """Padding is scaled down with the samples, so it must be 0. An int16 has no -0.0."""
    audio = (column for column in schema.sequences if column.name in schema.sample_rates)
    zero_padded = (column for column in audio if str(column.pad_value) in ("0", "0.0"))
    return [column.name for column in zero_padded if column.dtype == "float32"]


def scale_up(rows: Rows, schema: Schema) -> Rows:
    """Decoded rows, as the store holds them."""
    for name in scaled_columns(schema):
        samples = rows.values(name)
        rows = rows.with_values(name, _scaled_up(samples.reshape(-1)).reshape(samples.shape))
    return rows


def scale_down(padded: Array) -> None:
    """Undoes `scale_up` in a padded array of float32."""
    padded *= 1 / _FULL_SCALE


def _scaled_up(samples: Array) -> Array:
    whole = np.empty(len(samples), np.int16)
    for some in slices(len(samples)):
        scaled = samples[some] * _FULL_SCALE
        whole[some] = scaled
        # Bits are compared, because -0.0 equals 0.
        if (whole[some].astype(np.float32).view(np.int32) != scaled.view(np.int32)).any():
            return samples * _FULL_SCALE
    return whole
