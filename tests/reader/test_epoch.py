import itertools
import json

import numpy as np
import oracle
import pytest

from seqbatch import PackError, UsageError
from seqbatch.reader.epochs.order import Order


@pytest.fixture
def pack(make):
    return make({"x": [[row] for row in range(11)]}, max_rows=1, shard_size="2kB")


def indexes(steps, most=None):
    return [batch.index for batch in itertools.islice(steps, most)]


def test_the_order_follows_from_the_pack_the_seed_and_the_epoch(pack, make):
    orders = [
        indexes(pack.epoch(epoch, seed=seed)) for epoch, seed in ((0, 0), (1, 0), (0, 1), (0, 0))
    ]
    assert all(sorted(order) == list(range(11)) for order in orders)
    assert orders[0] == orders[3] and len(set(map(tuple, orders))) == 3
    assert (
        indexes(make({"x": [[row] for row in range(11)]}, max_rows=1, shard_size="2kB").epoch(0))
        == orders[0]
    )


@pytest.mark.parametrize("world", [1, 2, 4, 11, 30])
@pytest.mark.parametrize("tail", ["repeat", "drop", "uneven"])
def test_ranks_share_one_order(pack, world, tail):
    if tail == "drop" and world > 11:
        with pytest.raises(UsageError, match="leaves none"):
            pack.epoch(2, rank=0, world_size=world, tail=tail)
        return
    order = indexes(pack.epoch(2))
    total = {"repeat": oracle.round_up(11, world), "drop": 11 // world * world, "uneven": 11}[tail]
    for rank in range(world):
        steps = pack.epoch(2, rank=rank, world_size=world, tail=tail)
        expected = [
            (order[position % 11], position >= 11) for position in range(rank, total, world)
        ]
        assert len(steps) == len(expected)
        assert [(batch.index, batch.repeated) for batch in steps] == expected
        assert len(steps) == 0 and steps.state_dict()["done"] == 11


@pytest.mark.parametrize(("taken", "world"), list(itertools.product(range(7), [1, 2, 3])))
def test_resume_on_any_world_size(pack, taken, world):
    ranks = [pack.epoch(5, seed=1, rank=rank, world_size=2, tail="repeat") for rank in range(2)]
    seen = [
        batch.index
        for steps in ranks
        for batch in itertools.islice(steps, taken)
        if not batch.repeated
    ]
    assert ranks[0].state_dict() == ranks[1].state_dict()
    for rank in range(world):
        steps = pack.epoch(0, seed=1, rank=rank, world_size=world)
        steps.load_state_dict(json.loads(json.dumps(ranks[0].state_dict())))
        seen += [batch.index for batch in steps if not batch.repeated]
    assert sorted(seen) == list(range(11))


def test_a_new_loop_goes_on_from_the_last_batch(pack):
    steps = pack.epoch(0)
    assert indexes(steps, 4) + indexes(steps) == indexes(pack.epoch(0))


def test_an_epoch_is_an_iterator(pack):
    order = indexes(pack.epoch(0))
    steps = pack.epoch(0)
    assert iter(steps) is steps
    assert next(steps).index == order[0]
    state = steps.state_dict()
    pairs = [(first.index, second.index) for first, second in zip(steps, steps, strict=True)]
    assert pairs == list(zip(order[1::2], order[2::2], strict=True))
    steps.load_state_dict(state)
    assert indexes(steps) == order[1:]


def test_an_error_does_not_end_an_epoch(pack):
    shard = max(pack.folder.glob("*.npz"))
    shard.rename(pack.folder / "away")
    steps = pack.epoch(0, shuffle=False)
    taken = []
    with pytest.raises(PackError, match="is missing"):
        taken.extend(batch.index for batch in steps)
    (pack.folder / "away").rename(shard)
    assert taken + indexes(steps) == list(range(11))


def test_the_stored_order(pack):
    steps = pack.epoch(4, shuffle=False, rank=1, world_size=3, tail="uneven")
    assert indexes(steps) == [1, 4, 7, 10]
    with pytest.raises(UsageError, match="shuffle=False"):
        pack.epoch(4).load_state_dict(steps.state_dict())


def test_a_launch_of_several_ranks_must_say_which_this_is(pack, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    for arguments in ({}, {"world_size": 4}, {"rank": 0}):
        with pytest.raises(UsageError, match="every rank would get the same batches"):
            pack.epoch(0, **arguments)
    assert len(pack.epoch(0, rank=0, world_size=1)) == 11


def test_another_state_is_refused(pack, make):
    state = pack.epoch(0, seed=1).state_dict()
    with pytest.raises(UsageError, match="seed 1, not 0"):
        pack.epoch(0).load_state_dict(state)
    with pytest.raises(UsageError, match="another pack"):
        make({"x": [[1]]}).epoch(0, seed=1).load_state_dict(state)
    with pytest.raises(UsageError, match="not the state"):
        pack.epoch(0).load_state_dict({"step": 3})


@pytest.mark.parametrize(
    "arguments", [{"rank": 1}, {"rank": -1}, {"world_size": 0}, {"tail": "pad"}, {"device": "tpu"}]
)
def test_bad_arguments(pack, arguments):
    with pytest.raises(UsageError):
        pack.epoch(0, **arguments)


@pytest.mark.parametrize("batches", [3000, 200_003])
def test_a_large_order_is_local_and_yet_unrelated_to_the_stored_one(batches):
    order, windows = Order(batches, "key"), []
    while sum(map(len, windows)) < batches:
        windows.append(order.window_at(sum(map(len, windows)))[1])
    stored = np.concatenate(windows)
    assert np.array_equal(np.sort(stored), np.arange(batches))
    assert abs(np.corrcoef(stored, np.arange(batches))[0, 1]) < 0.05
    assert abs(np.corrcoef(stored[1:], stored[:-1])[0, 1]) < 0.05
    assert all((np.diff(np.sort(window)) > 1).sum() < 64 for window in windows)


def test_any_position_of_a_huge_pack_is_reached_directly():
    start, window = Order(10**8, "key").window_at(10**8 - 1)
    assert start + len(window) == 10**8 and len(window) < 10**8 / 250


def test_a_world_size_needs_a_rank(pack):
    with pytest.raises(UsageError, match="Pass rank too"):
        pack.epoch(world_size=4)
    assert len(pack.epoch(world_size=1)) == len(pack)
