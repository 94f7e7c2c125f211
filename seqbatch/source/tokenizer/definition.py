"""A tokenizer as plain data, and a cache of those, since transformers is slow to import."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
lazy from importlib import metadata

from seqbatch.base.text import printable
from seqbatch.errors import DataError
from seqbatch.format.manifest import digest
from seqbatch.format.schema import TokenizerRecord
from seqbatch.source.tokenizer.files import EXPORT_SCRIPT, TokenizerFiles, run_export, unusable

_BYTES_A_TOKEN = 1600
"""Both libraries' tables, and the copies of the definition. GPT-2 takes 120 MB in all."""

_LIBRARY_BYTES = 40 * 10**6
"""Their code, and their caches of words."""


class Definition(NamedTuple):
    name: str
    sha256: str
    """Of the files that it was made from."""
    pipeline: str
    """A tokenizer.json that gives `AutoTokenizer`'s ids, and neither truncates nor pads."""
    model: str
    """Such as "BPE" or "Unigram"."""
    vocab_size: int
    splits_special_tokens: bool
    added_tokens: dict[str, bool]
    """Whether each is special."""
    named_tokens: dict[str, str]
    """Such as `eos_token`. They are variables of the chat template."""
    eos_id: int | None = None
    chat_template: str | None = None
    sanitizes_chats: bool = False
    """Whether transformers would take special tokens in a message for ordinary text."""

    @classmethod
    def of(cls, files: TokenizerFiles) -> Definition:
        cached = _cache_file(files)
        with suppress(OSError, ValueError, TypeError):  # It is absent or damaged.
            return cls(files.name, files.sha256, **json.loads(cached.read_bytes()))

        if files.path.is_dir():
            exported = run_export("load", files.name, files.name_for_transformers)
        else:
            exported = run_export("load-file", files.name, str(files.path))
        if TokenizerFiles.find(files.name, may_download=False) != files:
            raise unusable(files.name, "its files changed while they were read")
        definition = cls(files.name, files.sha256, **json.loads(exported))
        _keep(exported, cached)
        return definition

    @classmethod
    def recorded(cls, record: TokenizerRecord, *, may_download: bool) -> Definition:
        """The one that made a pack."""
        files = TokenizerFiles.find(record.name, may_download=may_download)
        if files.sha256 != record.sha256:
            raise DataError(
                f"The tokenizer {printable(record.name)} has changed since the pack was made."
            )
        return cls.of(files)

    @property
    def held_bytes(self) -> int:
        """In each process that uses it."""
        return _LIBRARY_BYTES + _BYTES_A_TOKEN * self.vocab_size


def _cache_file(files: TokenizerFiles) -> Path:
    """Named for all that decides its contents. transformers also looks at a tokenizer's name."""
    makings = [files.sha256, files.name, EXPORT_SCRIPT.read_text("utf-8")]
    for library in ("tokenizers", "transformers"):
        with suppress(metadata.PackageNotFoundError):
            makings.append(metadata.version(library))
    folder = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(folder, "seqbatch", "tokenizers", f"{digest(makings)}.json")


def _keep(exported: bytes, cached: Path) -> None:
    with suppress(OSError):  # Without a cache, the next run only starts more slowly.
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cached.parent) as folder:
            unfinished = Path(folder, cached.name)
            unfinished.write_bytes(exported)
            unfinished.replace(cached)
