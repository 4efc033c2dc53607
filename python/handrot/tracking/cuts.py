"""Telling a scene cut from motion."""

import numpy as np

_SAMPLES = 24  # along each side
_LEAST_CORRELATION = 0.6
_MOST_COLOUR_CHANGE = 8.0  # grey levels


class View:
    """A frame's layout and colours. A pan changes only the first, and a flash only the second."""

    def __init__(self, rgb: np.ndarray) -> None:
        rows, columns = ((2 * np.arange(_SAMPLES) + 1) * n // (2 * _SAMPLES) for n in rgb.shape[:2])
        colours = rgb[rows[:, None], columns].reshape(-1, 3).T.astype(np.float32)
        grey = colours.sum(0)
        grey -= grey.mean()
        self._layout = grey / max(float(np.linalg.norm(grey)), 1e-6)
        self._quantiles = np.sort(colours)

    def continues(self, earlier: "View") -> bool:
        if self._layout @ earlier._layout > _LEAST_CORRELATION:
            return True
        return bool(np.median(abs(self._quantiles - earlier._quantiles)) < _MOST_COLOUR_CHANGE)
