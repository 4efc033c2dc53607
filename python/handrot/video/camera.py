"""A camera's pictures, through OpenCV."""

import time
from collections.abc import Generator

import numpy as np

from handrot._opencv import cv2
from handrot.video.timing import plausible_fps


class Camera:
    frame_count: int | None = None
    end_seconds: float | None = None

    def __init__(self, index: int) -> None:
        self.name, self._capture = f"camera {index}", cv2.VideoCapture(index)
        if not self._capture.isOpened():
            raise ValueError(f"{self.name} is missing or in use")
        self.fps = plausible_fps(self._capture.get(cv2.CAP_PROP_FPS))

    def pictures(self) -> Generator[tuple[np.ndarray, float], None, None]:
        start = None
        try:
            while (bgr := self._capture.read()[1]) is not None:
                now = time.perf_counter()
                start = start or now
                yield cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), now - start
        finally:
            self._capture.release()
