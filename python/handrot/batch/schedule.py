"""Spreads the sources of one kind over the cores, and yields their outcomes in order."""

import itertools
import json
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import partial
from typing import IO, Any

import numpy as np

from handrot.batch.processes import map_forked
from handrot.batch.sources import Source
from handrot.batch.worker import FILE_ERRORS, Outcome, Worker
from handrot.images import to_rgb
from handrot.parallel import map_ahead

type Outcomes = Generator[Outcome | Exception, None, None]
"""What one source gives: an outcome for each image or frame, and last any error."""

_IMAGES_WORTH_A_FORK = 200


def run_images(
    worker: Worker, sources: Sequence[Source], threads: int, may_fork: bool
) -> Generator[Outcomes, None, None]:
    """Many images go through the finder in batches if it has a way, or to forked processes."""
    attempt = partial(_attempt, worker.image)
    is_worth_a_fork = threads > 1 and len(sources) >= _IMAGES_WORTH_A_FORK
    if worker.show:
        outcomes = map_ahead(attempt, sources, threads, threads)
    elif worker.finder.find_many:
        outcomes = _run_in_batches(worker, sources, threads)
    elif may_fork and is_worth_a_fork and sys.platform == "linux":
        outcomes = map_forked(attempt, sources, threads)
    else:
        outcomes = map_ahead(attempt, sources, threads, 16 * threads)
    with closing(outcomes):
        yield from map(_alone, outcomes)


def _run_in_batches(worker: Worker, sources: Sequence[Source], threads: int) -> Outcomes:
    """Threads decode before the finder, and draw and save after it."""
    waiting: deque[tuple[Source, np.ndarray | Exception]] = deque()

    def readable(pictures: Iterator[np.ndarray | Exception]) -> Iterator[np.ndarray]:
        for source, rgb in zip(sources, pictures, strict=True):
            waiting.append((source, rgb))
            if not isinstance(rgb, Exception):
                yield rgb

    def in_turn(results: Iterator[Any]) -> Iterator[tuple[Source, np.ndarray | Exception, Any]]:
        for found in results:
            while isinstance(waiting[0][1], Exception):
                yield *waiting.popleft(), None
            yield *waiting.popleft(), found
        yield from ((*unreadable, None) for unreadable in waiting)

    def finish(item: tuple[Source, np.ndarray | Exception, Any]) -> Outcome | Exception:
        return item[1] if isinstance(item[1], Exception) else _attempt(worker.finish_image, *item)

    assert worker.finder.find_many is not None
    names = (source.name for source in sources)
    with closing(map_ahead(partial(_attempt, to_rgb), names, threads, 2 * threads)) as pictures:
        results = worker.finder.find_many(readable(pictures))
        yield from map_ahead(finish, in_turn(results), threads, 2 * threads)


def run_videos(
    run_one: Callable[[Source], Outcomes], sources: Sequence[Source], threads: int
) -> Generator[Outcomes, None, None]:
    """With several threads, each video's lines wait in a file until it is their turn."""
    if threads == 1:
        yield from map(run_one, sources)
        return
    stopped = threading.Event()

    def spool(source: Source) -> Outcomes:
        lines, error = tempfile.SpooledTemporaryFile(2**18, "w+"), None  # noqa: SIM115
        with closing(run_one(source)) as outcomes:
            for outcome in itertools.takewhile(lambda _: not stopped.is_set(), outcomes):
                if isinstance(outcome, Exception):
                    error = outcome
                else:
                    print(json.dumps(outcome.record), file=lines)
        return _read_back(lines, error)

    with ExitStack() as stack:
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(stopped.set)
        for spooled in [pool.submit(spool, source) for source in sources]:
            while not wait([spooled], timeout=0.2).done:
                pass  # on Windows, Ctrl-C does not end a wait
            yield spooled.result()


def _attempt[Value](function: Callable[..., Value], *arguments: Any) -> Value | Exception:
    try:
        return function(*arguments)
    except FILE_ERRORS as error:
        return error


def _alone(outcome: Outcome | Exception) -> Outcomes:
    yield outcome


def _read_back(lines: IO[str], error: Exception | None) -> Outcomes:
    with lines:
        lines.seek(0)
        yield from (Outcome(json.loads(line), None) for line in lines)
    if error:
        yield error
