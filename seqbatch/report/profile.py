"""All that `plan` and `inspect` show, gathered in one form from a plan or from a finished pack."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from seqbatch.base.copying import take_runs
from seqbatch.base.ragged import Array, offsets_of
from seqbatch.batching.dealing import WindowRows
from seqbatch.batching.figures import distinct_shapes
from seqbatch.batching.planner.histogram import Histogram
from seqbatch.batching.planner.shapes import Buckets
from seqbatch.batching.settings import Batching
from seqbatch.errors import PackError, UsageError
from seqbatch.format.figures import Figures
from seqbatch.format.manifest import REPACK
from seqbatch.format.schema import Schema, lengths_key
from seqbatch.options import Options
from seqbatch.options.load import load_batching
from seqbatch.reader.stream import StreamedPack
from seqbatch.report.random_batches import random_padding
from seqbatch.report.renewal import expected_renewal, sampled_batches
from seqbatch.report.summary import element_bytes
from seqbatch.storage import locate
lazy from seqbatch.writer.plan import PackPlan

_SHOWN_OMISSIONS = 10
_MOST_SHAPES = 32


class Omitted(NamedTuple):
    """A row that was dropped or cut."""

    place: str
    reason: str


class Profile(NamedTuple):
    title: str
    schema: Schema
    batching: Batching
    figures: Figures
    histograms: list[Histogram]
    """The rows' lengths, for each group of sequence columns."""
    shapes: Array
    """(shapes, 1 + groups): each distinct height, and width of each group."""
    shape_batches: Array
    """How many batches have each shape."""
    label_counts: list[int] | None
    first_omissions: list[Omitted]
    renewal: float | None
    """The share of a row's batch-mates that `remix` would renew; None if no row has any."""

    @classmethod
    def of_plan(cls, planned: PackPlan, options: Options) -> Profile:
        title = f"Plan for {locate(options.sources[0])}"
        if len(options.sources) > 1:
            title += f" and {len(options.sources) - 1:,} more"
        batches = planned.extents.batches
        shapes, shape_batches = distinct_shapes(batches.heights, batches.widths)
        return cls(
            title=title,
            schema=planned.extents.schema,
            batching=options.batching,
            figures=planned.figures,
            histograms=[Histogram.of(lengths) for lengths in planned.lengths],
            shapes=shapes,
            shape_batches=shape_batches,
            label_counts=planned.label_counts,
            first_omissions=_first_omissions(next(planned.listing(), b"")),
            renewal=expected_renewal(
                _planned_sample(planned), planned.figures, planned.extents.schema.filled
            ),
        )

    @classmethod
    def of_pack(cls, pack: StreamedPack) -> Profile:
        """Reads each shard's table and lengths, and none of its values."""
        manifest = pack.manifest
        try:
            batching = load_batching(manifest.document["options"])
        except UsageError as error:
            raise PackError(
                f"{pack.folder} has options in its manifest that are not valid: {error} {REPACK}"
            ) from None
        heights, widths, histograms, sample = _read_sizes(pack)
        shapes, shape_batches = distinct_shapes(heights, widths)
        return cls(
            title=f"Pack {pack.folder}",
            schema=manifest.schema,
            batching=batching,
            figures=manifest.figures,
            histograms=histograms,
            shapes=shapes,
            shape_batches=shape_batches,
            label_counts=manifest.document["label_counts"],
            first_omissions=_first_omissions(next(pack.omissions(), b"")),
            renewal=expected_renewal(sample, manifest.figures, manifest.schema.filled),
        )

    @property
    def heights(self) -> Array:
        """Of each shape."""
        return self.shapes[:, 0]

    @property
    def widths(self) -> Array:
        """(shapes, groups)"""
        return self.shapes[:, 1:]

    @property
    def largest_bytes(self) -> int:
        """The most that one batch's sequence columns take, with their padding."""
        step_bytes = [element_bytes(self.schema, group) for group in self.schema.padded_groups]
        line_bytes = self.widths @ np.array(step_bytes)
        return int((self.heights * line_bytes).max())

    @property
    def attention_ratio(self) -> float:
        """The greatest B x T^2 over the median batch's. T is that of a batch's widest column."""
        costs = self.heights * self.widths.max(axis=1).astype(np.float64) ** 2
        by_cost = costs.argsort()
        middle = np.cumsum(self.shape_batches[by_cost]).searchsorted(self.figures["batches"] / 2)
        return float(costs.max() / max(costs[by_cost[middle]], 1))

    @property
    def random_padding(self) -> dict[str, float]:
        """By column: the padding of random batches with as many rows on average, rounded alike."""
        rows = self.figures["rows"] / self.figures["batches"]
        shares: dict[str, float] = {}
        for columns, lengths in zip(self.schema.padded_groups, self.histograms, strict=True):
            widths = self._row_widths(lengths, columns[0].name)
            share = random_padding(widths, lengths.elements, rows, self.batching.row_multiple)
            shares |= {column.name: share for column in columns}
        return shares

    def padding_by_shapes(self) -> list[float]:
        """The first input's padding at `--max-shapes` 1, 2, ..., were it packed alone in rows."""
        batching = self.batching
        lengths = self.histograms[0]
        widths = self._row_widths(lengths, self.schema.inputs[0])
        if not batching.budgeted:  # --max-shapes needs a budget, so take the one that was kept.
            max_elements = self.figures["max_batch_elements"]
            batching = replace(batching, batch_size=None, max_elements=max_elements)
        buckets = Buckets(widths, widths.lengths[None], batching, _MOST_SHAPES)
        return [1 - lengths.elements / padded for padded in buckets.padded_elements.tolist()]

    def _row_widths(self, lengths: Histogram, column: str) -> Histogram:
        """The width that each row would have in a batch of its own."""
        if self.batching.allow_empty:
            lengths = Histogram.summed(lengths.lengths.clip(1), lengths.counts)
        return lengths.rounded(self.batching.multiple_of(column))

    def as_json(self) -> dict[str, object]:
        """What `--json` prints."""
        keys = ("name", "dtype", "sequence", "frame")
        columns = [{key: getattr(column, key) for key in keys} for column in self.schema.columns]
        return {
            **self.figures,
            "random_padding": self.random_padding,
            "renewal": self.renewal,
            "attention_ratio": self.attention_ratio,
            "columns": columns,
            "label_counts": self.label_counts,
        }


class Bin(NamedTuple):
    """One bar of a histogram: how many values lie from `start` up to `stop`."""

    start: int
    stop: int
    total: int


def round_bins(histogram: Histogram, most: int) -> list[Bin]:
    """Up to `most` bins of one round size (1, 2, 5, 10, 20...), which start at its multiples."""
    least = int(histogram.lengths[0])
    greatest = int(histogram.lengths[-1])
    round_sizes = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
    size = next(size for size in round_sizes if greatest // size - least // size < most)

    numbers = histogram.lengths // size
    return [
        Bin(number * size, (number + 1) * size, int(histogram.counts[numbers == number].sum()))
        for number in range(least // size, greatest // size + 1)
    ]


def _planned_sample(planned: PackPlan) -> WindowRows:
    batches = planned.extents.batches
    sampled = sampled_batches(planned.figures)
    counts = batches.counts[sampled]
    rows = take_runs(planned.order, offsets_of(batches.counts)[sampled], counts)
    lengths = [each[rows] for each in planned.lengths]
    return WindowRows(lengths, counts, batches.widths[:, sampled], None)


def _read_sizes(pack: StreamedPack) -> tuple[Array, Array, list[Histogram], WindowRows]:
    """Each batch's height; the widths, as (groups, batches); each group's lengths; and a sample."""
    schema = pack.manifest.schema
    array_numbers = {array.key: number for number, array in enumerate(schema.arrays)}
    names = [group[0].name for group in schema.padded_groups]  # One column speaks for its group.
    padded_arrays = [array_numbers[name] for name in names]

    sampled = sampled_batches(pack.manifest.figures)
    sampled_lengths: list[list[Array]] = [[] for _ in names]
    sampled_counts = []

    entries = []
    histograms = [Histogram(np.zeros(1, np.int64), np.zeros(1, np.int64)) for _ in names]
    for shard in pack.shards():
        entries.append(shard.table[:, padded_arrays])
        in_shard = sampled - shard.first_batch
        in_shard = in_shard[(in_shard >= 0) & (in_shard < shard.record.batches)]
        sampled_entries = shard.entries(in_shard)
        counts = sampled_entries[:, array_numbers[lengths_key(names[0])], 1]
        sampled_counts.append(counts)
        for group, name in enumerate(names):
            array = array_numbers[lengths_key(name)]
            lengths = np.concatenate(list(shard.whole_array(array))).clip(0)
            histograms[group] = Histogram.joined([histograms[group], Histogram.of(lengths)])
            sampled_lengths[group].append(take_runs(lengths, sampled_entries[:, array, 0], counts))

    _, first_dimensions, second_dimensions = np.concatenate(entries).T
    heights, widths = schema.in_layout(first_dimensions, second_dimensions)
    rows = pack.manifest.figures["rows"]
    real_histograms = [_of_real_rows(histogram, rows) for histogram in histograms]
    sample = WindowRows(
        lengths=[np.concatenate(each) for each in sampled_lengths],
        counts=np.concatenate(sampled_counts),
        widths=widths[:, sampled],
        line_counts=None,
    )
    return heights[0], widths, real_histograms, sample


def _of_real_rows(stored: Histogram, rows: int) -> Histogram:
    """Filler, and the items that align batches, have length 0 as an empty row does."""
    counts = stored.counts.copy()
    counts[stored.lengths == 0] = rows - counts[stored.lengths > 0].sum()
    return Histogram(stored.lengths[counts > 0], counts[counts > 0])


def _first_omissions(listing: bytes) -> list[Omitted]:
    """`listing` is the start of the list, and may end in the middle of a line."""
    whole_lines = listing.split(b"\n", _SHOWN_OMISSIONS)[:-1]
    try:
        entries = [json.loads(line) for line in whole_lines]
        return [
            Omitted(f"{entry['file']}, row {entry['file_row']}", str(entry["reason"]))
            for entry in entries
        ]
    except ValueError, KeyError, TypeError:
        raise PackError(f"The list of dropped and cut rows is damaged. {REPACK}") from None
