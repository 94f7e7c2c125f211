"""Finds a tokenizer on this machine, and tells it from others by its contents."""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple
lazy import subprocess

from seqbatch.base.extras import import_extra
from seqbatch.base.text import printable
from seqbatch.errors import DataError, explaining_os_errors
from seqbatch.format.manifest import digest

EXPORT_SCRIPT = Path(__file__).with_name("export.py")

_MAIN = "tokenizer.json"
_SETTINGS = "tokenizer_config.json"
_MODEL_SETTINGS = "config.json"
_PATTERNS = (
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
    "additional_chat_templates/*",
    "tekken.json",
)
_OLDER_PATTERNS = ("*vocab*", "merges.txt", "*.model", "*.tiktoken")
"""What a tokenizer is built from where there is no tokenizer.json."""


class TokenizerFiles(NamedTuple):
    name: str
    """An absolute path, or a name on the Hugging Face Hub."""
    path: Path
    """Its folder, or a file that stands alone."""
    sha256: str

    @classmethod
    def find(cls, name: str, *, may_download: bool = True) -> TokenizerFiles:
        """It uses the network only for a name that is not in Hugging Face's cache."""
        with explaining_os_errors(f"read the tokenizer {printable(name)}"):
            path = _local(Path(name)) if os.path.isabs(name) else _cached(name, may_download)
            return cls(name, path, _contents_digest(name, path))

    @property
    def files(self) -> list[Path]:
        return _counted_files(self.path) if self.path.is_dir() else [self.path]

    @property
    def name_for_transformers(self) -> str:
        return str(self.path) if os.path.isabs(self.name) else self.name


def unusable(name: str, problem: str) -> DataError:
    return DataError(
        f"Cannot use the tokenizer {printable(name)}: {printable(problem).rstrip('.')}.\n"
        "--tokenizer takes a name on the Hugging Face Hub, a folder that save_pretrained wrote, "
        "or a tokenizer.json."
    )


def run_export(action: Literal["download", "load", "load-file"], name: str, source: str) -> bytes:
    """What export.py prints for `source`."""
    environment = dict(os.environ)
    if action != "download":
        environment["HF_HUB_OFFLINE"] = "1"
    command = [sys.executable, "-P", str(EXPORT_SCRIPT), action, source]
    result = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        lines = result.stderr.decode(errors="replace").splitlines()
        raise unusable(name, lines[-1] if lines else "the process that loads it was killed")
    return result.stdout


def _local(path: Path) -> Path:
    """A tokenizer.json stands for its folder if settings lie there, which may change its ids."""
    if path.is_dir():
        stands_alone = _counted_files(path) == [path / _MAIN]
        return path / _MAIN if stands_alone and not (path / _MODEL_SETTINGS).exists() else path
    if not path.is_file():
        raise unusable(str(path), "there is no such file or folder")
    if path.name in (_MAIN, _SETTINGS):
        return _local(path.parent)
    return path


def _cached(name: str, may_download: bool) -> Path:
    hub = import_extra("huggingface_hub", "--tokenizer needs huggingface_hub", "text")

    def look_up() -> list[object]:
        """For each file its path, a mark that the Hub has none, or None if that is not known."""
        return [hub.try_to_load_from_cache(name, file) for file in (_MAIN, _SETTINGS)]

    try:
        found = look_up()
    except ValueError:
        raise unusable(name, "there is no such file or folder") from None
    if None in found and may_download:
        run_export("download", name, name)
        found = look_up()
    paths = [path for path in found if isinstance(path, str)]
    if not paths:
        raise unusable(name, "it is not in Hugging Face's cache on this machine")
    return Path(paths[0]).parent


def _counted_files(folder: Path) -> list[Path]:
    patterns = _PATTERNS if (folder / _MAIN).exists() else _PATTERNS + _OLDER_PATTERNS
    return sorted({file for each in patterns for file in folder.glob(each) if file.is_file()})


def _contents_digest(name: str, path: Path) -> str:
    if not path.is_dir():
        return digest({_MAIN: _file_digest(path)})
    contents: dict[str, object] = {
        str(file.relative_to(path)): _file_digest(file) for file in _counted_files(path)
    }
    if not contents:
        raise unusable(name, f"the folder has no {_MAIN}")
    if (path / _MODEL_SETTINGS).is_file():
        # These two choose the tokenizer's class. The rest may change as the model is trained.
        try:
            settings = dict(json.loads((path / _MODEL_SETTINGS).read_bytes()))
        except (ValueError, TypeError) as error:
            raise unusable(name, f"its {_MODEL_SETTINGS} is not a JSON object ({error})") from None
        contents[_MODEL_SETTINGS] = [settings.get("model_type"), settings.get("tokenizer_class")]
    return digest(contents)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
