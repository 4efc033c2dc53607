"""detect, convert and eval, with the real detector."""

import json
import lzma
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpu.devices import CUDA_DEVICES
from gpu.stand_in import cuda_detector_on_host
from handrot import Detector
from handrot.cli import main
from handrot.demo import draw_scene
from handrot.formats import read_results
from handrot.networks import SHIPPED_MODEL
from handrot.pipeline.cuda import CudaRunner
from handrot.tracking import Tracker
from handrot.video import VideoReader, VideoWriter

BOXES = [(90, 110, 70, 100, -25), (230, 120, 66, 96, 50)]
RELEASED = Path(__file__).parents[1] / "released"
FAST = ("--model", "fast", "--threads", "2")


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    rgb = draw_scene(BOXES, (320, 240))
    Image.fromarray(rgb).save("photos/scene.png")
    return rgb


def test_detect_prints_what_the_detector_finds(scene, capsys):
    assert main(["detect", "photos", "--draw", "drawn", "--crops", "crops", *FAST]) == 0
    (line,) = map(json.loads, capsys.readouterr().out.splitlines())
    hands = Detector("fast").detect(scene)
    assert len(hands) == 2
    assert (line["image"], line["width"], line["height"]) == ("photos/scene.png", 320, 240)
    for name in ("center", "size", "angle", "knuckle_angle", "score", "xyxy"):
        np.testing.assert_allclose(
            [h[name] for h in line["hands"]], getattr(hands, name), atol=0.01
        )
    np.testing.assert_array_equal(Image.open("drawn/scene.png"), hands.draw(scene))
    np.testing.assert_array_equal(Image.open("crops/scene.png_1.png"), hands.crops(scene)[1])


def test_the_exit_status_tells_of_a_bad_file(capsys):
    Path("photos/bad.jpg").touch()
    assert main(["detect", "photos", *FAST]) == 1
    output = capsys.readouterr()
    assert json.loads(output.out)["image"] == "photos/scene.png"
    assert "photos/bad.jpg" in output.err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_show_without_a_display_is_an_error(monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"):
        monkeypatch.delenv(name, raising=False)
    assert main(["detect", "photos", "--show", *FAST]) == 1
    assert "needs a display" in capsys.readouterr().err


def test_a_video_is_tracked_drawn_and_exported(scene):
    with VideoWriter("clip.mkv", fps=20) as writer:
        for step in range(5):
            writer.write(np.roll(scene, 2 * step, axis=1))
    assert main(["detect", "clip.mkv", "-o", "out.jsonl", "--draw", "drawn", *FAST]) == 0
    frames = [result.hands for result in read_results("out.jsonl")]
    assert [(h.frame, h.seconds) for h in frames] == [(i, i / 20) for i in range(5)]
    assert len({tuple(h.track_id[h.center[:, 0].argsort()]) for h in frames}) == 1
    assert len(list(VideoReader("drawn/clip.mkv.mp4"))) == 5
    assert main(["convert", "out.jsonl", "--to", "dota", "-o", "set", "--copy-images"]) == 0
    assert Image.open("set/images/clip.mkv_000004.jpg").size == (320, 240)
    assert len(Path("set/labelTxt/clip.mkv_000004.txt").read_text().splitlines()) == 2


def test_only_a_hand_that_is_seen_gets_a_crop(scene, monkeypatch):
    def update(self, image, seconds, real=Tracker.update):
        hands = real(self, image, seconds)
        return replace(hands, seen=hands.track_id > hands.frame)

    monkeypatch.setattr(Tracker, "update", update)
    with VideoWriter("clip.mp4", fps=30) as writer:
        for _ in range(3):
            writer.write(scene)
    words = ["detect", "clip.mp4", "-o", "out.jsonl", "--crops", "crops", "--no-landmarks"]
    assert main([*words, *FAST]) == 0
    assert [len(result.hands) for result in read_results("out.jsonl")] == [2, 2, 2]
    assert set(Path("crops").rglob("*.png")) == {
        Path(f"crops/clip.mp4/track_{track}/00000{frame}.png")
        for track, frame in [(1, 0), (2, 0), (2, 1)]
    }


@pytest.mark.parametrize("smoothing", [0, 3])
def test_smoothing_is_that_of_the_tracker(scene, smoothing):
    with VideoWriter("clip.mp4", fps=30) as writer:
        for step in range(5):
            writer.write(np.roll(scene, 3 * (step % 2), axis=1))
    words = ["detect", "clip.mp4", "-o", "out.jsonl", "--no-landmarks", *FAST, "--smoothing"]
    assert main([*words, "-1"]) == 1
    assert main([*words, str(smoothing)]) == 0
    tracker = Tracker(Detector("fast", landmarks=False), smoothing)
    for frame, result in zip(VideoReader("clip.mp4"), read_results("out.jsonl"), strict=True):
        expected = tracker.update(frame.rgb, frame.seconds)
        np.testing.assert_allclose(result.hands.center, expected.center, atol=0.01)


@pytest.mark.parametrize(
    ("command", "other", "difference"),
    [
        (["detect"], ["--model", "balanced"], "--model was fast"),
        (["detect"], ["--no-landmarks"], "--landmarks was sha256"),
        (["detect", "--crops", "crops"], ["--crop-size", "64"], "--crop-size was 224, now 64"),
        (["detect"], ["--smoothing", "0"], "--smoothing was 1.0, now 0.0"),
        (["label"], ["--sure", "0.99"], "--sure was"),
    ],
)
def test_resume_refuses_other_options(command, other, difference, capsys):
    command = [*command, "photos", "-o", "out.jsonl", "--resume", *FAST]
    assert main(command) == main([*command, "--threads", "1"]) == 0
    assert main([*command, *other]) == 1
    assert difference in capsys.readouterr().err
    assert len(list(read_results("out.jsonl"))) == 1


def test_resume_knows_a_model_by_its_content(capsys):
    command = ["detect", "photos", "-o", "out.jsonl", "--resume", "--no-landmarks", "--model"]
    shutil.copy(SHIPPED_MODEL, "mine")
    assert main([*command, "balanced"]) == main([*command, "mine"]) == 0
    Path("mine").write_bytes(
        lzma.decompress((RELEASED / "hand-model-1.safetensors.xz").read_bytes())
    )
    assert main([*command, "mine"]) == 1
    assert "--model was balanced (sha256:" in capsys.readouterr().err


def test_hog_detect_refuses_other_options_and_another_commands_file(capsys):
    output = ["photos", "-o", "out.jsonl", "--resume"]
    command = ["hog", "detect", str(RELEASED / "hog-model-1.safetensors"), *output]
    assert main(command) == main(command) == 0
    assert main([*command, "--dense"]) == main(["detect", *output]) == 1
    errors = capsys.readouterr().err
    assert "--dense was off, now on" in errors
    assert "command was hog detect, now detect." in errors


def test_a_released_results_file_resumes():
    shutil.copy(RELEASED / "scene.png", "scene.png")
    earlier = (RELEASED / "results.jsonl").read_text()
    Path("out.jsonl").write_text(earlier)
    assert main(["detect", "scene.png", "photos", "-o", "out.jsonl", "--resume", *FAST]) == 0
    added = Path("out.jsonl").read_text().removeprefix(earlier)
    assert json.loads(added)["image"] == "photos/scene.png"


@pytest.mark.parametrize("cuda", CUDA_DEVICES)
def test_a_gpu_takes_the_images_in_batches(cuda, monkeypatch):
    def propose(self, batch, real=CudaRunner.propose):
        batch_sizes.append(len(batch.images))
        return real(self, batch)

    batch_sizes, names = [], ["a.png", "c.png", "d.png"]
    monkeypatch.setattr(CudaRunner, "propose", propose)
    for x, name in zip((50, 80, 110), names, strict=True):
        Image.fromarray(draw_scene([(x, 60, 40, 58, 20)], (160, 120))).save(name)
    Path("b.png").touch()
    options = ["-o", "out.jsonl", "--device", "cuda", "--no-landmarks", *FAST]
    with cuda_detector_on_host() if cuda == "host" else nullcontext():
        assert main(["detect", *sorted([*names, "b.png"]), *options]) == 1
    results = list(read_results("out.jsonl"))
    assert batch_sizes == [3]
    assert [result.image for result in results] == names
    assert [r.hands.center[0, 0] for r in results] == pytest.approx([50, 80, 110], abs=6)


def test_a_killed_run_resumes():
    names = [f"photos/{number:03d}.png" for number in range(220)]
    for name in names:
        shutil.copy("photos/scene.png", name)
    command, output = ["detect", *names, "-o", "out.jsonl", "--resume", *FAST], Path("out.jsonl")
    program = [sys.executable, "-m", "handrot", *command]
    with subprocess.Popen(program, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not (output.exists() and output.stat().st_size):
            time.sleep(0.002)
        process.kill()
        process.communicate(timeout=60)  # the pipe stays open while any worker lives
    assert output.stat().st_size
    assert main(command) == 0
    assert [result.image for result in read_results(output)] == names


def test_eval_gives_the_same_figures_live_and_from_a_file(capsys):
    rows = [f"scene.png,{','.join(map(str, box))}" for box in [*BOXES, (20, 220, 30, 30, 0)]]
    Path("photos/labels.csv").write_text("\n".join(["image,cx,cy,w,h,angle", *rows]))
    assert main(["detect", "photos", "--threshold", "0", "-o", "out.jsonl", *FAST]) == 0
    assert main(["eval", "photos", "--json", "--plot", "plots/pr.png", *FAST]) == 0
    assert main(["eval", "photos", "--json", "--results", "out.jsonl"]) == 0
    live, saved = map(json.loads, capsys.readouterr().out.splitlines())
    assert live == saved
    assert (live["hands"], live["ap"], live["ap_big_11pt"], live["within_30"]) == (
        3,
        66.7,
        100,
        100,
    )
    assert Image.open("plots/pr.png").format == "PNG"
    assert main(["eval", "photos", "--plot", "photos/scene.png"]) == 1


def test_convert_never_replaces_its_input():
    main(["detect", "photos", "-o", "out.jsonl", *FAST])
    assert main(["convert", "out.jsonl", "--to", "csv", "-o", "./out.jsonl", "--overwrite"]) == 1
    assert len(next(read_results("out.jsonl")).hands) == 2
