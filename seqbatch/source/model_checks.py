"""Step 3 of decoding: leaves out, or cuts, the well-formed rows that a model cannot take."""

from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import Array
from seqbatch.batching.rows import Rows
from seqbatch.format.meanings import Meanings
from seqbatch.format.schema import ROW, Schema
from seqbatch.options import Options
from seqbatch.source import labels, long_rows
from seqbatch.source.casting import checked_cast
from seqbatch.source.labels import LabelTally
from seqbatch.source.parquet import Section
from seqbatch.source.screen import Screen, only_kept


class WellFormed(NamedTuple):
    rows: Rows
    full_lengths: list[Array]
    """For each group of sequence columns. An encoder may have left out the ends of long rows."""


class ModelChecks(NamedTuple):
    schema: Schema
    options: Options
    meanings: Meanings

    def usable_rows(
        self, well_formed: WellFormed, section: Section, omissions: list[Array], tally: LabelTally
    ) -> Rows:
        """Checks the labels' range, the length limit and CTC, in that order."""
        rows, full_lengths = well_formed
        schema = self.schema
        options = self.options
        alive = np.ones(rows.num_rows, bool)

        def screen(policy: str) -> Screen:
            """The screens share `alive`, so that a row is listed once."""
            return Screen(section, rows.fixed[ROW][:, 0], alive, omissions, drop=policy == "drop")

        if schema.target is not None and schema.num_classes:
            if rows.values(schema.target).dtype.kind not in "iu":
                integers = checked_cast(rows, schema.target, "int64", self.options, section)
                rows = rows.with_values(schema.target, integers)
            label_screen = screen(options.bad_rows)
            labels.reject_out_of_range(rows, schema.target, schema.num_classes, label_screen, tally)

        if options.too_long in ("error", "drop"):
            length_screen = screen(options.too_long)
            for group, lengths in zip(schema.padded_groups, full_lengths, strict=True):
                long_rows.reject_long(group[0].name, lengths, options, length_screen)
            length_screen.raise_fault()

        ctc_screen = screen(options.bad_rows)
        if schema.target is not None and options.ctc_stride:
            if self.meanings.checks_blank:
                labels.reject_blanks(rows, schema.target, options, ctc_screen)
            labels.reject_impossible_ctc(rows, schema.target, options.ctc_stride, ctc_screen)
            ctc_screen.raise_fault()

        kept = ctc_screen.survivors()
        if kept is not None:
            rows = rows.take(kept)
        if options.too_long == "truncate":
            kept_lengths = [only_kept(lengths, kept) for lengths in full_lengths]
            return long_rows.truncate(rows, kept_lengths, options, omissions)
        if options.too_long == "split":
            omissions.append(long_rows.list_split_rows(rows, options.length_limit))
        return rows
