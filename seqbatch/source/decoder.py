"""From a section of Parquet to chunks of checked rows, in the types that the kernel takes.

Each chunk goes through five steps. A row that fails a check stops the run, or is listed and left
out of the later steps.

1. Each column's gaps are filled. Its encoder then gives its numbers, and rejects other nulls, NaN,
   odd frames and unlisted symbols.
2. The columns are checked against each other and joined as `Rows`, and the mask is applied.
3. Rows that a model cannot take are rejected or truncated: see `model_checks.py`.
4. The values are cast, and one that does not fit its type stops the run: see `casting.py`.
5. With `--too-long split`, long rows become pieces.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array
from seqbatch.base.text import counted
from seqbatch.batching.planner.histogram import Histogram
from seqbatch.batching.rows import Ragged, Rows
from seqbatch.execution.share import Needs
from seqbatch.execution.workers import Workers
from seqbatch.format.meanings import TODAY, Meanings
from seqbatch.format.omissions import joined
from seqbatch.format.schema import IGNORE, ROW, START, Column, Schema
from seqbatch.options import Options
from seqbatch.source import huge_rows, long_rows
from seqbatch.source.casting import checked_cast, held_rows
from seqbatch.source.catalog import Catalog
from seqbatch.source.decimals import without_decimals
from seqbatch.source.encoders import Encoded, encoder_for
from seqbatch.source.footer import reading
from seqbatch.source.gaps import Gaps
from seqbatch.source.labels import LabelTally
from seqbatch.source.model_checks import ModelChecks, WellFormed
from seqbatch.source.nested import Nested
from seqbatch.source.parquet import Section
from seqbatch.source.screen import DROP_HINT, RowError, Screen, only_kept
from seqbatch.source.selection import Chunk, Where, selected_chunks
from seqbatch.source.tokenizer.definition import Definition


class Decoded(NamedTuple):
    rows: Rows
    """They lie end to end, and there may be none."""
    omissions: Array
    """In row order."""
    wanted: int
    """Source rows that the filter let through."""
    uncut: list[Histogram]
    """With `--too-long`, for each group of sequence columns: the lengths in the source."""


class Decoder:
    """It holds no state between sections, so workers can share it or copy it."""

    def __init__(
        self,
        schema: Schema,
        options: Options,
        where: Where,
        tokenizer: Definition | None = None,
        meanings: Meanings = TODAY,
    ) -> None:
        self.schema = schema
        """In a copy that was pickled, its columns have no `vocab`."""
        self._where = where
        self._meanings = meanings
        self._options = Options(**options.recipe())  # The other options may hold credentials.
        self._memory = options.memory
        self._tokenizer_bytes = tokenizer.held_bytes if tokenizer else 0
        huge_rows.check_tokenizer(self._tokenizer_bytes, self._memory)

        numbering = (ROW, START) if options.too_long == "split" else (ROW,)
        added = (*numbering, schema.label_mask)
        self._columns = [column.name for column in schema.columns if column.name not in added]
        as_nan = options.allow_nan and meanings.excuses_gaps
        self._encoders = {}
        self._gaps = {}
        for name in self._columns:
            if name not in options.made_columns:
                column = schema.by_name[name]
                most_elements = _most_elements(column, schema, options)
                self._encoders[name] = encoder_for(
                    column, schema, options, tokenizer, most_elements
                )
                self._gaps[name] = Gaps(schema.as_read(name), schema, options, as_nan=as_nan)
        self._mask_encoder = None
        if options.target_mask is not None and schema.target_column:
            mask = Column(options.target_mask, "bool", sequence=schema.target_column.sequence)
            self._mask_encoder = encoder_for(mask, schema, options, None)
            self._mask_gaps = Gaps(mask, schema, options, as_nan=False)

        self.names = list(dict.fromkeys([*self._encoders, *options.named_columns]))
        """The source columns that are read."""

    def __getstate__(self) -> dict[str, object]:
        """The encoders hold the vocabularies compactly. The schema's would be slow to pickle."""
        return vars(self) | {"schema": self.schema.without_vocabularies()}

    @property
    def fixed_bytes(self) -> int:
        """What each process holds whatever the rows and the chunks: vocabularies and a tokenizer.

        The columns' buffers are not in it, as `bands` keeps them in proportion to a chunk.
        """
        return self._tokenizer_bytes + sum(each.fixed_bytes for each in self._encoders.values())

    def suited(
        self, catalog: Catalog, workers: Workers, fixed_bytes: int
    ) -> AbstractContextManager[Workers]:
        """Workers for decoding the whole catalog, each process of which needs `fixed_bytes`."""
        costs = {name: encoder.cost for name, encoder in self._encoders.items()}
        work_bytes = sum(costs.get(name, 1) * catalog.decoded_bytes([name]) for name in self.names)
        holds_gil = any(encoder.holds_gil for encoder in self._encoders.values())
        needs = Needs(fixed_bytes, catalog.page_memory(self.names))
        return workers.for_job(work_bytes, needs, holds_gil=holds_gil)

    def sections(self, catalog: Catalog, workers: Workers) -> list[Section]:
        """The tasks for those workers."""
        cost = max(encoder.cost for encoder in self._encoders.values())
        chunk_bytes = workers.share.chunk_bytes
        return catalog.sections(self.names, chunk_bytes=chunk_bytes, slots=workers.slots, cost=cost)

    def decode(self, section: Section, tally: LabelTally) -> Iterator[Decoded]:
        """At least one `Decoded` for each chunk that has a wanted row."""
        if not self._where.keys() & section.footer.columns:  # A filter may skip the section.
            huge_rows.check_footer(section, self._encoders, self._memory)
        for chunk in self._chunks(section):
            decoded = self._decoded(chunk, tally)
            if self._options.too_long == "split" and decoded.rows.num_rows:
                yield from self._split(decoded, section.chunk_bytes)
            else:
                yield decoded

    def _chunks(self, section: Section) -> Iterator[Chunk]:
        for chunk in selected_chunks(section, self.names, self._where):
            huge_rows.check_chunk(chunk, self._encoders, self._memory)
            yield from huge_rows.cut_to_fit(chunk, self._encoders, self._memory)

    def _split(self, decoded: Decoded, chunk_bytes: int) -> Iterator[Decoded]:
        """Step 5. The first chunk of pieces carries the omissions and the count."""
        for pieces in long_rows.split(decoded.rows, self._options, chunk_bytes):
            yield decoded._replace(rows=pieces)
            decoded = decoded._replace(omissions=joined([]), wanted=0, uncut=[])

    def _decoded(self, chunk: Chunk, tally: LabelTally) -> Decoded:
        section = chunk.section
        omissions: list[Array] = []
        try:
            with reading(section.footer.file):
                well_formed = self._well_formed_rows(chunk, omissions)
            checks = ModelChecks(self.schema, self._options, self._meanings)
            rows = checks.usable_rows(well_formed, section, omissions, tally)
            rows = held_rows(rows, self._columns, self.schema, self._options, section)
        except RowError as error:
            # An earlier row may fail a later check. Unless that one is named, the error would
            # depend on where the chunks end.
            is_earlier = chunk.row_numbers < error.row
            self._decoded(chunk._replace(wanted=chunk.wanted & is_earlier), tally)
            raise
        listed = joined(omissions)
        wanted = int(np.count_nonzero(chunk.wanted))
        uncut = []
        if self._options.too_long != "error":
            uncut = [Histogram.of(lengths) for lengths in well_formed.full_lengths]
        return Decoded(rows, listed[listed["row"].argsort()], wanted, uncut)

    def _well_formed_rows(self, chunk: Chunk, omissions: list[Array]) -> WellFormed:
        """Steps 1 and 2."""
        row_numbers = chunk.row_numbers
        drop = self._options.bad_rows == "drop"
        screen = Screen(chunk.section, row_numbers, chunk.wanted.copy(), omissions, drop=drop)
        encoded = {
            name: encoder.encode(self._stored(chunk, name, screen), screen)
            for name, encoder in self._encoders.items()
        }
        for name, source in self._options.made_columns.items():
            encoded[name] = encoded[source]
        self._check_lengths(encoded, screen)
        mask = self._read_mask(chunk, encoded, screen)
        screen.raise_fault()
        if mask is not None and self.schema.label_mask:
            encoded[self.schema.label_mask] = mask._replace(items=mask.items != 0)

        kept = screen.survivors()
        rows = self._joined_columns(encoded, row_numbers, kept)
        if mask is not None:
            rows = self._masked(rows, mask.values(kept, 1), chunk.section)

        full_lengths = []
        for group in self.schema.padded_groups:
            first = encoded[group[0].name]
            lengths = first.lengths if first.full_lengths is None else first.full_lengths
            full_lengths.append(only_kept(lengths, kept))
        return WellFormed(rows, full_lengths)

    def _stored(self, chunk: Chunk, name: str, screen: Screen) -> Nested:
        """A column of the chunk, with its decimals converted and its gaps filled."""
        gaps = self._gaps[name]
        stored = without_decimals(chunk.column(name), self.schema.as_read(name), screen)
        is_excused = name == self.schema.target and self._meanings.excuses_gaps
        if is_excused and self._mask_encoder and gaps.may_hide_faults(stored):
            # The mask's own faults are reported in their turn, when it is read again.
            unheard = Screen(chunk.section, chunk.row_numbers, chunk.wanted.copy(), [], drop=True)
            stored = gaps.hidden(stored, self._encoded_mask(chunk, unheard))
        return gaps.filled(stored)

    def _encoded_mask(self, chunk: Chunk, screen: Screen) -> Encoded:
        assert self._mask_encoder and self._options.target_mask is not None
        stored = self._mask_gaps.filled(chunk.column(self._options.target_mask))
        return self._mask_encoder.encode(stored, screen)

    def _check_lengths(self, encoded: dict[str, Encoded], screen: Screen) -> None:
        first = self.schema.inputs[0]
        if not self._options.allow_empty:
            empty = np.flatnonzero(encoded[first].lengths == 0)
            remedy = "Mend the data" if self.schema.filled else "Pass --allow-empty to keep it"
            problem = f"the sequence is empty.\n{remedy}, or {DROP_HINT}."
            screen.reject(first, "empty", empty, lambda _: problem)

        way_out = "Pass --unaligned if they may differ (CTC, translation)"
        if self.schema.filled or self._options.too_long == "split":
            way_out = "Mend the data"
        for column in self.schema.padded_groups[0][1:]:
            name = column.name
            if name != self.schema.label_mask:
                _reject_unequal(name, encoded[name], first, encoded[first], way_out, screen)

    def _read_mask(
        self, chunk: Chunk, encoded: dict[str, Encoded], screen: Screen
    ) -> Encoded | None:
        """Which labels count: as the target's encoder says, or as `--target-mask` does."""
        target = self.schema.target
        if target is None:
            return None
        own_mask = encoded[target].target_mask
        if own_mask is not None:
            return encoded[target]._replace(items=own_mask)
        name = self._options.target_mask
        if name is None:
            return None
        mask = self._encoded_mask(chunk, screen)
        source = self._options.made_columns.get(target, target)
        _reject_unequal(name, mask, source, encoded[target], "Mend the mask", screen)
        return mask

    def _joined_columns(
        self, encoded: dict[str, Encoded], row_numbers: Array, kept: Array | None
    ) -> Rows:
        def values(column: Column) -> Array:
            return encoded[column.name].values(kept, column.frame_items)

        groups = []
        for group in self.schema.groups:
            lengths = only_kept(encoded[group[0].name].lengths, kept)
            groups.append(Ragged.packed({column.name: values(column) for column in group}, lengths))
        columns = [self.schema.by_name[name] for name in encoded]
        fixed = {column.name: values(column) for column in columns if not column.ragged}
        fixed[ROW] = only_kept(row_numbers, kept).reshape(-1, 1)
        return Rows(tuple(groups), fixed)

    def _masked(self, rows: Rows, mask: Array, section: Section) -> Rows:
        target = self.schema.target
        assert target is not None
        values = rows.values(target)
        if self.schema.label_mask:  # Step 4 puts the pad value there, once the type can hold it.
            return rows.with_values(target, np.where(mask != 0, values, values.dtype.type(0)))
        if values.dtype.kind in "bu":  # These cannot hold -100.
            values = checked_cast(rows, target, "int64", self._options, section)
        return rows.with_values(target, np.where(mask != 0, values, values.dtype.type(IGNORE)))


def _most_elements(column: Column, schema: Schema, options: Options) -> int | None:
    """The length limit, if nothing will look at a row of this column beyond it."""
    shares_lengths = schema.aligned and len(schema.sequences) > 1
    labels_are_checked = options.num_classes or options.target_mask is not None
    needs_ends = options.too_long == "split" or options.truncate_side == "start"
    if needs_ends or shares_lengths or options.made_columns:
        return None
    if column.name == schema.target and labels_are_checked:
        return None
    return options.limit_of(column.name)


def _reject_unequal(
    name: str, column: Encoded, other_name: str, other: Encoded, way_out: str, screen: Screen
) -> None:
    rows = np.flatnonzero(column.lengths != other.lengths)

    def explain(index: int) -> str:
        row = rows[index]
        return (
            f"{counted(column.lengths[row], 'element')}, "
            f"but {other_name!r} has {other.lengths[row]:,}.\n{way_out}, or {DROP_HINT}."
        )

    screen.reject(name, "unequal-lengths", rows, explain)
