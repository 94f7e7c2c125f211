"""`--decode`: a binary value becomes the numbers in it, which are then checked like a list's."""

from contextlib import suppress

import numpy as np

from seqbatch.base.ragged import Array, offsets_of
from seqbatch.format.schema import Column, is_integer
from seqbatch.options import Options
from seqbatch.source.arrow import from_numbers
from seqbatch.source.binary_formats import Header, codec_for
from seqbatch.source.encoders.encoder import TEXT_READ_COPIES, Encoded, Encoder, reject_row
from seqbatch.source.encoders.lists import Numbers
from seqbatch.source.nested import Nested
from seqbatch.source.screen import DROP_HINT, Screen

_NO_BYTES = (
    "the value has no bytes, and a path in their place is never opened.\n"
    f"Store the files' contents in the column, or {DROP_HINT}."
)


class Binary(Encoder):
    def __init__(self, column: Column, options: Options, sample_rate: int | None) -> None:
        self._column = column
        self._kind = options.decode[column.name]
        self._sample_rate = sample_rate
        self._may_round = column.name in options.dtype
        self._is_flat = column.name in options.frame_size
        self._codec = codec_for(self._kind, options.dtype.get(column.name))
        is_audio = self._kind == "audio"  # Its codec refuses NaN, so no second search is needed.
        self._numbers = Numbers(column, column.frame_items, allow_nan=options.allow_nan or is_audio)
        if is_audio:
            self.cost = 2
            self.grows = True

    def decoded_bytes(self, stored: Nested, rows: Array) -> Array:
        sizes = np.zeros(len(rows), np.int64)
        for number, row in enumerate(rows.tolist()):
            with suppress(ValueError):  # `encode` will say what is wrong.
                sizes[number] = self._codec.header(stored.values[row].as_py() or b"").decoded_bytes
        return sizes

    def row_bytes(self, values: int) -> int:
        return (TEXT_READ_COPIES + 2) * values

    def encode(self, stored: Nested, screen: Screen) -> Encoded:
        name = self._column.name
        for _, positions in stored.nulls:
            screen.reject(name, "null", positions, lambda _: _NO_BYTES)

        decoded = []
        counts = np.zeros(len(stored.values), np.int64)
        for row in screen.alive_rows().tolist():
            try:
                header, items = self._codec.decode(stored.values[row].as_py())
            except ValueError as error:
                problem = f"it does not decode as {self._kind}: {error}"
                reject_row(name, "undecodable", row, problem, screen)
                continue
            fault = self._fault(header)
            if fault:
                reason, problem = fault
                reject_row(name, reason, row, problem, screen)
                continue
            decoded.append(items)
            counts[row] = len(items)

        items = np.concatenate(decoded or [np.empty(0, np.int8)])
        if items.dtype == bool:  # Arrow's bools are bits.
            items = items.view(np.uint8)
        return self._numbers.encode(Nested([offsets_of(counts)], from_numbers(items), []), screen)

    def _fault(self, header: Header) -> tuple[str, str] | None:
        """The reason and the problem, for a value that is unlike those of the first rows."""
        column = self._column
        if header.sample_rate != self._sample_rate:
            return "sample-rate", (
                f"its sample rate is {header.sample_rate} Hz, where the first rows have "
                f"{self._sample_rate} Hz, and seqbatch does not resample"
            )
        frame = header.shape[1:]
        if frame != (() if self._is_flat else column.frame):
            return "ragged", f"its frames are {frame}, where the first rows' are {column.frame}"
        if self._kind == "npy" and not self._holds(header.dtype):
            return "undecodable", (
                f"it holds {header.dtype}, where the first rows hold {column.dtype}, "
                "and no --dtype says which to store"
            )
        return None

    def _holds(self, dtype: str) -> bool:
        """Whether no value can be rounded unasked. Casts between integers are checked later."""
        wanted = self._column.dtype
        if self._may_round or (is_integer(dtype) and is_integer(wanted)):
            return True
        return bool(np.can_cast(dtype, wanted))
