"""Scan: decodes and checks every row once, notes its lengths, and puts it in the store."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqbatch.base.limits import MAX_ROWS
from seqbatch.base.ragged import Array, narrowed
from seqbatch.batching.planner.histogram import Histogram
from seqbatch.errors import DataError
from seqbatch.execution.workers import Context, Workers
from seqbatch.format import omissions
from seqbatch.format.meanings import TODAY, Meanings
from seqbatch.format.schema import Schema
from seqbatch.source.catalog import Catalog
from seqbatch.source.columns import settle_schema
from seqbatch.source.decoder import Decoder
from seqbatch.source.labels import LabelTally, count_labels
from seqbatch.source.parquet import Section
from seqbatch.source.tokenizer.definition import Definition
from seqbatch.writer.job import Job
from seqbatch.writer.store.chunks import Chunks
from seqbatch.writer.store.files import Store, StoreFiles
from seqbatch.writer.store.narrowing import Narrowing
from seqbatch.writer.store.samples import scale_up
from seqbatch.writer.vocabulary_cost import vocabulary_bytes

_NO_COUNTS = np.empty(0, np.uint8)


class Sources(NamedTuple):
    """A job's files, opened."""

    catalog: Catalog
    schema: Schema
    decoder: Decoder
    fixed_bytes: int
    """What a process needs for them, whatever the rows."""

    @classmethod
    def open(cls, job: Job, workers: Workers, meanings: Meanings = TODAY) -> Sources:
        catalog = Catalog.read(job.files, job.options, workers)
        tokenizer = Definition.of(job.tokenizer) if job.tokenizer else None
        schema = settle_schema(catalog, job.options, job.vocabularies, tokenizer, meanings)
        decoder = Decoder(schema, job.options, catalog.where, tokenizer, meanings)
        fixed_bytes = max(decoder.fixed_bytes, vocabulary_bytes(job.options.vocab.values()))
        return cls(catalog, schema, decoder, fixed_bytes)

    def suited(self, workers: Workers) -> AbstractContextManager[Workers]:
        """Workers for a job of this size."""
        return self.decoder.suited(self.catalog, workers, self.fixed_bytes)


class Scanned(NamedTuple):
    """What is known of the rows of one section, or of them all, in source order."""

    lengths: list[Array]
    """For each of the schema's groups: each row's elements, or a string's bytes."""
    labels: Array
    """How many labels of each row count. It is empty where there is no target."""
    first_labels: Array
    """How many of those are in its first step."""
    uncut: list[Histogram]
    """With `--too-long`, for each group of sequence columns: the lengths in the source."""
    tally: LabelTally
    omitted: Array
    wanted_rows: int
    """Source rows that `--where` let through."""
    chunks: list[Chunks]
    """Where the store has the rows. It is empty if there is no store."""

    @property
    def num_rows(self) -> int:
        return len(self.lengths[0])


def scan(sources: Sources, store: Store | None, workers: Workers) -> Scanned:
    catalog, decoder = sources.catalog, sources.decoder
    sections = decoder.sections(catalog, workers)
    narrowing = Narrowing(sources.schema, sum(catalog.file_rows))
    tally = LabelTally()
    results: list[Scanned] = []
    rows = 0

    def collect(result: Scanned) -> None:
        nonlocal rows
        tally.merge(result.tally)
        results.append(result._replace(tally=tally))  # Its own may be large, and is let go.
        rows += result.num_rows
        if rows > MAX_ROWS:
            raise DataError(
                f"The sources hold over {MAX_ROWS:,} rows, the limit for one pack. "
                "Pack them in parts."
            )

    scan_section = partial(_scan_section, decoder, store, narrowing)
    workers.each("Reading", scan_section, sections, [each.task_rows for each in sections], collect)
    pa.default_memory_pool().release_unused()  # Building cannot reuse what decoding freed there.
    tally.raise_fault()
    scanned = _joined(results, sources.schema, tally)
    _require_rows(scanned, catalog)
    return scanned


def _scan_section(
    decoder: Decoder, store: Store | None, narrowing: Narrowing, section: Section, context: Context
) -> Scanned:
    target = decoder.schema.target_column
    tally = LabelTally()
    by_chunk = []
    with ExitStack() as stack:
        files = stack.enter_context(closing(StoreFiles(store))) if store else None
        decoded = decoder.decode(section, tally)
        paced = context.paced(decoded, section.task_rows, lambda each: each.wanted)
        for rows, omitted, wanted, uncut in paced:
            lengths = [narrowed(group.lengths) for group in rows.groups]
            labels = first_labels = _NO_COUNTS
            if target and rows.num_rows:
                counted = count_labels(rows, target, tally, decoder.schema.label_mask)
                labels = narrowed(counted.counts)
                first_labels = narrowed(counted.first_counts)
            chunks = []
            if files and rows.num_rows:
                held = scale_up(rows, decoder.schema)
                chunks.append(files.write(held, narrowing.layout, narrowing.types_for(held)))
            by_chunk.append(
                Scanned(lengths, labels, first_labels, uncut, tally, omitted, wanted, chunks)
            )
    return _joined(by_chunk, decoder.schema, tally)


def _joined(scans: Sequence[Scanned], schema: Schema, tally: LabelTally) -> Scanned:
    """Consecutive scans as one. They have all been counted in `tally`."""
    lengths = [
        np.concatenate([_NO_COUNTS, *(each.lengths[group] for each in scans)])
        for group in range(len(schema.groups))
    ]
    uncut_by_group = zip(*(each.uncut for each in scans if each.uncut), strict=True)
    tables = [table for each in scans for table in each.chunks]
    return Scanned(
        lengths=lengths,
        labels=np.concatenate([_NO_COUNTS, *(each.labels for each in scans)]),
        first_labels=np.concatenate([_NO_COUNTS, *(each.first_labels for each in scans)]),
        uncut=[Histogram.joined(group) for group in uncut_by_group],
        tally=tally,
        omitted=omissions.joined([each.omitted for each in scans]),
        wanted_rows=sum(each.wanted_rows for each in scans),
        chunks=[Chunks.joined(tables)] if tables else [],
    )


def _require_rows(scanned: Scanned, catalog: Catalog) -> None:
    dropped = omissions.count_reasons(scanned.omitted, omissions.DROP_REASONS)
    way_out = "Run without drop to see what is wrong with the first."
    if not scanned.num_rows and not dropped:
        raise catalog.nothing_selected()
    if not scanned.num_rows:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
        raise DataError(f"No rows to pack: all were dropped ({reasons}).\n{way_out}")
    if dropped.get("ragged", 0) > scanned.num_rows:
        # Then it is probably the first rows, which set the frame's shape, that are odd.
        raise DataError(
            f"{dropped['ragged']:,} rows have other frames than the {scanned.num_rows:,} "
            f"that would be left.\n{way_out}"
        )
