"""The job runner, with a finder that reports each picture's brightness."""

import errno
import json
import os
import shutil
import sys
import threading
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from full_disk import files_limited_to
from handrot.batch import Finder, Job
from handrot.batch.result_file import ResultFile
from handrot.video import VideoReader, VideoWriter
from links import needs_links
from video.clips import encode, grainy, overwrite, packet_places
from video.servers import http, serving

NAMES = ["photos/a/1.jpg", "photos/a/1.png", "photos/b/1.jpg", "photos/b/c/É 2.JPG"]
FRAMES = 6


def brightness_finder(threads):
    return Finder(
        find=lambda rgb, _: round(rgb.mean() / 10),
        fields=lambda level: {"level": level},
        draw=lambda level, rgb: 255 - rgb,
        crops=lambda level, rgb: dict(enumerate([rgb[:8, :8]] * 2)),
    )


def run(*paths, finder=brightness_finder, **options):
    paths_options = {k: Path(v) if isinstance(v, str) else v for k, v in options.items()}
    return Job(paths, **{"output": Path("out.jsonl"), "threads": 2, **paths_options}).run(finder)


def lines(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for level, name in enumerate(NAMES):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 16), (10 * level,) * 3).save(name)
    Path("photos/notes.txt").write_text("not a picture")
    Path("photos/a/._1.jpg").write_text("a Mac's companion file")


@pytest.fixture
def clip():
    with VideoWriter("clip.mp4", fps=10) as writer:
        for level in range(FRAMES):
            writer.write(np.full((16, 32, 3), 30 * level + 2, np.uint8))
    return "clip.mp4"


def test_each_file_has_one_line_in_order():
    assert run("photos", "./photos/a/1.jpg", str(Path("photos/b").absolute())) == 0
    expected = [
        {"image": name, "width": 32, "height": 16, "level": level}
        for level, name in enumerate(NAMES)
    ]
    expected[0]["settings"] = {"--draw": False, "--crops": False}
    assert lines() == expected


@needs_links
def test_a_link_back_adds_no_line_and_a_broken_link_is_reported(capsys):
    Path("photos/b/loop").symlink_to("..")
    Path("photos/b/link.png").symlink_to("gone")
    assert run("photos") == 1
    assert [line["image"] for line in lines()] == NAMES
    assert "link.png" in capsys.readouterr().err


def test_images_are_worked_on_together():
    both = threading.Barrier(2, timeout=20)
    finder = Finder(find=lambda rgb, _: both.wait(), fields=lambda _: {}, draw=None)
    assert run("photos", finder=lambda threads: finder) == 0


def test_bad_inputs_are_reported_and_the_rest_done(capsys):
    Path("photos/a/0.jpg").write_bytes(Path(NAMES[0]).read_bytes()[:200])
    Path("photos/a/0.mp4").write_text("no video")
    Path("empty").mkdir()
    assert run("missing.jpg", "photos", "empty") == 4
    assert [line["image"] for line in lines()] == NAMES
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("0.jpg", "0.mp4", "missing.jpg", "empty"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs FIFOs")
def test_what_a_walk_cannot_read_is_reported_and_the_rest_done(monkeypatch, capsys):
    def scandir(path, real=os.scandir):  # permissions do not stop root
        if Path(path).name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    Path("photos/a/locked").mkdir()
    Path("photos/loop.jpg").symlink_to("loop.jpg")
    os.mkfifo("photos/pipe.jpg")
    os.mkfifo("photos/pipe.ts")
    assert run("photos", draw="drawn", progress=False) == 4
    assert [line["image"] for line in lines()] == NAMES
    assert [line.partition(":")[0] for line in capsys.readouterr().err.splitlines()] == [
        f"skipped photos/{name}" for name in ("a/locked", "loop.jpg", "pipe.jpg", "pipe.ts")
    ]
    assert run("photos/a/locked", "photos/loop.jpg", "photos/pipe.jpg", overwrite=True) == 3


def test_a_folder_gives_its_transport_streams_and_not_its_typescript():
    encode("photos/tv.ts", grainy(3))
    Path("photos/index.ts").write_text("export {};")
    assert run("photos") == 0
    assert [line["image"] for line in lines()] == [*NAMES, *["photos/tv.ts"] * 3]


def test_a_name_that_is_not_utf8_survives():
    name = "caf\udce9.jpg"
    try:
        shutil.copy(NAMES[0], name)
    except OSError:
        pytest.skip("this file system refuses such names")
    assert run(name, draw="drawn") == run(name, draw="drawn", resume=True) == 0
    assert [line["image"] for line in lines()] == [name]


def test_resuming_from_any_cut_gives_the_same_file(clip):
    inputs = ("photos/a", clip, "photos/b", shutil.copy(clip, "copy.mp4"))
    run(*inputs)
    whole = Path("out.jsonl").read_bytes()
    ends = [i + 1 for i, byte in enumerate(whole) if byte == ord("\n")]
    for cut in sorted({0, *(end + step for end in ends for step in (-20, -1, 0, 3))}):
        Path("out.jsonl").write_bytes(whole[:cut])
        assert run(*inputs, resume=True) == 0
        assert Path("out.jsonl").read_bytes() == whole, cut


def test_resume_knows_another_spelling_and_refuses_another_folder(monkeypatch):
    run("photos/a")
    run(str(Path("photos").absolute()), resume=True)
    assert [line["level"] for line in lines()] == [0, 1, 2, 3]
    run("photos/a", overwrite=True)
    monkeypatch.chdir("photos")
    with pytest.raises(ValueError, match="where it was started"):
        run(".", output="../out.jsonl", resume=True)


def test_resume_redraws_a_video_that_was_never_closed(clip):
    run(clip, draw="drawn")
    Path("drawn/clip.mp4").unlink()
    run(clip, draw="drawn", resume=True)
    assert len(lines()) == len(list(VideoReader("drawn/clip.mp4"))) == FRAMES


@pytest.mark.parametrize("frames_drawn", [0, 2])
def test_resume_redraws_a_video_that_was_cut_short(clip, frames_drawn):
    run(clip, draw="drawn")
    Path("drawn/clip.mp4").write_text("no index")
    with VideoWriter("drawn/clip.mp4", fps=10) as writer:
        for rgb in grainy(frames_drawn):
            writer.write(rgb)
    assert run(clip, draw="drawn", resume=True) == 0
    assert len(lines()) == len(list(VideoReader("drawn/clip.mp4"))) == FRAMES
    before = Path("drawn/clip.mp4").stat()
    assert run(clip, draw="drawn", resume=True) == 0
    assert Path("drawn/clip.mp4").stat().st_mtime_ns == before.st_mtime_ns


def with_settings(**settings):
    return lambda threads: replace(brightness_finder(threads), settings=settings)


def test_resume_names_each_setting_that_differs_and_changes_nothing():
    run("photos/a", finder=with_settings(level=1, same=(1, 2)))
    with Path("out.jsonl").open("a") as file:
        file.write('{"image": "torn')
    before = contents(".")
    with pytest.raises(ValueError, match=r": level was 1, now 2; --draw was off, now on\. "):
        run("photos", finder=with_settings(level=2, same=(1, 2)), draw="drawn", resume=True)
    assert contents(".") == before
    assert run("photos", finder=with_settings(level=1, same=(1, 2)), resume=True) == 0
    assert ["settings" in line for line in lines()] == [True, False, False, False]


def test_a_file_that_states_no_settings_resumes_and_gains_them(capsys):
    line = json.dumps({"image": NAMES[0], "width": 32, "height": 16, "level": 0}) + "\n"
    Path("out.jsonl").write_text(line)
    assert run("photos/a", finder=with_settings(level=1), resume=True) == 0
    assert Path("out.jsonl").read_text().startswith(line)
    assert "states no settings" in capsys.readouterr().err
    with pytest.raises(ValueError, match="level was 1, now 2"):
        run("photos", finder=with_settings(level=2), resume=True)


def test_a_picture_that_does_not_fit_gets_no_file_and_no_line():
    Image.fromarray(grainy(1)[0].repeat(4, 0)).save("big.jpg")
    inputs = "big.jpg", encode("big.mp4", grainy(20))
    assert run(*inputs, draw="whole", output="whole.jsonl") == 0
    with files_limited_to(3000):
        assert run(*inputs, draw="drawn", progress=False) == 2
    assert not contents("drawn")
    assert "big.jpg" not in [line["image"] for line in lines()]
    assert run(*inputs, draw="drawn", resume=True) == 0
    assert len(lines()) == 21
    assert len(list(VideoReader("drawn/big.mp4"))) == 20
    assert Path("drawn/big.jpg").read_bytes() == Path("whole/big.jpg").read_bytes()


def test_a_line_that_does_not_fit_is_left_out_whole():
    with pytest.raises(OSError, match=r"out\.jsonl"), files_limited_to(200):
        run("photos", progress=False)
    assert 0 < len(lines()) < len(NAMES)
    assert run("photos", resume=True) == 0
    assert [line["image"] for line in lines()] == NAMES


def test_a_full_disk_stops_the_run(monkeypatch):
    def write_image(path, rgb):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("handrot.batch.output_folders.write_image", write_image)
    with pytest.raises(OSError, match=r"disk is full.*--resume"):
        run("photos", crops="crops")
    assert lines() == []


@pytest.mark.parametrize("text", ["my notes", "my notes\n", '{"other": 1}\n'])
def test_resume_leaves_a_foreign_file_alone(text):
    Path("out.jsonl").write_text(text)
    with pytest.raises(ValueError, match="line 1 is not a result"):
        run("photos", resume=True)
    assert Path("out.jsonl").read_text() == text


def test_two_runs_cannot_share_a_file():
    first = ResultFile(Path("out.jsonl"), {})
    with pytest.raises(OSError, match="another run"):
        run("photos", resume=True)
    first.close()
    assert run("photos", resume=True) == 0


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_system_without_locks_writes_results(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    assert run("photos/a") == run("photos", resume=True) == 0
    assert [line["image"] for line in lines()] == NAMES


def test_a_writer_that_the_lock_does_not_reach_is_noticed():
    results = ResultFile(Path("out.jsonl"), {})
    Path("out.jsonl").write_text('{"image": "from another machine"}\n')
    with pytest.raises(OSError, match="another run"):
        results.write({"image": "ours"})
    results.close()
    assert len(lines()) == 1


def test_pictures_do_not_collide(clip):
    shutil.copy(NAMES[3], "photos/a/1")
    shutil.copy(clip, "clip.mov")
    assert run("photos/a/1", "photos", clip, "clip.mov", draw="drawn", crops="crops") == 0
    for level, name in [*enumerate(NAMES), (3, "photos/a/1-2.jpg")]:
        assert np.mean(Image.open(f"drawn/{name}")) == pytest.approx(255 - 10 * level, abs=1)
        assert np.mean(Image.open(f"crops/{name}_1.png")) == pytest.approx(10 * level, abs=1)
    assert len(contents("drawn")) == 7
    assert len(contents("crops")) == 2 * (5 + 2 * FRAMES)


@pytest.mark.parametrize(
    "options", [{}, {"output": None, "draw": "drawn"}, {"output": None, "crops": "crops"}]
)
def test_earlier_outputs_are_replaced_only_when_asked(options):
    run("photos", **options)
    before = contents(".")
    with pytest.raises(FileExistsError, match="--overwrite"):
        run("photos", **options)
    assert contents(".") == before
    assert run("photos", overwrite=True, **options) == 0
    assert contents(".") == before


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("photos", {"draw": "photos"}),
        ("photos", {"draw": "photos/b"}),
        pytest.param("photos", {"draw": "shortcut"}, marks=needs_links),
        ("photos", {"output": NAMES[0]}),
        ("photos", {"draw": NAMES[0]}),
        (NAMES[0], {"draw": "photos/a"}),
        ("picture", {"output": "picture"}),
    ],
)
def test_inputs_are_never_replaced(path, options):
    if options.get("draw") == "shortcut":
        Path("shortcut").symlink_to("photos")
    shutil.copy(NAMES[0], "picture")
    before = contents(".")
    with pytest.raises((OSError, ValueError)):
        run(path, overwrite=True, **options)
    assert contents(".") == before


def test_drawing_over_a_linked_copy_spares_the_original():
    shutil.copytree("photos", "drawn", copy_function=os.link)
    before = contents("photos")
    run("photos", draw="drawn", overwrite=True)
    assert contents("photos") == before


def test_outputs_inside_the_input_folder_are_not_inputs_next_time():
    run("photos", draw="photos/drawn")
    run("photos", crops="photos/crops", overwrite=True)
    assert [line["image"] for line in lines()] == NAMES


def test_a_detector_that_cannot_be_built_costs_no_results():
    def broken(threads):
        raise ValueError("no such model")

    run("photos")
    with pytest.raises(ValueError, match="no such model"):
        run("photos", finder=broken, overwrite=True)
    assert len(lines()) == len(NAMES)


def test_video_lines_have_frame_and_time(clip):
    run(clip)
    assert [(line["frame"], line["seconds"], line["level"]) for line in lines()] == [
        (frame, frame / 10, 3 * frame) for frame in range(FRAMES)
    ]


def test_a_drawn_video_has_the_timing_of_its_input():
    encode("uneven.mp4", grainy(5), times=[0, 1, 2, 30, 75], last_lasts=50, bf="0")
    assert run("uneven.mp4", draw="drawn") == 0
    drawn = VideoReader("drawn/uneven.mp4")
    assert [frame.seconds for frame in drawn] == pytest.approx([0, 0.04, 0.08, 1.2, 3])
    assert drawn.end_seconds == pytest.approx(5)


def test_a_damaged_video_keeps_its_lines_and_drawing_and_is_reported(capsys):
    clip = encode(Path("damaged.mp4"), grainy(9), g="1")
    place, size = packet_places(clip)[4]
    overwrite(clip, place, bytes(size))
    for _ in range(2):
        assert run(str(clip), draw="drawn", resume=True) == 1
        assert len(lines()) == len(list(VideoReader("drawn/damaged.mp4"))) == 8
        assert "incomplete: damaged.mp4 is damaged" in capsys.readouterr().err


def test_a_videos_crops_are_by_track_and_replace_those_of_an_earlier_run(clip):
    run(clip, crops="crops")
    Path("crops/clip.mp4/track_1/notes.txt").touch()
    one_track = replace(brightness_finder(1), crops=lambda _, rgb: {7: rgb})
    run(clip, crops="crops", finder=lambda threads: one_track, overwrite=True)
    assert {path.relative_to("crops/clip.mp4").as_posix() for path in contents("crops")} == {
        "track_1/notes.txt",
        *(f"track_7/00000{frame}.png" for frame in range(FRAMES)),
    }


def test_a_url_is_a_stream_whose_password_is_written_nowhere(clip, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    with serving(http(Path(clip).read_bytes())) as (address, requests):
        url = f"http://me:secret@{address}/../live?door=1"
        with pytest.raises(ValueError, match="cannot be resumed"):
            run(url, resume=True)
        assert not requests
        assert run(url, draw="drawn") == 0
    assert [line["image"] for line in lines()] == [url.replace("me:secret@", "")] * FRAMES
    (drawing,) = Path("drawn").iterdir()
    assert "secret" not in drawing.name
    assert len(list(VideoReader(drawing))) == FRAMES


def test_batches_keep_the_order_and_go_on_past_bad_files():
    def find_many(pictures):
        while batch := list(islice(pictures, 3)):
            yield from ((len(batch), round(rgb.mean() / 10)) for rgb in batch)

    for name in ("a/0.jpg", "a/1.k.jpg", "a/1.l.jpg", "z.jpg"):
        Path("photos", name).touch()
    finder = replace(brightness_finder(1), find=None, find_many=find_many)
    assert run("photos", finder=lambda threads: finder, draw="drawn") == 4
    assert [line["image"] for line in lines()] == NAMES
    assert [line["level"] for line in lines()] == [[3, 0], [3, 1], [3, 2], [1, 3]]
    for level, name in enumerate(NAMES):
        drawing = Image.open(name.replace("photos", "drawn"))
        assert np.mean(drawing) == pytest.approx(255 - 10 * level, abs=1)


def test_a_number_is_a_camera(clip, monkeypatch):
    cameras = {2: clip}
    monkeypatch.setattr(
        "handrot.batch.worker.VideoReader", lambda index: VideoReader(cameras[index])
    )
    assert run("2", draw="drawn") == 0
    assert len(lines()) == len(list(VideoReader("drawn/camera2.mp4"))) == FRAMES


def test_videos_are_worked_on_together_and_written_in_turn(clip):
    both = threading.Barrier(2, timeout=20)
    finder = Finder(find=lambda rgb, _: both.wait(), fields=lambda _: {}, draw=None)
    videos = [clip, shutil.copy(clip, "copy.mp4")]
    assert run(*videos, finder=lambda threads: finder) == 0
    expected = [(video, frame) for video in videos for frame in range(FRAMES)]
    assert [(line["image"], line["frame"]) for line in lines()] == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_give_the_same_lines_and_their_death_is_an_error(monkeypatch, capsys):
    monkeypatch.setattr("handrot.batch.schedule._IMAGES_WORTH_A_FORK", 1)
    Path("photos/bad.jpg").touch()
    dying = Finder(find=lambda rgb, _: os._exit(1), fields=None, draw=None)
    with pytest.raises(OSError, match="--resume"):
        run("photos", finder=lambda threads: dying, may_fork=True)
    assert run("photos", resume=True, may_fork=True) == 1
    assert [(line["level"], line["image"]) for line in lines()] == list(enumerate(NAMES))
    assert "bad.jpg" in capsys.readouterr().err
