"""All the source files, seen as one table: its columns and their types, its filter, its sections.

Files may differ. If one has `x` as a list of int8, another as a list of uint8 and a third holds
only nulls in it, then the table's `x` is a list of int16. A folder `day=1` adds the column `day`.
"""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from seqbatch.base.ragged import slices
from seqbatch.base.text import printable
from seqbatch.errors import DataError, UsageError, did_you_mean, listed
from seqbatch.execution.workers import Context, Workers
from seqbatch.format.schema import NUMBER_TYPES
from seqbatch.options import Options
from seqbatch.options.kinds import only_equality, splits
from seqbatch.options.load import resplit
from seqbatch.source.chunks import read_chunks
from seqbatch.source.files import SourceFile
from seqbatch.source.footer import Footer, read_footer
from seqbatch.source.leaves import BYTES, JSON, MESSAGES, NULL, Leaf, leaves_of
from seqbatch.source.nested import column_of
from seqbatch.source.parquet import (
    CHUNK_BYTES,
    Section,
    cut_into_sections,
    join_small_sections,
    share_large_sections,
)
from seqbatch.source.selection import Where, absent_values
from seqbatch.storage import LocalPath, Location

_LOCAL_FOOTERS_A_TASK = 1000
"""A local footer is read so quickly that more workers pay only for very many."""

_REMOTE_FOOTERS_A_TASK = 16

_PAGE_COPIES = 3
"""Arrow holds a page as stored and as decompressed, beside the dictionary."""

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Catalog:
    def __init__(self, footers: list[Footer], where: Where, temp_dir: str | None = None) -> None:
        self.footers = footers
        self.file_rows = [sum(footer.group_rows) for footer in footers]
        if not any(self.file_rows):
            raise DataError(
                f"No rows to pack: {footers[0].file.location} and any other sources hold none."
            )
        self._common_leaves: dict[str, Leaf] = {}
        self.where = self._resolved(where)
        self._chosen_files = self._choose_files(temp_dir)
        if not self._chosen_files:
            raise self.nothing_selected()
        for column in self.where:
            self._check_filter(column)

    @classmethod
    def read(cls, files: list[SourceFile], options: Options, workers: Workers) -> Catalog:
        """Reads the footers, for the columns that the options name or may come to choose."""
        names = {*options.named_columns, *options.chars, *options.decode}
        for name, values in options.where.items():
            for value in values:  # In `a=b=c` the column may be `a` or `a=b`.
                names.update(way[0] for way in splits(f"{name}={value}"))
        read = partial(
            read_footer,
            names=names,
            and_lists=not options.input,
            chat=options.chat,
            decoded=tuple(options.decode),
        )
        task = partial(_read_footers, read)

        is_local = isinstance(files[0].location, LocalPath)
        files_a_task = _LOCAL_FOOTERS_A_TASK if is_local else _REMOTE_FOOTERS_A_TASK
        tasks = [files[some] for some in slices(len(files), files_a_task)]
        results = workers.run("Opening", task, tasks, [len(each) for each in tasks], unit="file")
        footers = [footer for result in results for footer in result]
        return cls(footers, options.where, options.temp_dir)

    @cached_property
    def names(self) -> list[str]:
        """Every column and partition key of any file."""
        schemas = dict.fromkeys(footer.names for footer in self.footers)
        in_files = [name for names in schemas for name in names]
        in_paths = [key for footer in self.footers for key in footer.file.partition()]
        return list(dict.fromkeys(in_files + in_paths))

    @property
    def list_names(self) -> list[str]:
        """The columns that are lists in any chosen file."""
        names = (
            name
            for whole_file in self._chosen_files
            for name, stored in whole_file.footer.columns.items()
            if stored.leaf.is_list
        )
        return list(dict.fromkeys(names))

    def sections(
        self,
        names: Collection[str],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        slots: int = 1,
        cost: int = 1,
    ) -> list[Section]:
        """The chosen files as tasks, to read the columns `names` in `slots` workers.

        `cost` is that of their dearest encoder.
        """
        sections = []
        for whole_file in self._chosen_files:
            sections += cut_into_sections(whole_file._replace(chunk_bytes=chunk_bytes), names)
        sections = join_small_sections(sections, names)
        if cost > 1:
            sections = share_large_sections(sections, names, cost, slots)
        # Each new thread page-faults a heap of its own, which takes longer than a chunk does.
        has_several_chunks = any(each.values(names) > each.chunk_values for each in sections)
        if len(sections) < slots and has_several_chunks:
            return [section._replace(has_spare_threads=True) for section in sections]
        return sections

    def decoded_bytes(self, names: Collection[str]) -> int:
        """Roughly the size of those columns in the chosen files, at 4 bytes a value."""
        return 4 * sum(whole_file.values(names) for whole_file in self._chosen_files)

    def page_memory(self, names: Collection[str]) -> int:
        """What a worker needs for large pages, in the file where those columns have the largest."""
        page_bytes = max(
            sum(column.large_page_bytes for column in whole_file.footer.stored(names))
            for whole_file in self._chosen_files
        )
        return _PAGE_COPIES * page_bytes

    def nothing_selected(self) -> DataError:
        conditions = [
            f"{column!r} = {' or '.join(map(repr, values))}"
            for column, values in self.where.items()
        ]
        return DataError(f"No rows to pack: none has {' and '.join(conditions)}. Check --where.")

    def leaf(self, name: str) -> Leaf:
        """A column's nesting, and the narrowest type that holds its values from every file."""
        if name not in self._common_leaves:  # Finding it parses the whole of a JSON column.
            self._require_known(name)
            self._common_leaves[name] = _common_leaf(name, dict(self._leaves(name)))
        return self._common_leaves[name]

    def place(self, name: str) -> Location:
        """For a message, the first file that has a column."""
        having = (footer for footer in self.footers if name in footer.names)
        return next(having, self.footers[0]).file.location

    def _resolved(self, where: Where) -> dict[str, tuple[str, ...]]:
        """The filter, with each `a=b=c` divided where it names a column."""
        resolved: dict[str, tuple[str, ...]] = {}
        for name, values in where.items():
            for text in values:
                column, value = resplit(name, text, self.names)
                if column not in self.names and column.rstrip().endswith(("<", ">", "!")):
                    raise UsageError(f"--where {only_equality(f'{name}={text}')}")
                self._require_known(column)
                resolved[column] = (*resolved.get(column, ()), value)
        return resolved

    def _choose_files(self, temp_dir: str | None) -> list[Section]:
        """Each file that has rows and is in a wanted partition, as one section."""
        chosen = []
        first_row = 0
        for footer, rows in zip(self.footers, self.file_rows, strict=True):
            keys = _partition_keys(footer)
            is_wanted = all(keys[key] in self.where[key] for key in self.where if key in keys)
            if rows and is_wanted:
                groups = range(len(footer.group_rows))
                chosen.append(Section(footer, groups, first_row, first_row, temp_dir=temp_dir))
            first_row += rows
        return chosen

    def _check_filter(self, column: str) -> None:
        leaf = self.leaf(column)
        if leaf.dtype in (BYTES, MESSAGES):
            raise UsageError(f"--where cannot compare column {column!r}, which holds {leaf.dtype}.")
        if leaf.levels:
            raise UsageError(
                f"--where needs one value a row, but column {column!r} is a {leaf.type_text}."
            )
        if len(self.where[column]) == 1:
            return  # If it matches nothing no rows are left, which is an error too.
        in_paths = {_partition_keys(footer).get(column) for footer in self.footers}
        absent = [value for value in self.where[column] if value not in in_paths]
        if absent:
            files = [each for each in self._chosen_files if column in each.footer.columns]
            absent = absent_values(files, column, absent)
        if absent:
            raise DataError(
                f"No row has {column!r} = {absent[0]!r}. Correct that --where, or leave it out."
            )

    def _require_known(self, name: str) -> None:
        if name in self.names or any(name in footer.columns for footer in self.footers):
            return
        fields = [each for each in self.names if each.startswith(f"{name}.")]
        if fields:
            raise UsageError(
                f"{self.place(fields[0])}: column {name!r} is a struct. "
                f"Name one of its fields: {listed(fields)}.{_struct_hint(name, fields)}"
            )
        raise UsageError(
            f"{self.footers[0].file.location} has no column {name!r}."
            f"{did_you_mean(name, self.names)}\nThe columns are {listed(self.names)}."
        )

    def _leaves(self, name: str) -> Iterator[tuple[Leaf, SourceFile]]:
        """The column as each chosen file has it."""
        for whole_file in self._chosen_files:
            footer = whole_file.footer
            if name in footer.columns and footer.columns[name].leaf.dtype == JSON:
                for leaf in _json_leaves(whole_file, name):
                    yield leaf, footer.file
            elif name in footer.columns:
                yield footer.columns[name].leaf, footer.file
            elif name in footer.file.partition():
                dtype = "str" if name in self._text_keys else "int64"
                yield Leaf((name,), (), dtype), footer.file
            else:
                raise DataError(
                    f"{footer.file.location} has no column {name!r}, which other sources have.\n"
                    "Add it, or leave that file out of the sources."
                )

    @cached_property
    def _text_keys(self) -> set[str]:
        """A partition key is an integer only if every value is written as one: "007" stays text."""
        return {
            key
            for footer in self.footers
            for key, value in footer.file.partition().items()
            if value is not None and not _INTEGER.fullmatch(value)
        }


def _read_footers(
    read: Callable[[SourceFile], Footer], files: Sequence[SourceFile], context: Context
) -> list[Footer]:
    return [read(file) for file in context.paced(files, len(files), lambda _: 1)]


def _struct_hint(name: str, fields: list[str]) -> str:
    column = shlex.quote(printable(name))
    if f"{name}.bytes" in fields:
        return f"\nTo read the files in it, add --decode {column}=audio or {column}=npy."
    if f"{name}.role" in fields:
        return f"\nTo pack it as chats, pass --chat {column} and --tokenizer."
    return ""


def _partition_keys(footer: Footer) -> dict[str, str | None]:
    """A column of the file wins over a folder of its name."""
    keys = footer.file.partition()
    return {key: value for key, value in keys.items() if key not in footer.columns}


def _json_leaves(whole_file: Section, name: str) -> Iterator[Leaf]:
    """One for each chunk: only its values tell a JSON column's type, and the last may differ."""
    for batch in read_chunks(whole_file, [name]):
        stored = column_of(whole_file.footer, batch, name)
        levels = (None,) * len(stored.levels)
        yield next(leaves_of(stored.values.type, (name,), levels))


def _common_leaf(name: str, files: dict[Leaf, SourceFile]) -> Leaf:
    """`files` has each form of the column, with a file that has it."""
    for leaf, file in files.items():
        if not leaf.readable:
            raise DataError(
                f"{file.location}, column {name!r}: "
                f"it holds {leaf.dtype}, which cannot be packed.\n"
                "Store it as numbers or strings, or as lists of them."
            )
    # Start from the form that says most: one with values, and of those the deepest.
    first, *others = sorted(files, key=lambda leaf: (leaf.dtype == NULL, -len(leaf.levels)))
    common = first
    for leaf in others:
        if leaf.dtype == NULL and (
            len(leaf.levels) <= len(first.levels) or first.dtype == MESSAGES
        ):
            continue  # A file with only nulls may lack the inner lists.
        dtype = _promoted(common.dtype, leaf.dtype)
        if dtype is None or len(leaf.levels) != len(first.levels):
            raise DataError(
                f"Column {name!r} is {first.type_text} in {files[first].location}, "
                f"but {leaf.type_text} in {files[leaf].location}.\n"
                "Rewrite one, or pack them apart."
            )
        sizes = zip(common.levels, leaf.levels, strict=True)
        levels = tuple(ours if ours == theirs else None for ours, theirs in sizes)
        common = Leaf(first.fields, levels, dtype)
    return common


def _promoted(first: str, second: str) -> str | None:
    """The narrowest type for both; None if there is none."""
    if first == second:
        return first
    if first not in NUMBER_TYPES or second not in NUMBER_TYPES:
        return None
    promoted = np.promote_types(first, second)
    has_float = first.startswith("float") or second.startswith("float")
    if promoted.kind == "f" and not has_float:
        return "int64"  # For uint64 with a signed type. The cast checks every value.
    return promoted.name
