"""Times functions side by side."""

import math
import time
from collections.abc import Callable, Mapping

# Long enough to dwarf the clock's cost, short enough to fit between other processes' turns.
BURST_SECONDS = 0.001


def time_together(
    functions: Mapping[str, Callable[[], object]], seconds: float = 0.5, least_rounds: int = 3
) -> dict[str, float]:
    """Each function's seconds a call in its best round, after about `seconds` in all.

    The functions take turns, so that a change in clock speed or load reaches all of them.
    """
    calls = {}
    for name, function in functions.items():
        once = _time(function, 1)
        if once < 0.1:
            once = _time(function, 1)
        calls[name] = math.ceil(BURST_SECONDS / max(once, 1e-7))
    best = dict.fromkeys(functions, math.inf)
    rounds, deadline = 0, time.perf_counter() + seconds
    while rounds < least_rounds or time.perf_counter() < deadline:
        for name, function in functions.items():
            best[name] = min(best[name], _time(function, calls[name]))
        rounds += 1
    return best


def format_seconds(seconds: float) -> str:
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def _time(function: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function()
    return (time.perf_counter() - start) / calls
