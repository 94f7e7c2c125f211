"""`--chars`: a string becomes the sequence of its characters' ids.

A character takes 4 bytes as an id and more on the way there, so the text of a chunk is worked
through in steps, and no ids are kept for what is over the length limit. With a limit of 3:

    strings        "né"   "abcde"
    lengths        2      3
    full_lengths   2      5
    items          the ids of n, é, a, b, c

The "d" and "e" are still looked up: whether a row has an unlisted symbol does not depend on the
limit.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from seqbatch.base.copying import take_runs
from seqbatch.base.ragged import Array, offsets_of, slices
from seqbatch.source.arrow import null_positions, numbers, plain_strings, string_bytes
from seqbatch.source.encoders.encoder import TEXT_READ_COPIES, Encoded, Encoder, reject_nulls
from seqbatch.source.encoders.vocabulary import UNLISTED, Vocabulary, explain_unlisted
from seqbatch.source.nested import Nested
from seqbatch.source.screen import Screen

_STEP_BYTES = 1 << 18
_CHARACTER_BYTES = 8
"""An id, and a copy of it as rows are dropped or stored."""


class Text:
    """The strings of an array, end to end."""

    def __init__(self, strings: pa.Array) -> None:
        self._strings = plain_strings(strings)
        self._utf8, self._byte_offsets = string_bytes(self._strings)
        self._is_ascii = bool(self._utf8.max(initial=0) < 0x80)

    def lengths(self) -> Array:
        """Of each string, in characters."""
        if self._is_ascii:
            return np.diff(self._byte_offsets)
        lengths = numbers(pc.utf8_length(self._strings)).astype(np.int64)
        lengths[null_positions(self._strings)] = 0
        return lengths

    def code_points(self) -> Iterator[Array]:
        """All of them, in steps of a bounded size."""
        decoder = codecs.getincrementaldecoder("utf-8")()  # A step may end inside a character.
        for step in slices(len(self._utf8), _STEP_BYTES):
            if self._is_ascii:
                yield self._utf8[step]
            else:
                text = decoder.decode(self._utf8[step].tobytes())
                yield np.frombuffer(text.encode("utf-32-le"), np.uint32)


@dataclass(frozen=True)
class Characters(Encoder):
    name: str
    vocabulary: Vocabulary
    most_elements: int | None

    def encode(self, stored: Nested, screen: Screen) -> Encoded:
        reject_nulls(stored, self.name, screen)
        text = Text(stored.values)
        full_lengths = text.lengths()
        text_offsets = offsets_of(full_lengths)
        lengths = full_lengths
        if self.most_elements is not None:
            lengths = np.minimum(full_lengths, self.most_elements)
        item_offsets = offsets_of(lengths)
        is_cut = item_offsets[-1] < text_offsets[-1]

        items = np.empty(item_offsets[-1], np.int32)
        written = 0
        start = 0
        for points in text.code_points():
            ids = self.vocabulary.character_ids(points)
            if ids.min(initial=0) == UNLISTED:
                self._reject_unlisted(points, ids, start, text_offsets, screen)
            if is_cut:
                ids = _within_lengths(ids, start, text_offsets, lengths)
            items[written : written + len(ids)] = ids
            written += len(ids)
            start += len(points)
        return Encoded(items, item_offsets, lengths, full_lengths)

    def row_bytes(self, values: int) -> int:
        kept = values if self.most_elements is None else min(values, self.most_elements)
        return TEXT_READ_COPIES * values + _CHARACTER_BYTES * kept

    @property
    def fixed_bytes(self) -> int:
        return self.vocabulary.held_bytes

    def _reject_unlisted(
        self, points: Array, ids: Array, start: int, text_offsets: Array, screen: Screen
    ) -> None:
        bad = np.flatnonzero(ids == UNLISTED)
        rows = text_offsets.searchsorted(start + bad, "right") - 1

        def explain(index: int) -> str:
            return explain_unlisted(chr(points[bad[index]]))

        screen.reject(self.name, "unknown-symbol", rows, explain)


def _within_lengths(ids: Array, start: int, text_offsets: Array, lengths: Array) -> Array:
    """Of a step's ids, which begin at character `start`, those among the first of their row."""
    first_row = int(text_offsets.searchsorted(start, "right")) - 1
    stop_row = int(text_offsets.searchsorted(start + len(ids), "left"))
    row_starts = text_offsets[first_row:stop_row] - start
    starts = np.clip(row_starts, 0, len(ids))
    stops = np.clip(row_starts + lengths[first_row:stop_row], 0, len(ids))
    return take_runs(ids, starts, stops - starts)
