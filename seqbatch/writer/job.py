"""What a run packs: its options, files, vocabularies and tokenizer, and their fingerprint."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from seqbatch.errors import DataError
from seqbatch.format.manifest import digest
from seqbatch.options import Options
from seqbatch.options.vocabulary import read_vocabulary
from seqbatch.source.files import SourceFile, find_files
from seqbatch.source.tokenizer.files import TokenizerFiles
lazy from seqbatch.source.footer import read_footer

_FINGERPRINT_VERSION = 1
"""Changing it would outdate every pack."""


class SourceChangedError(DataError):
    """Whatever was built during this run may mix two states of the data."""


class Job(NamedTuple):
    options: Options
    files: list[SourceFile]
    vocabularies: dict[str, tuple[str, ...]]
    tokenizer: TokenizerFiles | None

    @classmethod
    def of(cls, options: Options) -> Job:
        vocabularies = {column: read_vocabulary(path) for column, path in options.vocab.items()}
        files = find_files(options.sources)
        tokenizer = TokenizerFiles.find(options.tokenizer) if options.tokenizer else None
        return cls(options, files, vocabularies, tokenizer)

    @property
    def fingerprint(self) -> str:
        """Equal for two jobs that make the same pack."""
        return self.fingerprint_with([file.record() for file in self.files])

    def fingerprint_with(self, file_records: Sequence[Mapping[str, object]]) -> str:
        """The fingerprint that this job would have with other files."""
        # Defaults are left out, so that a release which adds an option outdates no pack.
        defaults = Options().recipe()
        recipe = self.options.recipe()
        recipe = {name: value for name, value in recipe.items() if value != defaults[name]}
        recipe["vocab"] = self.vocabularies  # They count by their contents, not their paths.
        if self.tokenizer:
            recipe["tokenizer"] = self.tokenizer.sha256
        return digest([_FINGERPRINT_VERSION, file_records, recipe])

    def excluding_keys(self, file: SourceFile) -> list[str]:
        """The partition keys in a file's path that `--where` asks other values of."""
        where = self.options.where
        partition = file.partition()
        return [key for key in where if key in partition and partition[key] not in where[key]]

    def is_in_other_partition(self, file: SourceFile) -> bool:
        """Whether `--where` leaves out the whole file. A column of its own wins over its path."""
        keys = self.excluding_keys(file)
        if not keys:
            return False

        with suppress(DataError):
            return not set(keys).issubset(read_footer(file, keys, and_lists=False).columns)
        return False

    @contextmanager
    def with_steady_sources(self) -> Iterator[None]:
        """Fails if the sources changed inside the block. That is the true cause of any error."""
        try:
            yield
        except Exception:
            self._check_unchanged()
            raise
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        try:
            now = {file.location.address: file for file in find_files(self.options.sources)}
        except DataError as error:
            raise SourceChangedError(
                f"The sources changed during the run, so no pack was made.\n{error}"
            ) from None
        before = {file.location.address: file for file in self.files}
        for address, file in (before | now).items():
            if address not in now:
                is_harmless = bool(self.excluding_keys(file))
            else:
                is_same = address in before and before[address].stat == file.stat
                is_harmless = is_same or self.is_in_other_partition(file)
            if not is_harmless:
                event = "changed" if address in before else "appeared"
                raise SourceChangedError(
                    f"{file.location} {event} during the run, so no pack was made.\n"
                    "Run again once nothing is writing to the sources."
                )
