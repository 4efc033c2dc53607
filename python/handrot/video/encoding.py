"""H.264 as browsers play it, through PyAV: 8 bits, 4:2:0, even sides, and the index first."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np

from handrot._opencv import cv2
from handrot.video._pyav import FilterChain, av

_MP4_SUFFIXES = (".mp4", ".m4v", ".mov")
_SUFFIXES = (*_MP4_SUFFIXES, ".mkv", ".avi", ".ts")
_TICK = Fraction(1, 90_000)
# Without B-frames, packets come in the order of showing, and each can be given its duration.
_X264_OPTIONS = {
    "preset": "veryfast",
    "crf": "20",
    "bf": "0",
    "colorspace": "bt709",
    "color_primaries": "bt709",
    "color_trc": "bt709",
    "color_range": "tv",
}
_TO_YUV = ("scale=out_color_matrix=bt709:out_range=tv:threads=1", "format=yuv420p")


class Encoder:
    def __init__(self, path: Path, fps: float, width: int, height: int) -> None:
        rate = Fraction(fps).limit_denominator(1001)
        if path.suffix.lower() not in _SUFFIXES:
            raise ValueError(f"H.264 needs one of the suffixes {', '.join(_SUFFIXES)}")
        options = {"movflags": "+faststart"} if path.suffix.lower() in _MP4_SUFFIXES else {}
        self._container = av.open(f"file:{path.absolute()}", "w", container_options=options)
        self._stream = self._container.add_stream("libx264", rate, options=_X264_OPTIONS)
        self._size = width, height
        # AVI has no timestamps: it holds a frame, or an empty place, for every tick.
        self._tick = 1 / rate if self._container.format.name == "avi" else _TICK
        codec = self._stream.codec_context
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt, codec.thread_type = "yuv420p", "FRAME"
        codec.time_base = self._stream.time_base = self._tick
        self._to_yuv: FilterChain | None = None
        self._last_pts = -1
        self._held: av.Packet | None = None

    def add(self, rgb: np.ndarray, seconds: float) -> None:
        frame = av.VideoFrame.from_ndarray(_fitted(rgb, *self._size), "rgb24")
        self._to_yuv = self._to_yuv or FilterChain(frame, _TO_YUV)
        (yuv,) = self._to_yuv(frame)
        self._last_pts = max(self._last_pts + 1, round(seconds / self._tick))
        yuv.pts, yuv.time_base = self._last_pts, self._tick
        self._encode(yuv)

    def finish(self, end_seconds: float) -> None:
        self._encode(None)
        self._write_held(until=round(end_seconds / self._tick))
        self._container.close()

    def close(self) -> None:
        """Let go of the file, even if it cannot be finished."""
        with suppress(av.FFmpegError):
            self._container.close()

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            self._write_held(until=packet.pts or 0)
            self._held = packet

    def _write_held(self, until: int) -> None:
        if self._held is not None:
            self._held.duration = max(1, until - (self._held.pts or 0))
            self._container.mux(self._held)


def _fitted(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """Centred in that size. An odd side then repeats its last pixel, so that nothing moves."""
    if rgb.shape[:2] != (height, width):
        scale = min(width / rgb.shape[1], height / rgb.shape[0])
        w, h = (max(1, round(side * scale)) for side in (rgb.shape[1], rgb.shape[0]))
        left, top = (width - w) // 2, (height - h) // 2
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        picture, rgb = rgb, np.zeros((height, width, 3), np.uint8)
        rgb[top : top + h, left : left + w] = cv2.resize(picture, (w, h), interpolation=method)
    if width % 2 or height % 2:
        rgb = cv2.copyMakeBorder(rgb, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return np.ascontiguousarray(rgb)
