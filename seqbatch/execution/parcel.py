"""A stage's function on its way to other processes."""

import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any


class Parcel[**Arguments, Result]:
    """A function that is pickled once, and unpickled once in each process that calls it.

    So what it prepares on first use, such as a vocabulary's hash table, serves all its tasks there.
    """

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self._pickled = pickle.dumps(function)

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        function: Callable[Arguments, Result] = _unpickled(self._pickled)
        return function(*arguments, **keywords)


@lru_cache(maxsize=1)
def _unpickled(pickled: bytes) -> Any:
    return pickle.loads(pickled)
