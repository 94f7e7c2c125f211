"""Opening a Parquet file, and what its footer tells of its columns and row groups.

A footer has no checksum, so it is checked against itself before anything relies on it.
"""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from seqbatch.base.text import printable
from seqbatch.errors import DataError
from seqbatch.source.files import SourceFile
from seqbatch.source.leaves import (
    JSON_IN_LIST,
    MESSAGES,
    NULL,
    Leaf,
    has_struct_extension,
    leaves_of,
)
from seqbatch.storage import LocalPath

_PAGE_BYTES = 1 << 20
"""The size at which most writers end a page, and give up adding to a dictionary."""

_LARGE_PAGE_BYTES = 4 * _PAGE_BYTES
"""A worker's usual buffers have room for pages up to this size."""

_PYARROW_PAGE_VALUES = 1024

_CARRIED_FOOTER_BYTES = 8000
"""A remote footer up to this size goes with its tasks: fetching it again takes 64 kB."""

_last_metadata: dict[bytes, pq.FileMetaData] = {}
"""The footer that this process used last, by token: a file's sections come one after another."""


class Stored(NamedTuple):
    """One column of one file."""

    leaf: Leaf
    number: int
    """Among the Parquet schema's columns."""
    values: tuple[int, ...]
    """In each row group. An empty or null list counts as one value, and text by its bytes."""
    buffer_bytes: int
    """About what reading it holds: a dictionary and a page, each as stored and as decoded."""
    large_page_bytes: int
    """The size of its pages, where the footer shows that they are large; otherwise 0."""
    further_numbers: tuple[int, ...] = ()
    """Parquet columns that are read with it: the other fields of a chat or of a tensor."""


class Footer(NamedTuple):
    file: SourceFile
    names: tuple[str, ...]
    """Of all its columns."""
    columns: dict[str, Stored]
    """Only those that may be read."""
    group_rows: tuple[int, ...]
    types: str
    """Its Arrow schema as text, to compare."""
    token: bytes
    """Names this reading of the file, which may be rewritten before a later run."""
    carried: bytes | None
    """The footer itself, if it is remote and small."""

    @property
    def has_categories(self) -> bool:
        return "dictionary<" in self.types

    @property
    def has_json(self) -> bool:
        return "arrow.json" in self.types

    def stored(self, names: Collection[str]) -> list[Stored]:
        """Those of `names` that the file holds. The rest are partition keys."""
        return [self.columns[name] for name in names if name in self.columns]


@contextmanager
def reading(file: SourceFile) -> Iterator[None]:
    """Names the file in whatever goes wrong while it is decoded."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, RecursionError) as error:
        cause = printable(str(error).strip().rstrip("."))
        if not file.stat.bytes:
            cause = "it is empty (0 bytes)"
        raise DataError(
            f"{file.location}: cannot be read as Parquet: {cause}.\n"
            "If it is cut short, damaged or in another format, "
            "write it again or leave it out of the sources."
        ) from None


@contextmanager
def _opened(
    file: SourceFile, token: bytes, carried: bytes | None, read_bytes: int
) -> Iterator[pq.ParquetFile]:
    if file.stat.is_special:
        raise DataError(
            f"{file.location} is a pipe, socket or device, and Parquet is read from its end.\n"
            "Save the data as a regular file, or leave this out of the sources."
        )
    with reading(file), file.location.open_for_arrow() as source:
        metadata = _last_metadata.get(token)
        if metadata is None and carried:
            metadata = pq.read_metadata(pa.BufferReader(carried))
        parquet = pq.ParquetFile(
            source,
            metadata=metadata,
            pre_buffer=False,  # Pre-buffering keeps all that it has read.
            buffer_size=read_bytes,  # With no buffer, a row group's column is read whole.
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
            coerce_int96_timestamp_unit="us",  # As nanoseconds, dates past 2262 wrap around.
        )
        _last_metadata.clear()
        _last_metadata[token] = parquet.metadata
        yield parquet


@contextmanager
def reopened(footer: Footer, read_bytes: int) -> Iterator[pq.ParquetFile]:
    """The file, to read each column `read_bytes` at a time. Errors in the block name the file."""
    with _opened(footer.file, footer.token, footer.carried, read_bytes) as parquet:
        yield parquet


def read_footer(
    file: SourceFile,
    names: Collection[str],
    *,
    and_lists: bool,
    chat: str | None = None,
    decoded: Collection[str] = (),
) -> Footer:
    """Describes the columns in `names` and, with `and_lists`, every list column.

    `chat` may name a list of messages, and `decoded` structs that stand for their field `bytes`.
    """
    token = os.urandom(16)
    with _opened(file, token, None, read_bytes=1) as parquet:
        metadata = parquet.metadata
        schema = parquet.schema_arrow
        leaves = [leaf for field in schema for leaf in leaves_of(field.type, (field.name,))]
        if len(leaves) != metadata.num_columns:
            raise OSError("its footer's schema is at odds with its columns")
        chosen = _chosen_columns(leaves, names, and_lists)
        for number, leaf in enumerate(leaves):
            struct, _, field = leaf.name.rpartition(".")
            if field == "bytes" and struct in decoded:
                chosen[struct] = (number, leaf)
        chat_fields = {} if chat is None else _chat_fields(leaves, chat)
        siblings = _inseparable(schema, leaves, {leaf.fields[0] for _, leaf in chosen.values()})
        numbers = {number for number, _ in chosen.values()}.union(chat_fields, *siblings.values())
        _check_column_metadata(parquet, sorted(numbers))

        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        group_rows = tuple(group.num_rows for group in groups)
        _check_row_counts(group_rows, metadata.num_rows)
        columns = {
            name: _described(leaf, number, groups, metadata.schema.column(number).physical_type)
            for name, (number, leaf) in chosen.items()
        }
        for name, stored in columns.items():
            columns[name] = stored._replace(further_numbers=siblings.get(stored.leaf.fields[0], ()))
        if chat is not None and chat_fields:
            columns[chat] = _described_chat(chat, chat_fields, groups)
        types = str([(field.name, field.type, field.nullable) for field in schema])
        return Footer(
            file,
            _shared(tuple(leaf.name for leaf in leaves)),
            columns,
            group_rows,
            sys.intern(types),
            token,
            None if isinstance(file.location, LocalPath) else _small_copy(metadata),
        )


def _chosen_columns(
    leaves: list[Leaf], names: Collection[str], and_lists: bool
) -> dict[str, tuple[int, Leaf]]:
    """By name, the number and the leaf of each column that may be read."""
    in_file = {leaf.name for leaf in leaves}
    chosen = {}
    for number, leaf in enumerate(leaves):
        if leaf.name in names or (and_lists and leaf.is_list):
            if leaf.name in chosen and leaf.readable:
                leaf = leaf._replace(dtype="the values of two columns of that name")
            chosen[leaf.name] = (number, leaf)
        if leaf.dtype == NULL:  # A struct that is null throughout a file may have lost its fields.
            for name in names:
                if name.startswith(f"{leaf.name}.") and name not in in_file:
                    chosen[name] = (number, leaf)
    return chosen


def _inseparable(
    schema: pa.Schema, leaves: list[Leaf], names: Collection[str]
) -> dict[str, tuple[int, ...]]:
    """For those of the top-level columns `names` that must be read whole, their leaves' numbers."""
    return {
        field.name: tuple(
            number for number, leaf in enumerate(leaves) if leaf.fields[0] == field.name
        )
        for field in schema
        if field.name in names and has_struct_extension(field.type)
    }


def _chat_fields(leaves: list[Leaf], name: str) -> dict[int, Leaf]:
    """By number, the leaves of column `name`, if it is a list of messages."""
    fields = {
        number: leaf
        for number, leaf in enumerate(leaves)
        if leaf.name == name or leaf.name.startswith(f"{name}.")
    }
    for leaf in fields.values():
        is_role = leaf.name == f"{name}.role" and leaf.dtype == "str"
        is_json = leaf.name == name and leaf.dtype == JSON_IN_LIST
        if len(leaf.levels) == 1 and (is_role or is_json):
            return fields
    return {}


def _described_chat(
    name: str, fields: dict[int, Leaf], groups: list[pq.RowGroupMetaData]
) -> Stored:
    first, *further = fields
    path = fields[first].fields
    while ".".join(path) != name and len(path) > 1:
        path = path[:-1]
    sizes = [
        sum(group.column(number).total_uncompressed_size for number in fields) for group in groups
    ]
    buffer_bytes = min(2 * max(sizes, default=0), 4 * _PAGE_BYTES * len(fields))
    page_bytes = sum(_large_page_bytes(number, groups) for number in fields)
    leaf = Leaf(path, (), MESSAGES)
    return Stored(leaf, first, tuple(sizes), buffer_bytes, page_bytes, tuple(further))


def _check_column_metadata(parquet: pq.ParquetFile, numbers: list[int]) -> None:
    """Raises `OSError` where `RowGroupMetaData.column` would abort the interpreter.

    That method lets Arrow's C++ exceptions escape. Starting to read a row group looks at the same
    metadata and catches them, and with batches of no rows it fetches nothing.
    """
    for group in range(parquet.metadata.num_row_groups):
        if parquet.metadata.row_group(group).num_columns != parquet.metadata.num_columns:
            raise OSError(f"row group {group} has other columns than its footer's schema")
        if numbers:
            next(parquet.reader.iter_batches(0, [group], numbers, use_threads=False), None)


def _check_row_counts(group_rows: tuple[int, ...], total: int) -> None:
    """Decoding follows the row groups' counts, so one that is too low would lose rows silently."""
    total_is_wrong = total not in (0, sum(group_rows))  # Some old writers leave the total at 0.
    if total_is_wrong or min(group_rows, default=0) < 0:
        raise OSError(
            f"its footer counts {total:,} rows in all, but {sum(group_rows):,} in its row groups"
        )


def _described(
    leaf: Leaf, number: int, groups: list[pq.RowGroupMetaData], physical_type: str
) -> Stored:
    values = []
    largest_bytes = 0
    for group in groups:
        column = group.column(number)
        if column.physical_type != physical_type or column.num_values < group.num_rows:
            raise OSError(f"its footer contradicts itself about column {leaf.name!r}")
        stored_bytes = column.total_uncompressed_size
        values.append(max(column.num_values, stored_bytes) if leaf.is_text else column.num_values)
        largest_bytes = max(largest_bytes, stored_bytes)
    buffer_bytes = min(2 * largest_bytes, 4 * _PAGE_BYTES)
    page_bytes = _large_page_bytes(number, groups) if largest_bytes > _LARGE_PAGE_BYTES else 0
    return Stored(leaf, number, tuple(values), buffer_bytes, page_bytes)


def _large_page_bytes(number: int, groups: list[pq.RowGroupMetaData]) -> int:
    """About the size of a column's pages, if they are large; otherwise 0."""
    page_bytes = max((_page_bytes(group.column(number)) for group in groups), default=0)
    return page_bytes if page_bytes > _LARGE_PAGE_BYTES else 0


def _page_bytes(column: pq.ColumnChunkMetaData) -> int:
    """pyarrow ends a page only after 1,024 values, so texts of 50 kB make pages of 50 MB.

    A footer gives the size of one page, the dictionary, and the others are taken to be like it.
    With no dictionary the worst is assumed, unless there is a page index: writers that make one
    by default, such as Polars, keep their pages small.
    """
    if column.dictionary_page_offset:
        stored_bytes = column.data_page_offset - column.dictionary_page_offset
        fraction = stored_bytes / max(column.total_compressed_size, 1)
    elif column.has_offset_index:
        return _PAGE_BYTES
    else:
        fraction = _PYARROW_PAGE_VALUES / max(column.num_values, 1)
    return int(min(fraction, 1) * column.total_uncompressed_size)


def _small_copy(metadata: pq.FileMetaData) -> bytes | None:
    if metadata.serialized_size > _CARRIED_FOOTER_BYTES:
        return None
    sink = pa.BufferOutputStream()
    metadata.write_metadata_file(sink)
    return bytes(sink.getvalue())


@lru_cache(maxsize=16)
def _shared(names: tuple[str, ...]) -> tuple[str, ...]:
    """One copy of a schema's names, however many files have it."""
    return names
