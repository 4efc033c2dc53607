"""Turns decoded frames into the RGB pictures that a player shows."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from handrot._opencv import cv2
from handrot.video._pyav import FilterChain, av
from handrot.video.hdr import HDR_TRANSFERS, tone_map

# FFmpeg's numbers for colour matrices and primaries, which are those of ITU-T H.273.
_BT709, _BT601, _BT2020 = 1, 6, 9
_STATED_MATRICES = (_BT709, 4, 5, _BT601, 7, _BT2020)
_MOST_STRETCH = 8

type Timed = tuple[np.ndarray, float]


class Look(NamedTuple):
    """What a video states about showing its frames, besides what each frame holds."""

    pixel_aspect: float
    transfer: int
    primaries: int


def displayed(frames: Iterable[tuple[av.VideoFrame, Look, float]]) -> Iterator[Timed]:
    """One picture for each frame, with its time."""
    converter, kind, is_interlaced = None, None, False
    for frame, look, seconds in frames:
        frame.colorspace = _colour_matrix(frame, look)
        is_interlaced |= bool(frame.interlaced_frame)
        size, colours = (frame.width, frame.height), (frame.colorspace, frame.color_range)
        new_kind = size, frame.format.name, colours, frame.rotation, look, is_interlaced
        if converter is None or new_kind != kind:
            if converter:
                yield from converter.finish()
            converter, kind = _Converter(frame, look, is_interlaced), new_kind
        yield from converter.convert(frame, seconds)
    if converter:
        yield from converter.finish()


class _Converter:
    """For frames of one size and kind. Deinterlacing holds each back until the next has come."""

    def __init__(self, first: av.VideoFrame, look: Look, deinterlace: bool) -> None:
        self._transfer = look.transfer if look.transfer in HDR_TRANSFERS else None
        self._is_wide_gamut = look.primaries != _BT709
        self._matrix = _display_matrix(first)
        self._times: deque[float] = deque()
        stretch = look.pixel_aspect if 1 / _MOST_STRETCH < look.pixel_aspect < _MOST_STRETCH else 1
        filters = [
            # The scaler refuses some tags, and only the matrix and the range concern it.
            "setparams=color_primaries=bt709:color_trc=bt709",
            *["bwdif=mode=send_frame:deint=interlaced"] * deinterlace,
            f"scale=w={max(1, round(first.width * stretch))}:h=ih:threads=1",
            f"format={'gbrp10le' if self._transfer else 'rgb24'}",
        ]
        self._filters = FilterChain(first, filters)

    def convert(self, frame: av.VideoFrame, seconds: float) -> Iterator[Timed]:
        self._times.append(seconds)
        return map(self._picture, self._filters(frame))

    def finish(self) -> Iterator[Timed]:
        return map(self._picture, self._filters(None))

    def _picture(self, frame: av.VideoFrame) -> Timed:
        if self._transfer:
            green, blue, red = map(_samples, frame.planes)
            rgb = tone_map((red, green, blue), self._transfer, self._is_wide_gamut)
        else:
            rgb = frame.to_ndarray()
        return np.ascontiguousarray(_turned(rgb, self._matrix)), self._times.popleft()


def _samples(plane: Any) -> np.ndarray:
    return np.frombuffer(plane, "<u2").reshape(-1, plane.line_size // 2)[:, : plane.width]


def _colour_matrix(frame: av.VideoFrame, look: Look) -> int:
    """Where a video states none, players go by its size."""
    if frame.colorspace in _STATED_MATRICES or frame.format.is_rgb or frame.format.has_palette:
        return frame.colorspace
    if look.transfer in HDR_TRANSFERS:
        return _BT2020
    return _BT709 if frame.width >= 1280 or frame.height > 576 else _BT601


def _display_matrix(frame: av.VideoFrame) -> tuple[float, ...]:
    """(a, b, c, d), which show the stored point (x, y) at (ax + cy, bx + dy)."""
    # PyAV lists no side data if one entry is of a kind that is newer than it.
    with suppress(KeyError, ValueError):
        matrix = np.frombuffer(bytes(frame.side_data["DISPLAYMATRIX"]), np.int32)
        return tuple(matrix[[0, 1, 3, 4]].tolist())
    cos, sin = math.cos(math.radians(frame.rotation)), math.sin(math.radians(frame.rotation))
    return cos, -sin, sin, cos


def _turned(rgb: np.ndarray, matrix: tuple[float, ...]) -> np.ndarray:
    """Turned by the nearest right angle, and mirrored."""
    across, b, c, down = matrix
    if abs(b) > abs(across):
        rgb, across, down = cv2.transpose(rgb), c, b
    if across < 0 or down < 0:
        rgb = cv2.flip(rgb, -1 if across < 0 and down < 0 else int(across < 0))
    return rgb
