"""The target: checking it against the classes and against CTC, and counting its labels."""

from typing import NamedTuple

import numpy as np

from seqbatch.base.limits import MAX_COUNTED_LABEL
from seqbatch.base.ragged import Array, divide_up, offsets_of, run_sums
from seqbatch.batching.rows import Rows
from seqbatch.errors import DataError
from seqbatch.format.schema import IGNORE, Column, is_integer
from seqbatch.options import Options
from seqbatch.source.screen import DROP_HINT, Screen

_MANY_LABELS = 1 << 17


class LabelTally:
    """What has been seen of the labels other than -100.

    A label out of range is reported only at the end, so that the message can give the true range.
    """

    def __init__(self) -> None:
        self.counts: Array | None = np.zeros(0, np.int64)
        """Of each packed label from 0. None once one is too large, negative or no integer."""
        self.extremes: tuple[int, int] | None = None
        """The lowest and the highest that were checked against the classes."""
        self.fault: str | None = None
        """The message for the first that was out of range."""

    def see(self, lowest: int, highest: int) -> None:
        if self.extremes:
            lowest = min(lowest, self.extremes[0])
            highest = max(highest, self.extremes[1])
        self.extremes = (lowest, highest)

    def add_counts(self, counts: Array | None) -> None:
        """The tally may keep `counts`, and change it."""
        if self.counts is None or counts is None:
            self.counts = None
        elif len(counts) > len(self.counts):
            counts[: len(self.counts)] += self.counts
            self.counts = counts
        else:
            self.counts[: len(counts)] += counts

    def merge(self, later: LabelTally) -> None:
        self.add_counts(later.counts)
        if later.extremes:
            self.see(*later.extremes)
        self.fault = self.fault or later.fault

    def frequencies(self, classes: int | None) -> list[int] | None:
        """A count for each label from 0, and for every class where that is not too many."""
        if self.counts is None:
            return None
        counts: list[int] = np.trim_zeros(self.counts, "b").tolist()
        if classes and classes <= MAX_COUNTED_LABEL:
            counts += [0] * (classes - len(counts))
        return counts

    def raise_fault(self) -> None:
        if not self.fault:
            return
        assert self.extremes
        lowest, highest = self.extremes
        if lowest >= 0:
            way_out = (
                f"Pass --num-classes {highest + 1} if that is the size of the model's output; "
                "labels count from 0."
            )
        else:
            way_out = (
                f"Only {IGNORE} means ignore: "
                "rewrite other negative labels, or hide them with --target-mask."
            )
        raise DataError(f"{self.fault} The labels run from {lowest} to {highest}.\n{way_out}")


def _extremes(labels: Array) -> tuple[int, int] | None:
    """The lowest and highest of the integers other than -100; None if there are none.

    It equals the min and max of `labels[labels != IGNORE]`, but makes that copy only where there
    is another negative label.
    """
    if not len(labels):
        return None
    lowest = int(labels.min())
    if lowest == IGNORE:
        # Read as unsigned, the negative numbers come after all the others, and -1 last.
        unsigned = labels.view(f"u{labels.itemsize}")
        highest_negative = int(unsigned.max()) - 2 ** (8 * labels.itemsize)
        if highest_negative == IGNORE:
            highest = int(labels.max())
            return None if highest == IGNORE else (int(unsigned.min()), highest)
    if lowest <= IGNORE:
        labels = labels[labels != IGNORE]
        lowest = int(labels.min())
    return lowest, int(labels.max())


def reject_out_of_range(
    rows: Rows, target: str, classes: int, screen: Screen, tally: LabelTally
) -> None:
    """The fault, if there is one, goes to the tally."""
    labels = rows.values(target).reshape(-1)
    extremes = _extremes(labels)
    if extremes is None:
        return
    lowest, highest = extremes
    tally.see(lowest, highest)
    if lowest >= 0 and highest < classes:
        return
    bad = np.flatnonzero(((labels < 0) & (labels != IGNORE)) | (labels >= classes))
    owners = rows.item_offsets(target).searchsorted(bad, "right") - 1

    def explain(index: int) -> str:
        return f"label {labels[bad[index]]} is not in 0..{classes - 1}."

    screen.reject(target, "label-range", owners, explain)
    if screen.fault and not tally.fault:
        tally.fault = str(screen.fault)


def reject_blanks(rows: Rows, target: str, options: Options, screen: Screen) -> None:
    """A CTC loss takes such a label without complaint, but no model can ever emit it.

    No row is dropped for it: that would lose every row that has one symbol.
    """
    blank = options.ctc_blank
    blanks = np.flatnonzero(rows.values(target) == blank)
    if not len(blanks):
        return
    owners = rows.item_offsets(target).searchsorted(blanks, "right") - 1
    if blank:
        way_out = "Give --ctc-blank an id that no label has"
    else:
        way_out = "Pass --ctc-blank with the id that the model uses, such as the highest label + 1"
    message = f"label {blank} is CTC's blank, which a model cannot emit.\n{way_out}"
    if target in options.vocab and not blank:
        message += ", or keep id 0 free: make the vocabulary again with --reserve '<blank>'"
    screen.stop(target, owners, lambda _: f"{message}.")


def reject_impossible_ctc(rows: Rows, target: str, stride: int, screen: Screen) -> None:
    """CTC needs a frame for each label, and a blank between two equal ones: "hello" needs 6."""
    labels = rows.values(target).reshape(-1)
    offsets = rows.item_offsets(target)
    is_counted = labels != IGNORE
    if not is_counted.all():
        labels = labels[is_counted]
        offsets = offsets_of(is_counted)[offsets]
    is_repeat = np.zeros(len(labels) + 1, bool)
    is_repeat[1:-1] = labels[1:] == labels[:-1]
    is_repeat[offsets] = False  # A row's first label repeats nothing.
    needed = np.diff(offsets) + run_sums(is_repeat[:-1], offsets)

    steps = rows.groups[0].lengths
    frames = divide_up(steps, stride)
    bad = np.flatnonzero(frames < needed)

    def explain(index: int) -> str:
        row = bad[index]
        return (
            f"its labels need {needed[row]:,} frames, repeats counted, "
            f"but {steps[row]:,} steps give {frames[row]:,} at --ctc-stride {stride}.\n"
            f"Lower the model's stride, or {DROP_HINT}."
        )

    screen.reject(target, "ctc", bad, explain)


class RowLabels(NamedTuple):
    """For the rows `[-100, 4, 4]`, `[7]` and `[]`: counts 2, 1, 0, and first counts 0, 1, 0."""

    counts: Array
    """How many labels of each row count, as int64."""
    first_counts: Array
    """How many of those are in its first step, which a language model's shift loses."""


def count_labels(
    rows: Rows, target: Column, tally: LabelTally, mask: str | None = None
) -> RowLabels:
    """Counts each row's labels, and adds integer ones to the tally's count of each value.

    `mask` names the column that says which steps count, if there is one.
    """
    labels = rows.values(target.name).reshape(-1)
    offsets = rows.item_offsets(target.name)
    counts = np.diff(offsets)
    first_counts = np.minimum(counts, target.frame_items)

    is_counted = None
    if is_integer(target.dtype):
        lowest = int(labels.min(initial=0))
        if lowest <= IGNORE:
            is_counted = labels != IGNORE
        if tally.counts is not None:
            tally.add_counts(_value_counts(labels, lowest))
    else:
        tally.add_counts(None)

    items_a_flag = 1
    if mask is not None:
        is_counted = rows.values(mask).reshape(-1)
        offsets = rows.item_offsets(mask)
        items_a_flag = target.frame_items

    if is_counted is not None:
        with_labels = np.flatnonzero(counts)  # `reduceat` cannot sum an empty run.
        starts = offsets[with_labels]
        counts[with_labels] = np.add.reduceat(is_counted, starts, dtype=np.int64) * items_a_flag
        first_steps = starts[:, None] + np.arange(target.frame_items // items_a_flag)
        first_counts[with_labels] = is_counted[first_steps].sum(axis=1) * items_a_flag
    return RowLabels(counts, first_counts)


def _value_counts(labels: Array, lowest: int) -> Array | None:
    """How often each label from 0 occurs. None if one is too large, or negative and not -100."""
    highest = int(labels.max(initial=0))
    if lowest < IGNORE or highest > MAX_COUNTED_LABEL:
        return None
    if lowest >= 0 and labels.itemsize == 1 and len(labels) > _MANY_LABELS:
        return _count_bytes(labels, highest + 1)
    if lowest >= 0:
        return np.bincount(labels.astype(np.intp, copy=False))
    # `bincount` must widen them anyway. Shifting as well puts -100 in bin 0, with no more passes.
    shifted_counts = np.bincount(np.subtract(labels, IGNORE, dtype=np.intp))
    other_negatives = shifted_counts[1:-IGNORE]
    return None if other_negatives.any() else shifted_counts[-IGNORE:]


def _count_bytes(labels: Array, bins: int) -> Array:
    """`np.bincount(labels)` at twice the speed: it counts pairs of labels, as 16-bit numbers."""
    paired = len(labels) - len(labels) % 2
    pairs = labels[:paired].view(np.uint16)
    pair_counts = np.bincount(pairs, minlength=bins * 256).reshape(bins, 256)[:, :bins]
    counts: Array = pair_counts.sum(axis=0) + pair_counts.sum(axis=1)
    counts[labels[paired:]] += 1
    return counts
