"""Telling a scene cut from motion."""

import math
from functools import lru_cache

import numpy as np

_SAMPLES = 24  # along each side
_LEAST_CORRELATION = 0.6
_MOST_COLOUR_CHANGE = 8.0  # grey levels


class View:
    """A frame's layout and colours. A pan changes only the first, and a flash only the second."""

    def __init__(self, rgb: np.ndarray) -> None:
        self._colours = rgb[_sample_places(*rgb.shape[:2])].T.astype(np.float32, order="C")
        grey = self._colours.sum(0)
        grey -= grey.sum() / grey.size
        self._layout = grey / max(math.sqrt(grey @ grey), 1e-6)

    def continues(self, earlier: "View") -> bool:
        if self._layout @ earlier._layout > _LEAST_CORRELATION:
            return True
        change = np.sort(self._colours) - np.sort(earlier._colours)
        return bool(np.median(abs(change)) < _MOST_COLOUR_CHANGE)


@lru_cache(maxsize=16)
def _sample_places(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = ((2 * np.arange(_SAMPLES) + 1) * n // (2 * _SAMPLES) for n in (height, width))
    return rows.repeat(_SAMPLES), np.tile(columns, _SAMPLES)
