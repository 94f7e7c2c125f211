"""`seqbatch.pack` and `seqbatch.plan`. Heavy modules are imported only once there is work to do."""

import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

from seqbatch.format.figures import Figures, PackFigures
from seqbatch.options import Options, load_options
from seqbatch.options.hints import Place
from seqbatch.writer.run import make_pack, make_plan


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _Arguments(Options):
    """Its constructor has the signature of `pack` and `plan`. It is never called."""

    executor: Executor | None = None


def _signature_of[**Parameters, Result](
    model: Callable[Parameters, object],
) -> Callable[[Callable[..., Result]], Callable[Parameters, Result]]:
    """Gives a function the parameters of `model`: for type checkers, `help` and notebooks."""

    def decorate(function: Callable[..., Result]) -> Callable[Parameters, Result]:
        parameters = [
            inspect.Parameter(parameter.name, parameter.kind, default=None)
            for parameter in inspect.signature(model).parameters.values()
        ]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return function

    return decorate


@_signature_of(_Arguments)
def pack(
    sources: Place | Sequence[Place] | None = None,
    out: Place | None = None,
    *,
    executor: Executor | None = None,
    **keywords: object,
) -> PackFigures:
    """`seqbatch pack` as a function: each flag is a keyword, and it returns what `--json` prints.

        seqbatch.pack("data/train", "packs/train", input="tokens", max_elements=8192)

    With `executor`, tasks run there. They exchange rows through `temp_dir` or the output, which
    all of them must see.
    """
    options = load_options({"sources": sources, "out": out, **keywords})
    manifest, up_to_date = make_pack(options, executor)
    return {**manifest.figures, "up_to_date": up_to_date}


@_signature_of(_Arguments)
def plan(
    sources: Place | Sequence[Place] | None = None,
    out: Place | None = None,
    *,
    executor: Executor | None = None,
    **keywords: object,
) -> Figures:
    """The figures that `pack` would give with the same arguments. No pack is written."""
    options = load_options({"sources": sources, "out": out, **keywords})
    return make_plan(options, executor).figures
