"""Batches as tensors that are owned, writable, and of the types that torch's operations accept."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from seqbatch.errors import DataError, UsageError
from seqbatch.format.schema import ROW, Schema
from seqbatch.reader.batch import Batch

_SIGNAL_TYPES = ("uint8", "int8", "int16")


class _KeyWithAttributes(str):
    attributes: dict[str, object]

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class TensorBatch(Batch):
    """A batch of tensors.

    To move or cast a dict, DDP and Lightning call its type with the old keys and the new values,
    which would lose the schema, the index and the counts. So `keys` and `items` hand those over on
    one of the keys, and the constructor takes them back.
    """

    def __init__(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]] = ()) -> None:
        for key, value in dict(items).items():
            self[str(key)] = value
            if isinstance(key, _KeyWithAttributes):
                self.__dict__.update(key.attributes)

    def keys(self) -> Any:
        if torch.compiler.is_compiling():
            return super().keys()
        return self._with_attributes_on_a_key().keys()

    def items(self) -> Any:
        if torch.compiler.is_compiling():
            return super().items()
        return self._with_attributes_on_a_key().items()

    def _with_attributes_on_a_key(self) -> dict[str, Any]:
        carrier = _KeyWithAttributes(ROW)
        carrier.attributes = self.__dict__
        return {carrier if key == ROW else key: self[key] for key in self}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (dict(self),), self.__dict__

    def _arange(self, stop: int, like: torch.Tensor) -> torch.Tensor:
        return torch.arange(stop, device=like.device)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        moved = self.like(self, self)
        for key in self:
            if isinstance(self[key], torch.Tensor):
                moved[key] = self[key].to(device, non_blocking=non_blocking)
        return moved


def only_one(batches: Sequence[Any]) -> Any:
    """The one batch, or the one index, that a DataLoader gathered for a step."""
    if len(batches) != 1:
        raise UsageError(
            f"{len(batches)} batches were asked for at once, but each is a whole batch already. "
            "Give a DataLoader batch_size=1, and a transformers Trainer "
            "per_device_train_batch_size=1 and per_device_eval_batch_size=1."
        )
    return batches[0]


# torch's documented way to extend `default_collate`, which would add an axis to every tensor.
default_collate_fn_map[TensorBatch] = lambda batches, **_: only_one(batches)


class Converter:
    """Integers become int64, which embeddings, losses and indexing all take.

    Frames of small integers, such as pixels, and kept uint64 values, such as hashes, stay as they
    are.
    """

    def __init__(self, schema: Schema) -> None:
        self._bfloat16: list[str] = []
        self._may_overflow: list[str] = []
        unchanged = set()
        for column in schema.columns:
            is_signal = column.frame and column.dtype in _SIGNAL_TYPES
            if column.dtype == "bfloat16":
                self._bfloat16.append(column.name)
                unchanged.add(column.name)
            elif column.dtype == "uint64" and column.sequence:
                self._may_overflow.append(column.name)
            elif column.dtype == "uint64" or (is_signal and column.name != schema.target):
                unchanged.add(column.name)

        self.dtypes: dict[str, np.dtype] = {
            array.key: np.dtype(np.int64)
            for array in schema.arrays
            if np.dtype(array.dtype).kind in "iumM" and array.key not in unchanged
        }
        """The type of each array that is converted."""

    def checked(self, batch: Batch) -> Batch:
        """A batch of NumPy arrays, if they can all be converted."""
        for name in self._may_overflow:
            greatest = int(batch[name].max(initial=0))
            if greatest >= 2**63:
                raise DataError(
                    f"Column {name!r} holds {greatest}, which torch's int64 cannot. "
                    "Read it with NumPy."
                )
        return batch

    def from_host(self, batch: Batch, *, takes_arrays: bool = False) -> TensorBatch:
        """From NumPy arrays, which are copied. Those that were built for this alone are taken."""
        tensors = TensorBatch.leaving_host(self.checked(batch))
        for key, array in batch.items():
            if isinstance(array, np.ndarray):
                owned = array.astype(self.dtypes.get(key, array.dtype), copy=not takes_arrays)
                owned.flags.writeable = True
                tensors[key] = torch.from_numpy(owned)
        return self._with_bfloat16(tensors)

    def from_device(self, batch: Batch) -> TensorBatch:
        """From tensors that have `dtypes` already. Nothing is copied."""
        return self._with_bfloat16(TensorBatch.like(batch, batch))

    def _with_bfloat16(self, tensors: TensorBatch) -> TensorBatch:
        for name in self._bfloat16:
            tensors[name] = tensors[name].view(torch.bfloat16)
        return tensors
