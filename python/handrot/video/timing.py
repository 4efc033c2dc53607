"""Frame rates and frame times that can be relied on, from those that files state."""

from typing import SupportsFloat

_ASSUMED_FPS = 30.0
_LEAST_STEP = 0.001
_LONGEST_BROADCAST_STEP = 10.0


def plausible_fps(*rates: SupportsFloat | None) -> float:
    """The first usable rate. A file with no fixed rate may state its clock's, 1000 or more."""
    return next((float(rate) for rate in rates if rate and 0 < float(rate) < 1000), _ASSUMED_FPS)


class Clock:
    """Turns timestamps into seconds that start at 0 and always rise.

    Args:
        may_jump: whether timestamps start anew where two recordings were joined.
    """

    def __init__(self, fps: float, may_jump: bool) -> None:
        self._step, self._may_jump = 1 / fps, may_jump
        self._origin: float | None = None
        self._last: float | None = None

    def seconds(self, stamp: float | None) -> float:
        seconds = 0.0 if self._last is None else self._last + self._step
        if stamp is not None:
            if self._origin is None or self._last is None:
                self._origin = stamp - seconds
            else:
                step = stamp - self._origin - self._last
                if self._may_jump and not 0 < step < _LONGEST_BROADCAST_STEP:
                    self._origin = stamp - seconds
                else:
                    seconds = stamp - self._origin if step > 0 else self._last + _LEAST_STEP
        self._last = seconds
        return seconds
