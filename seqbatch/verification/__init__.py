"""`seqbatch verify`. It reads what was written, and shares no code with the planner or the kernel.

Each shard is one task, which checks its checksums and the structure of its batches. With `source`,
the task also returns a digest of each row, and the sources are then decoded for theirs. Tasks share
no memory: only the caller holds the ledger in which the two must balance.
"""

import os
from functools import partial
from typing import NamedTuple

from zlib_ng.zlib_ng import crc32

from seqbatch.errors import PackError
from seqbatch.execution.launch import open_workers
from seqbatch.execution.workers import Context, Workers
from seqbatch.format.figures import Figures
from seqbatch.format.manifest import REPACK
from seqbatch.options import Options
from seqbatch.options.load import parse_values
from seqbatch.reader.stream import StreamedPack
from seqbatch.verification.ledger import Digests, Ledger, digests_of, joined_digests
from seqbatch.verification.structure import check_block
lazy from seqbatch.verification.source import SourceCheck


class _Contents(NamedTuple):
    """What a shard was found to hold."""

    rows: int
    labels: int
    digests: Digests
    """Empty unless they were asked for."""


def verify(
    folder: str | os.PathLike[str],
    *,
    source: bool = False,
    memory: int | str | None = None,
    workers: int | None = None,
    quiet: bool = False,
) -> Figures:
    """Checks sizes, checksums and structure, and with `source`, every row against its Parquet.

    Returns the pack's figures, or raises `PackError` naming the shard or row at fault.
    """
    options = Options(**parse_values({"memory": memory, "workers": workers}))
    pack = StreamedPack(folder)
    _check_omissions(pack)
    with open_workers(memory=options.memory, workers=options.workers, quiet=quiet) as pool:
        if source:
            source_check = SourceCheck(pack, options.memory)
            ledger = Ledger(pack.manifest.figures["source_rows"])
            _check_shards(pack, pool, ledger)
            source_check.compare(ledger, pool)
        else:
            _check_shards(pack, pool, ledger=None)
    return pack.manifest.figures


def _check_omissions(pack: StreamedPack) -> None:
    record = pack.manifest.document["omissions"]
    if record is None:
        return
    file = pack.folder / record["name"]
    stat = file.stat()
    if stat and stat.bytes == record["bytes"]:
        crc = 0
        for contents in pack.omissions():
            crc = crc32(contents, crc)
        if crc == record["crc32"]:
            return
    raise PackError(
        f"{file}, the list of dropped and cut rows, is missing or fails its checksum. {REPACK}"
    )


def _check_shards(pack: StreamedPack, workers: Workers, ledger: Ledger | None) -> None:
    figures = pack.manifest.figures
    rows = labels = 0

    def collect(contents: _Contents) -> None:
        nonlocal rows, labels
        rows += contents.rows
        labels += contents.labels
        if ledger:
            ledger.enter_pack(contents.digests)

    task = partial(_check_shard, pack, ledger is not None)
    sizes = [record.batches for record in pack.manifest.shards]
    with workers.for_job(figures["bytes"]) as checkers:
        checkers.each("Checking", task, range(len(sizes)), sizes, collect, unit="batch")

    totals = [("rows", rows, figures["rows"]), ("targets", labels, figures["targets"])]
    for name, found, recorded in totals:
        if found != recorded:
            raise PackError(
                f"{pack.folder} holds {found:,} {name}, but its manifest says {recorded:,}. "
                f"{REPACK}"
            )


def _check_shard(
    pack: StreamedPack, with_digests: bool, number: int, context: Context
) -> _Contents:
    shard = pack.shard(number)
    source_rows = pack.manifest.figures["source_rows"]
    allow_empty = bool(pack.manifest.document["options"].get("allow_empty"))
    rows = labels = 0
    digests = []
    blocks = shard.blocks(crc32)
    try:
        for block in blocks:
            batches = list(block)
            checked = check_block(batches, source_rows, allow_empty, pack.manifest.meanings)
            rows += checked.rows.num_rows
            labels += checked.labels
            if with_digests:
                digests.append(digests_of(checked.rows, shard.schema))
            context.advance(len(batches))
    except ValueError as error:
        for _ in blocks:  # Read on to the checksums: a failed one is the better explanation.
            context.advance(0)
        raise shard.damaged(str(error)) from None
    return _Contents(rows, labels, joined_digests(digests))
