"""Read-ahead, and delivery to a GPU: the strict double, or with SEQBATCH_REAL_GPU=1 a real one."""

import contextlib
import os
from types import SimpleNamespace

import cupy_double
import numpy as np
import oracle
import pytest
import torch

import seqbatch
from seqbatch.reader import mapped
from seqbatch.reader.batch import Batch
from seqbatch.reader.delivery.batches import batches_at
from seqbatch.reader.delivery.gpu import DEPTH
from seqbatch.reader.epochs.schedule import Step
from seqbatch.torch import Loader, causal_lm

REAL = bool(os.environ.get("SEQBATCH_REAL_GPU"))


class FakeSource:
    """Notes each request, with the number of batches that had been taken by then."""

    is_remote = False

    def __init__(self, mean_batch_bytes, cold_batches):
        self.packs = [self]
        self.mean_batch_bytes = mean_batch_bytes
        self.cold_batches = cold_batches
        self.taken = 0
        self.requests = {}

    def __len__(self):
        return 1000

    def __getitem__(self, index):
        self.taken += 1
        return Batch()

    def mark(self, batch, pack):
        pass

    def read_ahead(self, start, stop):
        self.requests[start, stop] = self.taken
        return start in self.cold_batches


def requests_of(mean_batch_bytes, cold_batches=range(1000)):
    source = FakeSource(mean_batch_bytes, cold_batches)
    assert len(list(batches_at(source, (Step(0, index) for index in range(1000))))) == 1000
    return source.requests


@pytest.mark.parametrize("batch_bytes", [1 << 20, 1 << 22, 1 << 24])
def test_read_ahead_leads_by_bytes(batch_bytes):
    lead = 500 - requests_of(batch_bytes)[500, 501]
    assert 48 << 20 <= lead * batch_bytes <= 128 << 20


def test_small_batches_are_read_ahead_in_blocks():
    assert list(requests_of(1 << 10)) == [(0, 256), (256, 512), (512, 768), (768, 1000)]


def test_read_ahead_rests_while_the_pack_is_cached():
    starts = [start for start, _ in requests_of(1 << 20, cold_batches=range(800, 1000))]
    assert sum(start < 800 for start in starts) < 100
    assert set(range(820, 1000)) <= set(starts)


def test_the_kernel_is_asked_for_every_byte_in_requests_that_it_honours(make, monkeypatch):
    requests = []

    class WatchedMap(mapped.mmap.mmap):
        def madvise(self, advice, start, size):
            requests.append(slice(start, start + size))
            super().madvise(advice, start, size)

    pack = make({"x": [[row] * 100_000 for row in (1, 2, 3)]}, max_rows=1, dtype="x=int64")
    monkeypatch.setattr(mapped.mmap, "mmap", WatchedMap)
    monkeypatch.setattr(mapped, "_is_cached", lambda *_: False)
    assert pack.read_ahead(1, 2)
    (shard,) = pack.folder.glob("*.npz")
    contents = shard.read_bytes()
    asked = b"".join(contents[request] for request in requests)
    assert pack[1]["x"].tobytes() in asked
    assert len(asked) < 900_000
    assert max(request.stop - request.start for request in requests) <= 128 << 10


@pytest.fixture
def pack(make):
    columns = oracle.tagged(200) | {"day": np.arange(200).astype("datetime64[s]")}
    columns["f"] = columns["y"]
    return make(
        columns,
        input=["x", "f"],
        target="y",
        num_classes=7,
        keep=["id", "day"],
        dtype={"x": "uint16", "f": "bfloat16"},
        batch_size=4,
    )


@pytest.mark.parametrize("remix", [False, True])
def test_an_epoch_as_cupy_arrays(remix, pack, cupy):
    cupy_double.transfers.clear()
    steps = pack.epoch(1, remix=remix, device="cuda")
    batches = []
    for batch in steps:
        batches.append(batch)
        assert steps.state_dict()["done"] == len(batches)
    for batch, expected in zip(batches, pack.epoch(1, remix=remix), strict=True):
        expected["day"] = expected["day"].view(np.int64)
        assert batch["id"] == expected["id"]
        assert batch.num_targets == expected.num_targets
        for key in batch.keys() - {"id"}:
            assert isinstance(batch[key], cupy.ndarray) and batch[key].dtype == expected[key].dtype
            assert np.array_equal(batch[key].get(), expected[key])
        assert np.array_equal(batch.mask().get(), expected.mask())
    assert REAL or len(cupy_double.transfers) == len(pack)


def test_cupy_arrays_that_are_padded_on_the_left(make, cupy):
    [batch] = make({"x": [[4], [5, 6]]}, pad_side="left").epoch(device="cuda")
    assert batch.mask().get().tolist() == [[False, True], [True, True]]


@pytest.fixture
def pinned_sizes(monkeypatch):
    """Without a GPU, the link's own code runs on CPU tensors and streams that do nothing."""
    sizes = []
    if REAL:
        if not torch.cuda.is_available():
            pytest.skip("this build of torch has no CUDA")
        return sizes
    real_empty = torch.empty

    def empty(size, pin_memory=False, **settings):
        if pin_memory:
            sizes.append(size)
        return real_empty(size, **settings)

    stream = SimpleNamespace(device="cpu", synchronize=lambda: None, wait_event=lambda _: None)
    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "Event", lambda: SimpleNamespace(record=lambda _: None))
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: stream)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    return sizes


@pytest.mark.parametrize(("prefetch", "remix"), [(0, False), (DEPTH, False), (DEPTH, True)])
def test_the_torch_loader_on_a_gpu(prefetch, remix, pack, pinned_sizes):
    batches = list(Loader(pack, remix=remix, device="cuda", prefetch=prefetch))
    for batch, expected in zip(batches, Loader(pack, remix=remix), strict=True):
        tensors = {key: batch[key] for key in batch.keys() - {"id"}}
        for key, tensor in tensors.items():
            assert tensor.is_cuda == REAL and tensor.dtype == expected[key].dtype
            assert torch.equal(tensor.cpu(), expected[key])
        assert len({tensor.untyped_storage().data_ptr() for tensor in tensors.values()}) == 1
        assert batch.num_shifted_targets == expected.num_shifted_targets
    assert len(pinned_sizes) <= 3 * (prefetch + 1) < len(pack)


@pytest.mark.parametrize("remix", [False, True])
def test_a_mixture_of_small_and_large_batches_on_a_gpu(remix, make, cupy, pinned_sizes):
    small, large = (
        make(oracle.tagged(100, longest), input="x", batch_size=4) for longest in (5, 2000)
    )
    mixture = seqbatch.mix({small.folder: 3, large.folder: 1})
    for expected, arrays, tensors in zip(
        mixture.epoch(0, remix=remix),
        mixture.epoch(0, remix=remix, device="cuda"),
        Loader(mixture, remix=remix, device="cuda"),
        strict=True,
    ):
        assert arrays.source == tensors.source == expected.source
        assert np.array_equal(arrays["x"].get(), expected["x"])
        assert np.array_equal(tensors["x"].cpu(), expected["x"])


@pytest.mark.skipif(not REAL, reason="this needs a GPU")
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_dropped_batch_lasts_until_queued_kernels_have_read_it(own_stream, make, pinned_sizes):
    pack = make(oracle.tagged(400), input="x", batch_size=4)
    copies = []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        square = torch.ones(4096, 4096, device="cuda")
        for batch in Loader(pack, device="cuda"):
            torch.mm(square, square)  # The card falls behind the loop.
            copies.append(batch["x"].clone())
    torch.cuda.synchronize()
    for copy, expected in zip(copies, Loader(pack), strict=True):
        assert torch.equal(copy.cpu(), expected["x"])


@pytest.mark.skipif(not REAL, reason="this needs a GPU; test_causal.py checks on the meta device")
@pytest.mark.parametrize("fill_to", [None, 64])
def test_causal_lm_never_waits_for_the_gpu(fill_to, make, pinned_sizes):
    pack = make(oracle.tagged(200), input="x", fill_to=fill_to, max_elements=256)
    batches = list(Loader(pack, device="cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        labels = [causal_lm(batch)["labels"] for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum(int((each[:, 1:] != -100).sum()) for each in labels) == pack.num_shifted_targets
