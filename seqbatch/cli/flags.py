"""The declared options as click's flags, and a `--help` that lists them under their headings."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import click

from seqbatch.base.text import size_text
from seqbatch.errors import UsageError, listed
from seqbatch.options import kinds
from seqbatch.options.declared import DECLARED, Declaration, flag
from seqbatch.storage.uri import is_uri


def declared_flags[Function: Callable[..., None]](
    names: Iterable[str],
) -> Callable[[Function], Function]:
    """Adds a flag for each option. Values pass on as typed, for `load_options` to check."""

    def decorate(function: Function) -> Function:
        for name in reversed(list(names)):  # click lists the last decorator's flag first.
            function = _declared_flag(name)(function)
        return function

    return decorate


def _declared_flag[Function: Callable[..., None]](name: str) -> Callable[[Function], Function]:
    kind = DECLARED[name].kind
    help = _help(DECLARED[name])
    if kind is kinds.SWITCH:
        both_forms = f"{flag(name)}/{flag('no_' + name)}"
        return click.option(both_forms, name, default=None, help=help)

    settings: dict[str, Any] = {"metavar": kind.metavar, "multiple": kind.repeats}
    if kind is kinds.COLUMN:
        settings |= {"multiple": True, "callback": _only_one_column}
    if kind.choices:
        settings["shell_complete"] = click.Choice(kind.choices).shell_complete
    elif kind.metavar.endswith(("DIR", "FILE")):
        settings["shell_complete"] = click.Path().shell_complete
    return click.option(flag(name), name, help=help, **settings)


def _help(declaration: Declaration) -> str:
    default = declaration.default
    if declaration.kind is kinds.SWITCH or not isinstance(default, int | float | str):
        return declaration.help
    if declaration.kind is kinds.SIZE:
        default = size_text(int(default)).replace(".0 ", "")  # As it would be typed: 256MB.
    return f"{declaration.help} Default: {default}."


def _only_one_column(_: click.Context, option: click.Parameter, values: tuple[str]) -> str | None:
    """click would keep the last, but beside --input and --keep a repeat seems to add a column."""
    if len(set(values)) > 1:
        raise UsageError(
            f"{option.opts[0]} takes one column, not {listed(values)}. "
            "Give others as --input or --keep."
        )
    return values[0] if values else None


def check_local_file(_: click.Context, option: click.Parameter, path: str | None) -> str | None:
    if path and is_uri(path):
        raise UsageError(f"{option.opts[0]} takes a path on this machine, not a URI.")
    return path


def check_report(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    """Refuses a name that may be data: `--report data/*.parquet` takes the first source for it."""
    check_local_file(context, option, path)
    if path is None:
        return None
    if not path.lower().endswith(".html"):
        problem = "does not end in .html"
    elif not (real := os.path.realpath(path)).lower().endswith(".html"):
        problem = f"is a link to {real!r}"
    elif os.path.exists(path) and not os.path.isfile(path):
        problem = "is not a plain file"
    else:
        return path
    raise UsageError(
        f"--report takes the name of a page to write, but {path!r} {problem}. "
        "Give one such as report.html."
    )


def by_heading(parameters: Iterable[click.Parameter]) -> dict[str, list[click.Option]]:
    """A command's options by title. Those that are the command's own come last."""
    groups: dict[str, list[click.Option]] = {}
    for option in parameters:
        if isinstance(option, click.Option):
            declaration = DECLARED.get(option.name or "")
            title = declaration.heading.title if declaration else "Other"
            groups.setdefault(title, []).append(option)
    return groups


class HeadedCommand(click.Command):
    """A command with too many options for one list."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in by_heading(self.get_params(ctx)).items():
            records = [option.get_help_record(ctx) for option in options]
            with formatter.section(title):
                formatter.write_dl([record for record in records if record])
