"""Work on threads, with results in order and memory bounded."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_ahead[Item, Value](
    function: Callable[[Item], Value], items: Iterable[Item], threads: int | Executor, ahead: int
) -> Generator[Value, None, None]:
    """`map`, working on up to `ahead` items past the one that is awaited.

    An executor given in place of a number of threads is shut down at the end.
    """
    pool = ThreadPoolExecutor(threads) if isinstance(threads, int) else threads
    pending: deque[Future[Value]] = deque()
    try:
        for future in _submitted(pool, function, items):
            pending.append(future)
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead[Item](items: Iterable[Item], ahead: int) -> Generator[Item, None, None]:
    """The same items, produced on another thread. None of them may be None."""
    iterator = iter(items)
    with closing(map_ahead(lambda _: next(iterator, None), count(), 1, ahead)) as produced:
        while (item := next(produced)) is not None:
            yield item


def _submitted[Item, Value](
    pool: Executor, function: Callable[[Item], Value], items: Iterable[Item]
) -> Iterator[Future[Value]]:
    """A failure of the source takes its turn, so that the results before it are not lost."""
    try:
        for item in items:
            yield pool.submit(function, item)
    except Exception as error:
        failure: Future[Value] = Future()
        failure.set_exception(error)
        yield failure
