"""Refuses to read packs together whose batches would mean different things to one model."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import zip_longest

from seqbatch.errors import UsageError, listed
from seqbatch.format.schema import Column, Schema, TokenizerRecord
from seqbatch.reader.pack import Pack

_MAY_DIFFER = ("columns", "tokenizer", "index_dtype")
"""The first two are compared apart. The type of the target index follows from the batches' size."""

_WORDS = {
    "dtype": "type",
    "num_classes": "number of classes",
    "filled": "use of filled lines (--fill-to)",
    "aligned": "alignment (--unaligned)",
    "pad_side": "side that is padded (--pad-side)",
    "sequence": "being a sequence",
}


def check_alike(packs: Sequence[Pack]) -> None:
    first = packs[0]
    for other in packs[1:]:
        differences = "; ".join(_differences(first.schema, other.schema))
        if differences:
            raise UsageError(
                f"{first.contents.folder} and {other.contents.folder} cannot be read together. "
                f"They differ in {differences}. Pack them with the same options and vocabularies."
            )


def _differences(first: Schema, second: Schema) -> Iterator[str]:
    unshared = first.by_name.keys() ^ second.by_name.keys()
    if unshared:
        yield f"their columns: only one has {listed(sorted(unshared))}"
    for name, column in first.by_name.items():
        if name in second.by_name:
            yield from _column_differences(column, second.by_name[name])
    yield from _tokenizer_difference(first.tokenizer, second.tokenizer)
    for field in fields(Schema):
        if field.name not in _MAY_DIFFER:
            yield from _difference(field.name, "", first, second)


def _column_differences(first: Column, second: Column) -> Iterator[str]:
    where = f" of column {first.name!r}"
    for field in Column._fields:
        if field != "vocab":
            yield from _difference(field, where, first, second)
    for number, symbols in enumerate(zip_longest(first.vocab or (), second.vocab or ())):
        if symbols[0] != symbols[1]:
            one, other = ("nothing" if symbol is None else repr(symbol) for symbol in symbols)
            yield f"the vocabulary{where}: id {number} is {one} against {other}"
            return


def _tokenizer_difference(
    first: TokenizerRecord | None, second: TokenizerRecord | None
) -> Iterator[str]:
    """A tokenizer counts by its files, wherever they lay."""

    def described(tokenizer: TokenizerRecord | None) -> str:
        if not tokenizer:
            return "none"
        return f"{tokenizer.name!r} ({tokenizer.sha256[:8]}) for {listed(tokenizer.columns)}"

    unnamed = {each._replace(name="") if each else None for each in (first, second)}
    if len(unnamed) > 1:
        yield f"the tokenizer: {described(first)} against {described(second)}"


def _difference(field: str, where: str, first: object, second: object) -> Iterator[str]:
    one = getattr(first, field)
    other = getattr(second, field)
    if one != other:
        word = _WORDS.get(field, field.replace("_", " "))
        yield f"the {word}{where}: {one!r} against {other!r}"
