"""Forked workers, which unlike threads do not wait for each other's Python."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from itertools import batched
from typing import Any

from handrot.parallel import map_ahead

_ITEMS_A_MESSAGE = 8
_function: Callable[[Any], Any]


def map_forked[Item, Value](
    function: Callable[[Item], Value], items: Sequence[Item], processes: int
) -> Generator[Value, None, None]:
    """`map`, in order. The workers inherit `function`, so it need not be picklable."""
    fork = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(processes, fork, _start_worker, (function,))
    chunks = batched(items, _ITEMS_A_MESSAGE)
    try:
        with closing(map_ahead(_run_chunk, chunks, pool, 4 * processes)) as results:
            for values in results:
                yield from values
    except BrokenExecutor:
        raise OSError(
            "a worker process was killed, perhaps for lack of memory; "
            "continue with --resume and fewer --threads"
        ) from None


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A killed parent cannot stop its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_chunk(items: Sequence[Any]) -> list[Any]:
    return [_function(item) for item in items]
