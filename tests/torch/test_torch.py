import copy

import numpy as np
import oracle
import pytest
import torch
from lightning_utilities import apply_to_collection
from torch.distributed.utils import _recursive_to
from torch.utils.data import DataLoader

from seqbatch import DataError, UsageError
from seqbatch.torch import Dataset, Loader, Sampler

LAYOUTS = ["batch-major", "time-major"]


@pytest.fixture
def pack(make):
    return make(oracle.tagged(220), target="y", num_classes=7, keep="id", batch_size=32)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_loss_through_the_index_is_cross_entropy(layout, make):
    for batch in Loader(
        make(oracle.tagged(100), target="y", num_classes=7, layout=layout, row_multiple=8)
    ):
        logits = torch.randn(*batch["y"].shape, 7)
        expected = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["y"].flatten())
        torch.testing.assert_close(-batch.target_scores(logits.log_softmax(-1)).mean(), expected)
        assert torch.equal(batch.mask("y"), batch["y"] != -100)
        assert [len(piece) for _, piece in batch.unpad(logits)] == [
            n for n in batch["x.lengths"].tolist() if n
        ]


def test_a_sampler_of_other_packs_is_refused(make):
    train = make(oracle.tagged(200), target="y", batch_size=8)
    held_out = make(oracle.tagged(20, seed=1), target="y", batch_size=8)
    both = [held_out.folder, train.folder]
    for in_dataset, in_sampler in [(train, held_out), (both, held_out), (held_out, both)]:
        with pytest.raises(UsageError, match="for other packs"):
            list(DataLoader(Dataset(in_dataset), batch_size=None, sampler=Sampler(in_sampler)))


@pytest.mark.filterwarnings("error")
def test_tensors_are_owned_and_of_torchs_types(make):
    columns = {
        "x": [[60_000, 2]],
        "f": [[0.5, 1.5]],
        "pixels": [[[1], [2]]],
        "y": [[0, 1]],
        "ok": [True],
    }
    dtype = {"x": "uint16", "f": "bfloat16", "pixels": "uint8", "y": "int8"}
    pack = make(
        columns, input=["x", "f", "pixels"], target="y", num_classes=2, keep="ok", dtype=dtype
    )
    (batch,) = Loader(pack)
    others = {key: value.dtype for key, value in batch.items() if value.dtype != torch.int64}
    assert others == {"f": torch.bfloat16, "pixels": torch.uint8, "ok": torch.bool}
    assert all(batch[name].tolist() == values for name, values in columns.items())
    for tensor in batch.values():
        tensor.zero_()
    assert pack[0]["x"].tolist() == columns["x"] and batch.to("meta")["x"].is_meta


def test_a_launch_that_forgot_its_process_group_is_refused(pack, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="every rank would get the same batches"):
        len(Loader(pack))
    assert len(Loader(pack, rank=1, world_size=2)) == 4


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_stock_data_loader(method, pack):
    sampler = Sampler(pack, rank=1, world_size=2)
    settings = {"num_workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    loader = DataLoader(Dataset(pack), batch_size=None, sampler=sampler, **settings)
    for epoch in range(2):
        for batch, expected in zip(loader, pack.epoch(epoch, rank=1, world_size=2), strict=True):
            assert (batch.index, batch.repeated, batch["id"]) == (
                expected.index,
                expected.repeated,
                expected["id"],
            )
            assert np.array_equal(batch["x"], expected["x"]) and np.array_equal(
                batch.mask(), expected.mask()
            )


def test_a_recurrent_model_learns_the_vowels(data, make):
    source, options = (
        data / "real" / "japanese_vowels.parquet",
        {"target": "label", "num_classes": 10, "batch_size": 16},
    )
    train, test = (
        make(source, where={"split": split}, dtype="features=float32", **options)
        for split in ("train", "test")
    )
    torch.manual_seed(0)
    rnn, head = torch.nn.GRU(12, 64, batch_first=True), torch.nn.Linear(64, 10)

    def predict(batch):
        states = rnn(batch["features"])[0] * batch.mask()[..., None]
        return head(states.sum(1) / batch["features.lengths"][:, None]).log_softmax(-1)

    optimizer, loader = (
        torch.optim.Adam([*rnn.parameters(), *head.parameters()], lr=0.005),
        Loader(train),
    )
    for batch in (batch for _ in range(30) for batch in loader):
        optimizer.zero_grad()
        (-batch.target_scores(predict(batch)).mean()).backward()
        optimizer.step()
    right = sum(
        int((predict(batch).argmax(-1) == batch["label"]).sum())
        for batch in Loader(test, tail="uneven")
    )
    assert right / test.num_rows >= 0.9


def test_uint64_never_wraps(make):
    hashes = np.array([2**63 + 130], "uint64")
    assert next(iter(Loader(make({"x": [[1]], "id": hashes}, keep="id"))))["id"].tolist() == [
        2**63 + 130
    ]
    with pytest.raises(DataError, match="torch's int64 cannot"):
        list(Loader(make({"x": oracle.lists([1], hashes)})))


def test_a_data_loader_of_batch_size_one_gives_whole_batches(pack):
    for batch, expected in zip(DataLoader(Dataset(pack)), pack, strict=True):
        assert batch.index == expected.index
        assert np.array_equal(batch["x"], expected["x"])
    with pytest.raises(UsageError, match="batch_size=1"):
        next(iter(DataLoader(Dataset(pack), batch_size=8)))


def moved_by_ddp(batch):
    return _recursive_to(batch, torch.device("meta"), False)[0]


def cast_by_lightning(batch):
    return apply_to_collection(batch, torch.Tensor, lambda tensor: tensor.to("meta"))


@pytest.mark.parametrize("move", [moved_by_ddp, cast_by_lightning])
def test_a_batch_that_a_framework_has_rebuilt_is_still_that_batch(move, pack):
    *_, batch = Loader(pack, rank=1, world_size=2)
    moved = move(batch)
    assert moved["x"].is_meta and moved.mask().shape == batch.mask().shape
    assert (moved.index, moved.repeated, repr(moved)) == (batch.index, True, repr(batch))
    assert moved.num_targets == int((batch["y"] != -100).sum())
    assert {type(key) for key in [*moved, *copy.copy(batch), *copy.deepcopy(batch)]} == {str}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_step_compiles_whole_and_once_for_a_shape(layout, make):
    columns = {"x": [[row] * 4 for row in range(6)], "y": [[0, 1, 0, 1]] * 6}
    pack = make(columns, target="y", num_classes=2, batch_size=2, layout=layout)
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    def step(batch, plain):
        scores = batch.target_scores(torch.ones(*batch["y"].shape, 2))
        total = sum(value.sum() for _, value in batch.items())
        return (batch.mask() & batch.mask("y")).sum() + scores.sum() + total + plain["row"].sum()

    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend=backend)
    for batch in Loader(pack):
        plain = {key: value.clone() for key, value in batch.items()}
        assert compiled(batch, plain) == step(batch, plain)
    assert len(graphs) == 1


@pytest.mark.parametrize("dtype", ["int32", "datetime64[ms]"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_leaves_kept_lists_as_arrays(dtype, workers, make):
    lists = [np.arange(1 + row).astype(dtype) for row in range(3)]
    pack = make({"x": [[1]] * 3, "spans": lists}, input="x", keep="spans")
    (batch,) = DataLoader(Dataset(pack), batch_size=None, num_workers=workers)
    for row, kept in batch.unpad(batch["spans"], "spans"):
        assert isinstance(kept, np.ndarray) and np.array_equal(kept, lists[row])
