"""Joined packs and mixtures."""

import itertools
import json
import pickle

import numpy as np
import oracle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqbatch
from seqbatch import UsageError
from seqbatch.reader.epochs.interleaving import Interleaving

SIZES = (7, 3, 20, 11)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Packs of so many batches, of two rows each. Every token of pack n is n."""
    root = tmp_path_factory.mktemp("several")
    for number, batches in enumerate(SIZES):
        pq.write_table(pa.table({"x": [[number] * 3] * 2 * batches}), root / f"{number}.parquet")
        seqbatch.pack(root / f"{number}.parquet", root / str(number), max_rows=2)
    return [root / str(number) for number in range(len(SIZES))]


def taken(batches, most=None):
    """(pack, its rows) of each batch that is no repeat."""
    batches = itertools.islice(batches, most)
    return [(int(each["x"][0, 0]), each["row"].tolist()) for each in batches if not each.repeated]


def on_ranks(source, world_size, state=None, steps=None, **settings):
    """What the ranks take, in the epoch's order, and their state after it."""
    ranks = [source.epoch(rank=r, world_size=world_size, **settings) for r in range(world_size)]
    for rank in ranks if state else ():
        rank.load_state_dict(json.loads(json.dumps(state)))
    by_step = itertools.islice(zip(*ranks, strict=True), steps)
    found = taken(batch for step in by_step for batch in step)
    assert all(rank.state_dict() == ranks[0].state_dict() for rank in ranks)
    return found, ranks[0].state_dict()


def check_each_pack_goes_on(found, folders, **settings):
    """Each pack gives its own epochs 0, 1, ... with nothing left out, and nothing twice."""
    for number, folder in enumerate(folders):
        own = [each for each in found if each[0] == number]
        pack = seqbatch.open(folder)
        epochs = (pack.epoch(epoch, **settings) for epoch in itertools.count())
        assert own == taken(itertools.chain.from_iterable(epochs), len(own))


def worst_stretch(sources, weights):
    """How far any stretch is from any source's share."""
    worst = 0
    for source, share in enumerate(np.array(weights) / sum(weights)):
        lead = np.cumsum([0, *((np.array(sources) == source) - share)])
        worst = max(worst, lead.max() - lead.min())
    return worst


def test_joined_packs_are_one(folders):
    joined = seqbatch.open([folders[0], seqbatch.open(folders[1]), str(folders[2])])
    assert (len(joined), joined.num_rows, joined.num_shifted_targets) == (30, 60, 120)
    assert taken(joined) == [
        each for folder in folders[:3] for each in taken(seqbatch.open(folder))
    ]
    assert [batch.index for batch in joined] == list(range(30))
    assert (joined[7].source, joined[-1].index, joined.manifest["inputs"]) == (1, 29, ["x"])
    orders = [list(pickle.loads(pickle.dumps(joined)).epoch(epoch)) for epoch in range(2)]
    for order in orders:
        assert sorted(batch.index for batch in order) == list(range(30))
        assert taken(order) == taken(joined[batch.index] for batch in order)
        assert [batch.source for batch in order] == [pack for pack, _ in taken(order)]
    assert taken(orders[0]) != taken(orders[1])
    assert {batch.source for batch in joined.largest_batches()} == {0, 1, 2}


@pytest.mark.parametrize("remix", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_packs_are_added_in_mid_epoch(remix, shuffle, folders):
    settings = {"remix": remix, "shuffle": shuffle}
    found, state = on_ranks(seqbatch.open(folders[0]), 2, steps=2, **settings)
    for count, world_size in ((3, 3), (4, 1)):
        joined = seqbatch.open(folders[count - 1 :: -1])
        unbroken, _ = on_ranks(joined, 1, state, **settings)
        more, state = on_ranks(joined, world_size, state, steps=2, **settings)
        rest, _ = on_ranks(joined, 2, state, **settings)
        assert more + rest == unbroken
        found += more
    assert len(found + rest) == sum(SIZES)
    check_each_pack_goes_on(found + rest + taken(joined.epoch(1, **settings)), folders, **settings)


def test_the_state_of_joined_packs_needs_a_list(folders):
    state = seqbatch.open(folders[:2]).epoch(4).state_dict()
    with pytest.raises(UsageError, match="from a list or a mixture"):
        seqbatch.open(folders[0]).epoch().load_state_dict(state)
    steps = seqbatch.open(folders[:1]).epoch()
    steps.load_state_dict(state)
    assert len(list(steps)) == SIZES[0]


def test_a_pack_may_be_left_out_between_epochs_only(folders):
    _, state = on_ranks(seqbatch.open(folders[:2]), 1, steps=3)
    with pytest.raises(UsageError, match="1 of them are missing"):
        seqbatch.open(folders[1:]).epoch().load_state_dict(state)
    with pytest.raises(UsageError, match="another pack"):
        seqbatch.open(folders[2:]).epoch().load_state_dict(state)
    later = seqbatch.open(folders[1:])
    found, _ = on_ranks(later, 1, seqbatch.open(folders[:2]).epoch(4).state_dict())
    assert found == taken(later.epoch(4))


@pytest.mark.parametrize("seed", range(24))
def test_a_mixture_resumes_on_other_ranks_with_other_weights_and_packs(seed, folders):
    rng = np.random.default_rng(seed)
    settings = {"seed": seed, "remix": seed % 3 == 0}
    found = []
    state = None
    for count in (2, 3, 3, 4):
        weights = rng.random(count) + 0.01 if seed % 8 == 1 else rng.integers(1, 9, count)
        batches = int(rng.integers(30, 40))
        mixture = seqbatch.mix(dict(zip(folders, weights, strict=False)), batches)
        unbroken, _ = on_ranks(mixture, 1, state, **settings)
        assert worst_stretch([pack for pack, _ in unbroken], weights) < 2

        more, state = on_ranks(mixture, int(rng.integers(1, 4)), state, steps=2, **settings)
        rest, end = on_ranks(mixture, int(rng.integers(1, 4)), state, **settings)
        assert more + rest == unbroken and (0, batches) == (end["epoch"], end["done"])
        found += more
    next_epoch = taken(mixture.epoch(1, **settings))
    check_each_pack_goes_on(found + rest + next_epoch, folders, **settings)


@pytest.mark.parametrize("batches", [None, 5])
def test_a_pack_repeats_only_when_it_is_used_up(batches, folders):
    mixture = seqbatch.mix({folders[0]: 0.75, folders[1]: 0, folders[2]: 0.25}, batches=batches)
    assert len(mixture) == (batches or 30)
    epochs = [batch for epoch in range(20) for batch in mixture.epoch(epoch)]
    check_each_pack_goes_on(taken(epochs), folders)
    assert [batch.source for batch in epochs] == [pack for pack, _ in taken(epochs)]
    assert worst_stretch([batch.source for batch in epochs], [3, 0, 1]) < 2
    assert taken(epochs) == taken(seqbatch.open(folders[b.source])[b.index] for b in epochs)


def test_joined_packs_in_a_mixture_grow(folders):
    first = seqbatch.mix({seqbatch.open(folders[:2]): 2, folders[3]: 1}, batches=90)
    found, state = on_ranks(first, 2, steps=9)
    steps = seqbatch.mix({seqbatch.open(folders[:3]): 2, folders[3]: 1}, batches=90).epoch()
    steps.load_state_dict(state)
    rest = list(steps)
    check_each_pack_goes_on(found + taken(rest), folders)
    assert [batch.source for batch in rest] == [int(pack == 3) for pack, _ in taken(rest)]
    assert worst_stretch([batch.source for batch in rest], [2, 1]) < 2


@pytest.mark.parametrize("seed", range(30))
def test_any_weights_keep_every_stretch_within_two_turns(seed):
    rng = np.random.default_rng(seed)
    weights = (10 ** (rng.random(rng.integers(2, 30)) * rng.integers(1, 4))).astype(int).tolist()
    interleaving = Interleaving(weights)
    takers = [interleaving.turn_at(step)[0] for step in range(2 * sum(weights) + 300)]
    assert worst_stretch(takers, weights) < 2
    assert interleaving.turns_before(2 * sum(weights)) == [2 * weight for weight in weights]


def test_each_rank_sees_each_pack(folders):
    mixture = seqbatch.mix(dict.fromkeys(folders[:2], 1), batches=100)
    for rank in range(2):
        assert 15 < sum(batch.source for batch in mixture.epoch(rank=rank, world_size=2)) < 35


def test_copies_of_a_pack_count_apart(folders):
    twice = seqbatch.open([folders[0], folders[0]])
    first, state = on_ranks(twice, 1, steps=5)
    assert sorted(first + on_ranks(twice, 2, state)[0]) == sorted(taken(twice))


@pytest.mark.parametrize(
    ("options", "difference"),
    [
        ({"keep": "id"}, "columns: only one has 'id'"),
        ({"dtype": "x=int64"}, "type of column 'x': 'int32' against 'int64'"),
        ({"layout": "time-major"}, "layout: 'batch-major' against 'time-major'"),
        ({"num_classes": 9}, "number of classes: 7 against 9"),
        ({"pad_value": {"x": 1}}, "pad value of column 'x': 0 against 1"),
        ({"fill_to": 64}, "filled lines"),
    ],
)
def test_unlike_packs_are_refused(options, difference, make):
    usual = {"input": "x", "target": "y", "num_classes": 7}
    packs = [make(oracle.tagged(9), **usual), make(oracle.tagged(9), **usual | options)]
    with pytest.raises(UsageError, match=difference):
        seqbatch.open(packs)
    with pytest.raises(UsageError, match=difference):
        seqbatch.mix(dict.fromkeys(packs, 1))


def test_other_vocabularies_are_refused(make, tmp_path):
    packs = []
    for name in ("abc", "acb"):
        (tmp_path / name).write_text(json.dumps(list(name)))
        packs.append(make({"x": [["a", "b"]]}, input="x", vocab={"x": tmp_path / name}))
    with pytest.raises(UsageError, match="vocabulary of column 'x': id 1 is 'b' against 'c'"):
        seqbatch.open(packs)


def test_bad_arguments(folders):
    a, b = folders[:2]
    for attempt, message in [
        (lambda: seqbatch.open([]), "no packs"),
        (lambda: seqbatch.open({a: 1}), "use seqbatch.mix"),
        (lambda: seqbatch.mix([a, b]), "dict from packs to weights"),
        (lambda: seqbatch.mix({a: -1}), "is -1"),
        (lambda: seqbatch.mix({a: float("nan")}), "is nan"),
        (lambda: seqbatch.mix({a: 0}), "Every weight is 0"),
        (lambda: seqbatch.mix({a: 1}, batches=0), "cannot be 0"),
        (lambda: seqbatch.mix({a: 1, b: 1e-7}), "never give a batch"),
        (lambda: seqbatch.mix({seqbatch.mix({a: 1}): 1}), "is not a folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            attempt()


@pytest.mark.parametrize("mixed", [False, True])
def test_a_pack_may_be_left_out_after_the_last_step(mixed, folders):
    def opened(some):
        return seqbatch.mix(dict.fromkeys(some, 1)) if mixed else seqbatch.open(some)

    found, state = on_ranks(opened(folders[:3]), 4)
    later = opened(folders[:2])
    assert on_ranks(later, 2, state)[0] == []
    check_each_pack_goes_on(found + taken(later.epoch(1)), folders[:2])


def test_joined_packs_refuse_a_mixture_that_has_used_them_up(folders):
    mixture = seqbatch.mix({folders[0]: SIZES[0], folders[1]: SIZES[1]}, batches=100)
    _, state = on_ranks(mixture, 1, steps=20)
    with pytest.raises(UsageError, match="from a mixture"):
        seqbatch.open(folders[:2]).epoch().load_state_dict(state)
