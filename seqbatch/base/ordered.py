"""Bounded, ordered submission to an executor."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice, repeat


def in_order[Task, Result](
    submit: Callable[[Task], Future[Result]], tasks: Iterable[Task], most_pending: Callable[[], int]
) -> Generator[Result]:
    """The tasks' results in order, with at most `most_pending()` of them outstanding.

    So of several tasks that fail, the same one is always reported. It cancels nothing, and leaves
    that to the executor's shutdown.
    """
    pending: deque[Future[Result]] = deque()
    for task in tasks:
        pending.append(submit(task))
        if len(pending) >= most_pending():
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def prefetched[Result](
    calls: Iterable[Callable[[], Result]], depth: int, threads: int = 1
) -> Generator[Result]:
    """The calls' results in order. The caller's thread takes the calls; they run `depth` ahead."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from in_order(pool.submit, calls, lambda: depth + 1)
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead[Result](items: Iterator[Result], depth: int = 2) -> Iterator[Result]:
    """`items`, made in another thread while the caller works on the last."""

    def take_one() -> list[Result]:
        return list(islice(items, 1))

    with closing(prefetched(repeat(take_one), depth)) as results:
        for taken in results:
            if not taken:
                return
            yield taken.pop()  # Left in the list, the item would outlive the caller's use of it.
