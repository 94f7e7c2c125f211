"""From the rows' lengths to batches: sort the rows, cut them by a rule, and shuffle the batches.

Five rows under a budget of 6 elements:

    row      0  1  2  3  4
    length   3  1  2  3  2

    sorted   rows 1, 2, 4, 0, 3
    cut      rows 1, 2, 4 as 3 x 2, and rows 0, 3 as 2 x 3

The rules see only the histogram of the lengths, so the sort is the only work on every row.
"""

from collections.abc import Callable, Sequence

import numpy as np

from seqbatch.base.ragged import Array, round_up, slices
from seqbatch.base.shuffle import Shuffle, sorted_order
from seqbatch.batching.planner.histogram import Histogram
from seqbatch.batching.planner.lines import fill_lines
from seqbatch.batching.planner.plan import BatchShapes, Plan, reduce_batches
from seqbatch.batching.planner.rules import Cuts, budget_offsets, equal_element_offsets
from seqbatch.batching.planner.shapes import Buckets
from seqbatch.batching.planner.unaligned import unaligned_keys
from seqbatch.batching.settings import OTHER_COLUMNS, Batching


def plan_batches(lengths: list[Array], batching: Batching, columns: Sequence[str] = ()) -> Plan:
    """`lengths` has an array for each group of aligned columns. The first is the first input's.

    `columns` names one column of each group, which matters where they have their own multiples.
    """
    columns = columns or [OTHER_COLUMNS] * len(lengths)
    multiples = [batching.multiple_of(column) for column in columns]
    if batching.allow_empty:  # Or a batch could have no width, and any number of rows.
        lengths = [np.maximum(group, 1) for group in lengths]
    ties = Shuffle(batching.seed, "ties") if batching.ties == "shuffle" else None
    if batching.fill_to:
        plan = _plan_lines(lengths[0], batching.fill_to, batching, ties)
    else:
        plan = _plan_rows(lengths, multiples, batching, ties)
    if batching.order == "shuffle":
        batches = len(plan.batches.counts)
        plan = plan.reordered(Shuffle(batching.seed, "batches").permutation(batches))
    return plan


def _plan_rows(
    lengths: list[Array], multiples: list[int], batching: Batching, ties: Shuffle | None
) -> Plan:
    """Each row has a line to itself."""
    if batching.budgeted and len(lengths) > 1:
        keys, histogram = unaligned_keys(lengths, multiples)
    else:
        keys = lengths[0]
        histogram = Histogram.of(keys)
        if batching.budgeted:
            histogram = histogram.rounded(multiples[0])
    order = sorted_order(keys, ties)
    del keys

    def widths_of(offsets: Array) -> Array:
        if len(lengths) == 1:  # A batch's last row is then its longest.
            longest = [histogram.length_at(offsets[1:] - 1)]
        else:
            longest = [reduce_batches(np.maximum, group, order, offsets) for group in lengths]
        return np.array(list(map(round_up, longest, multiples, strict=True)))

    cuts = _apply_rule(histogram, widths_of, batching)
    return Plan(order, BatchShapes(np.diff(cuts.offsets), cuts.heights, cuts.widths, None))


def _plan_lines(lengths: Array, width: int, batching: Batching, ties: Shuffle | None) -> Plan:
    """Rows share lines, and the rule then cuts the lines as if they were rows of one length."""
    line_of_row, lines = _assign_lines(lengths, width, ties)
    order = sorted_order(line_of_row)
    line_of_row.sort()
    heads = np.ones(len(order), bool)
    heads[1:] = line_of_row[1:] != line_of_row[:-1]
    del line_of_row

    def widths_of(offsets: Array) -> Array:
        return np.full((1, len(offsets) - 1), width)

    cuts = _apply_rule(Histogram(np.array([width]), np.array([lines])), widths_of, batching)
    first_rows = np.flatnonzero(heads)[cuts.offsets[:-1]]
    counts = np.diff(first_rows, append=len(order))
    return Plan(order, BatchShapes(counts, cuts.heights, cuts.widths, heads))


def _assign_lines(lengths: Array, width: int, ties: Shuffle | None) -> tuple[Array, int]:
    """For each row a number that only the rows of its line have, and how many lines there are."""
    lines_by_length = fill_lines(Histogram.of(lengths), width)
    by_length = sorted_order(lengths, ties)
    line_of_row = np.empty(len(lengths), np.uint32)
    for rows in slices(len(lengths)):
        lines = lines_by_length[rows]
        # Lines are made longest row first. Unshuffled, a batch would hold only alike ones.
        line_of_row[by_length[rows]] = ties.scramble(lines) if ties else lines
    return line_of_row, int(lines_by_length.max()) + 1


def _apply_rule(
    histogram: Histogram, widths_of: Callable[[Array], Array], batching: Batching
) -> Cuts:
    """Cuts sorted rows or lines. `widths_of(offsets)` is (groups, batches) for those cuts.

    The histogram is of their lengths or, under a budget, of their greatest widths after rounding.
    """
    if batching.batch_size:
        offsets = equal_element_offsets(histogram, batching.batch_size)
    elif batching.max_shapes:
        widths = widths_of(histogram.offsets)
        return Buckets(histogram, widths, batching, batching.max_shapes).best()
    else:
        offsets = budget_offsets(histogram, batching)
    heights = round_up(np.diff(offsets), batching.row_multiple)
    return Cuts(offsets, heights, widths_of(offsets))
