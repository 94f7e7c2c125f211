"""The five commands. Heavy imports are lazy, so `--help` loads click alone."""

import json
import time
lazy import logging

import click

from seqbatch.base.text import counted
from seqbatch.cli.flags import HeadedCommand, check_local_file, check_report, declared_flags
from seqbatch.cli.output import print_result, print_summary
from seqbatch.errors import UsageError
from seqbatch.options import Options, load_options
from seqbatch.options.declared import DECLARED
from seqbatch.options.load import parse_values
from seqbatch.version import __version__
lazy from seqbatch import verification
lazy from seqbatch.execution.own_process import claim_process
lazy from seqbatch.execution.resources import usable_memory
lazy from seqbatch.options.vocabulary import read_vocabulary, vocabulary_text
lazy from seqbatch.reader.stream import StreamedPack
lazy from seqbatch.report.batch_view import batch_text
lazy from seqbatch.report.page import write_page
lazy from seqbatch.report.profile import Profile
lazy from seqbatch.report.summary import packed_text
lazy from seqbatch.report.terminal import profile_text
lazy from seqbatch.source.census import count_symbols, ranked_symbols
lazy from seqbatch.storage import locate
lazy from seqbatch.writer.run import make_pack, make_plan, workers_for

_sources = click.argument("sources", nargs=-1, metavar="SOURCE...", type=click.Path(readable=False))
_folder = click.argument("folder", metavar="DIR", type=click.Path(readable=False))
_packing_flags = declared_flags([name for name in DECLARED if name != "sources"])
_report = click.option(
    "--report",
    metavar="FILE.html",
    type=click.Path(readable=False),
    callback=check_report,
    help="Also write a page with plots.",
)


def _options(flags: dict[str, object]) -> Options:
    """click gives an empty tuple for a flag that may repeat and was not given."""
    options = load_options({name: value for name, value in flags.items() if value != ()})
    _configure_libraries(options)
    return options


def _configure_libraries(options: Options) -> None:
    """What a command may do to its process, and a function may not. It must precede pyarrow."""
    claim_process(usable_memory(options.memory))
    if options.scheduler:
        logging.disable()  # Dask logs tracebacks for the failures that are reported here in a line.


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="seqbatch", message="%(prog)s %(version)s")
def commands() -> None:
    """Variable-length sequences in Parquet to sorted, padded, memory-mapped batches."""


@commands.command(cls=HeadedCommand)
@_sources
@_packing_flags
def pack(**flags: object) -> None:
    """Pack Parquet files, folders, globs or URIs.

    \b
    For example:
      seqbatch pack data/train --out packs/train --input tokens \\
          --target tags --num-classes 17 --max-elements 8192
    """
    started = time.perf_counter()
    options = _options(flags)
    manifest, up_to_date = make_pack(options)
    seconds = time.perf_counter() - started

    out = locate(options.out or "")
    if options.json:
        print_summary(json.dumps({**manifest.figures, "up_to_date": up_to_date}))
    elif options.quiet:
        return
    elif up_to_date:
        print_summary(f"{out} is up to date.")
    else:
        print_summary(packed_text(manifest, options.batching, out, seconds))


@commands.command(cls=HeadedCommand)
@_sources
@_packing_flags
@_report
def plan(report: str | None, **flags: object) -> None:
    """Show the figures that pack would give, and write no pack.

    \b
    For example:
      seqbatch plan data/train --input tokens --max-elements 8192 --report plan.html
    """
    options = _options(flags)

    _show(Profile.of_plan(make_plan(options), options), report, as_json=options.json)


@commands.command()
@_folder
@click.option("--batch", metavar="N", type=int, help="Show one batch, counted from 0.")
@_report
@declared_flags(["json"])
def inspect(folder: str, batch: int | None, report: str | None, **flags: bool | None) -> None:
    """Show what a pack holds."""
    if batch is None:
        _show(Profile.of_pack(StreamedPack(folder)), report, as_json=bool(flags["json"]))
    elif report or flags["json"]:
        raise UsageError(
            "--batch cannot go with --report or --json, which describe the whole pack."
        )
    else:
        opened = StreamedPack(folder)
        chars = opened.manifest.document["options"].get("chars", ())
        print_result(batch_text(opened.batch(batch), tuple(chars)))


def _show(profile: Profile, report: str | None, *, as_json: bool) -> None:
    if report:
        write_page(profile, report)
    print_result(json.dumps(profile.as_json()) if as_json else profile_text(profile))


@commands.command()
@_folder
@click.option(
    "--source", is_flag=True, help="Also compare every row with the Parquet that it came from."
)
@declared_flags(["memory", "workers", "json", "quiet"])
def verify(folder: str, source: bool, **flags: object) -> None:
    """Check a pack's sizes, checksums and structure."""
    options = Options(**parse_values(flags))
    _configure_libraries(options)

    figures = verification.verify(
        folder, source=source, memory=options.memory, workers=options.workers, quiet=options.quiet
    )
    if options.json:
        print_result(json.dumps(figures))
    elif not options.quiet:
        contents = f"{counted(figures['batches'], 'batch')} of {counted(figures['rows'], 'row')}"
        against = ", and every row matches its source" if source else ""
        print_result(f"OK: {contents}, whole{against}.")


@commands.command()
@_sources
@click.option(
    "--column", metavar="COL", required=True, help="A column of strings, or of lists of them."
)
@click.option(
    "--reserve",
    metavar="SYM",
    multiple=True,
    help="A symbol to list first, such as <pad> or <blank>.",
)
@click.option(
    "--extend",
    metavar="FILE",
    type=click.Path(),
    callback=check_local_file,
    help="Keep this vocabulary's ids, and add to its end.",
)
@click.option("--chars", is_flag=True, help="Count the characters of a plain string.")
@click.option(
    "--min-count", metavar="N", type=click.IntRange(1), default=1, help="Leave out rarer symbols."
)
@declared_flags(["where", "workers", "quiet"])
def vocab(
    column: str,
    reserve: tuple[str, ...],
    extend: str | None,
    chars: bool,
    min_count: int,
    **flags: object,
) -> None:
    """Print a column's symbols as a JSON list, most frequent first."""
    options = _options(flags | {"input": column, "chars": column if chars else None})

    extended = read_vocabulary(extend) if extend else ()
    with workers_for(options) as workers:
        counts = count_symbols(options, workers)
    symbols = ranked_symbols(counts, [*extended, *reserve], min_count)
    print_result(vocabulary_text(symbols).encode())  # JSON is UTF-8, whatever the locale.
