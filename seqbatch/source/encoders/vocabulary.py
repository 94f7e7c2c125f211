"""Strings to ids, in bulk.

Arrow's `index_in` builds a hash table of the whole vocabulary in every call. That is the quickest
way for a small one. A large one is indexed once in each process, as its symbols' sorted hashes:

    symbols         the   cat   sat
    sorted hashes   17    52    90
    their ids       2     0     1

A chunk's distinct strings are hashed and searched for there. The symbol that is found is then
compared with the string, so two equal hashes never give a wrong id.
"""

import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from seqbatch.base.ragged import Array, bounded_ranges, offsets_of, ranks_within
from seqbatch.source.arrow import (
    from_numbers,
    from_utf8,
    null_positions,
    numbers,
    plain_strings,
    string_bytes,
    to_utf8,
)
from seqbatch.source.screen import DROP_HINT

UNLISTED = -1

_SMALL_SYMBOLS = 1 << 17
_HASH_STEP_BYTES = 1 << 16
_HASHED_POSITIONS = 256
_LONGEST_CHARACTER_BYTES = 4
_INDEX_BYTES = 32
"""For each symbol: its length, offset, hash and id, and room to sort them."""


def explain_unlisted(symbol: str) -> str:
    spelling = ""
    if unicodedata.normalize("NFC", symbol) != unicodedata.normalize("NFD", symbol):
        spelling = f" It is spelt {symbol!a}, and Unicode's other spellings of it do not match."
    return (
        f"{symbol!r} is not in the vocabulary.{spelling}\n"
        "Add it with seqbatch vocab --extend, give such symbols an id with --unknown, "
        f"or {DROP_HINT}."
    )


class Vocabulary:
    """It holds no Python object for each symbol, so it pickles as two blocks of bytes."""

    def __init__(self, utf8: bytes, lengths: bytes, unknown_id: int) -> None:
        """`lengths` has an int32 for each symbol. An unlisted string gets `unknown_id`."""
        self._utf8 = utf8
        self._length_bytes = lengths
        self._lengths = np.frombuffer(lengths, np.int32)
        self._unknown_id = unknown_id

    @classmethod
    def of(cls, symbols: Sequence[str], unknown: str | None) -> Vocabulary:
        utf8, lengths = to_utf8(symbols)
        unknown_id = UNLISTED if unknown is None else symbols.index(unknown)
        return cls(utf8, lengths.tobytes(), unknown_id)

    def __reduce__(self) -> tuple[Callable[..., Vocabulary], tuple[bytes, bytes, int]]:
        return _received, (self._utf8, self._length_bytes, self._unknown_id)

    @property
    def held_bytes(self) -> int:
        """With its index, and with the copy that arrives with a task."""
        return 2 * len(self._utf8) + _INDEX_BYTES * len(self._lengths)

    def ids(self, strings: pa.Array) -> Array:
        """An int32 for each string. Those for nulls are arbitrary."""
        if not pa.types.is_dictionary(strings.type):
            strings = plain_strings(strings)
            if len(self._lengths) <= _SMALL_SYMBOLS:
                return self._ids_by_arrow(strings)
            strings = strings.dictionary_encode()
        distinct = plain_strings(strings.dictionary)
        if not len(distinct):
            return np.full(len(strings), self._unknown_id, np.int32)
        if len(self._lengths) <= _SMALL_SYMBOLS:
            distinct_ids = self._ids_by_arrow(distinct)
        else:
            distinct_ids = self._ids_by_hash(distinct)
        return distinct_ids.take(numbers(strings.indices), mode="clip")

    def character_ids(self, code_points: Array) -> Array:
        return self._by_code_point.take(code_points, mode="clip")

    @cached_property
    def _symbols(self) -> pa.Array:
        return from_utf8(self._utf8, offsets_of(self._lengths))

    def _ids_by_arrow(self, strings: pa.Array) -> Array:
        found = pc.index_in(strings, value_set=self._symbols.cast(strings.type))
        ids = numbers(found)
        if found.null_count:
            ids = ids.copy()
            ids[null_positions(found)] = self._unknown_id
        return ids

    def _ids_by_hash(self, strings: pa.Array) -> Array:
        sorted_hashes, sorted_ids = self._index
        hashes = _hashes(strings)
        places = np.minimum(sorted_hashes.searchsorted(hashes), len(sorted_hashes) - 1)
        ids: Array = sorted_ids[places]
        found_symbols = self._symbols.take(from_numbers(ids))
        differs = ~numbers(pc.equal(found_symbols, strings.cast(pa.large_string())))
        ids[differs] = self._unknown_id

        # Another symbol with the same hash may be the right one.
        collisions = np.flatnonzero(differs & (sorted_hashes[places] == hashes))
        if len(collisions):
            ids[collisions] = self._ids_by_arrow(strings.take(from_numbers(collisions)))
        return ids

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        hashes = _hashes(self._symbols)
        ids = hashes.argsort().astype(np.int32)
        hashes.sort()
        return hashes, ids

    @cached_property
    def _by_code_point(self) -> Array:
        """The id of each character. Its last entry stands for every greater code point."""
        short_ids = np.flatnonzero(self._lengths <= _LONGEST_CHARACTER_BYTES)
        short_symbols = self._symbols.take(from_numbers(short_ids)).to_pylist()
        listed = {
            ord(symbol): number
            for number, symbol in zip(short_ids.tolist(), short_symbols, strict=True)
            if len(symbol) == 1
        }
        table = np.full(max(listed, default=0) + 2, self._unknown_id, np.int32)
        table[list(listed)] = list(listed.values())
        return table


@lru_cache(maxsize=16)
def _received(utf8: bytes, lengths: bytes, unknown_id: int) -> Vocabulary:
    """A worker gets the same vocabulary with every task. It keeps the first, and so its index."""
    return Vocabulary(utf8, lengths, unknown_id)


def _hashes(strings: pa.Array) -> Array:
    """For each string, the sum of (byte + 1) x a random weight for its position, modulo 2^64."""
    utf8, offsets = string_bytes(strings)
    lengths = np.diff(offsets)
    weights = np.random.default_rng(0).integers(0, 2**64, _HASHED_POSITIONS, np.uint64)
    hashes = np.empty(len(lengths), np.uint64)
    for start, stop in bounded_ranges(lengths, _HASH_STEP_BYTES):
        step_offsets = offsets[start : stop + 1] - offsets[start]
        terms = weights[ranks_within(lengths[start:stop]) % _HASHED_POSITIONS]
        terms *= utf8[offsets[start] : offsets[stop]] + np.uint64(1)
        running_sums = np.zeros(len(terms) + 1, np.uint64)
        np.cumsum(terms, out=running_sums[1:])
        hashes[start:stop] = np.diff(running_sums[step_offsets])
    return hashes
