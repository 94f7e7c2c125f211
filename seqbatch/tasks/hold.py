"""Keeping the scanned rows in memory, so that they are decoded only once."""

from collections.abc import Sequence
from typing import Self

from seqbatch.device import Device
from seqbatch.format.schema import ROW, Schema
from seqbatch.options import Options
from seqbatch.rows import RowBuffer, Rows, held_dtype
from seqbatch.source.parquet import Unit
from seqbatch.tasks.narrow import NarrowBuffer, expected_values, narrowest

_LEAST_NARROWED_ITEMS = 1 << 22
"""Below this, narrowing saves too little to risk a wrong guess."""


class Hold:
    """The scanned rows, until one chunk does not fit. Then all are let go, and routing decodes them again."""

    def __init__(self, buffer: RowBuffer | None = None) -> None:
        self.buffer = buffer

    @classmethod
    def of(cls, schema: Schema, units: Sequence[Unit], options: Options, data_bytes: int, device: Device) -> Self:
        """With room for all the rows; with none if the footers show that they will not fit."""
        most_items = {
            column.name: sum(unit.values([column.name]) for unit in units)
            for column in schema.sequences
            if all((stored := unit.footer.columns.get(column.name)) and stored.leaf.levels for unit in units)
        }
        large = {name for name, items in most_items.items() if items >= _LEAST_NARROWED_ITEMS}
        expected = {name: values for name, values in expected_values(schema).items() if name in large}
        least_bytes = 0
        for name, items in most_items.items():
            dtype = held_dtype(schema, schema.by_name[name])
            least_bytes += items * (narrowest(expected[name], dtype) if name in expected else dtype).itemsize
        room = device.room(data_bytes, len(schema.sequences + schema.strings))
        if least_bytes > room and not (options.where or options.too_long in ("drop", "truncate")):
            return cls()
        expected[ROW] = [-1, units[-1].first_row + units[-1].rows]
        return cls(NarrowBuffer(expected, room, device, most_items))

    def add(self, rows: Rows) -> None:
        if (buffer := self.buffer) and not buffer.add(rows, rank=int(rows.fixed[ROW][0, 0])):
            self.buffer = None
