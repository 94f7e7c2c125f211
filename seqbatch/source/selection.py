"""`--where`: the chunks of a section, each with the rows in it that are wanted."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from seqbatch.base.ordered import read_ahead
from seqbatch.base.ragged import Array
from seqbatch.errors import UsageError, listed
from seqbatch.source.arrow import from_strings, numbers
from seqbatch.source.chunks import read_chunks
from seqbatch.source.footer import reading
from seqbatch.source.nested import Nested, column_of
from seqbatch.source.parquet import Section

Where = Mapping[str, tuple[str, ...]]
"""By column, the values of which a row must have one."""


class Chunk(NamedTuple):
    section: Section
    batch: pa.RecordBatch
    first_row: int
    """Numbered over all the sources."""
    wanted: Array
    """A bool for each row."""

    @property
    def row_numbers(self) -> Array:
        return np.arange(self.first_row, self.first_row + len(self.wanted))

    def cut(self, start: int, stop: int) -> Chunk:
        batch = self.batch.slice(start, stop - start)
        return Chunk(self.section, batch, self.first_row + start, self.wanted[start:stop])

    def column(self, name: str) -> Nested:
        return column_of(self.section.footer, self.batch, name)


def selected_chunks(
    section: Section, names: Collection[str], where: Where, *, sampling: bool = False
) -> Iterator[Chunk]:
    """The chunks that hold a wanted row.

    The filter's columns are read first, so a section with no wanted row is never decoded.
    """
    wanted = _wanted_rows(section, where)
    own_rows = section.own_rows or range(section.rows)
    wanted[: own_rows.start] = False
    wanted[own_rows.stop :] = False
    if not wanted.any():
        return
    batches = read_chunks(section, names, sampling=sampling)
    if section.has_spare_threads:
        batches = read_ahead(batches)
    start = 0
    for batch in batches:
        stop = start + batch.num_rows
        if wanted[start:stop].any():
            yield Chunk(section, batch, section.first_row + start, wanted[start:stop])
        start = stop
        if own_rows.stop <= start < section.rows:
            return


def absent_values(sections: Iterable[Section], name: str, values: list[str]) -> list[str]:
    """Those of `values` that the column never holds. Reading stops once all have been seen."""
    for section in sections:
        with reading(section.footer.file):
            for batch in read_chunks(section, [name], sampling=True):
                column = column_of(section.footer, batch, name)
                values = [value for value in values if not _matches(column, name, (value,)).any()]
                if not values:
                    return []
    return values


def _wanted_rows(section: Section, where: Where) -> Array:
    """A bool for each row. Partition keys are not looked at: they have chosen whole files."""
    wanted = np.ones(section.rows, bool)
    for name in where.keys() & section.footer.columns:
        with reading(section.footer.file):
            matches = [
                _matches(column_of(section.footer, batch, name), name, where[name])
                for batch in read_chunks(section, [name])
            ]
        wanted &= np.concatenate(matches)
    return wanted


def _matches(column: Nested, name: str, values: tuple[str, ...]) -> Array:
    """A bool for each row. A null matches nothing."""
    array = column.values
    if pa.types.is_null(array.type):
        return np.zeros(len(array), bool)
    value_type = _compared_type(array.type)
    try:
        value_set = from_strings(values).cast(value_type)
    except pa.ArrowException:
        raise UsageError(
            f"--where: column {name!r} holds {value_type}, so it cannot be {listed(values)}."
        ) from None
    matches = numbers(pc.is_in(array.cast(value_type), value_set=value_set))
    for _, positions in column.nulls:
        matches[positions] = False
    return matches


def _compared_type(stored: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(stored):
        stored = stored.value_type
    if pa.types.is_integer(stored) and stored.bit_width < 64:
        return pa.int64()  # Files may differ in width, and a value too wide for one is no error.
    # `is_in` takes neither of these two.
    if pa.types.is_string_view(stored):
        return pa.large_string()
    if pa.types.is_float16(stored):
        return pa.float32()
    return stored
