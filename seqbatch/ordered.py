"""Bounded, ordered submission to an executor."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def in_order(submit: Callable[[Task], Future[Result]], tasks: Iterable[Task], window: int) -> Generator[Result]:
    """The tasks' results in order, with at most `window` outstanding. So the first error is always the same one."""
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(submit(task))
            if len(pending) >= window:
                yield pending[0].result()
                pending.popleft()
        while pending:
            yield pending[0].result()
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()
