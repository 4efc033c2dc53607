"""Small videos for tests, made with PyAV alone."""

import struct
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest

from handrot.video import VideoReader
from handrot.video._pyav import FilterChain, av

FPS = 25
COLOURS = np.array([[[200, 40, 40], [40, 170, 60]], [[50, 70, 200], [205, 150, 120]]], np.uint8)


def quarters(width=64, height=48):
    """Four colours, so that every turn and mirror image differs."""
    return COLOURS.repeat(height // 2, 0).repeat(width // 2, 1)


def colours_of(rgb):
    height, width, _ = rgb.shape
    return rgb[height // 4 :: height // 2, width // 4 :: width // 2][:2, :2].astype(int)


def grainy(count, seed=0):
    rng = np.random.default_rng(seed)
    return [quarters() + rng.integers(0, 40, (48, 64, 3), np.uint8) for _ in range(count)]


def encode(
    path,
    pictures,
    codec="libx264",
    *,
    filters=("format=yuv420p",),
    times=None,
    last_lasts=None,
    sound_seconds=0,
    pixel_aspect=None,
    muxer=None,
    **options,
):
    """`times` and `last_lasts` count frames. Other keywords are the encoder's options."""
    frames = [
        av.VideoFrame.from_ndarray(rgb, "rgb24" if rgb.dtype == np.uint8 else "rgb48le")
        for rgb in pictures
    ]
    chain = FilterChain(frames[0], filters)
    frames = [converted for frame in frames for converted in chain(frame)]
    with av.open(f"file:{path}", "w", container_options=muxer or {}) as container:
        video = container.add_stream(codec, FPS, options={"g": "10", "threads": "1", **options})
        context = video.codec_context
        context.width, context.height = frames[0].width, frames[0].height
        context.pix_fmt = frames[0].format.name
        if pixel_aspect:
            context.sample_aspect_ratio = pixel_aspect
        sound = container.add_stream("aac", 8000, layout="mono") if sound_seconds else None
        packets = []
        for frame, pts in zip(frames, times or range(len(frames)), strict=True):
            frame.pts, frame.time_base = pts, Fraction(1, FPS)
            packets += video.encode(frame)
        packets += video.encode(None)
        if last_lasts:
            packets[-1].duration = last_lasts
        if sound:
            samples = np.zeros((1, 8000 * sound_seconds), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            packets += sound.encode(silence) + sound.encode(None)
        container.mux(packets)
    return path


def packet_places(path):
    """The first byte and the size of each of the video's packets."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def overwrite(path, place, new):
    data = bytearray(path.read_bytes())
    data[place : place + len(new)] = new
    path.write_bytes(data)


def set_display_matrix(mp4, a, b, c, d):
    place = mp4.read_bytes().index(b"tkhd") + 44
    overwrite(mp4, place, struct.pack(">5i", a << 16, b << 16, 0, c << 16, d << 16))


def read(source, error=None):
    """Every frame, and then the error that matches `error`, if one is given."""
    frames = []
    with pytest.raises(ValueError, match=error) if error else nullcontext():
        for frame in VideoReader(source):
            frames.append(frame)
    assert [frame.number for frame in frames] == list(range(len(frames)))
    return frames
