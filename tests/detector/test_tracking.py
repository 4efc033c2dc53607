import gc
import tracemalloc
from itertools import count, islice

import numpy as np
import pytest

from handrot.demo import draw_scene
from handrot.geometry import wrap_degrees
from handrot.tracking import Tracker
from handrot.video import VideoWriter

SIZE = (320, 240)


def frame(*boxes):
    return draw_scene([(x, y, 56, 80, degrees) for x, y, degrees in boxes], SIZE)


def noisy(rgb, frames, level=5):
    random = np.random.default_rng(0)
    for _ in range(frames):
        yield (rgb + random.normal(0, level, rgb.shape)).clip(0, 255).astype(np.uint8)


def write_clip(path, frames):
    with VideoWriter(path, 25) as writer:
        for rgb in frames:
            writer.write(rgb)
    return path


def test_passing_hands_keep_their_ids(fast_detector):
    frames = [frame((50 + 9 * n, 65, 180), (270 - 9 * n, 175, 0)) for n in range(24)]
    results = list(fast_detector.track(frames))
    assert [hands.frame for hands in results] == list(range(24))
    top_first = {tuple(hands.track_id[hands.center[:, 1].argsort()]) for hands in results}
    assert top_first in ({(1, 2)}, {(2, 1)})


def test_turning_through_the_seam_lags_under_two_frames(fast_detector):
    frames = [frame((160, 120, degrees)) for degrees in range(140, 224, 4)]
    tracked = np.array([hands.angle[0] for hands in fast_detector.track(frames)])
    detected = np.array([hands.angle[0] for hands in fast_detector.detect_many(frames)])
    assert np.abs(wrap_degrees(np.diff(tracked))).max() < 12
    assert abs(wrap_degrees(detected - tracked).mean()) < 2 * 4


def test_a_still_hand_is_steady_under_noise(fast_detector):
    angles = [hands.angle[0] for hands in fast_detector.track(noisy(frame((160, 120, 30)), 40))]
    assert np.std(angles) < 0.3


def test_a_slow_turn_is_not_taken_for_stillness(fast_detector):
    frames = [next(noisy(frame((160, 120, 0.5 * n)), 1)) for n in range(40)]
    angles = [hands.angle[0] for hands in fast_detector.track(frames)]
    assert angles[-1] - angles[0] == pytest.approx(19.5, abs=5)


def test_a_lost_hand_is_held_briefly_and_remembered_longer(fast_detector):
    hand, none = frame((160, 120, 0)), frame()
    frames = [hand] * 3 + [none] * 6 + [hand] + [none] * 20 + [hand]
    ids = [hands.track_id.tolist() for hands in fast_detector.track(frames)]
    assert ids == [[1]] * 6 + [[]] * 3 + [[1]] * 4 + [[]] * 17 + [[2]]


def test_a_second_hand_is_found_within_three_frames(fast_detector):
    frames = [frame((80, 120, 0))] * 4 + [frame((80, 120, 0), (240, 120, 0))] * 3
    assert sorted(list(fast_detector.track(frames))[-1].track_id) == [1, 2]


def test_a_bad_frame_leaves_the_tracker_working(fast_detector):
    tracker, rgb = Tracker(fast_detector), frame((160, 120, 0))
    tracker.update(rgb)
    with pytest.raises(ValueError, match="empty"):
        tracker.update(rgb[:0])
    hands = tracker.update(rgb[..., ::-1], color="bgr")
    assert (hands.frame, hands.track_id.tolist()) == (1, [1])


def test_memory_stays_flat_as_hands_come_and_go(fast_detector):
    hand, none = frame((160, 120, 0))[::2, ::2], frame()[::2, ::2]
    results = fast_detector.track(hand if n % 20 < 2 else none for n in count())
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            assert sum(map(len, islice(results, 200))) > 20
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


def test_a_video_file_gives_frame_numbers_and_times(fast_detector, tmp_path):
    clip = write_clip(tmp_path / "clip é.mp4", [frame((100 + 5 * n, 120, 0)) for n in range(5)])
    results = list(fast_detector.track(clip))
    assert [hands.seconds for hands in results] == pytest.approx(np.arange(5) / 25)
    assert [hands.track_id.tolist() for hands in results] == [[1]] * 5
