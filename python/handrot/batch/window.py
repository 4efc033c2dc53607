"""The window of `--show`."""

import os
import sys
import time

import numpy as np

from handrot._opencv import cv2

_TITLE = "handrot"
_ESCAPE = 27
_LARGEST_START = (1280, 900)


class Window:
    """Shows pictures until `dismissed`: by q, by Escape, or by closing it."""

    def __init__(self) -> None:
        # Without a display, OpenCV's Qt ends the process instead of raising.
        displays = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
        if sys.platform == "linux" and not any(map(os.environ.get, displays)):
            raise OSError(
                "--show needs a display, and there is none; --draw DIR saves the pictures"
            )
        try:
            cv2.namedWindow(_TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
        except cv2.error:
            raise OSError("--show needs opencv-python; this OpenCV has no windows") from None
        self.dismissed = False
        self._last_seconds = self._last_shown = 0.0
        self._shape: tuple[int, ...] = ()

    def show(
        self, rgb: np.ndarray, wait_for_key: bool = False, at_seconds: float | None = None
    ) -> None:
        """`at_seconds` is a frame's time in its video, which then plays no faster than life."""
        if at_seconds is not None:
            step = min(at_seconds - self._last_seconds, 1)
            time.sleep(max(0, self._last_shown + step - time.perf_counter()))
            self._last_seconds, self._last_shown = at_seconds, time.perf_counter()
        if rgb.shape != self._shape:
            self._shape = height, width, _ = rgb.shape
            scale = min(1, _LARGEST_START[0] / width, _LARGEST_START[1] / height)
            cv2.resizeWindow(_TITLE, max(1, round(width * scale)), max(1, round(height * scale)))
        cv2.imshow(_TITLE, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        while True:
            key = cv2.waitKey(50 if wait_for_key else 1)
            self.dismissed = key in (ord("q"), _ESCAPE) or self._was_closed()
            if self.dismissed or key >= 0 or not wait_for_key:
                return

    def close(self) -> None:
        cv2.destroyAllWindows()

    @staticmethod
    def _was_closed() -> bool:
        try:
            return cv2.getWindowProperty(_TITLE, cv2.WND_PROP_VISIBLE) == 0
        except cv2.error:
            return True
