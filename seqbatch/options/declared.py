"""Every option of `pack` and `plan`, declared once for flags, TOML and Python.

To add an option, add one field to `Options`, under its heading:

    max_rows: MaybeCount = BATCHING.option(integer("R"), None, "At most R rows a batch.")

That gives the flag `--max-rows`, its line in `--help`, the TOML key and a typed keyword. Run
`make docs` for the reference page. The default must mean what seqbatch did before the option
came: a manifest that lacks an option is read as holding its default, so no pack is outdated.
If it shapes the pack, also name it in `_LATER_OPTIONS`.
"""

# ruff: noqa: RUF009 (`Heading.option` returns a `dataclasses.field`, and no shared value.)

import json
import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from seqbatch.batching.settings import OTHER_COLUMNS, Batching, as_table
from seqbatch.format.schema import LABELS, NUMBER_TYPES
from seqbatch.options import kinds
from seqbatch.options.hints import (
    ByColumn,
    Columns,
    Count,
    CountByColumn,
    MaybeCount,
    MaybeCountByColumn,
    MaybePath,
    MaybeText,
    Option,
    Place,
    Switch,
)
from seqbatch.options.kinds import Kind, by_column, choice, integer, several

DEFAULT_BATCH_SIZE = 32

_LATER_OPTIONS = (
    "quadratic_length",
    "pad_side",
    "tokenizer",
    "append_eos",
    "chat",
    "decode",
    "truncate_side",
    "split_stride",
    "allow_empty",
    "fill_null",
    "ctc_blank",
)
"""Those that release 0.1.0 lacks. Its `inspect` refuses a manifest that names one."""


class Heading(NamedTuple):
    """A group of options in `--help`."""

    title: str
    shapes_pack: bool
    """Whether another value of one of its options makes another pack."""

    def option(self, kind: Kind, default: object, help: str) -> Any:
        """A field of `Options`."""
        declaration = Declaration(self, kind, default, help)
        return field(default_factory=lambda: copy(default), metadata={"declaration": declaration})


class Declaration(NamedTuple):
    heading: Heading
    kind: Kind
    default: object
    help: str


FILES = Heading("Files", shapes_pack=False)
COLUMNS = Heading("Columns", shapes_pack=True)
BATCHING = Heading("Batching", shapes_pack=True)
BAD_ROWS = Heading("Bad rows", shapes_pack=True)
RUNNING = Heading("Running", shapes_pack=False)

Layout = Literal["batch-major", "time-major"]
PadSide = Literal["right", "left"]
Ties = Literal["shuffle", "source"]
Order = Literal["shuffle", "length"]
TooLong = Literal["error", "drop", "truncate", "split"]
TruncateSide = Literal["end", "start"]
BadRows = Literal["error", "drop"]
Device = Literal["cpu", "cuda"]


@dataclass(frozen=True, repr=False, eq=False)  # A repr would show the credentials in a URI.
class Options:
    """Checked values, as `load_options` makes them. The constructor itself checks nothing."""

    sources: Option[Place | Sequence[Place], tuple[str, ...]] = FILES.option(
        several(kinds.SOURCE), (), "Parquet files, folders, globs or URIs."
    )
    out: MaybePath = FILES.option(kinds.OUTPUT, None, "The pack's folder or URI.")
    _: KW_ONLY
    config: MaybePath = FILES.option(
        kinds.FILE, None, "A TOML file of these options, plus sources. Flags win."
    )

    input: Columns = COLUMNS.option(
        several(kinds.COLUMN),
        (),
        "A sequence column; a.b names a struct's field. Default: the only list column.",
    )
    target: MaybeText = COLUMNS.option(
        kinds.COLUMN, None, "Labels: a sequence, or one a row. The integer -100 means ignore."
    )
    num_classes: MaybeCount = COLUMNS.option(
        integer("V", most=2**40), None, "The size of the model's output; turns on the target index."
    )
    target_mask: MaybeText = COLUMNS.option(
        kinds.COLUMN, None, "No loss counts the target where COL is false or 0."
    )
    keep: Columns = COLUMNS.option(
        several(kinds.COLUMN), (), "A value or a list a row to carry along."
    )
    unaligned: Switch = COLUMNS.option(
        kinds.SWITCH, False, "A row's sequence columns may differ in length."
    )
    where: Option[ByColumn[object], Mapping[str, tuple[str, ...]]] = COLUMNS.option(
        kinds.VALUES_BY_COLUMN,
        {},
        "Only rows with this value; name a column again to allow another.",
    )
    pad_value: Option[ByColumn[float | str], Mapping[str, int | float]] = COLUMNS.option(
        by_column(kinds.NUMBER), {}, "What fills padding. Default: 0, or -100 in an integer target."
    )
    dtype: Option[ByColumn[str | type], Mapping[str, str]] = COLUMNS.option(
        by_column(choice(NUMBER_TYPES, metavar="TYPE")),
        {},
        "Store as TYPE. Only a float type may round.",
    )
    frame_size: Option[ByColumn[int], Mapping[str, int]] = COLUMNS.option(
        by_column(integer("D")), {}, "A flat list that is really T x D."
    )
    vocab: Option[ByColumn[Place], Mapping[str, str]] = COLUMNS.option(
        kinds.FILE_BY_COLUMN, {}, "Strings to ids, by position in a JSON list."
    )
    unknown: Option[ByColumn[str], Mapping[str, str]] = COLUMNS.option(
        kinds.SYMBOL_BY_COLUMN, {}, "The symbol that stands for unlisted ones."
    )
    chars: Columns = COLUMNS.option(
        several(kinds.COLUMN), (), "Read a plain string as a sequence of characters."
    )
    tokenizer: MaybePath = COLUMNS.option(
        kinds.TOKENIZER, None, "A Hugging Face tokenizer, for each string input or target."
    )
    append_eos: Switch = COLUMNS.option(
        kinds.SWITCH, False, "End each tokenized row with the end token, once."
    )
    chat: MaybeText = COLUMNS.option(
        kinds.COLUMN, None, "Messages to ids, with the assistant's turns as the target labels."
    )
    decode: Option[ByColumn[str | type], Mapping[str, str]] = COLUMNS.option(
        by_column(choice(["npy", "audio", *NUMBER_TYPES], metavar="npy|audio|TYPE")),
        {},
        "A binary column holds np.save's bytes; WAV, FLAC or Ogg; or raw numbers.",
    )

    batch_size: MaybeCount = BATCHING.option(
        integer("N"),
        None,
        f"Batches of equal elements, N rows on average. Default: {DEFAULT_BATCH_SIZE}.",
    )
    max_elements: MaybeCount = BATCHING.option(
        integer("M", most=2**40),
        None,
        "The fewest batches with rows x width <= M, in place of --batch-size.",
    )
    max_rows: MaybeCount = BATCHING.option(
        integer("R"), None, "At most R rows a batch, in place of --batch-size."
    )
    quadratic_length: MaybeCount = BATCHING.option(
        integer("Q"), None, "Count attention's cost: rows x width x (1 + width / Q) <= M."
    )
    multiple: CountByColumn = BATCHING.option(
        kinds.for_all_or_by_column(integer("K", most=2**24)),
        1,
        "Round widths up to a multiple of K; with COL=, one unaligned column's.",
    )
    row_multiple: Count = BATCHING.option(
        integer("R", most=2**24), 1, "Round each batch up to a multiple of R with filler rows."
    )
    max_shapes: MaybeCount = BATCHING.option(
        integer("K"), None, "At most K batch shapes; needs a budget."
    )
    fill_to: MaybeCount = BATCHING.option(
        integer("L", most=2**24), None, "Several whole rows share each line of width L."
    )
    layout: Option[Layout, str] = BATCHING.option(
        choice(get_args(Layout)), "batch-major", "(B, T, ...) or (T, B, ...)."
    )
    pad_side: Option[PadSide, str] = BATCHING.option(
        choice(get_args(PadSide)), "right", "With left, every row ends at its batch's last step."
    )
    ties: Option[Ties, str] = BATCHING.option(
        choice(get_args(Ties)), "shuffle", "The order of rows of equal length."
    )
    order: Option[Order, str] = BATCHING.option(
        choice(get_args(Order)), "shuffle", "The stored order of batches."
    )
    seed: Count = BATCHING.option(integer("S", 0, 2**64 - 1), 0, "Decides both shuffles.")
    shard_size: Option[int | str, int] = BATCHING.option(
        kinds.SIZE, 256 * 10**6, "The largest shard, unless one batch is larger."
    )

    max_length: MaybeCountByColumn = BAD_ROWS.option(
        kinds.for_all_or_by_column(integer("L")),
        None,
        "The longest row; with COL=, in one unaligned column. Default: what the budget holds.",
    )
    too_long: Option[TooLong, str] = BAD_ROWS.option(
        choice(get_args(TooLong)), "error", "What to do with a longer row."
    )
    truncate_side: Option[TruncateSide, str] = BAD_ROWS.option(
        choice(get_args(TruncateSide)), "end", "What a truncated row loses; start keeps the newest."
    )
    split_stride: MaybeCount = BAD_ROWS.option(
        integer("S"), None, "Split into pieces of exactly the limit, one every S steps."
    )
    bad_rows: Option[BadRows, str] = BAD_ROWS.option(
        choice(get_args(BadRows)), "error", "What to do with a row that fails a check."
    )
    allow_nan: Switch = BAD_ROWS.option(
        kinds.SWITCH, False, "NaN and inf are data, and a null float is NaN."
    )
    allow_empty: Switch = BAD_ROWS.option(kinds.SWITCH, False, "A row may have no steps.")
    fill_null: Option[ByColumn[object], Mapping[str, str]] = BAD_ROWS.option(
        kinds.TEXT_BY_COLUMN, {}, "The value that stands for a null."
    )
    ctc_stride: MaybeCount = BAD_ROWS.option(
        integer("S"),
        None,
        "A row is bad if ceil(T / S) frames cannot emit its labels. Implies --unaligned.",
    )
    ctc_blank: Count = BAD_ROWS.option(
        integer("ID", 0), 0, "With --ctc-stride, the blank, which no label may be."
    )

    memory: Option[int | str, int | None] = RUNNING.option(
        kinds.SIZE,
        None,
        "For data, on each machine. Default: 2GB; more on many cores, less in a container.",
    )
    workers: MaybeCount = RUNNING.option(
        integer("N", most=4096),
        None,
        "Processes, or threads for a small job. Default: the usable cores.",
    )
    temp_dir: MaybePath = RUNNING.option(
        kinds.LOCAL_FOLDER, None, "For data beyond --memory. Default: inside the output."
    )
    device: Option[Device, str] = RUNNING.option(
        choice(get_args(Device)), "cpu", "Where batches are padded; cuda needs CuPy."
    )
    scheduler: MaybeText = RUNNING.option(kinds.ADDRESS, None, "Run on this Dask cluster.")
    overwrite: Switch = RUNNING.option(
        kinds.SWITCH, False, "Replace a different pack, once the new one is whole."
    )
    json: Switch = RUNNING.option(kinds.SWITCH, False, "Print the figures as one JSON object.")
    quiet: Switch = RUNNING.option(kinds.SWITCH, False, "No progress and no summary.")

    @property
    def aligned(self) -> bool:
        """Whether a row's sequence columns must be of one length."""
        return not (self.unaligned or self.ctc_stride)

    @cached_property
    def batching(self) -> Batching:
        return Batching.of(vars(self))

    @property
    def max_lengths(self) -> dict[str, int]:
        """`max_length` as a table by column, which is empty if it is not given."""
        return {} if self.max_length is None else as_table(self.max_length)

    @property
    def length_limit(self) -> int:
        """The longest aligned row that is not too long."""
        return self.limit_of(OTHER_COLUMNS)

    def limit_of(self, column: str) -> int:
        """The most elements that a row may have in that column."""
        limits = self.max_lengths
        origin = self.made_columns.get(column, column)
        given = limits.get(column) or limits.get(origin) or limits.get(OTHER_COLUMNS)
        return given or self.fill_to or self.batching.max_width_of(column)

    @property
    def made_columns(self) -> dict[str, str]:
        """A target that the sources lack, with the input of which it is a masked copy."""
        if self.chat is not None:
            return {LABELS: self.chat}
        if self.target_mask is not None and self.target is not None and self.target in self.input:
            return {LABELS: self.target}
        return {}

    @property
    def packed_target(self) -> str | None:
        """The target's name in a batch."""
        return LABELS if self.made_columns else self.target

    @property
    def named_columns(self) -> tuple[str, ...]:
        """The columns that the options ask to read, each once, the filter's aside."""
        named = (*self.input, self.target, *self.keep, self.target_mask)
        read = (name for name in named if name is not None and name not in self.made_columns)
        return tuple(dict.fromkeys(read))

    def recipe(self) -> dict[str, Any]:
        """The options that shape the pack, in the form that `load_recipe` takes."""
        recipe = {
            name: getattr(self, name)
            for name, declaration in DECLARED.items()
            if declaration.heading.shapes_pack
        }
        recipe["pad_value"] = {
            column: json_number(value) for column, value in self.pad_value.items()
        }
        return recipe

    def recorded_recipe(self) -> dict[str, Any]:
        """As a manifest holds it: a later option is there only if it is used."""
        return {
            name: value
            for name, value in self.recipe().items()
            if name not in _LATER_OPTIONS or value != DECLARED[name].default
        }

    def changes_from(self, recorded: Mapping[str, object]) -> list[str]:
        """The names of the options that differ from a manifest's recipe.

        An option that is newer than the manifest is compared with its default.
        """
        before = _as_json(Options().recipe() | dict(recorded))
        now = _as_json(self.recipe())
        return [name for name in now if now[name] != before[name]]


DECLARED: dict[str, Declaration] = {
    each.name: each.metadata["declaration"] for each in fields(Options)
}


def flag(name: str) -> str:
    """`--max-rows` for `max_rows`."""
    return "--" + name.replace("_", "-")


def json_number(value: int | float) -> int | float | str:
    """JSON has no NaN or infinity, so those become "nan", "inf" and "-inf"."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value


def _as_json(recipe: dict[str, Any]) -> dict[str, Any]:
    """As it is read back from a manifest, where tuples have become lists."""
    return dict(json.loads(json.dumps(recipe)))
