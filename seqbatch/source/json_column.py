"""Columns of Parquet's JSON type, in which fastparquet stores lists.

Arrow parses only lines of objects, so the texts `[1, 2]` and `[3]` are given to it as:

    {"v":[1, 2]}
    {"v":[3]}
"""

import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.json as arrow_json

from seqbatch.base.limits import MAX_NESTING
from seqbatch.base.text import printable
from seqbatch.errors import DataError
from seqbatch.source.arrow import from_strings, string_bytes
from seqbatch.source.files import SourceFile
from seqbatch.source.leaves import leaves_of

_LONG_INTEGER = r"[:,\[]\s*-?\d{16,}\s*[,\]}]"
_OPENING = r'\s*(\[|\{\s*"[^"]*"\s*:)'
_TOO_DEEP = rf'^\{{"v":({_OPENING}){{{MAX_NESTING + 1}}}'


def parse_json(texts: pa.Array, file: SourceFile, column: str) -> pa.Array:
    """The Arrow array that a chunk's JSON texts spell, in the type that they imply."""
    try:
        return _checked_values(texts)
    except ValueError as error:
        raise DataError(
            f"{file.location}, column {column!r}: "
            f"its JSON is not lists of one type: {printable(str(error))}.\n"
            "Mend those values, or store the column as Parquet lists."
        ) from None


def _checked_values(texts: pa.Array) -> pa.Array:
    opening, null, closing, no_separator = from_strings(['{"v":', "null", "}\n", ""])
    texts = pc.coalesce(texts.cast(pa.large_string()), null)
    lines = pc.binary_join_element_wise(opening, texts, closing, no_separator)
    if pc.match_substring_regex(lines, _TOO_DEEP).true_count:
        raise ValueError(f"nested over the limit of {MAX_NESTING} levels")

    values = _parse(lines)
    leaf = next(leaves_of(values.type), None)
    if leaf is None or leaf.fields or len(values) != len(texts):
        raise ValueError("a value is not a number, a string or a list of those")
    if leaf.dtype == "float64" and pc.match_substring_regex(lines, _LONG_INTEGER).true_count:
        raise ValueError("an integer of 16 digits or more would be rounded to a float")
    if leaf.dtype.startswith("datetime"):  # Arrow takes strings that look like dates for dates.
        strings = pa.string()
        for _ in leaf.levels:
            strings = pa.list_(strings)
        values = _parse(lines, pa.schema([("v", strings)]))
    return values


def _parse(lines: pa.Array, schema: pa.Schema | None = None) -> pa.Array:
    utf8, _ = string_bytes(lines)
    table = arrow_json.read_json(
        pa.BufferReader(pa.py_buffer(utf8)),
        arrow_json.ReadOptions(use_threads=False, block_size=len(utf8) + 1),
        arrow_json.ParseOptions(explicit_schema=schema, newlines_in_values=True),
    )
    return table.column("v").combine_chunks()
