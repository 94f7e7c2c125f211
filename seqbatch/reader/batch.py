"""One batch: a mapping from keys to arrays, which knows how they are padded."""

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self, SupportsInt

import numpy as np

from seqbatch.errors import UsageError, did_you_mean, listed
from seqbatch.format.schema import ROW, SEGMENT_IDS, TARGET_INDEX, Schema, lengths_key
from seqbatch.reader.counts import Counts, count, labelled_items

AnyArray = Any
"""A NumPy or CuPy array, or a torch tensor."""


class Batch(dict[str, AnyArray]):
    """Its methods work alike on NumPy and CuPy arrays, and in `seqbatch.torch` on tensors."""

    schema: Schema
    index: int
    """Its place in the pack."""
    source = 0
    """Among joined or mixed packs, the place of its own in their list."""
    repeated = False
    """Whether this is an extra, given only so that every rank takes as many steps."""
    _counts: Counts | None = None

    @classmethod
    def like(cls, other: Batch, arrays: Mapping[str, AnyArray]) -> Self:
        """The same batch, with other arrays under its keys."""
        batch = cls(arrays)
        batch.__dict__.update(other.__dict__)
        return batch

    @classmethod
    def leaving_host(cls, other: Batch) -> Self:
        """A copy whose arrays may be replaced by another library's: its counts are taken now."""
        batch = cls.like(other, other)
        batch._counts = other.counts
        return batch

    @property
    def counts(self) -> Counts:
        if self._counts is None:
            self._counts = count(self, self.schema)
        return self._counts

    @property
    def num_targets(self) -> int:
        """The labels that count: those where `labelled` is True."""
        return self.counts.targets

    @property
    def num_shifted_targets(self) -> int:
        """The labels that the loss of `causal_lm` counts, which leaves out each row's first."""
        return self.counts.shifted_targets

    def __missing__(self, key: str) -> NoReturn:
        if key == TARGET_INDEX:
            hint = " The pack was made without --num-classes."
        else:
            hint = did_you_mean(str(key), self)
        raise KeyError(f"The batch has no {key!r}.{hint} Its keys are {listed(self)}.")

    def __repr__(self) -> str:
        shapes = []
        for key, value in self.items():
            shape = (len(value),) if isinstance(value, list) else getattr(value, "shape", ())
            shapes.append(f"{key!r}: {tuple(shape)}")
        return f"<Batch {self.index}: {', '.join(shapes)}>"

    def _arange(self, stop: int, like: AnyArray) -> AnyArray:
        return np.arange(stop, like=like)

    def _sequence(self, column: str | None) -> str:
        """The name of that sequence column, or of the first input."""
        if column is None:
            return self.schema.inputs[0]
        # Not `schema.sequences`: with that cached property, torch.compile compiles a step twice.
        names = [each.name for each in self.schema.columns if each.sequence]
        if column not in names:
            raise UsageError(
                f"{column!r} is not a sequence column.{did_you_mean(column, names)} "
                f"Use {listed(names)}."
            )
        return column

    def mask(self, column: str | None = None) -> AnyArray:
        """True on the real steps of a column, by default the first input, in the pack's layout."""
        column = self._sequence(column)
        if self.schema.filled:
            return self[SEGMENT_IDS] > 0
        lengths = self[lengths_key(column)]
        _, width = self.schema.in_layout(*self[column].shape[:2])
        steps = self._arange(width, lengths).reshape(self.schema.in_layout(1, width))
        lengths = lengths.reshape(self.schema.in_layout(-1, 1))
        if self.schema.left_padded:
            return steps >= width - lengths
        return steps < lengths

    def labelled(self) -> AnyArray:
        """True exactly where a loss counts the target, in the target's shape.

        It is False on padding, on filler rows, where `--target-mask` was, and on the integer -100.
        """
        schema = self.schema
        if schema.target is None:
            raise UsageError("This pack has no target. Make it with --target.")
        target = next(column for column in schema.columns if column.name == schema.target)
        if schema.label_mask:
            steps = self[schema.label_mask]
        else:
            steps = self.mask(target.name) if target.sequence else self[ROW] >= 0
        frame = self._arange(target.frame_items, steps).reshape(target.frame) >= 0
        return labelled_items(steps, frame, self[target.name], target, schema)

    def target_scores(self, predictions: AnyArray) -> AnyArray:
        """The score of each true label, from predictions of shape (*target's shape, classes)."""
        if self.schema.target is None or not self.schema.num_classes:
            raise UsageError(
                "This pack has no target index. Make it with --target and --num-classes."
            )
        expected = (*self[self.schema.target].shape, self.schema.num_classes)
        if tuple(predictions.shape) != expected:
            raise UsageError(
                f"The predictions have shape {tuple(predictions.shape)}, but this batch needs "
                f"{expected}: the {self.schema.layout} target's shape, then --num-classes."
            )
        return predictions.reshape(-1)[self[TARGET_INDEX]]

    def unpad(
        self,
        array: AnyArray,
        column: str | None = None,
        lengths: Iterable[SupportsInt] | None = None,
    ) -> list[tuple[int, AnyArray]]:
        """(source row, its values) for each real row of an array that is laid out like `column`.

        `column` is the first input by default, and may be one with a value a row. `lengths`
        replaces the column's own, for a model that changes the number of steps; with padding on
        the left, they count back from the array's last step. Each piece of a split row comes under
        that row's number, and `batch["start"]` says where it belongs.
        """
        rows = self[ROW].tolist()
        if column in self.schema.by_name and not self.schema.by_name[column].sequence:
            if len(array) != len(rows) or lengths is not None:
                raise UsageError(
                    f"Column {column!r} has one value a row: "
                    f"give {len(rows)} entries and no lengths."
                )
            return [(row, array[line]) for line, row in enumerate(rows) if row >= 0]

        column = self._sequence(column)
        may_be_resized = lengths is not None and not self.schema.filled
        lines = self._lines_of(array, column, may_be_resized)
        own_lengths = self[lengths_key(column)].tolist()
        wanted = own_lengths if lengths is None else [int(length) for length in lengths]
        bad_lengths = (
            f"unpad needs {len(rows)} lengths, "
            "each from 0 to the steps that its row has in the array."
        )
        if len(wanted) != len(rows):
            raise UsageError(bad_lengths)

        unpadded = []
        for number, (line, start) in enumerate(self._row_places(own_lengths)):
            if rows[number] < 0:
                continue
            room = own_lengths[number] if self.schema.filled else lines.shape[1]
            if not 0 <= wanted[number] <= room:
                raise UsageError(bad_lengths)
            if self.schema.left_padded:
                start = room - wanted[number]
            unpadded.append((rows[number], lines[line, start : start + wanted[number]]))
        return unpadded

    def _lines_of(self, array: AnyArray, column: str, may_be_resized: bool) -> AnyArray:
        """`array` as (B, T, ...), if it is laid out like `column`."""
        height, width = self.schema.in_layout(*self[column].shape[:2])
        if len(array.shape) >= 2:
            lines = self.schema.by_line(array)
            if lines.shape[0] == height and (may_be_resized or lines.shape[1] == width):
                return lines
        raise UsageError(
            f"An array of shape {tuple(array.shape)} is not laid out like {column!r}, "
            f"whose shape starts {tuple(self[column].shape[:2])}. "
            "If a model changed the number of steps, pass its lengths."
        )

    def _row_places(self, lengths: list[int]) -> list[tuple[int, int]]:
        """Each row's line, and its first step there."""
        if not self.schema.filled:
            return [(line, 0) for line in range(len(lengths))]
        places: list[tuple[int, int]] = []
        used_steps = self.schema.by_line(self.mask()).sum(1).tolist()
        for line, used in enumerate(used_steps):
            start = 0
            while start < used:
                length = lengths[len(places)]
                places.append((line, start))
                start += length
        return places

    def nested(self) -> dict[str, Any]:
        """The batch with dotted columns as nested dicts: `a.b.lengths` is `["a"]["b.lengths"]`."""
        column_of = {}
        for column in self.schema.columns:
            column_of[column.name] = column.name
            column_of[lengths_key(column.name)] = column.name

        tree: dict[str, Any] = {}
        for key, value in self.items():
            parents = column_of.get(key, "").split(".")[:-1]
            branch = tree
            path = ""
            for parent in parents:
                if path + parent in self:  # Beside a column "a", the name "a.b" stays flat.
                    break
                branch = branch.setdefault(parent, {})
                path += f"{parent}."
            branch[key.removeprefix(path)] = value
        return tree
