"""The errors that seqbatch raises on purpose. Each names the place, the value and the way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
lazy from difflib import get_close_matches


class SeqbatchError(Exception):
    """A failure that the message alone explains."""

    exit_code = 1


class UsageError(SeqbatchError, ValueError):
    """An option or argument is wrong."""

    exit_code = 2


class DataError(SeqbatchError):
    """A source cannot be packed as it is."""


class PackError(SeqbatchError):
    """A pack is missing, damaged or not the one expected."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest known word; or nothing."""
    by_lower = {name.lower(): name for name in known}
    near = get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def listed(names: Iterable[str], most: int = 20) -> str:
    """Names, quoted, for a message."""
    quoted = [repr(name) for name in names]
    text = ", ".join(quoted[:most])
    if len(quoted) > most:
        text += f" and {len(quoted) - most:,} more"
    return text


@contextmanager
def explaining_os_errors(action: str) -> Iterator[None]:
    """Turns an `OSError` into a message that starts "Cannot <action>"."""
    try:
        yield
    except OSError as error:
        cause = str(error.strerror or error)
        if error.filename and str(error.filename) not in action:
            cause += f" ({error.filename})"
        raise SeqbatchError(f"Cannot {action}: {cause}.") from error
