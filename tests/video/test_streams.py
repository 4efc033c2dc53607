"""A URL is opened when the user passes one, and never because a file names it."""

import threading
from pathlib import Path

import numpy as np
import pytest

from handrot.video import VideoReader
from video.clips import FPS, encode, grainy, read
from video.servers import http, rtsp, serving

PICTURES = grainy(40)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)


def assert_same(frames, clip):
    expected = read(clip)
    np.testing.assert_array_equal([f.rgb for f in frames], [f.rgb for f in expected])
    assert [f.seconds for f in frames] == pytest.approx([f.seconds for f in expected])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_http_gives_the_frames_of_the_file(tmp_path, suffix):
    muxer = {"movflags": "+faststart"} if suffix == "mp4" else None
    clip = encode(tmp_path / f"clip.{suffix}", PICTURES, muxer=muxer)
    with serving(http(clip.read_bytes())) as (address, _):
        assert_same(read(f"http://{address}/video"), clip)


def test_rtsp_gives_the_frames_of_the_camera(tmp_path):
    clip = encode(tmp_path / "clip.h264", PICTURES, bf="0")
    with serving(rtsp(clip.read_bytes(), FPS)) as (address, _):
        assert_same(read(f"rtsp://{address}/live"), clip)


def test_a_download_that_breaks_off_is_reported_without_the_password(tmp_path):
    data = encode(tmp_path / "clip.mkv", PICTURES, bf="0").read_bytes()
    with serving(http(data, sent=len(data) * 3 // 4)) as (address, _):
        error = f"^http://{address}/clip breaks off"
        assert len(read(f"http://me:secret@{address}/clip", error=error)) > 20


def test_a_refusal_and_a_silent_server_are_errors(monkeypatch):
    with (
        serving(http(b"", status="404 Not Found")) as (address, _),
        pytest.raises(OSError, match=f"^cannot open http://{address}/clip: .*404"),
    ):
        VideoReader(f"http://me:secret@{address}/clip")
    monkeypatch.setattr("handrot.video.opening.TIMEOUT_SECONDS", 0.2)
    over = threading.Event()
    with (
        serving(lambda *_: not over.wait(30)) as (address, _),
        pytest.raises(OSError, match=r"no answer in 0\.2 s"),
    ):
        VideoReader(f"http://{address}/clip")
    over.set()


PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp4"])
@pytest.mark.parametrize("text", [PLAYLIST, "ffconcat version 1.0\nfile {}\n"])
def test_a_local_playlist_opens_no_connection(tmp_path, name, text):
    clip = encode(tmp_path / "clip.ts", PICTURES)
    with serving(http(clip.read_bytes())) as (address, requests):
        (tmp_path / name).write_text(text.format(f"http://{address}/clip.ts"))
        read(tmp_path / name, error="not a video")
        with pytest.raises(OSError):
            VideoReader(Path(f"http://{address}/clip.ts"))
    assert not requests


def test_a_local_playlist_of_local_files_is_read(tmp_path):
    clip = encode(tmp_path / "clip.ts", PICTURES)
    (tmp_path / "list.m3u8").write_text(PLAYLIST.format("clip.ts"))
    assert_same(read(tmp_path / "list.m3u8"), clip)
