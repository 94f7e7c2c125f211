"""SIGINT, SIGTERM and SIGHUP: the run cleans up, says one line, and exits with 128 + the signal."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from seqbatch.base.stderr import write_stderr

_STOP_SECONDS = 8


class _Stopped(BaseException):
    """A signal, raised in the main thread so that the run cleans up."""


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """The handlers stay after the block, which the process is not meant to outlive."""
    received: list[int] = []

    def stop(number: int, _: object) -> NoReturn:
        # Cleaning up may hang on a failing disk or server. To end without it is safe too, so a
        # second signal or a deadline does that.
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        deadline = threading.Timer(_STOP_SECONDS, os._exit, [128 + number])
        deadline.daemon = True
        deadline.start()
        raise _Stopped

    def on_unraisable(event: sys.UnraisableHookArgs) -> None:
        # In a finalizer or an exit handler, Python would print the exception and carry on.
        if event.exc_type is _Stopped:
            os._exit(_announce(received[0]))
        sys.__unraisablehook__(event)

    sys.unraisablehook = on_unraisable
    try:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # As nohup sets it.
                signal.signal(number, stop)
        yield
    except BaseException:
        # Not only `_Stopped`: a library that is being imported turns it into an ImportError.
        if not received:
            raise
        sys.exit(_announce(received[0]))


def _announce(number: int) -> int:
    """Says why the run ends, and returns the exit code."""
    write_stderr(f"Error: Stopped by {signal.Signals(number).name}. Run again to finish.\n")
    return 128 + number
