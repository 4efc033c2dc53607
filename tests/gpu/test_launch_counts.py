"""The host's work for a frame, which docs/cuda.md states too. Graphs are captured beforehand."""

import pytest

import handrot
from gpu.launches import counting_launches
from gpu.test_cuda_detector import TWO_HANDS
from handrot.pipeline.cuda import lookahead

pytestmark = pytest.mark.cuda_on_host


def count(run, *arguments, **options):
    with counting_launches() as counts:
        detector = handrot.Detector(*arguments, device="cuda", **options)
        run(detector)
        counts.clear()
        assert len(run(detector)) == 2
    return tuple(counts[kind] for kind in ("replays", "kernels", "copies", "waits"))


def detect(detector):
    return detector.detect(TWO_HANDS)


@pytest.mark.parametrize(
    ("preset", "landmarks", "expected"),
    [
        ("fast", True, (5, 4, 3, 1)),
        ("balanced", True, (5, 5, 3, 1)),
        ("balanced", False, (3, 4, 3, 1)),
        ("accurate", True, (5, 6, 11, 5)),
    ],
)
def test_one_frame(preset, landmarks, expected):
    assert count(detect, preset, landmarks=landmarks) == expected


def test_a_step_whose_patches_were_not_foreseen_takes_a_read_of_its_own(monkeypatch):
    monkeypatch.setattr(lookahead, "HANDS_AHEAD", 1)
    assert count(detect, "fast") == (5 + 1, 4 + 1, 3 + 2, 1 + 1)


@pytest.mark.parametrize("frames", [2, 4])
def test_a_frame_adds_only_its_upload_to_a_batch(frames):
    def detect_many(detector):
        return list(detector.detect_many([TWO_HANDS] * frames))[-1]

    assert count(detect_many, "balanced") == (3, 5, 8 + frames, 3)
