"""Reading one Parquet file: its footer, and its rows a cache-sized chunk at a time."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from seqbatch.errors import DataError
from seqbatch.source.files import SourceFile
from seqbatch.source.leaves import JSON, Leaf, leaves_of
from seqbatch.storage import LocalPath
from seqbatch.text import printable

CHUNK_VALUES = 1_000_000
_FIRST_CHUNK_ROWS = 16


class Stored(NamedTuple):
    """One column of one file."""

    leaf: Leaf
    path: str
    """In the Parquet schema."""
    values: tuple[int, ...]
    """In each row group. An empty or null list counts as one value, and plain text by its bytes."""


class Footer(NamedTuple):
    file: SourceFile
    names: tuple[str, ...]
    columns: dict[str, Stored]
    """Only those that may be read."""
    group_rows: tuple[int, ...]
    """The total in a footer can be wrong; these are what decoding follows."""
    has_categories: bool


class Unit(NamedTuple):
    """Consecutive row groups of one file: what a task decodes."""

    footer: Footer
    groups: range
    file_first_row: int
    first_row: int
    """Both are numbered over all the sources."""
    has_spare_threads: bool = False
    """Then its columns are decoded side by side, ahead of the checks. A row group has no other parts."""

    @property
    def rows(self) -> int:
        return sum(self.footer.group_rows[self.groups.start : self.groups.stop])

    def values(self, names: Collection[str]) -> int:
        stored = [self.footer.columns[name] for name in names if name in self.footer.columns]
        return sum(sum(column.values[self.groups.start : self.groups.stop]) for column in stored)

    def place(self, row: int, column: str) -> str:
        """The start of a message about source row `row`."""
        overall = f" (row {row} of all sources)" if self.file_first_row else ""
        return f"{self.footer.file.location}, row {row - self.file_first_row}{overall}, column {column!r}"


@contextmanager
def reading(file: SourceFile) -> Iterator[None]:
    """Names the file in whatever goes wrong while it is decoded."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, RecursionError) as error:
        cause = printable(str(error).strip().rstrip(".")) if file.stat.bytes else "it is empty (0 bytes)"
        raise DataError(
            f"{file.location}: cannot be read as Parquet: {cause}.\n"
            "If it is cut short, damaged or in another format, write it again or leave it out of the sources."
        ) from None


@contextmanager
def _opened(file: SourceFile) -> Iterator[Any]:
    with reading(file), file.location.open_for_arrow() as source:
        # Pre-buffering keeps all that it has read, and no buffer at all reads a whole column chunk at once.
        buffer_bytes = 1 << 18 if isinstance(file.location, LocalPath) else 1 << 23
        yield pq.ParquetFile(
            source,
            pre_buffer=False,
            buffer_size=buffer_bytes,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )


def read_footer(file: SourceFile, names: Collection[str], *, and_lists: bool) -> Footer:
    """Describes the columns in `names` and, with `and_lists`, every list column."""
    with _opened(file) as parquet:
        metadata = parquet.metadata
        fields = [(field.name, field.type) for field in parquet.schema_arrow]
        leaves = [leaf for name, type in fields for leaf in leaves_of(type, (name,))]
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        every = _shared(tuple(".".join(leaf.fields) for leaf in leaves))
        columns: dict[str, Stored] = {}
        for number, (name, leaf) in enumerate(zip(every, leaves, strict=True)):
            if name in names or (and_lists and (leaf.levels or leaf.dtype == JSON)):
                if name in columns and leaf.readable:
                    leaf = leaf._replace(dtype="the values of two columns of that name")
                chunks = [group.column(number) for group in groups]
                text = leaf.dtype in ("str", JSON) and not leaf.levels
                values = (max(c.num_values, c.total_uncompressed_size if text else 0) for c in chunks)
                columns[name] = Stored(leaf, metadata.schema.column(number).path, tuple(values))
        return Footer(file, every, columns, tuple(group.num_rows for group in groups), "dictionary<" in str(fields))


@lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of a schema's names, however many files have it."""
    return names


def read_chunks(unit: Unit, names: Collection[str], *, start_small: bool = False) -> Iterator[tuple[int, Any]]:
    """(rows, record batch) for those of `names` that the file holds, at about `CHUNK_VALUES` values a chunk."""
    footer = unit.footer
    paths = [footer.columns[name].path for name in names if name in footer.columns]
    values = max(unit.values(names), 1)
    usual_rows = min(max(CHUNK_VALUES * unit.rows // values, 1), CHUNK_VALUES // 4)
    # The footer gives only the mean length, and a file may be sorted by length: so a large unit is felt out.
    careful = start_small or values > 16 * CHUNK_VALUES
    chunk_rows, seen = min(usual_rows, _FIRST_CHUNK_ROWS) if careful else usual_rows, 0
    with _opened(footer.file) as parquet:
        # A list of categories has a dictionary for each row group, and pyarrow cannot put two in one chunk.
        for groups in [[group] for group in unit.groups] if footer.has_categories else [list(unit.groups)]:
            for batch in parquet.iter_batches(chunk_rows, groups, paths, use_threads=unit.has_spare_threads):
                seen += batch.num_rows
                if careful:
                    fitting = 8 * CHUNK_VALUES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
                    chunk_rows = max(1, min(4 * chunk_rows, usual_rows, fitting))
                    parquet.reader.set_batch_size(chunk_rows)
                yield batch.num_rows, batch
        if seen != unit.rows:
            raise OSError(f"its footer promises {unit.rows:,} rows where {seen:,} are")
