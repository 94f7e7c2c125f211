"""`seqbatch vocab`: counts the symbols of a string column and lists them, most frequent first."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqbatch.base.ragged import Array
from seqbatch.errors import DataError, UsageError
from seqbatch.execution.share import Needs
from seqbatch.execution.workers import Context, Workers
from seqbatch.options import Options
from seqbatch.source.arrow import from_numbers, from_strings, numbers, plain_strings
from seqbatch.source.catalog import Catalog
from seqbatch.source.encoders.characters import Text
from seqbatch.source.files import find_files
from seqbatch.source.footer import reading
from seqbatch.source.parquet import Section
from seqbatch.source.selection import Chunk, Where, selected_chunks


class _Counts(NamedTuple):
    """What a task returns. It pickles as three buffers, however many symbols it has."""

    symbols: pa.Array
    """Distinct, as `large_string`."""
    counts: Array


class _Sum:
    """Adds up `_Counts`."""

    def __init__(self) -> None:
        self._total = _Counts(from_strings([]), np.zeros(0, np.int64))
        self._waiting: list[_Counts] = []
        self._waiting_symbols = 0

    def add(self, counts: _Counts) -> None:
        self._waiting.append(counts)
        self._waiting_symbols += len(counts.symbols)
        # A merge hashes the total again, so merging each time would take quadratic time.
        if self._waiting_symbols > 2 * len(self._total.symbols):
            self.total()

    def total(self) -> _Counts:
        if self._waiting:
            terms = [self._total, *self._waiting]
            symbols = pa.concat_arrays([term.symbols for term in terms]).dictionary_encode()
            counts = np.zeros(len(symbols.dictionary), np.int64)
            term_counts = np.concatenate([term.counts for term in terms])
            np.add.at(counts, numbers(symbols.indices), term_counts)
            self._total = _Counts(symbols.dictionary, counts)
            self._waiting = []
            self._waiting_symbols = 0
        return self._total


def count_symbols(options: Options, workers: Workers) -> Counter[str]:
    """How often each symbol occurs in the one input's wanted rows. A null is no symbol."""
    (name,) = options.input
    catalog = Catalog.read(find_files(options.sources), options, workers)
    leaf = catalog.leaf(name)
    if leaf.dtype != "str" or (options.chars and leaf.levels):
        wanted = "--chars needs a plain string" if options.chars else "A vocabulary is for strings"
        raise UsageError(f"{wanted}, but column {name!r} is {leaf.type_text}.")

    task = partial(_count_section, name, bool(options.chars), catalog.where)
    summed = _Sum()
    needs = Needs(page_bytes=catalog.page_memory([name]))
    with workers.for_job(catalog.decoded_bytes([name]), needs) as counters:
        sections = catalog.sections([name], chunk_bytes=counters.share.chunk_bytes)
        counters.each("Counting", task, sections, [each.rows for each in sections], summed.add)

    symbols, counts = summed.total()
    if not len(symbols) and catalog.where:
        raise catalog.nothing_selected()
    if not len(symbols):
        raise DataError(f"Column {name!r} holds no symbols.")
    return Counter(dict(zip(symbols.to_pylist(), counts.tolist(), strict=True)))


def ranked_symbols(counts: Counter[str], first: Sequence[str], min_count: int) -> list[str]:
    """`first` keeps its order. The others follow by falling count, and then by code point."""
    frequent = [symbol for symbol, count in counts.items() if count >= min_count]
    frequent.sort(key=lambda symbol: (-counts[symbol], symbol))
    symbols = list(dict.fromkeys([*first, *frequent]))
    if not symbols:
        raise DataError(f"No symbol occurs {min_count:,} times. Lower --min-count.")
    return symbols


def _count_section(
    name: str, chars: bool, where: Where, section: Section, context: Context
) -> _Counts:
    count = _count_characters if chars else _count_strings
    summed = _Sum()
    chunks = selected_chunks(section, [name], where)
    with reading(section.footer.file):
        for chunk in context.paced(chunks, section.rows, lambda chunk: len(chunk.wanted)):
            summed.add(count(_wanted_strings(chunk, name)))
    return summed.total()


def _wanted_strings(chunk: Chunk, name: str) -> pa.Array:
    stored = chunk.column(name)
    strings = plain_strings(stored.values)
    if chunk.wanted.all():
        return strings
    is_wanted = np.repeat(chunk.wanted, np.diff(stored.value_offsets()))
    return strings.take(from_numbers(np.flatnonzero(is_wanted)))


def _count_strings(strings: pa.Array) -> _Counts:
    symbols, counts = pc.value_counts(strings.drop_null()).flatten()
    symbols.validate(full=True)  # Later, bad UTF-8 could not be traced to its file.
    return _Counts(symbols.cast(pa.large_string()), numbers(counts))


def _count_characters(strings: pa.Array) -> _Counts:
    by_code_point = np.zeros(0, np.int64)
    for points in Text(strings).code_points():
        counts = np.bincount(points, minlength=len(by_code_point))
        counts[: len(by_code_point)] += by_code_point
        by_code_point = counts
    seen = np.flatnonzero(by_code_point)
    return _Counts(from_strings([chr(point) for point in seen.tolist()]), by_code_point[seen])
