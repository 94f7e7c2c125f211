import itertools
import json
import math
from fractions import Fraction

import numpy as np
import oracle
import pytest

from seqbatch.base.shuffle import Shuffle
from seqbatch.batching.planner.batches import plan_batches
from seqbatch.batching.planner.histogram import Histogram
from seqbatch.batching.planner.lines import fill_lines
from seqbatch.batching.planner.rules import equal_element_offsets
from seqbatch.batching.settings import Batching
from seqbatch.report.random_batches import random_padding


def plan(*lengths, **options):
    return plan_batches(
        [np.asarray(each) for each in lengths], Batching(**options or {"batch_size": 32})
    )


def batches_of(planned):
    return [
        rows.tolist() for rows in np.split(planned.order, np.cumsum(planned.batches.counts)[:-1])
    ]


def padded(planned):
    return int((planned.batches.heights * planned.batches.widths).sum())


def test_the_reference_cases_match_exactly(data, make):
    cases = [
        json.loads(line) for line in (data / "reference" / "cases.jsonl").read_text().splitlines()
    ]
    assert cases
    for case in cases:
        options = {name: case[name] for name in ("num_classes", "batch_size", "multiple")}
        options |= {"layout": "time-major", "ties": "source", "order": "length"}
        pack = make({"x": case["x"], "y": case["y"]}, target="y", **options)
        for batch, expected in zip(pack, case["batches"], strict=True):
            assert batch["row"].tolist() == expected["row"]
            assert batch["x.lengths"].max() == expected["max_length"]
            assert batch["x"].swapaxes(0, 1).tolist() == expected["x"]
            assert batch["target_index"].tolist() == expected["target_index"]


def test_a_cut_that_would_give_an_empty_batch_is_skipped(make):
    pack = make({"x": [[1] * length for length in (1, 2, 2, 3, 60)]}, batch_size=2, ties="source")
    assert [batch["row"].tolist() for batch in pack] == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize("seed", range(60))
def test_equal_elements_follow_the_rule(seed):
    rng = np.random.default_rng(seed)
    lengths, size = (
        rng.integers(1, rng.choice([2, 9, 300]), rng.integers(1, 60)).tolist(),
        int(rng.integers(1, 9)),
    )
    planned = plan(lengths, batch_size=size, ties="source", order="length")
    assert batches_of(planned) == oracle.equal_element_batches(lengths, size)


def test_equal_elements_are_exact_past_int64():
    rows, length, size = 2**30 + 3, 2**31 - 1, 2**20
    count = math.ceil(rows / size)
    expected = [
        0,
        *(-(-k * (2 * rows * length - 1) // (2 * count * length)) for k in range(1, count + 1)),
    ]
    assert (
        equal_element_offsets(Histogram(np.array([length]), np.array([rows])), size).tolist()
        == expected
    )


@pytest.mark.parametrize("seed", range(60))
def test_the_budget_gives_the_fewest_batches(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 13, (rng.integers(1, 4), rng.integers(1, 8)))
    multiple, row_multiple, most, most_rows = (
        int(rng.choice(each)) for each in ([1, 4], [1, 2], [24, 40], [3, 99])
    )

    def fits(rows):
        height = oracle.round_up(len(rows), row_multiple)
        return (
            height <= most_rows
            and height * oracle.round_up(lengths[:, rows].max(), multiple) <= most
        )

    fewest = min(
        len(way) for way in oracle.partitions(list(range(lengths.shape[1]))) if all(map(fits, way))
    )
    options = {
        "max_elements": most,
        "max_rows": most_rows,
        "multiple": multiple,
        "row_multiple": row_multiple,
    }
    batches = batches_of(plan(*lengths, **options))
    assert len(batches) == fewest and all(map(fits, batches))


@pytest.mark.parametrize("seed", range(60))
def test_few_shapes_pad_least(seed):
    rng = np.random.default_rng(seed)
    lengths, shapes, multiple, most = (
        rng.integers(1, 17, 25),
        int(rng.integers(1, 4)),
        int(rng.choice([1, 2])),
        48,
    )
    *narrower, widest = sorted({oracle.round_up(length, multiple) for length in lengths})

    def cost(widths):
        total = 0
        for below, width in itertools.pairwise([0, *widths]):
            if rows := int(((lengths > below) & (lengths <= width)).sum()):
                batches = math.ceil(rows / (most // width))
                total += batches * math.ceil(rows / batches) * width
        return total

    best = min(
        cost([*some, widest])
        for count in range(shapes)
        for some in itertools.combinations(narrower, count)
    )
    assert padded(plan(lengths, max_elements=most, multiple=multiple, max_shapes=shapes)) == best


def test_few_shapes_hold_with_very_many_widths():
    lengths = np.random.default_rng(0).integers(1000, 400_000, 50_000)
    planned = plan(lengths, max_elements=4_000_000, max_shapes=16)
    assert len(set(zip(planned.batches.heights, planned.batches.widths[0], strict=True))) == 16
    assert all(
        lengths[rows].max() <= width
        for rows, width in zip(batches_of(planned), planned.batches.widths[0], strict=True)
    )
    assert 1 - lengths.sum() / padded(planned) < 0.065


@pytest.mark.parametrize("seed", range(40))
def test_lines_are_as_few_as_best_fit_decreasing_makes(seed):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(1, 40))
    lengths, rooms = np.sort(rng.integers(1, width + 1, rng.integers(1, 200))), []
    for length in lengths[::-1]:
        fitting = [room for room in rooms if room >= length]
        if fitting:
            rooms.remove(min(fitting))
        rooms.append(min(fitting, default=width) - length)
    used = np.bincount(fill_lines(Histogram.of(lengths), width), lengths)
    assert sorted(width - used) == sorted(rooms)


def test_equal_rows_all_come_out_at_a_row_multiple(make):
    rows = [[row] * 5 for row in range(1159)]
    for rule in ({}, {"max_elements": 512}):
        pack = make({"x": rows}, row_multiple=8, **rule)
        assert oracle.column_of(pack, "x") == rows
        assert all(len(batch["x"]) % 8 == 0 for batch in pack)


def test_shuffled_ties_mix_a_source_sorted_by_class():
    classes = np.repeat(np.arange(8), 4000)
    mixes = [len(set(classes[rows])) for rows in batches_of(plan(np.full(len(classes), 5)))]
    assert min(mixes) >= 5 and np.mean(mixes) == pytest.approx(8 * (1 - (7 / 8) ** 32), abs=0.05)


def test_the_seed_decides_the_shuffles():
    lengths = np.random.default_rng(0).integers(1, 9, 500)
    assert (
        batches_of(plan(lengths, batch_size=32, seed=1))
        == batches_of(plan(lengths, batch_size=32, seed=1))
        != batches_of(plan(lengths, batch_size=32, seed=2))
    )


def test_a_shuffle_is_uniform_over_keys():
    places = np.array([Shuffle(key).permutation(4) for key in range(4800)])
    counts = np.unique(places, axis=0, return_counts=True)[1]
    assert len(counts) == 24 and counts.min() > 150 and counts.max() < 250


def test_the_padding_of_random_batches_is_what_drawing_them_gives():
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(4, 0.7, 64_000).astype(int) + 1
    drawn = 1 - lengths.sum() / (32 * (-(-lengths.reshape(-1, 32).max(axis=1) // 8) * 8).sum())
    found = random_padding(Histogram.of(lengths).rounded(8), lengths.sum(), 32)
    assert found == pytest.approx(drawn, abs=0.005)


class TestRealLengths:
    @pytest.fixture
    def squad(self, data):
        return np.load(data / "real" / "lengths" / "squad11_bert384.npy")

    def test_librispeech(self, data):
        frames = (
            np.load(data / "real" / "lengths" / "librispeech_train_clean_100_samples.npy") // 160
        )
        planned = plan(frames, max_elements=40_000, multiple=8)
        assert len(planned.batches.counts) == 924
        assert (planned.batches.heights * planned.batches.widths).max() <= 40_000
        assert 1 - frames.sum() / padded(planned) <= 0.0045
        assert (
            1 - frames.sum() / padded(plan(frames, max_elements=40_000, multiple=8, max_shapes=8))
            <= 0.065
        )

    def test_squad(self, squad):
        assert (
            1 - squad.sum() / padded(plan(squad, max_elements=8192, multiple=8, max_shapes=8))
            <= 0.091
        )
        assert plan(squad, fill_to=384).batches.heights.sum() <= 40_631

    def test_wikipedia(self, data):
        counts = np.load(data / "real" / "lengths" / "wikipedia_bert512_histogram.npy").astype(
            np.int64
        )
        histogram = Histogram(np.flatnonzero(counts), counts[counts > 0])
        assert histogram.elements / (512 * (int(fill_lines(histogram, 512).max()) + 1)) >= 0.9994

    def test_translation(self, data, make):
        source = data / "real" / "ntrex_en_de.parquet"
        pack = make(
            source, input="source", target="target", unaligned=True, max_elements=2048, multiple=8
        )
        masks = [batch.mask(name) for batch in pack for name in ("source", "target")]
        assert len(pack) == 60
        assert 1 - sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks) <= 0.125


@pytest.mark.parametrize("seed", range(40))
def test_a_quadratic_budget_is_a_hard_bound_with_the_fewest_batches(seed):
    rng = np.random.default_rng(seed)
    q, most, row_multiple = (int(rng.choice(each)) for each in ([3, 10, 2**30], [40, 90], [1, 2]))
    options = {"max_elements": most, "quadratic_length": q, "row_multiple": row_multiple}

    def fits(height, width):
        return oracle.round_up(height, row_multiple) * width * (1 + Fraction(width, q)) <= most

    widest = Batching(**options).max_width
    assert fits(1, widest) and not fits(1, widest + 1)
    lengths = rng.integers(1, widest + 1, 7)
    ways = oracle.partitions(list(range(len(lengths))))
    fewest = min(len(way) for way in ways if all(fits(len(b), int(lengths[b].max())) for b in way))
    assert len(plan(lengths, **options).batches.counts) == fewest
    for more in ({}, {"max_shapes": 2}, {"fill_to": widest}):
        batches = plan(lengths, **options, **more).batches
        assert all(map(fits, batches.heights.tolist(), batches.widths[0].tolist(), strict=True))
