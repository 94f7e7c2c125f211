"""Keeping the scanned rows in memory, so that they are decoded only once.

Integers are held in the narrowest type that takes the first chunk's: ids often need a quarter of their source's bytes.
A footer's statistics would be surer, but pyarrow ends the process when it is asked for damaged ones.
"""

from collections.abc import Sequence

import numpy as np

from seqbatch.casts import cast
from seqbatch.device import Device
from seqbatch.format.schema import IGNORE, ROW, Column, Schema, is_integer
from seqbatch.options import Options
from seqbatch.rows import RowBuffer, Rows, held_dtype
from seqbatch.source.parquet import Unit

_NARROW_TYPES = ("int16", "uint16", "int32")
_LEAST_NARROWED_ITEMS = 1 << 22
"""Below this, narrowing saves too little to risk a wrong guess."""


class Hold:
    """The scanned rows, until a chunk does not fit the room or its types. Then routing decodes them all again."""

    def __init__(self, buffer: RowBuffer | None = None, narrowed: dict[str, list[int]] | None = None) -> None:
        """`narrowed` gives the columns to narrow, each with values that its type must take, seen or not."""
        self.buffer, self._narrowed = buffer, narrowed or {}
        self._dtypes: dict[str, str] = {}

    @classmethod
    def of(cls, schema: Schema, units: Sequence[Unit], options: Options, data_bytes: int, device: Device) -> "Hold":
        """With room for all the rows; with none if the footers show that they will not fit."""
        narrowed = {ROW: [-1, units[-1].first_row + units[-1].rows]}
        most_items, least_bytes = {}, 0
        for column in schema.sequences:
            if all((stored := unit.footer.columns.get(column.name)) and stored.leaf.levels for unit in units):
                items = most_items[column.name] = sum(unit.values([column.name]) for unit in units)
                dtype = held_dtype(schema, column)
                if is_integer(column.dtype) and dtype.itemsize > 2 and items >= _LEAST_NARROWED_ITEMS:
                    narrowed[column.name] = _expected_values(schema, column)
                    dtype = np.dtype(_narrowest(narrowed[column.name], dtype))
                least_bytes += items * dtype.itemsize
        room = device.room(data_bytes, len(schema.sequences + schema.strings))
        may_shrink = options.where or options.too_long in ("drop", "truncate")
        return cls(RowBuffer(room, device, most_items), narrowed) if least_bytes <= room or may_shrink else cls()

    def add(self, rows: Rows) -> None:
        if not (buffer := self.buffer):
            return
        for name, expected in self._narrowed.items():
            values = rows.values(name)
            if name not in self._dtypes:  # Threads may race here; the first to set it decides for all.
                seen = [int(values.min(initial=0)), int(values.max(initial=0))]
                self._dtypes.setdefault(name, _narrowest(expected + seen, values.dtype))
            values, lost = cast(values, self._dtypes[name])
            if len(lost):
                self.buffer = None
                return
            rows = rows.with_values(name, values)
        if not buffer.add(rows, rank=int(rows.fixed[ROW][0, 0])):
            self.buffer = None


def _expected_values(schema: Schema, column: Column) -> list[int]:
    expected = [int(column.pad_value), len(column.vocab or ())]
    return [*expected, IGNORE, (schema.num_classes or 1) - 1] if column.name == schema.target else expected


def _narrowest(values: list[int], otherwise: np.dtype) -> str:
    for dtype in _NARROW_TYPES:
        if np.iinfo(dtype).min <= min(values) and max(values) <= np.iinfo(dtype).max:
            return dtype
    return otherwise.name
