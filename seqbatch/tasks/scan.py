"""Scan: decode and check every row, note its lengths, and hold the rows for as long as they all fit in memory."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from seqbatch.errors import DataError
from seqbatch.format import omissions
from seqbatch.format.schema import ROW
from seqbatch.limits import MAX_ROWS
from seqbatch.ragged import Array, narrowed
from seqbatch.rows import RowBuffer, Rows
from seqbatch.source.decoder import Decoder
from seqbatch.source.labels import LabelTally, count_labels
from seqbatch.source.parquet import Unit
from seqbatch.workers import Context, Workers


@dataclass
class Scan:
    """What planning needs to know of the rows, in pieces until `take_per_row`."""

    per_row: list[list[Array]] = field(default_factory=list)
    """For each piece: the lengths in each of the schema's groups, then the labels a row if there is a target."""
    omitted: list[Array] = field(default_factory=list)
    labels: LabelTally = field(default_factory=LabelTally)
    wanted_rows: int = 0
    unit_rows: list[int] = field(default_factory=list)
    unit_bytes: list[int] = field(default_factory=list)
    """The rows that each unit gave, and what holding them takes."""

    def extend(self, later: "Scan") -> None:
        self.per_row += later.per_row
        self.omitted += later.omitted
        self.labels.merge(later.labels)
        self.wanted_rows += later.wanted_rows
        self.unit_rows += later.unit_rows
        self.unit_bytes += later.unit_bytes

    def take_per_row(self) -> list[Array]:
        """The pieces of `per_row` joined, and let go."""
        pieces, self.per_row = self.per_row, []
        return [np.concatenate(each) for each in zip(*pieces, strict=True)]


class Hold:
    """The scanned rows, until one chunk does not fit. Then all are let go, and routing decodes them again."""

    def __init__(self, buffer: RowBuffer | None) -> None:
        self.buffer = buffer

    def add(self, rows: Rows) -> None:
        if (buffer := self.buffer) and not buffer.add(rows, rank=int(rows.fixed[ROW][0, 0])):
            self.buffer = None


def scan_rows(decoder: Decoder, units: list[Unit], hold: Hold, workers: Workers) -> Scan:
    scan, rows = Scan(), 0

    def collect(result: Scan) -> None:
        nonlocal rows
        scan.extend(result)
        if (rows := rows + result.unit_rows[0]) > MAX_ROWS:
            raise DataError(f"The sources hold over {MAX_ROWS:,} rows, the limit for one pack. Pack them in parts.")

    workers.each("Reading", partial(_scan_unit, decoder, hold), units, [unit.rows for unit in units], collect)
    scan.labels.raise_fault()
    return scan


def _scan_unit(decoder: Decoder, hold: Hold, unit: Unit, context: Context) -> Scan:
    schema, scan = decoder.schema, Scan(unit_rows=[0], unit_bytes=[0])
    for rows, omitted, wanted in context.paced(decoder.decode(unit, scan.labels), unit.rows, lambda each: each.wanted):
        scan.omitted.append(omitted)
        scan.wanted_rows += wanted
        if rows.num_rows:
            per_row = [group.lengths for group in rows.groups]
            if schema.target is not None:
                per_row.append(count_labels(rows, schema.by_name[schema.target], scan.labels))
            scan.per_row.append([narrowed(counts) for counts in per_row])
            scan.unit_rows[0] += rows.num_rows
            scan.unit_bytes[0] += rows.held_bytes
            hold.add(rows)
    scan.omitted = [omissions.joined(scan.omitted)]
    return scan
