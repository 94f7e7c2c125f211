"""Reads more columns than fit in memory side by side, by way of temporary files.

Arrow holds a dictionary and a page, up to 4 MB, for each column that it is reading: 800 MB for 200
columns. So the columns are divided into bands that fit. Each band is decoded in turn into a
temporary file, and the files are then read side by side, which takes only a chunk's memory.

    band 0   columns a, b   rows 0-3 | 4-7 | 8-9
    band 1   column c       rows 0-1 | 2-7 | 8-9
    chunks   a, b, c        rows 0-1 | 2-3 | 4-7 | 8-9
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import groupby
lazy import tempfile

import pyarrow as pa

from seqbatch.errors import explaining_os_errors
from seqbatch.source.footer import Stored

_BAND_CHUNKS = 8
"""The buffers of a band take at most this many times a chunk's bytes."""

_LEAST_BAND_BYTES = 32 * 10**6


def divide_into_bands(columns: list[Stored], chunk_bytes: int) -> list[list[Stored]]:
    """Nearly always one band. The fields of a struct stay together: Arrow gives them as one."""
    most_bytes = max(_BAND_CHUNKS * chunk_bytes, _LEAST_BAND_BYTES)
    in_order = sorted(columns, key=lambda column: column.number)
    bands: list[list[Stored]] = [[]]
    band_bytes = 0
    for _, same_top in groupby(in_order, key=lambda column: column.leaf.fields[0]):
        fields = list(same_top)
        buffer_bytes = sum(column.buffer_bytes for column in fields)
        if bands[-1] and band_bytes + buffer_bytes > most_bytes:
            bands.append([])
            band_bytes = 0
        bands[-1] += fields
        band_bytes += buffer_bytes
    return bands


def side_by_side(
    bands: Iterable[Iterator[pa.RecordBatch]], temp_dir: str | None
) -> Iterator[pa.RecordBatch]:
    """Chunks with every band's columns. The bands have the same rows, and are read one by one."""
    action = f"use temporary files in {temp_dir or tempfile.gettempdir()} (see --temp-dir)"
    with explaining_os_errors(action), ExitStack() as files:
        if temp_dir:
            os.makedirs(temp_dir, exist_ok=True)
        readers = []
        for band in bands:
            file = files.enter_context(tempfile.TemporaryFile(dir=temp_dir))
            first = next(band)
            with pa.ipc.new_stream(file, first.schema) as writer:
                writer.write_batch(first)
                for batch in band:
                    writer.write_batch(batch)
            file.seek(0)
            readers.append(pa.ipc.open_stream(file))
        yield from _merged(readers)


def _merged(readers: list[pa.RecordBatchReader]) -> Iterator[pa.RecordBatch]:
    schema = pa.schema([field for reader in readers for field in reader.schema])
    unused = [next(reader) for reader in readers]
    while unused[0] is not None:
        rows = min(batch.num_rows for batch in unused)
        columns = [column for batch in unused for column in batch.slice(0, rows).columns]
        yield pa.RecordBatch.from_arrays(columns, schema=schema)
        unused = [
            batch.slice(rows) if batch.num_rows > rows else next(reader, None)
            for batch, reader in zip(unused, readers, strict=True)
        ]
