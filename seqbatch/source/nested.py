"""One column of a chunk, taken apart into flat values and the offsets of each list around them.

The two rows `[[1, 2], [3, None]]` and `[[5, 6]]` become:

    levels[0]   0 2 3          rows (depth 0) hold frames (depth 1)
    levels[1]   0 2 4 6        frames hold values (depth 2)
    values      1 2 3 ? 5 6
    nulls       (2, [3])       at depth 2, position 3
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqbatch.base.ragged import Array, offsets_of, run_sums
from seqbatch.source.arrow import (
    from_numbers,
    from_strings,
    is_plain_string,
    null_positions,
    numbers,
    string_offsets,
)
from seqbatch.source.footer import Footer
from seqbatch.source.json_column import parse_json
from seqbatch.source.leaves import JSON, MESSAGES, Leaf, is_list, is_list_view, leaves_of


class Nested(NamedTuple):
    levels: list[Array]
    """`levels[d]` says which entries at depth d + 1 each entry at depth d holds."""
    values: pa.Array
    """The entries at the greatest depth."""
    nulls: list[tuple[int, Array]]
    """(depth, positions)"""

    def rows_of(self, positions: Array, depth: int | None = None) -> Array:
        """The row of each of those entries at `depth`; by default, of those values."""
        for offsets in reversed(self.levels[:depth]):
            # With two types, `searchsorted` would convert all the offsets.
            positions = offsets.searchsorted(positions.astype(offsets.dtype), "right") - 1
        return positions

    def value_offsets(self) -> Array:
        """Where each row starts among the values, and where the last stops, as int64."""
        if not self.levels:
            return np.arange(len(self.values) + 1)
        offsets = self.levels[0]
        for inner in self.levels[1:]:
            offsets = inner[offsets]
        return offsets.astype(np.int64)

    def lengths(self) -> Array:
        """Of each row's outermost list, as int64; 1 where there is no list."""
        if not self.levels:
            return np.ones(len(self.values), np.int64)
        return np.diff(self.levels[0]).astype(np.int64, copy=False)

    def deepened(self, depth: int) -> Nested:
        """With at least `depth` levels. A file that holds only nulls may have fewer."""
        nested = self
        while len(nested.levels) < depth:
            empty_lists = np.zeros(len(nested.values) + 1, np.int64)
            nested = Nested([*nested.levels, empty_lists], pa.nulls(0), nested.nulls)
        return nested


def column_of(footer: Footer, batch: pa.RecordBatch, name: str) -> Nested:
    """A column of a chunk. JSON is parsed, and a partition key is repeated as text."""
    if name in footer.columns:
        leaf = footer.columns[name].leaf
        if leaf.dtype == MESSAGES:
            return _messages_of(batch, leaf)
        nested = _leaf_of(batch, leaf)
        if leaf.dtype == JSON:
            return unnest(parse_json(nested.values, footer.file, name), [])
        return nested
    value = footer.file.partition()[name]
    if value is None:
        return unnest(pa.nulls(batch.num_rows), [])
    indices = from_numbers(np.zeros(batch.num_rows, np.int8))
    return Nested([], pa.DictionaryArray.from_arrays(indices, from_strings([value])), [])


def row_values(batch: pa.RecordBatch, leaf: Leaf) -> Array | None:
    """Each row's values as a footer counts them. None for categories, whose size it cannot tell."""
    nested = _leaf_of(batch, leaf)
    if not leaf.is_text:
        return np.maximum(np.diff(nested.value_offsets()), 1)
    if leaf.dtype == MESSAGES:
        return chat_bytes(nested)
    return _string_sizes(nested.values)


def chat_bytes(chats: Nested) -> Array:
    """For each row, the size of the strings in its messages."""
    message_bytes = np.zeros(len(chats.values), np.int64)
    for leaf in leaves_of(chats.values.type):
        field = unnest(chats.values, list(leaf.fields))
        sizes = _string_sizes(field.values)
        if sizes is not None:
            message_bytes += run_sums(sizes, field.value_offsets())
    return run_sums(message_bytes, chats.value_offsets())


def _string_sizes(strings: pa.Array) -> Array | None:
    if strings.type in (pa.string_view(), pa.binary_view()):
        strings = strings.cast(pa.large_binary())
    return np.diff(string_offsets(strings)) if is_plain_string(strings) else None


def _messages_of(batch: pa.RecordBatch, leaf: Leaf) -> Nested:
    """A list of structs, or of JSON texts, which get back the type that says so."""
    chats = _leaf_of(batch, leaf)
    if chats.values.type in (pa.string(), pa.large_string(), pa.string_view()):
        texts = pa.ExtensionArray.from_storage(pa.json_(chats.values.type), chats.values)
        return chats._replace(values=texts)
    return chats


def _leaf_of(batch: pa.RecordBatch, leaf: Leaf) -> Nested:
    top, *fields = leaf.fields
    return unnest(batch.column(top), fields)


def unnest(array: pa.Array, fields: list[str]) -> Nested:
    """`fields` names the field to follow in each struct on the way down.

    Structs for which it names none are the values.
    """
    levels: list[Array] = []
    nulls = []
    remaining_fields = list(fields)
    while True:
        tensor_shape = None
        while isinstance(array.type, pa.BaseExtensionType):
            if isinstance(array.type, pa.FixedShapeTensorType):
                tensor_shape = array.type.shape
            array = array.storage

        null_entries = null_positions(array)
        if len(null_entries):
            nulls.append((len(levels), null_entries))

        if isinstance(array.type, pa.StructType) and remaining_fields:
            array = array.field(remaining_fields.pop(0))
        elif isinstance(array.type, pa.FixedSizeListType):
            size = array.type.list_size
            entries = len(array)
            for dimension in tensor_shape or [size]:
                levels.append(np.arange(entries + 1) * dimension)
                entries *= dimension
            # `flatten` would skip the values of null entries.
            array = array.values.slice(array.offset * size, len(array) * size)
        elif is_list_view(array.type):
            sizes = numbers(array.sizes).copy()
            sizes[null_entries] = 0
            levels.append(offsets_of(sizes))
            array = array.flatten()
        elif is_list(array.type):
            offsets = numbers(array.offsets) if len(array) else np.zeros(1, np.int64)
            start = int(offsets[0])
            levels.append(offsets - start if start else offsets)
            array = array.values.slice(start, int(offsets[-1]) - start)
        else:
            return Nested(levels, array, nulls)
