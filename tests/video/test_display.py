"""Frames are what a player shows."""

import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest

from handrot._opencv import cv2
from handrot.video import VideoReader
from video.clips import (
    COLOURS,
    FPS,
    colours_of,
    encode,
    grainy,
    overwrite,
    quarters,
    read,
    set_display_matrix,
)


def assert_quarters(rgb, colours=COLOURS):
    np.testing.assert_allclose(colours_of(rgb), colours, atol=5)


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("clip é %d.mp4", "libx264", "yuv420p"),
        ("http:clip.mkv", "libx264", "yuv420p10le"),
        ("clip.mov", "prores", "yuv422p10le"),
        ("clip.mp4", "libx265", "yuv420p10le"),
        ("clip.mp4", "libsvtav1", "yuv420p"),
        ("clip.webm", "libvpx-vp9", "yuv444p"),
        ("clip.ts", "libx264", "yuv420p"),
        ("clip.h264", "libx264", "yuv420p"),
        ("clip.avi", "libx264", "yuv420p"),
        ("clip.avi", "mjpeg", "yuvj420p"),
        ("clip.flv", "libx264", "yuv420p"),
        ("clip.wmv", "wmv2", "yuv420p"),
        ("clip.mpg", "mpeg2video", "yuv420p"),
        ("clip.mov", "png", "rgba"),
    ],
)
def test_each_format_gives_its_frames_and_times(tmp_path, monkeypatch, name, codec, pixels):
    monkeypatch.chdir(tmp_path)
    encode(name, [quarters(96, 64)] * 12, codec, filters=[f"format={pixels}"])
    frames = read(name)
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(12) / FPS)
    assert VideoReader(name).fps == pytest.approx(FPS)
    for frame in frames:
        assert frame.rgb.flags.c_contiguous and frame.rgb.flags.writeable
        assert_quarters(frame.rgb)


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda rgb: np.rot90(rgb, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda rgb: np.rot90(rgb, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda rgb: rgb.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda rgb: np.rot90(rgb, 2).swapaxes(0, 1)),
    ],
)
def test_rotation_and_mirror_flags_apply_after_the_pixel_aspect(tmp_path, matrix, shown):
    clip = encode(tmp_path / "phone.mp4", [quarters(48, 48)] * 3, pixel_aspect=Fraction(4, 3))
    set_display_matrix(clip, *matrix)
    rgb = read(clip)[-1].rgb
    assert rgb.shape == shown(quarters(64, 48)).shape
    assert_quarters(rgb, shown(COLOURS))


def test_the_container_overrules_the_pixel_aspect_of_the_codec(tmp_path):
    clip = encode(tmp_path / "wide.mp4", [quarters()], pixel_aspect=Fraction(4, 3))
    overwrite(clip, clip.read_bytes().index(b"pasp") + 4, bytes([0, 0, 0, 2, 0, 0, 0, 1]))
    assert read(clip)[0].rgb.shape == (48, 128, 3)


def test_interlaced_frames_have_no_combs(tmp_path):
    woven = np.full((8, 96, 128, 3), 30, np.uint8)
    for field in range(16):
        woven[field // 2, field % 2 :: 2, 6 * field : 6 * field + 24] = 220
    filters = ["format=yuv420p", "setfield=tff"]
    clip = encode(tmp_path / "tv.mkv", woven, filters=filters, flags="+ilme+ildct", crf="5")
    frames = read(clip)
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(8) / FPS)
    for frame in frames[1:-1]:
        first_field = woven[frame.number, 0].astype(int)
        assert np.abs(frame.rgb - first_field).mean() < 4


def test_a_change_of_size_midway_distorts_nothing(tmp_path):
    first = encode(tmp_path / "a.ts", [quarters(48, 48)] * 12, pixel_aspect=Fraction(4, 3))
    second = encode(tmp_path / "b.ts", [quarters(80, 120)] * 12)
    (joined := tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    frames = read(joined)
    assert [frame.rgb.shape[:2] for frame in frames] == [(48, 64)] * 12 + [(120, 80)] * 12
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(24) / FPS)
    assert_quarters(frames[-1].rgb)


@pytest.mark.parametrize("range_", ["tv", "pc"])
@pytest.mark.parametrize("matrix", ["bt709", "smpte170m", "bt2020nc"])
def test_the_stated_colour_matrix_and_range_are_used(tmp_path, matrix, range_):
    name = matrix.removesuffix("nc")
    filters = [f"scale=out_color_matrix={name}:out_range={range_}", "format=yuv420p"]
    tags = {"colorspace": matrix, "color_range": range_}
    clip = encode(tmp_path / "clip.mkv", [quarters()], "libvpx-vp9", filters=filters, **tags)
    assert_quarters(read(clip)[0].rgb)


@pytest.mark.parametrize(("size", "matrix"), [((640, 480), "bt601"), ((1280, 720), "bt709")])
def test_with_no_stated_matrix_the_size_decides(tmp_path, size, matrix):
    filters = [f"scale=out_color_matrix={matrix}", "format=yuv420p", "setparams=colorspace=unknown"]
    clip = encode(tmp_path / "clip.mp4", [quarters(*size)], filters=filters, preset="ultrafast")
    assert_quarters(read(clip)[0].rgb)


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)


def hlg(nits):
    luminance = nits @ [0.2627, 0.678, 0.0593] / 1000
    scene = nits / 1000 * luminance[..., None] ** (1 / 1.2 - 1)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-6)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize(("transfer", "signal"), [("smpte2084", pq), ("arib-std-b67", hlg)])
def test_hdr_looks_like_the_picture_it_was_made_from(tmp_path, transfer, signal):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    nits = 203 * (quarters() / 255) ** 2.4 @ np.transpose(to_bt2020)
    pictures = [nits, np.full_like(nits, 300), np.full_like(nits, 1000)]
    clip = encode(
        tmp_path / "hdr.mp4",
        [(65535 * signal(light).clip(0, 1)).astype(np.uint16) for light in pictures],
        filters=["scale=out_color_matrix=bt2020", "format=yuv420p10le"],
        colorspace="bt2020nc",
        color_primaries="bt2020",
        color_trc=transfer,
        qp="0",
    )
    shown, bright, brightest = (frame.rgb for frame in read(clip))
    np.testing.assert_allclose(colours_of(shown), COLOURS, atol=5)
    assert 235 < bright.mean() < brightest.mean() - 3


def test_a_title_that_is_not_utf8_is_no_obstacle(tmp_path):
    clip = encode(tmp_path / "old.avi", grainy(3), "mpeg4")
    overwrite(clip, clip.read_bytes().index(b"ISFT") + 8, b"caf\xe9")
    assert len(read(clip)) == 3


def test_a_number_is_a_camera(monkeypatch):
    class Webcam:
        is_released = False

        def __init__(self, index):
            self.pictures = [quarters()[..., ::-1].copy()] * 3
            self.isOpened, self.get = lambda: index == 1, lambda _: 0

        def read(self):
            return None, self.pictures.pop() if self.pictures else None

        def release(self):
            Webcam.is_released = True

    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    frames = read(1)
    assert 0 == frames[0].seconds < frames[1].seconds < frames[2].seconds
    assert Webcam.is_released
    assert_quarters(frames[0].rgb)
    with pytest.raises(ValueError, match="camera 0 is missing or in use"):
        VideoReader(0)


def test_pyav_is_loaded_only_for_video_and_after_opencv():
    program = (
        "import sys, handrot.video; assert 'av' not in sys.modules;"
        "import handrot.video.decoding; loaded = list(sys.modules);"
        "assert loaded.index('cv2') < loaded.index('av')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
