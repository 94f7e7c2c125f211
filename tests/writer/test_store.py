"""How rows wait between decoding and padding, which must never show in a pack."""

import errno
import io

import numpy as np
import oracle
import pyarrow as pa
import pytest
import soundfile

import seqbatch
from seqbatch.source.decoder import Decoder
from seqbatch.writer import supply
from seqbatch.writer.store import sorting
from seqbatch.writer.store.chunks import TYPES

EDGES = [
    edge + step for bits in (15, 16, 31, 32) for edge in (2**bits, -(2**bits)) for step in (-1, 0)
]
FEEDS = {
    "MemoryFeed": ("1GB", 2**30),
    "FileFeed": (1, 0),
    "SortedFeed": (1, 2**30),
}


@pytest.fixture(params=FEEDS)
def feed(request, monkeypatch):
    """The options that lead to each kind of feed. Afterwards it checks that they did."""
    memory, least_read_bytes = FEEDS[request.param]
    monkeypatch.setattr(supply, "LEAST_READ_BYTES", least_read_bytes)
    used = set()
    task = supply.BuildTask
    monkeypatch.setattr(
        supply,
        "BuildTask",
        lambda extents, feed: used.add(type(feed).__name__) or task(extents, feed),
    )
    yield {"memory": memory}
    assert used == {request.param}


@pytest.fixture
def stored(monkeypatch):
    """The table of chunks that each scan leaves."""
    tables = []
    is_all_in_reach = supply._is_all_in_reach
    monkeypatch.setattr(
        supply,
        "_is_all_in_reach",
        lambda store, chunks, *rest: tables.append(chunks) or is_all_in_reach(store, chunks, *rest),
    )
    return tables


def only_batch(pack, name):
    (batch,) = pack
    return batch[name].tolist()


@pytest.mark.parametrize("edge", EDGES)
def test_values_and_padding_at_the_edge_of_a_type_come_back(edge, make, write):
    assert only_batch(make({"x": [[1], [2, edge]]}), "x") == [[1, 0], [2, edge]]
    assert only_batch(make({"x": [[1], [2, 3]]}, pad_value={"x": edge}), "x") == [[1, edge], [2, 3]]
    sources = [write({"x": pa.array([[1]], pa.list_(pa.int32()))}), write({"x": [[2, edge]]})]
    assert only_batch(make(sources), "x") == [[1, 0], [2, edge]]


def test_a_masked_target_has_room_for_its_ignored_labels(make, write):
    first = write({"x": [[1]], "y": [[40_000]], "mask": [[True]]})
    second = write({"x": [[2, 3]], "y": [[4, 5]], "mask": [[0, 1]]})
    pack = make([first, second], input="x", target="y", target_mask="mask", pad_value={"y": 0})
    assert only_batch(pack, "y") == [[40_000, 0], [-100, 5]]


@pytest.mark.parametrize("dtype", ["int64", "uint32", "uint64"])
def test_chunks_of_different_types_are_read_as_one(dtype, feed, stored, make, write, small_chunks):
    small_chunks(160)
    highest = [9, 40_000, 9, 70_000, np.iinfo(dtype).max, 9]
    x = [[high - row % 5] * (1 + row % 3) for high in highest for row in range(30)]
    source = write({"x": pa.array(x, pa.list_(pa.type_for_alias(dtype)))})
    assert oracle.column_of(make(source, batch_size=4, **feed), "x") == x
    held_as = {TYPES[code].name for code in stored[0].types[:, 1]}
    assert held_as >= {"uint16", dtype}


@pytest.mark.parametrize("pad_value", [0, -0.0, 0.25])
def test_audio_comes_back_bit_for_bit(pad_value, feed, stored, make, write):
    def wav(samples, subtype):
        file = io.BytesIO()
        soundfile.write(file, np.array(samples, np.float32), 8000, format="WAV", subtype=subtype)
        return file.getvalue()

    noise = np.random.default_rng(0).uniform(-1, 1, 70_000)
    files = [wav(noise, "PCM_16"), wav([-1, 0, 0.5], "PCM_16"), wav(noise[:9], "PCM_24")]
    files += [wav([0.5, odd], "FLOAT") for odd in (1.0, -0.0, 1e-42, 2**-16)]
    files.append(wav(np.r_[np.zeros(69_999), 0.1], "FLOAT"))
    sources = [write({"x": [file], f"unlike{n}": [0]}) for n, file in enumerate(files)]

    options = {"decode": {"x": "audio"}, "batch_size": 8, "pad_value": {"x": pad_value}}
    (batch,) = make(sources, **options, **feed)
    for row, line in zip(batch["row"], batch["x"], strict=True):
        samples, _ = soundfile.read(io.BytesIO(files[row]), dtype="float32")
        padding = np.full(len(line) - len(samples), pad_value, np.float32)
        assert line.tobytes() == samples.tobytes() + padding.tobytes()
    held_as = [TYPES[code].name for code in stored[0].types[:, 1]]
    assert held_as.count("int16") == (2 if str(pad_value) == "0" else 0)


@pytest.mark.parametrize("seed", range(200, 215))
def test_every_feed_gives_the_same_rows(seed, feed, make, write, small_chunks):
    columns, options = oracle.random_case(seed)
    small_chunks(2000)
    pack = make(write(columns), **options, **feed)
    for name, values in columns.items():
        assert oracle.rows_of(pack, name) == dict(enumerate(values.to_pylist()))


@pytest.mark.parametrize(("ids", "is_held"), [(50_000, True), (2**40, False)])
def test_ids_that_fit_in_memory_only_when_narrowed_are_held(ids, is_held, make, stored):
    x = np.random.default_rng(0).integers(0, ids, (500, 1000))
    pack = make({"x": pa.array(list(x))}, memory=x.nbytes, batch_size=2)
    assert all(file == "" for file in stored[0].files) == is_held
    for batch in pack:
        assert batch["x"].dtype == np.int64 and np.array_equal(batch["x"], x[batch["row"]])


def test_each_row_is_decoded_once(feed, write, out, monkeypatch):
    decoded = []
    decode = Decoder.decode

    def counting(*arguments):
        for each in decode(*arguments):
            decoded.append(each.rows.num_rows)
            yield each

    monkeypatch.setattr(Decoder, "decode", counting)
    growing = np.arange(100_000).reshape(-1, 100)
    seqbatch.pack([write({"x": list(some)}) for some in np.split(growing, 5)], out, **feed)
    assert sum(decoded) == len(growing)


def test_files_are_deleted_as_their_rows_are_sorted(make, write, small_chunks, monkeypatch):
    def watched(store, *arguments):
        chunks = sort_rows(store, *arguments)
        needed = {file for each in chunks for file in each.files}
        left.append({str(path) for path in store.folder.glob("*.rows")} - needed)
        return chunks

    left, sort_rows = [], supply.sort_rows
    monkeypatch.setattr(supply, "sort_rows", watched)
    monkeypatch.setattr(sorting, "LEAST_FAN_OUT", 3)
    small_chunks(2000)
    make(write(oracle.tagged(1000), row_group_size=50), target="y", memory=1)
    assert left == [set()]


def test_a_full_temp_dir_is_named(make, write, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("seqbatch.writer.store.files.write_at", full)
    with pytest.raises(
        seqbatch.SeqbatchError, match=r"rows to \S*scratch: No space.*\n.*--temp-dir"
    ):
        make(write(oracle.tagged(100)), target="y", memory=1, temp_dir=tmp_path / "scratch")
    assert not list((tmp_path / "scratch").iterdir())
