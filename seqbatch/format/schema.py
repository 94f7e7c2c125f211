"""The columns of a pack, and the arrays that each of its batches holds for them.

With `--input x --target y --num-classes 5 --keep id`, the columns are x, y, id and row, and:

    arrays          x, x.lengths, y, y.lengths, id, id.lengths, row, target_index
    padded_groups   (x, y)         with --unaligned: (x), (y)
    groups          (x, y), (id)   a string is ragged too, but it is never padded
"""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Protocol, cast

IGNORE = -100
"""The label that no loss counts."""

# The keys that seqbatch adds to a batch.
LABELS = "labels"
ROW = "row"
START = "start"
TARGET_INDEX = "target_index"
POSITION_IDS = "position_ids"
SEGMENT_IDS = "segment_ids"

NUMBER_TYPES = {
    "bool": "|b1",
    "int8": "|i1",
    "int16": "<i2",
    "int32": "<i4",
    "int64": "<i8",
    "uint8": "|u1",
    "uint16": "<u2",
    "uint32": "<u4",
    "uint64": "<u8",
    "float16": "<f2",
    "bfloat16": "<u2",  # NumPy has no such type, so its bits are stored.
    "float32": "<f4",
    "float64": "<f8",
}
_TIME_TYPES = {
    f"{name}[{unit}]": f"<{code}8[{unit}]"
    for name, code in (("datetime64", "M"), ("timedelta64", "m"))
    for unit in ("D", "s", "ms", "us", "ns")
}
STORAGE = NUMBER_TYPES | _TIME_TYPES | {"str": "|u1"}
"""The NumPy type in which each column type is stored."""


class _HasAxes(Protocol):
    """An array of NumPy or CuPy, or a tensor of torch."""

    def swapaxes(self, first: int, second: int, /) -> Any: ...


def lengths_key(column: str) -> str:
    return f"{column}.lengths"


def labelled_key(target: str) -> str:
    return f"{target}.labelled"


def item_bytes(stored: str) -> int:
    """Of one of the types in `STORAGE`, read without NumPy: 4 for "<i4"."""
    return int(stored[2])


def is_integer(dtype: str) -> bool:
    return dtype.startswith(("int", "uint"))


class Column(NamedTuple):
    name: str
    dtype: str
    sequence: bool = False
    """Whether a row has a step for each element, and not one value."""
    frame: tuple[int, ...] = ()
    """The shape of one step, or of the one value."""
    pad_value: int | float | str = 0
    """A string only for "nan", "inf" and "-inf", which JSON lacks."""
    vocab: tuple[str, ...] | None = None

    @property
    def frame_items(self) -> int:
        return prod(self.frame)

    @property
    def ragged(self) -> bool:
        """Whether rows differ in size: a sequence, or a string's bytes."""
        return self.sequence or self.dtype == "str"


class KeptList(NamedTuple):
    """What the lists of a kept column hold, where they differ in length or hold strings."""

    dtype: str
    frame: tuple[int, ...] = ()


class TokenizerRecord(NamedTuple):
    name: str
    """An absolute path, or a name on the Hugging Face Hub."""
    sha256: str
    """Of its files' contents."""
    vocab_size: int
    columns: tuple[str, ...]
    """Those that hold its ids."""


class BatchArray(NamedTuple):
    """One key of a batch. A shard stores it, for all of its batches, in one flat member."""

    key: str
    member: str
    dtype: str
    """As NumPy spells it: one of the types in `STORAGE`."""
    frame: tuple[int, ...]

    @property
    def itemsize(self) -> int:
        return item_bytes(self.dtype)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    """Inputs, target and kept columns, then `row` and, where rows are split, `start`."""
    inputs: tuple[str, ...]
    target: str | None
    num_classes: int | None
    aligned: bool
    """Whether all the sequence columns of a row have one length."""
    layout: str
    filled: bool
    """Whether several rows share a line."""
    index_dtype: str = "int32"
    """Of the target index."""
    tokenizer: TokenizerRecord | None = None
    sample_rates: dict[str, int] = field(default_factory=dict, hash=False)
    """In hertz, for each audio column."""
    pad_side: str = "right"
    """It is "left" where a line's padding comes before its row."""

    label_mask: str | None = None
    """The bool column that is True where a masked target counts, if -100 cannot say so."""
    kept_lists: dict[str, KeptList] = field(default_factory=dict, hash=False)
    """By column. Its own type is "str", as its rows are stored as bytes."""
    hides_floats: bool = False
    """Whether a masked target holds -100 though it is no integer, as release 0.1.0 wrote it."""

    @property
    def tokenized(self) -> tuple[str, ...]:
        return self.tokenizer.columns if self.tokenizer else ()

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @property
    def target_column(self) -> Column | None:
        return None if self.target is None else self.by_name[self.target]

    def as_read(self, name: str) -> Column:
        """A column as the source has it, where a kept list is a sequence."""
        column = self.by_name[name]
        kept = self.kept_lists.get(name)
        return (
            column._replace(dtype=kept.dtype, sequence=True, frame=kept.frame) if kept else column
        )

    @property
    def vocabularies(self) -> dict[str, tuple[str, ...]]:
        return {column.name: column.vocab for column in self.columns if column.vocab}

    def without_vocabularies(self) -> Schema:
        """For what is pickled often, such as a task or a batch."""
        columns = tuple(column._replace(vocab=None) for column in self.columns)
        return replace(self, columns=columns)

    @cached_property
    def sequences(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.sequence)

    @cached_property
    def strings(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.dtype == "str")

    @cached_property
    def padded_groups(self) -> tuple[tuple[Column, ...], ...]:
        """The sequence columns, grouped so that the columns of a group share their lengths."""
        if self.aligned:
            return (self.sequences,)
        mask = tuple(column for column in self.sequences if column.name == self.label_mask)
        others = (column for column in self.sequences if column.name != self.label_mask)
        return tuple((each, *mask) if each.name == self.target else (each,) for each in others)

    @cached_property
    def groups(self) -> tuple[tuple[Column, ...], ...]:
        """Every ragged column: the padded groups, then each string."""
        return self.padded_groups + tuple((column,) for column in self.strings)

    @property
    def time_major(self) -> bool:
        return self.layout == "time-major"

    @property
    def left_padded(self) -> bool:
        return self.pad_side == "left"

    def by_line[AnyArray: _HasAxes](self, array: AnyArray) -> AnyArray:
        """A view of a sequence array as (B, T, ...), whatever the layout. It is its own inverse."""
        if self.time_major:
            return cast(AnyArray, array.swapaxes(0, 1))
        return array

    def in_layout[Size](self, first: Size, second: Size) -> tuple[Size, Size]:
        """A (height, width) pair in the stored order. It is its own inverse."""
        if self.time_major:
            return second, first
        return first, second

    @cached_property
    def arrays(self) -> tuple[BatchArray, ...]:
        """In the order of a shard's members and of its table."""
        arrays: list[BatchArray] = []

        def add(key: str, dtype: str, frame: tuple[int, ...] = ()) -> None:
            # A column may have any name, but a member's must be safe to unzip, and distinct.
            safe_name = re.sub("[^A-Za-z0-9]", "_", key)[:48]
            arrays.append(BatchArray(key, f"{len(arrays)}-{safe_name}", STORAGE[dtype], frame))

        for column in self.columns:
            add(column.name, column.dtype, column.frame)
            if column.ragged:
                add(lengths_key(column.name), "int32")
        if self.filled:
            add(POSITION_IDS, "int32")
            add(SEGMENT_IDS, "int32")
        if self.num_classes:
            add(TARGET_INDEX, self.index_dtype)
        return tuple(arrays)
