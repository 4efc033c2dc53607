import json
import time

import numpy as np
import pytest

from handrot._opencv import cv2
from handrot.benchmark.timing import format_seconds, time_together
from handrot.cli import main
from handrot.images import write_image

QUICK = ["bench", "--seconds", "0", "--threads", "1", "--model", "fast"]


@pytest.fixture(autouse=True)
def restore_opencv_threads():
    before = cv2.getNumThreads()
    yield
    cv2.setNumThreads(before)


def test_prints_ops_stages_and_the_published_times(capsys):
    assert main(QUICK) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    ops = ("hog", "score_windows", "nms", "nms_rotated", "derotate", "upright_patches")
    stages = ("proposals", "derotation", "detection network", "the whole", "handrot accurate")
    for start in ops + stages:
        assert any(line.startswith(start) and line.endswith("s") for line in lines), start
    assert {"DPM (published) 55 s", "Deng et al. (published) 8 s"} <= set(lines)
    assert any("other hardware" in line for line in lines)


def test_json_for_a_picture_without_hands(capsys, tmp_path):
    write_image(tmp_path / "blank.png", np.zeros((60, 80, 3), np.uint8))
    assert main([*QUICK, "--json", str(tmp_path / "blank.png")]) == 0
    report = json.loads(capsys.readouterr().out)
    assert list(report["seconds_per_500x400_image"]) == ["fast", "balanced", "accurate"]
    assert min(report["ops"].values()) > 0 and report["stages"]["proposals"] > 0


def test_a_missing_picture_is_one_line(capsys):
    assert main(["bench", "absent.jpg"]) == 1
    assert "absent.jpg" in capsys.readouterr().err


def test_times_are_seconds_a_call():
    assert time_together({"nap": lambda: time.sleep(0.002)}, seconds=0)["nap"] >= 0.002
    assert [format_seconds(t) for t in (4.2e-6, 0.0009999, 55)] == ["4.2 us", "1 ms", "55 s"]
