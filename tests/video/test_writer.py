import errno

import numpy as np
import pytest

from full_disk import files_limited_to
from handrot.video import VideoReader, VideoWriter
from handrot.video._pyav import av
from video.clips import COLOURS, colours_of, grainy, quarters, read


def write(path, pictures, fps=25):
    with VideoWriter(path, fps) as writer:
        for rgb in pictures:
            writer.write(rgb)
    return path


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "avi"])
@pytest.mark.parametrize("fps", [10, 30_000 / 1001])
def test_frames_come_back_with_their_colours_and_times(tmp_path, suffix, fps):
    clip = write(tmp_path / f"clip.{suffix}", [quarters()] * 7, fps)
    frames = read(clip)
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(7) / fps, abs=1e-3)
    assert VideoReader(clip).fps == pytest.approx(fps, abs=0.01)
    np.testing.assert_allclose(colours_of(frames[-1].rgb), COLOURS, atol=4)


@pytest.mark.parametrize("size", [(64, 48), (63, 47), (1, 1)])
def test_a_browser_can_play_it_at_any_size(tmp_path, size):
    width, height = size
    rgb = quarters()[:height, :width]
    clip = write(tmp_path / "clip.mp4", [rgb] * 2)
    with av.open(str(clip)) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.profile) == ("h264", "yuv420p", "High")
        assert (codec.width, codec.height) == (width + width % 2, height + height % 2)
    assert clip.read_bytes().index(b"moov") < clip.read_bytes().index(b"mdat")
    assert np.abs(read(clip)[0].rgb[:height, :width] - rgb.astype(int)).mean() < 5


def test_each_frame_keeps_the_time_it_is_given(tmp_path):
    times = [0, 0.01, 0.5, 3, 3.04]
    with VideoWriter(tmp_path / "clip.mp4", 25) as writer:
        for seconds in times:
            writer.write(quarters(), seconds)
        writer.end_seconds = 8
    reader = VideoReader(tmp_path / "clip.mp4")
    assert [frame.seconds for frame in reader] == pytest.approx(times)
    assert reader.end_seconds == pytest.approx(8)


def test_a_frame_of_another_size_is_fitted_between_bars(tmp_path):
    rgb = read(write(tmp_path / "clip.mp4", [quarters(96, 48), quarters(96, 96)]))[1].rgb
    np.testing.assert_allclose(colours_of(rgb[:, 24:72]), COLOURS, atol=8)
    assert rgb[:, :20].max() < 10


def test_a_failed_write_is_an_error_and_leaves_the_earlier_file(tmp_path):
    pictures = grainy(40)
    clip = write(tmp_path / "clip.mp4", pictures)
    earlier = clip.read_bytes()
    for room in (0, 100, len(earlier) // 2, len(earlier) - 1):
        with pytest.raises(OSError, match=r"cannot write .*clip\.mp4"), files_limited_to(room):
            write(clip, pictures)
        assert list(tmp_path.iterdir()) == [clip]
        assert clip.read_bytes() == earlier


def test_a_failure_while_the_file_is_open_leaves_no_draft(tmp_path, monkeypatch):
    def finish(self, end_seconds):
        assert any(tmp_path.iterdir())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("handrot.video.encoding.Encoder.finish", finish)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "clip.mp4", grainy(100))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["clip.webm", "clip.txt", "clip", "clip.png", "clip.m3u8"])
def test_a_suffix_that_cannot_hold_h264_is_refused(tmp_path, name):
    with pytest.raises(OSError, match=r"\.mp4"):
        write(tmp_path / name, [quarters()])
    assert not list(tmp_path.iterdir())


def test_a_bad_frame_or_an_interruption_keeps_the_recording(tmp_path):
    with pytest.raises(KeyboardInterrupt), VideoWriter(tmp_path / "clip.mp4", 25) as writer:
        writer.write(quarters())
        with pytest.raises(ValueError, match="uint8"):
            writer.write(quarters() / 255)
        writer.write(quarters())
        raise KeyboardInterrupt
    assert len(read(tmp_path / "clip.mp4")) == 2
