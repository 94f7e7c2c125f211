"""`Dataset`, for a stock `DataLoader` and the frameworks that build on one."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data

from seqbatch.errors import UsageError
from seqbatch.reader.batch import Batch
from seqbatch.reader.delivery.batches import check_remix, stored_batch
from seqbatch.reader.delivery.dealt import Dealer, window_size
from seqbatch.reader.epochs.schedule import Schedule, Step, StepFinder
from seqbatch.reader.pack import Pack, batch_number
from seqbatch.reader.several import Joined
from seqbatch.torch import frameworks
from seqbatch.torch.sampler import PackOrFolder, opened
from seqbatch.torch.tensors import Converter, TensorBatch, only_one

_UNSET = -(2**63)
_WAYS_OUT = (
    "Give a DataLoader sampler=Sampler(pack), with remix=True there if you want it; "
    "or a transformers Trainer train_sampling_strategy='sequential'."
)


class _KeptArray(np.ndarray):
    """One row's kept list, in a type that a DataLoader with `batch_size=None` leaves alone.

    It would make a tensor of a plain array. That fails for times, and a worker would send each
    through a descriptor of its own, run out of them, and hang.
    """


class Dataset(torch.utils.data.Dataset[TensorBatch]):
    """Whole batches, for a DataLoader with a `batch_size` of 1 or None.

    A `Sampler` says all about each batch. Any other sampler gives numbers, and number i is the
    pack's batch i. But with `remix`, and in a mixture, each epoch has other batches. Then number i
    is step i of the epoch that `seed` and `set_epoch` choose, which is shuffled already.
    """

    def __init__(self, pack: PackOrFolder, *, remix: bool = False, seed: int = 0) -> None:
        self.pack = opened(pack)
        self.remix = check_remix(self.pack, remix)
        self._converter = Converter(self.pack.schema)
        self._dealer = Dealer(self.pack)
        schedule = Schedule(self.pack.turns, operator.index(seed), shuffle=True, remix=self.remix)
        self._finder = StepFinder(schedule)
        self._same_each_epoch = None
        self._epoch = torch.tensor(_UNSET, device="cpu")
        if isinstance(self.pack, Pack | Joined) and not self.remix:
            self._same_each_epoch = self.pack
        else:
            self._epoch.share_memory_()  # type: ignore[no-untyped-call]  # For persistent workers.

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_dealer": Dealer(self.pack)}  # Without its windows.

    def set_epoch(self, epoch: int) -> None:
        """Trainer and accelerate call this."""
        self._epoch.fill_(operator.index(epoch))

    def __len__(self) -> int:
        if self._same_each_epoch is None:
            self._follow(frameworks.shuffling_sampler())
        return len(self.pack)

    def _follow(self, sampler: object | None) -> None:
        """Trainer's default sampler knows the epoch, but on several ranks nothing passes it on."""
        if sampler is None:
            return
        if self.remix and any(window_size(pack) < len(pack) for pack in self.pack.packs):
            raise UsageError(
                "This pack is too large to be dealt again at once, and a random sampler would "
                f"have a window of it dealt for every step. {_WAYS_OUT}"
            )
        if hasattr(sampler, "epoch"):
            self.set_epoch(sampler.epoch)

    def __getitem__(self, index: int | Step) -> TensorBatch:
        frameworks.refuse_dropped_sampler()
        batch = self._converter.from_host(self._batch(index))
        for name, kept in self.pack.schema.kept_lists.items():
            if kept.dtype != "str":
                batch[name] = [array.view(_KeptArray) for array in batch[name]]
        return batch

    def __getitems__(self, indexes: Sequence[int | Step]) -> list[TensorBatch]:
        """What a DataLoader calls when it has a `batch_size`."""
        return [self._converter.from_host(self._batch(only_one(indexes)))]

    def _batch(self, index: int | Step) -> Batch:
        if isinstance(index, Step):
            step = index
        elif self._same_each_epoch is not None:
            return self._same_each_epoch[index]
        else:
            step = self._finder.step_at(self._known_epoch(), batch_number(index, len(self.pack)))
        if step.packs_checksum != self._finder.packs_checksum:
            raise UsageError(
                "The Sampler is for other packs than this Dataset. Use Sampler(dataset.pack)."
            )
        if step.dealt_in:
            return self._dealer.batch_at(step)
        if self.remix:
            raise UsageError("The Sampler decides each batch, so give remix=True to it too.")
        return stored_batch(self.pack, step)

    def _known_epoch(self) -> int:
        epoch = int(self._epoch)
        if epoch != _UNSET:
            return epoch
        if frameworks.is_fetched_by_a_data_loader():
            raise UsageError(
                "Nothing tells this Dataset the epoch, so every epoch would have the same batches. "
                f"{_WAYS_OUT} Or call dataset.set_epoch before each epoch."
            )
        return 0
