"""A chunk stays small, whatever the order of the rows and however many the columns."""

import itertools
import pickle

import numpy as np
import oracle
import pyarrow as pa
import pytest

from seqbatch.execution.share import Share
from seqbatch.source import bands, chunks
from seqbatch.source.catalog import Catalog
from seqbatch.source.files import find_files
from seqbatch.source.footer import read_footer

CHUNK_BYTES = 80_000


def read(sources, name, chunk_bytes=CHUNK_BYTES):
    """The chunks of one column, from sections that have been through a pickle."""
    footers = [read_footer(file, [name], and_lists=False) for file in find_files(map(str, sources))]
    sections = Catalog(footers, {}).sections([name], chunk_bytes=chunk_bytes)
    sections = pickle.loads(pickle.dumps(sections))
    return [batch.column(0) for each in sections for batch in chunks.read_chunks(each, [name])]


@pytest.mark.parametrize(("files", "distinct"), [(1, 4), (1, 200), (40, 1)])
@pytest.mark.parametrize("categories", [False, True])
def test_text_that_repeats(files, categories, distinct, write):
    """It is far larger than its footer says, and categories come whole with each chunk."""
    texts = [f"{row % distinct:1000}" for row in range(4000)]
    column = pa.array(texts).dictionary_encode() if categories else pa.array(texts)
    rows = 4000 // files
    sources = [write({"text": column.slice(start, rows)}) for start in range(0, 4000, rows)]
    found = read(sources, "text")
    assert [text for chunk in found for text in chunk.to_pylist()] == texts
    assert max(map(len, found)) <= 240
    assert len(found) < 160


@pytest.mark.parametrize("in_struct", [False, True])
def test_lists_of_categories_that_grow(in_struct, write):
    lengths = np.r_[np.ones(10_000, int), np.arange(1, 3000, 3)]
    words = pa.DictionaryArray.from_arrays(np.zeros(lengths.sum(), np.int32), pa.array(["word"]))
    values = pa.StructArray.from_arrays([words], ["w"]) if in_struct else words
    found = read([write({"x": oracle.lists(lengths, values)})], "x.w" if in_struct else "x")
    sizes = [len(chunk.values) for chunk in found]
    assert sum(sizes) == lengths.sum()
    assert max(sizes) < 50_000


STRETCHES = {"tiny": (10_000, 3), "medium": (300, 100), "long": (500, 2000)}


@pytest.mark.parametrize(
    "order", [*itertools.permutations(STRETCHES), ("long", "tiny", "long"), ("tiny", "long") * 2]
)
@pytest.mark.parametrize("text", [False, True])
def test_long_rows_in_any_order(order, text, write):
    lengths = np.concatenate([np.full(*STRETCHES[name]) for name in order])
    if text:
        column = pa.array(["abc" * length for length in lengths])
    else:
        column = oracle.lists(lengths, pa.array(np.arange(lengths.sum())))
    found = read([write({"x": column}, use_dictionary=False)], "x")
    assert pa.concat_arrays(found).equals(column)
    assert max(chunk.nbytes for chunk in found) < 8 * CHUNK_BYTES


@pytest.mark.parametrize("spread", [0.2, 1.0])
def test_rows_in_no_order_are_read_a_chunk_at_a_call(spread, write, monkeypatch):
    lengths = np.random.default_rng(0).lognormal(3, spread, 200_000).astype(int) + 1
    source = write({"x": oracle.lists(lengths, pa.array(np.zeros(lengths.sum(), np.int64)))})
    calls = []
    take_joined = chunks._take_joined

    def counted(batches):
        calls.append(len(batches))
        return take_joined(batches)

    monkeypatch.setattr(chunks, "_take_joined", counted)
    assert sum(map(len, read([source], "x", 2 * 10**6))) == len(lengths)
    assert sum(calls) <= len(calls) + 16


@pytest.mark.parametrize(
    ("writing", "page_mb"),
    [
        ({}, 10),
        ({"use_dictionary": False}, 10),
        ({"write_batch_size": 8}, 0),
        ({"use_dictionary": False, "write_batch_size": 8, "write_page_index": True}, 0),
    ],
)
def test_large_pages_are_seen_in_the_footer(writing, page_mb, write):
    generator = np.random.default_rng(0)
    source = write({"x": [generator.bytes(10_000) for _ in range(2000)]}, **writing)
    (file,) = find_files([str(source)])
    column = read_footer(file, ["x"], and_lists=False).columns["x"]
    assert round(column.large_page_bytes / 1e6) == page_mb


@pytest.mark.parametrize("rows_a_group", [70, 1000])
def test_columns_that_are_read_in_bands(rows_a_group, write, make, monkeypatch, tmp_path):
    monkeypatch.setattr(bands, "_LEAST_BAND_BYTES", 0)
    monkeypatch.setattr(bands, "_BAND_CHUNKS", 0)
    monkeypatch.setattr(Share, "chunk_bytes", 4000)
    rows = range(300)
    columns = {
        "x": [[row] * (row % 7 + 1) for row in rows],
        "score": [None if row == 5 else row / 4 for row in rows],
        "kind": pa.array([f"k{row // 9}" for row in rows]).dictionary_encode(),
        "meta": [{"id": f"{row:40}", "n": -row} for row in rows],
    }
    pack = make(
        write(columns, row_group_size=rows_a_group),
        keep=["score", "kind", "meta.id", "meta.n"],
        bad_rows="drop",
        temp_dir=tmp_path / "temp",
    )
    kept = [row for row in rows if row != 5]
    assert oracle.column_of(pack, "x") == [columns["x"][row] for row in kept]
    assert oracle.column_of(pack, "score") == [row / 4 for row in kept]
    assert oracle.column_of(pack, "kind") == [f"k{row // 9}" for row in kept]
    assert oracle.column_of(pack, "meta.id") == [f"{row:40}" for row in kept]
    assert oracle.column_of(pack, "meta.n") == [-row for row in kept]
    assert not list((tmp_path / "temp").iterdir())
