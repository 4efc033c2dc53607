"""Spreads the sources of one kind over the cores, and yields their outcomes in order."""

import itertools
import json
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import IO

from handrot.batch.processes import map_forked
from handrot.batch.sources import Source
from handrot.batch.worker import FILE_ERRORS, Outcome, Worker
from handrot.parallel import map_ahead

Outcomes = Generator[Outcome | Exception, None, None]
"""What one source gives: an outcome for each image or frame, and last any error."""

_IMAGES_WORTH_A_FORK = 200


def run_images(
    worker: Worker, sources: Sequence[Source], threads: int, after_fork: Callable[[], None] | None
) -> Generator[Outcomes, None, None]:
    """Many images go to forked processes, unless `after_fork` is None."""

    def attempt(source: Source) -> Outcome | Exception:
        try:
            return worker.image(source)
        except FILE_ERRORS as error:
            return error

    is_worth_a_fork = threads > 1 and len(sources) >= _IMAGES_WORTH_A_FORK
    if after_fork and is_worth_a_fork and sys.platform == "linux" and not worker.show:
        outcomes = map_forked(attempt, sources, threads, after_fork)
    else:
        outcomes = map_ahead(attempt, sources, threads, threads * (1 if worker.show else 16))
    with closing(outcomes):
        yield from map(_alone, outcomes)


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
        yield from pool.map(spool, sources)


def _alone(outcome: Outcome | Exception) -> Outcomes:
    yield outcome


def _read_back(lines: IO[str], error: Exception | None) -> Outcomes:
    with lines:
        lines.seek(0)
        yield from (Outcome(json.loads(line), None) for line in lines)
    if error:
        yield error
