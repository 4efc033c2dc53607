"""The frames of a video file, a stream or a camera."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import NamedTuple, Protocol

import numpy as np

from handrot.video.camera import Camera


class Frame(NamedTuple):
    rgb: np.ndarray
    number: int
    seconds: float


class _Source(Protocol):
    name: str
    fps: float
    frame_count: int | None
    end_seconds: float | None

    def pictures(self) -> Generator[tuple[np.ndarray, float], None, None]:
        """Each RGB picture, and its time."""


class VideoReader:
    """The frames of a file, a stream's URL or a camera's index, as a player shows them.

    Iterate once. A damaged file gives every frame that can be decoded, and then a `ValueError`.

    Attributes:
        fps: The average frame rate.
        frame_count: As the file states it, which may be an estimate. None if it does not.
    """

    def __init__(self, source: str | os.PathLike | int) -> None:
        self._source: _Source
        if isinstance(source, int):
            self._source = Camera(source)
        else:
            from handrot.video.decoding import Decoder  # PyAV is loaded only for video

            self._source = Decoder(source)
        self.fps, self.frame_count = self._source.fps, self._source.frame_count

    @property
    def end_seconds(self) -> float | None:
        """When the last frame stops being shown. None until the whole video has been read."""
        return self._source.end_seconds

    def __iter__(self) -> Iterator[Frame]:
        number = -1
        with closing(self._source.pictures()) as pictures:
            for number, (rgb, seconds) in enumerate(pictures):
                yield Frame(rgb, number, seconds)
        if number < 0:
            raise ValueError(f"{self._source.name} has no frame that can be decoded")
