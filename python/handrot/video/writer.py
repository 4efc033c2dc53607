"""Frames into a video file, which appears whole or not at all."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import TracebackType
from typing import TYPE_CHECKING

import numpy as np

from handrot.files import replacing

if TYPE_CHECKING:
    from handrot.video.encoding import Encoder


class VideoWriter:
    """Writes RGB frames as H.264. The file appears when the `with` block ends.

    Attributes:
        end_seconds: When the last frame stops being shown. By default it lasts `1 / fps`.
    """

    def __init__(self, path: str | os.PathLike, fps: float) -> None:
        if not 0 < fps < math.inf:
            raise ValueError(f"fps is a positive number, got {fps}")
        self.end_seconds: float | None = None
        self._path, self._fps = path, float(fps)
        self._next_seconds = 0.0
        self._encoder: Encoder | None = None
        self._draft = ExitStack()
        self._failure: OSError | None = None

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._failure and error is None:
            raise self._failure
        # Kept after the caller's error too: Ctrl-C is how a camera recording ends.
        if self._encoder and not self._failure:
            with self._dropping_the_file_on_failure():
                self._encoder.finish(self.end_seconds or self._next_seconds)
                self._draft.close()
            self._encoder = None

    def write(self, rgb: np.ndarray, seconds: float | None = None) -> None:
        """Add a frame, shown at `seconds`, or else `1 / fps` after the one before.

        A frame of another size than the first is scaled to fit, between black bars.
        """
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] not in (3, 4) or not rgb.size:
            raise ValueError(f"a frame is (H, W, 3) uint8, got {rgb.shape} {rgb.dtype}")
        seconds = self._next_seconds if seconds is None else seconds
        if not 0 <= seconds < math.inf:
            raise ValueError(f"seconds count from the start of the video, got {seconds}")
        if self._failure:
            raise self._failure
        with self._dropping_the_file_on_failure():
            if self._encoder is None:
                from handrot.video.encoding import Encoder  # PyAV is loaded only for video

                draft = self._draft.enter_context(replacing(self._path))
                self._encoder = Encoder(draft, self._fps, rgb.shape[1], rgb.shape[0])
                self._draft.callback(self._encoder.close)
            self._encoder.add(rgb[..., :3], seconds)
        self._next_seconds = seconds + 1 / self._fps

    @contextmanager
    def _dropping_the_file_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._draft.__exit__(type(error), error, error.__traceback__)
            cause = getattr(error, "strerror", None) or error
            self._failure = OSError(f"cannot write a video to {self._path}: {cause}")
            self._failure.errno = getattr(error, "errno", None)
            raise self._failure from error
