"""From flags, keywords, a config file or a manifest to checked options."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any
lazy import tomllib

from seqbatch.base.limits import MAX_CONFIG_BYTES
from seqbatch.base.text import printable
from seqbatch.batching.settings import Batching, as_table
from seqbatch.errors import UsageError, did_you_mean
from seqbatch.options.conflicts import check_recipe, check_run
from seqbatch.options.declared import DECLARED, DEFAULT_BATCH_SIZE, Options, flag
from seqbatch.options.kinds import splits

_BUDGET = ("max_elements", "max_rows", "quadratic_length")


def load_options(given: Mapping[str, object]) -> Options:
    """The options of a run. `given` holds them by name; None means not given."""
    values = parse_values(given)
    if "config" in values:
        values = _merged(_read_config(Path(values["config"])), values)
    options = _completed(Options(**values))
    check_run(options)
    check_recipe(options)
    return options


def load_recipe(recipe: Mapping[str, object]) -> Options:
    """The options that shaped a pack, from its manifest. All others have their defaults."""
    options = _completed(Options(**parse_values(recipe)))
    check_recipe(options)
    return options


def load_batching(recipe: Mapping[str, object]) -> Batching:
    """The batching options in a manifest. It ignores the rest, which may be a later release's."""
    given = {field.name: recipe[field.name] for field in fields(Batching) if field.name in recipe}
    return Batching.of(parse_values(given))


def parse_values(given: Mapping[str, object], config: Path | None = None) -> dict[str, Any]:
    """Each value in the form that `Options` holds. `config` is the file that gave them, if any."""
    place = f"{printable(str(config))}: " if config else ""
    base = config.parent if config else Path()
    values: dict[str, Any] = {}
    for key, value in given.items():
        name = key.replace("-", "_")
        if name not in DECLARED or (config and name == "config"):
            known = [each for each in DECLARED if each != name]
            if config:
                known = [each.replace("_", "-") for each in known]
            raise UsageError(f"{place}{key!r} is not an option.{did_you_mean(key, known)}")
        if name in values:
            raise UsageError(f"{place}{key!r} is given twice. Keep one.")
        if value is None:
            continue
        try:
            values[name] = DECLARED[name].kind.parse(value, base)
        except ValueError as error:
            shown = key if config or name == "sources" else flag(name)
            raise UsageError(f"{place}{shown} {error}") from None
    return values


def resplit(column: str, value: str, known: Collection[str]) -> tuple[str, str]:
    """COL=VALUE was split at its first "="; splits it later if only that gives a known column."""
    if column not in known:
        for longer_column, shorter_value in splits(f"{column}={value}"):
            if longer_column in known:
                return longer_column, shorter_value
    return column, value


def read_small_file(path: Path, most_bytes: int) -> bytes:
    """Its contents. A larger file is a `ValueError`, found without reading it all."""
    with path.open("rb") as file:
        contents = file.read(most_bytes + 1)
    if len(contents) > most_bytes:
        raise ValueError(f"it is over the limit of {most_bytes:,} bytes")
    return contents


def _completed(options: Options) -> Options:
    """With the values that depend on other options."""
    if not (options.batching.budgeted or options.batch_size):
        options = replace(options, batch_size=DEFAULT_BATCH_SIZE)
    for target, source in options.made_columns.items():
        inputs = options.input if source in options.input else (source, *options.input)
        options = replace(options, input=inputs, target=options.target or target)
    unknown = [resplit(column, symbol, options.vocab) for column, symbol in options.unknown.items()]
    return replace(options, unknown=dict(unknown))


def _read_config(path: Path) -> dict[str, Any]:
    shown = printable(str(path))
    try:
        table = tomllib.loads(read_small_file(path, MAX_CONFIG_BYTES).decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the config {shown}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(
            f"{shown} is not UTF-8 text, which TOML must be. Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{shown} is not valid TOML: {error}.") from None
    return parse_values(table, path)


def _merged(config: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Flags win: over a value, over one column's entry in a table, and over the other rule."""
    merged = dict(config)
    if "batch_size" in flags:
        for name in _BUDGET:
            merged.pop(name, None)
    if any(name in flags for name in _BUDGET):
        merged.pop("batch_size", None)

    for name, value in flags.items():
        if name in merged and (isinstance(value, dict) or isinstance(merged[name], dict)):
            merged[name] = as_table(merged[name]) | as_table(value)
        else:
            merged[name] = value
    return merged
