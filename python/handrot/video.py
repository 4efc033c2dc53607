"""Frames from a video file or a camera, and frames into a video file."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import NamedTuple

import numpy as np

from handrot._opencv import cv2
from handrot.files import replacing

VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for name in "3gp avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv webm wmv".split()  # noqa: SIM905
)
_ASSUMED_FPS = 30.0
_MOST_MISSING = 0.2


class Frame(NamedTuple):
    rgb: np.ndarray
    number: int
    seconds: float


class VideoReader:
    """The frames of a file, or of the camera with that index, the right way up. Iterate once."""

    def __init__(self, source: str | os.PathLike | int) -> None:
        self._is_camera = isinstance(source, int)
        if isinstance(source, int):
            self._name, self._capture = f"camera {source}", cv2.VideoCapture(source)
        else:
            # An existing, absolute path: FFmpeg would take anything else for an address.
            path = Path(source).resolve(strict=True)
            self._name = os.fspath(source)
            self._capture = cv2.VideoCapture(os.fsencode(path), cv2.CAP_FFMPEG)  # type: ignore[call-overload]
        if not self._capture.isOpened():
            reason = "is missing or in use" if self._is_camera else "is not a video, or is damaged"
            raise ValueError(f"{self._name} {reason}")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps, count = map(self._capture.get, (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.fps: float = fps if fps > 0 else _ASSUMED_FPS
        self.frame_count: int | None = int(count) if count > 0 else None
        """As the container states it, which may be an estimate."""

    def __iter__(self) -> Iterator[Frame]:
        number, start = 0, time.monotonic()
        try:
            while (bgr := self._capture.read()[1]) is not None:
                if self._is_camera:
                    seconds = time.monotonic() - start
                else:
                    seconds = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 or number / self.fps
                yield Frame(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), number, seconds)
                number += 1
        finally:
            self._capture.release()
        if number == 0:
            raise ValueError(f"{self._name} has no frame that can be decoded")
        # Sound that outlasts the picture, or a variable frame rate, leaves a smaller gap.
        stated = (self.frame_count or 0) / self.fps
        if stated - max(seconds, number / self.fps) > max(1.0, _MOST_MISSING * stated):
            raise ValueError(
                f"{self._name} is truncated or damaged: it ends at {seconds:.1f} of {stated:.1f} s"
            )


class VideoWriter:
    """Writes RGB frames of one size as MPEG-4. The file appears when the `with` block ends."""

    def __init__(self, path: str | os.PathLike, fps: float) -> None:
        self._path, self._fps = path, fps
        self._writer: cv2.VideoWriter | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        # Kept after an error too: Ctrl-C is how a camera recording ends.
        self._cleanup.close()

    def write(self, rgb: np.ndarray) -> None:
        size = rgb.shape[1], rgb.shape[0]
        if self._writer is None:
            self._writer, self._size = self._open(size), size
        if size != self._size:
            raise ValueError(f"{self._path} has frames of {self._size} pixels, got {size}")
        self._writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))

    def _open(self, size: tuple[int, int]) -> cv2.VideoWriter:
        with ExitStack() as stack:
            draft = stack.enter_context(replacing(self._path)).resolve()
            writer = cv2.VideoWriter(str(draft), cv2.VideoWriter.fourcc(*"mp4v"), self._fps, size)
            if not writer.isOpened():
                raise OSError(f"cannot write a video to {self._path}; .mp4, .mkv and .avi work")
            stack.callback(writer.release)
            self._cleanup = stack.pop_all()
        return writer
