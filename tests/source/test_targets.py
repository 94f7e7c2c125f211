"""Which labels count, for every kind of target; and CTC's blank."""

import math

import numpy as np
import oracle
import pytest

from seqbatch import DataError, UsageError

X = [[1, 2, 3], [4]]
MASK = [[1, 0, 1], [0]]


def labelled_rows(pack):
    (batch,) = pack
    assert batch.labelled().shape == batch[pack.schema.target].shape
    assert batch.labelled().sum() == batch.num_targets == pack.num_targets
    rows = dict(batch.unpad(batch.labelled(), pack.schema.target))
    return [rows[row].tolist() for row in sorted(rows)]


@pytest.mark.parametrize("layout", ["batch-major", "time-major"])
@pytest.mark.parametrize(
    ("y", "mask", "expected"),
    [
        ([[1, -100, 0], [0]], None, [[1, 0, 1], [1]]),
        ([[1.0, -100.0, 0.0], [0.0]], None, [[1, 1, 1], [1]]),
        ([[-100.0, math.nan, 0.0], [None]], MASK, MASK),
        ([[-100, None, 0], [None]], MASK, [[0, 0, 1], [0]]),
        (
            [[[1.0, -100.0], None, [0.0, 0.0]], [[2.0, None]]],
            MASK,
            [[[1, 1], [0, 0], [1, 1]], [[0, 0]]],
        ),
        ([[[1, -100], [2, 2], [0, 0]], [[-100, 3]]], None, [[[1, 0], [1, 1], [1, 1]], [[0, 1]]]),
        ([-100.0, None], [1, 0], [1, 0]),
        ([-100, 0], None, [0, 1]),
    ],
)
def test_labelled_is_where_the_loss_counts(y, mask, expected, layout, make):
    columns = {"x": X, "y": y} | ({"m": mask} if mask else {})
    options = {"input": "x", "target": "y", "target_mask": mask and "m", "row_multiple": 3}
    pack = make(columns, layout=layout, **options)
    assert labelled_rows(pack) == expected
    assert pack[0].num_shifted_targets == pack.num_shifted_targets


@pytest.mark.parametrize("pad", [0, 9.5])
def test_a_masked_float_holds_the_pad_value(pad, make):
    columns = {"x": X, "y": [[-100.0, 1e30, 2.0], [3.0]], "m": MASK}
    pack = make(columns, target="y", target_mask="m", dtype="y=float16", pad_value={"y": pad})
    assert oracle.column_of(pack, "y") == [[-100, pad, 2], [pad]]
    assert pack.manifest["version"] == 2


@pytest.mark.parametrize("bad", [None, math.nan])
def test_a_gap_that_no_mask_hides_is_a_fault(bad, make):
    columns = {"x": X, "y": [[1.0, bad, 2.0], [bad]], "m": [[1, 0, 1], [1]]}
    with pytest.raises(DataError, match="row 1, column 'y'"):
        make(columns, target="y", target_mask="m")


def test_labelled_on_tensors_and_on_a_gpu(make, cupy):
    tensors = pytest.importorskip("seqbatch.torch.tensors")
    columns = {"x": X, "y": [[-100.0, 1.0, 2.0], [3.0]], "m": MASK}
    for options in ({"target_mask": "m", "dtype": "y=bfloat16"}, {}, {"dtype": "y=int32"}):
        pack = make(columns, input="x", target="y", **options)
        expected = pack[0].labelled().tolist()
        assert tensors.Converter(pack.schema).from_host(pack[0]).labelled().tolist() == expected
        (on_gpu,) = pack.epoch(0, device="cuda")
        assert on_gpu.labelled().get().tolist() == expected


def test_labelled_needs_a_target(make):
    with pytest.raises(UsageError, match="no target"):
        make({"x": X})[0].labelled()


@pytest.mark.parametrize(
    ("ids", "options", "labels"),
    [
        (X, {"num_classes": 5, "dtype": "ids=uint8"}, [[1, -100, 3], [-100]]),
        (X, {"fill_to": 4}, [[1, -100, 3], [-100]]),
        (X, {"dtype": "ids=float32"}, [[1, -100, 3], [-100]]),
        ([[1.5, 2.5, 3.5], [4.5]], {}, [[1.5, 0, 3.5], [0]]),
    ],
)
def test_the_masked_copy_of_an_input_is_called_labels(ids, options, labels, make):
    pack = make({"ids": ids, "m": MASK}, input="ids", target="ids", target_mask="m", **options)
    assert oracle.column_of(pack, "ids") == ids
    assert oracle.column_of(pack, "labels") == labels
    assert labelled_rows(pack) == MASK


def test_an_unaligned_copy_is_truncated_with_its_input(make):
    options = {"unaligned": True, "max_length": "ids=2", "too_long": "truncate"}
    pack = make({"ids": X, "m": MASK}, input="ids", target="ids", target_mask="m", **options)
    assert oracle.column_of(pack, "labels") == [[1, -100], [-100]]


def test_the_masked_copy_of_characters(make, tmp_path):
    (tmp_path / "abc.json").write_text('["a", "b", "c"]')
    options = {"chars": "t", "vocab": {"t": tmp_path / "abc.json"}, "target_mask": "m"}
    pack = make({"t": ["cab", "a"], "m": MASK}, input="t", target="t", **options)
    assert oracle.column_of(pack, "labels") == [[2, -100, 1], [-100]]
    assert pack.manifest["num_classes"] == 3


@pytest.mark.parametrize("bad_rows", ["error", "drop"])
def test_no_label_may_be_the_blank(bad_rows, make):
    columns = {"x": X, "y": [[1, 2], [0]]}
    options = {"target": "y", "ctc_stride": 1, "bad_rows": bad_rows}
    with pytest.raises(DataError, match=r"row 1, column 'y': label 0 is CTC's blank.*\n.*--ctc-bl"):
        make(columns, **options)
    with pytest.raises(DataError, match="row 0, column 'y': label 2 is CTC's blank"):
        make(columns, ctc_blank=2, **options)
    assert oracle.column_of(make(columns, ctc_blank=3, **options), "y") == columns["y"]
    with pytest.raises(UsageError, match="--num-classes 4"):
        make(columns, ctc_blank=3, num_classes=3, **options)


def test_a_blank_after_the_vocabulary_is_one_more_class(make, tmp_path):
    (tmp_path / "ab.json").write_text('["a", "b"]')
    options = {"target": "y", "chars": "y", "vocab": {"y": tmp_path / "ab.json"}, "ctc_stride": 1}
    pack = make({"x": X, "y": ["ab", "a"]}, ctc_blank=2, **options)
    assert pack.manifest["num_classes"] == 3
    assert np.array_equal(pack.manifest["label_counts"], [2, 1, 0])


@pytest.mark.parametrize(("dtype", "labels"), [("int8", 3), ("int8", 128), ("uint8", 256)])
def test_many_labels_of_one_byte_are_counted(dtype, labels, make):
    values = np.random.default_rng(0).integers(0, labels, 200_001).astype(dtype)
    column = oracle.lists([100_000, 100_001], values)
    options = {"dtype": {"y": dtype}, "pad_value": {"y": 0}, "batch_size": 2}
    pack = make({"x": column, "y": column}, input="x", target="y", **options)
    assert pack.manifest["label_counts"] == np.bincount(values).tolist()
