"""Cuts Parquet files into sections, each of which one task decodes.

A row group can be read only from its start, so a section is made of whole ones, up to 4 million
values. Small files then share a section: checking each alone would cost more than decoding it.

    file           a                 b      c      d
    row groups     3M   1M   9M      0.2M   0.2M   0.2M
    sections       [-----]   [-]     [----------------]

Where encoding costs far more than reading, as for text and audio, several tasks share a large
section. Each reads it from the start, and encodes only the rows that are its own.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from seqbatch.base.ragged import bounded_ranges, divide_up, offsets_of, slices
from seqbatch.format.places import Places, row_text
from seqbatch.source.footer import Footer, Stored

CHUNK_BYTES = 4 * 10**6
"""The size of a chunk, unless the caller has memory for more."""

VALUE_BYTES = 8
"""What a value is taken to cost when chunks are sized from a footer."""

_SECTION_VALUES = 4 * 10**6
_LEAST_SHARED_WORK = 10**6


class Section(NamedTuple):
    """Consecutive row groups of one file, and perhaps some small files that follow it."""

    footer: Footer
    groups: range
    file_first_row: int
    first_row: int
    """Both are numbered over all the sources."""
    chunk_bytes: int = CHUNK_BYTES
    temp_dir: str | None = None
    """For a section with too many columns to read at once. None is the system's."""
    followers: tuple[Section, ...] = ()
    """The further files, which have the same schema and partition."""
    has_spare_threads: bool = False
    """Then its columns are decoded side by side, and ahead of the checks."""
    own_rows: range | None = None
    """If tasks share it, this task's rows, counted from its first."""

    @property
    def chunk_values(self) -> int:
        return self.chunk_bytes // VALUE_BYTES

    @property
    def by_file(self) -> tuple[Section, ...]:
        """The same rows as sections with no followers."""
        return (self._replace(followers=()), *self.followers)

    @property
    def rows(self) -> int:
        own = sum(self.footer.group_rows[self.groups.start : self.groups.stop])
        return own + sum(section.rows for section in self.followers)

    @property
    def task_rows(self) -> int:
        return self.rows if self.own_rows is None else len(self.own_rows)

    def own_values(self, column: Stored) -> int:
        """A column's values in `groups`, as the footer counts them."""
        return sum(column.values[self.groups.start : self.groups.stop])

    def values(self, names: Collection[str]) -> int:
        own = sum(map(self.own_values, self.footer.stored(names)))
        return own + sum(section.values(names) for section in self.followers)

    def place(self, row: int, column: str) -> str:
        """The start of a message about source row `row`."""
        sections = self.by_file
        number, _ = Places([section.rows for section in sections]).of_row(row - self.first_row)
        section = sections[number]
        file_row = row - section.file_first_row
        return f"{row_text(section.footer.file.location, file_row, row)}, column {column!r}"


def cut_into_sections(whole_file: Section, names: Collection[str]) -> list[Section]:
    """Cuts between row groups. No section is empty."""
    footer = whole_file.footer
    group_rows = np.array(footer.group_rows, np.int64)
    sizes = group_rows.copy()
    for column in footer.stored(names):
        sizes += column.values
    first_rows = (whole_file.first_row + offsets_of(group_rows)).tolist()
    most_values = min(_SECTION_VALUES, 8 * whole_file.chunk_values)
    return [
        whole_file._replace(groups=range(start, stop), first_row=first_rows[start])
        for start, stop in bounded_ranges(sizes, most_values)
        if first_rows[stop] > first_rows[start]
    ]


def join_small_sections(sections: list[Section], names: Collection[str]) -> list[Section]:
    """Joins neighbours that could have been one file, up to two chunks' worth."""
    joined: list[list[Section]] = []
    joined_values = 0
    for section in sections:
        values = section.rows + section.values(names)
        has_room = joined_values + values <= 2 * section.chunk_values
        if joined and has_room and _can_follow(joined[-1][-1], section):
            joined[-1].append(section)
            joined_values += values
        else:
            joined.append([section])
            joined_values = values
    return [first._replace(followers=tuple(followers)) for first, *followers in joined]


def share_large_sections(
    sections: list[Section], names: Collection[str], cost: int, slots: int
) -> list[Section]:
    """So that no task has much over half of one worker's work, unless it is small anyway."""
    work = [cost * section.values(names) for section in sections]
    task_work = max(sum(work) // (2 * slots), _LEAST_SHARED_WORK)
    tasks = []
    for section, section_work in zip(sections, work, strict=True):
        count = min(round(section_work / task_work), slots)
        if count <= 1:
            tasks.append(section)
            continue
        for some in slices(section.rows, divide_up(section.rows, count)):
            tasks.append(section._replace(own_rows=range(some.start, some.stop)))
    return tasks


def _can_follow(before: Section, after: Section) -> bool:
    # Each file has its own categories, and errors in JSON must name their file.
    if after.footer.has_categories or after.footer.has_json:
        return False
    return (
        after.first_row == before.first_row + before.rows
        and after.footer.types == before.footer.types
        and after.footer.file.partition() == before.footer.file.partition()
    )
