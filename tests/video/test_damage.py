"""Damage loses only its own frames and is reported, and a sound file is never called damaged."""

import struct
from itertools import pairwise

import numpy as np
import pytest

from handrot.video import VideoReader
from handrot.video._pyav import av
from video.clips import FPS, encode, grainy, overwrite, packet_places, read

COUNT = 60
PICTURES = grainy(COUNT)
INDEX_FIRST = {"movflags": "+faststart"}


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "flv", "ts"])
@pytest.mark.parametrize(
    "options",
    [
        {"sound_seconds": 9},
        {"last_lasts": 200, "bf": "0"},
        {"times": [*range(30), *range(100, 220, 4)]},
        {"times": list(range(500, 500 + COUNT))},
    ],
    ids=["longer sound", "held last frame", "uneven rate", "late start"],
)
def test_sound_files_are_read_to_their_end(tmp_path, suffix, options):
    frames = read(encode(tmp_path / f"clip.{suffix}", PICTURES, **options))
    times = np.array(options.get("times", range(COUNT)))
    assert [frame.seconds for frame in frames] == pytest.approx((times - times[0]) / FPS, abs=2e-3)


def test_a_trimmed_file_shows_only_what_was_kept(tmp_path):
    clip = encode(tmp_path / "trimmed.mp4", PICTURES, times=list(range(-25, 35)), g="250")
    assert len(read(clip)) == VideoReader(clip).frame_count == 35
    overwrite(clip, clip.read_bytes().index(b"elst") + 12, struct.pack(">I", 400))
    assert len(read(clip)) < 35


def test_a_live_recording_states_no_length(tmp_path):
    clip = encode(tmp_path / "browser.webm", PICTURES, "libvpx", muxer={"live": "1"})
    assert len(read(clip)) == COUNT


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_broadcast_may_start_between_key_frames(tmp_path, codec):
    clip = encode(tmp_path / "tv.ts", PICTURES, codec)
    data, places = clip.read_bytes(), packet_places(clip)
    clip.write_bytes(data[places[4][0] :])
    assert len(read(clip)) == COUNT - 10


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("broken", [0, 20, COUNT - 3, COUNT - 1])
def test_a_broken_frame_costs_no_other(tmp_path, suffix, broken):
    clip = encode(tmp_path / f"clip.{suffix}", PICTURES, g="1")
    whole = read(clip)
    place, size = packet_places(clip)[broken]
    if suffix == "avi" and broken == 0:
        place, size = place + size // 2, size // 2  # the first packet holds the codec's settings
    overwrite(clip, place + 4 * (suffix == "mkv"), bytes(size))
    frames = read(clip, error=rf"damaged: 1 frame is lost or spoilt, from about {broken / FPS:.1f}")
    del whole[broken]
    sound = frames if len(frames) < COUNT else frames[:broken] + frames[broken + 1 :]
    np.testing.assert_array_equal([f.rgb for f in sound], [f.rgb for f in whole])
    assert np.diff([f.seconds for f in sound]) == pytest.approx(np.diff([f.seconds for f in whole]))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize("extra_bytes", [0, 100])
def test_a_cut_file_gives_what_it_has_and_says_so(tmp_path, suffix, extra_bytes):
    muxer = INDEX_FIRST if suffix == "mp4" else None
    clip = encode(tmp_path / f"clip.{suffix}", PICTURES, muxer=muxer, bf="0")
    clip.write_bytes(clip.read_bytes()[: packet_places(clip)[40][0] + extra_bytes])
    assert len(read(clip, error="damaged: it is truncated")) in (40, 41)


def test_a_file_with_no_exact_length_that_is_cut_inside_a_frame_is_reported(tmp_path):
    clip = encode(tmp_path / "clip.flv", PICTURES, bf="0")
    clip.write_bytes(clip.read_bytes()[: packet_places(clip)[40][0] + 100])
    assert len(read(clip, error="damaged")) in (40, 41)


def test_a_part_of_an_mkv_that_is_skipped_is_reported(tmp_path):
    clip = encode(tmp_path / "clip.mkv", PICTURES, g="1", muxer={"cluster_time_limit": "200"})
    place, size = packet_places(clip)[20]
    overwrite(clip, place + size + 4, bytes(8))
    frames = read(clip, error="damaged: a part cannot be read")
    assert COUNT - 8 < len(frames) < COUNT
    assert frames[-1].seconds == pytest.approx((COUNT - 1) / FPS)


def test_frames_that_build_on_a_lost_one_are_kept(tmp_path):
    clip = encode(tmp_path / "phone.mp4", PICTURES, "libx265", g="250", bf="0")
    place, size = packet_places(clip)[20]
    overwrite(clip, place, bytes(size))
    assert len(read(clip, error="damaged")) == COUNT - 1


def test_lost_packets_of_a_broadcast_are_reported(tmp_path):
    clip = encode(tmp_path / "tv.ts", PICTURES, g="250", crf="10")
    data, places = clip.read_bytes(), packet_places(clip)
    clip.write_bytes(data[: places[20][0]] + data[places[21][0] :])
    assert len(read(clip, error="damaged")) == COUNT - 1


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_random_damage_gives_frames_in_order_or_a_plain_error(tmp_path, suffix):
    rng = np.random.default_rng(0)
    clip = encode(tmp_path / f"clip.{suffix}", PICTURES[:20])
    whole, total = clip.read_bytes(), 0
    for _ in range(40):
        clip.write_bytes(whole)
        overwrite(clip, rng.integers(len(whole)), rng.bytes(rng.integers(1, 200)))
        times = []
        try:
            times.extend(frame.seconds for frame in VideoReader(clip))
        except ValueError as error:
            assert type(error) is ValueError and clip.name in str(error)
        assert all(a < b for a, b in pairwise(times))
        total += len(times)
    assert total > 400


def test_what_is_not_a_video_is_refused_at_once(tmp_path):
    with pytest.raises(FileNotFoundError):
        VideoReader(tmp_path / "missing.mp4")
    with pytest.raises(OSError, match=tmp_path.name):
        VideoReader(tmp_path)
    for content in ("", "not a video"):
        (tmp_path / "text.mp4").write_text(content)
        with pytest.raises(ValueError, match="not a video"):
            VideoReader(tmp_path / "text.mp4")
    with av.open(str(tmp_path / "song.mp4"), "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode(None))
    with pytest.raises(ValueError, match="no picture track"):
        VideoReader(tmp_path / "song.mp4")
