import gc
import tracemalloc
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest

from handrot import Detector, Hands
from handrot.demo import draw_hand, draw_scene
from handrot.formats.results import hands_fields
from handrot.geometry import direction_of, rotate, wrap_degrees
from handrot.tracking import Tracker
from handrot.tracking.assignment import assign
from handrot.tracking.carry import carry_boxes
from handrot.tracking.cuts import View
from handrot.tracking.track import Track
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


def angle_errors(results, degrees):
    return abs(wrap_degrees(np.array([hands.angle[0] for hands in results]) - degrees))


@pytest.mark.parametrize(
    "degrees",
    [np.arange(140, 224, 4), np.r_[[0] * 6, 50, 100, [150] * 12]],
    ids=["through the seam", "a sudden turn"],
)
def test_a_turning_hand_is_as_accurate_as_frame_by_frame(fast_detector, degrees):
    frames = [frame((160, 120, each)) for each in degrees]
    results = list(fast_detector.track(frames))
    detected = angle_errors(fast_detector.detect_many(frames), degrees)
    assert angle_errors(results, degrees).mean() < detected.mean() + 1
    assert {int(hand.track_id) for hands in results for hand in hands} == {1}


def test_hands_that_part_after_meeting_are_told_apart_by_their_sides(fast_detector):
    one = fast_detector.detect(frame((160, 120, 0)))

    def hand(x, side):
        shift = np.float32([x - 160, 0])
        moved = replace(one, center=one.center + shift, landmarks=one.landmarks + shift)
        return replace(moved, side=[side], side_score=[0.9])

    left, right = (
        Track(1, hand(x, side)[0], 1, View(frame()), 0)
        for x, side in ((155, "left"), (165, "right"))
    )
    parted = Hands.concatenate([hand(130, "right"), hand(190, "left")])
    assert assign([left, right], parted, 0.2) == {left: 1, right: 0}


def test_a_misread_side_does_not_change_a_tracks_side():
    def hand(side):
        return Hands.from_boxes([50, 50, 30, 40, 0], [1], side=[side], side_score=[0.99])[0]

    track, signs = Track(1, hand("left"), 1, view := View(frame()), 0), []
    for index, side in enumerate(["left"] * 9 + ["right"] * 3 + ["left"] * 3 + ["right"] * 90):
        track.observe(hand(side), 1, view, (index + 1) / 30, 0, 1)
        signs.append(np.sign(track.steady_side_logit))
    assert signs[:15] == [-1] * 15 and signs[-1] == 1


def test_a_still_hand_is_steady_under_noise(fast_detector):
    frames = list(noisy(frame((160, 120, 30)), 40))
    results = list(fast_detector.track(frames))
    assert np.std([hands.angle[0] for hands in results[10:]]) < 0.3
    tracked, detected = (
        np.std([hands.landmarks[0] for hands in each], 0).mean()
        for each in (results[10:], fast_detector.detect_many(frames))
    )
    assert tracked < detected / 5


def test_no_smoothing_gives_each_frames_own_hands(fast_detector):
    frames = list(noisy(frame((160, 120, 30)), 5))
    for rgb, hands in fast_detector.track(frames, smoothing=0, return_frames=True):
        expected = fast_detector.detect(rgb)
        np.testing.assert_array_equal(hands.boxes, expected.boxes)
        np.testing.assert_array_equal(hands.landmarks, expected.landmarks)
        assert hands.seen.tolist() == [True] and hands.image_size == SIZE


@pytest.mark.parametrize("fps", [10, 60])
def test_a_wrong_first_sighting_is_outvoted_although_nothing_moves(fps):
    right, wrong = (Hands.from_boxes([50, 50, 30, 40, degrees], [1])[0] for degrees in (0, 150))
    view = View(frame())
    track = Track(1, wrong, 1, view, 0)
    for index in range(1, 3 * fps):
        track.observe(wrong if index < fps else right, 1, view, index / fps, 0, 1)
        assert track.values(index / fps)["angle"] in (0, 150)
    assert track.values(index / fps)["angle"] == 0


@pytest.mark.parametrize("option", [{"smoothing": -1}, {"smoothing": np.nan}, {"fps": 0}])
def test_bad_options_are_refused_at_once(fast_detector, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fast_detector.track([], **option)


def test_times_that_repeat_or_go_back_do_no_harm(fast_detector):
    tracker, rgb = Tracker(fast_detector), frame((160, 120, 0))
    for seconds in (5, 5, 0, None, 1000):
        hands = tracker.update(rgb, seconds)
        assert hands.track_id.tolist() == [1] and np.isfinite(hands.landmarks).all()


def test_tracking_without_landmarks():
    frames = [frame((100 + 8 * n, 120, 0)) for n in range(5)] + [frame()]
    *results, empty = Detector("fast", landmarks=False).track(frames)
    assert [hands.track_id.tolist() for hands in results] == [[1]] * 5
    assert empty.landmarks is None and empty.side is None and empty.seen.shape == (0,)


def test_a_slow_turn_is_not_taken_for_stillness(fast_detector):
    frames = [next(noisy(frame((160, 120, 0.5 * n)), 1)) for n in range(40)]
    angles = [hands.angle[0] for hands in fast_detector.track(frames)]
    assert angles[-1] - angles[0] == pytest.approx(19.5, abs=5)


def test_a_hand_that_leaves_is_not_reported_but_is_remembered(fast_detector):
    hand, none = frame((160, 120, 0)), frame()
    frames = [hand] * 3 + [none] * 6 + [hand] + [none] * 20 + [hand]
    ids = [hands.track_id.tolist() for hands in fast_detector.track(frames, fps=10)]
    assert ids == [[1]] * 3 + [[]] * 6 + [[1]] + [[]] * 20 + [[2]]


def test_a_hand_that_is_there_but_not_found_is_held_briefly():
    detector, rgb = Detector("fast"), frame((160, 120, 0))
    tracker = Tracker(detector)
    seen = [tracker.update(rgb) for _ in range(3)]
    detector.threshold = 1
    held = [tracker.update(rgb) for _ in range(5)]
    assert [hands.seen.tolist() for hands in seen + held] == [[True]] * 3 + [[False]] * 3 + [[]] * 2
    np.testing.assert_allclose(held[0].landmarks, seen[-1].landmarks, atol=1)
    assert [hands_fields(h)["hands"][0]["seen"] for h in (seen[0], held[0])] == [True, False]


def test_no_track_outlives_a_cut(fast_detector):
    room = draw_scene([], SIZE, seed=3) // 2
    other = room.copy()
    draw_hand(other, (40, 60, 56, 80, 0))
    for after, expected in ((room, []), (other, [2])):
        results = list(fast_detector.track([frame((110, 120, 0))] * 4 + [after] * 2))
        assert [hands.track_id.tolist() for hands in results[4:]] == [expected] * 2


def test_a_second_hand_is_found_within_three_frames(fast_detector):
    frames = [frame((80, 120, 0))] * 4 + [frame((80, 120, 0), (240, 120, 0))] * 3
    assert sorted(list(fast_detector.track(frames))[-1].track_id) == [1, 2]


def test_between_scans_landmarks_alone_carry_the_box(monkeypatch):
    detector, refined = Detector("fast"), []
    frames = [frame((100 + 4 * n, 120, 4 * n)) for n in range(9)]
    detected = list(detector.detect_many(frames))
    refiner, tracker = detector.pipeline().refiner, Tracker(detector)
    network = refiner.network
    monkeypatch.setattr(refiner, "network", lambda pixels: refined.append(index) or network(pixels))
    for index, expected in enumerate(detected):
        hands = tracker.update(frames[index])
        np.testing.assert_allclose(hands.boxes, expected.boxes, atol=6)
    assert refined == [0, 3, 6]


def test_a_hand_that_vanishes_between_scans_is_not_followed(fast_detector):
    results = fast_detector.track([frame((160, 120, 0))] * 4 + [frame()] * 2)
    assert list(map(len, results)) == [1] * 4 + [0] * 2


@pytest.mark.parametrize("seed", range(5))
def test_a_box_is_carried_by_the_shift_turn_and_zoom_of_its_landmarks(seed):
    random = np.random.default_rng(seed)
    before, shift = random.uniform(0, 80, (1, 21, 2)), random.uniform(-50, 50, 2)
    degrees, zoom = random.uniform(-180, 180, 1), random.uniform(0.5, 2)

    def moved(points):
        return zoom * rotate(points, direction_of(degrees)) + shift

    box = np.array([[40, 30, 50, 70, 170.0]])
    carried, bending = carry_boxes(box, before, moved(before))
    expected = np.c_[moved(box[:, :2]), zoom * box[:, 2:4], wrap_degrees(170 + degrees)]
    np.testing.assert_allclose(carried, expected, atol=1e-2)
    assert bending < 1e-4 and carry_boxes(box, before, before[:, ::-1])[1] > 0.2


def test_a_bad_frame_leaves_the_tracker_working(fast_detector):
    tracker, rgb = Tracker(fast_detector), frame((160, 120, 0))
    tracker.update(rgb)
    with pytest.raises(ValueError, match="empty"):
        tracker.update(rgb[:0])
    hands = tracker.update(rgb[..., ::-1], color="bgr")
    assert (hands.frame, hands.track_id.tolist()) == (1, [1])


def test_memory_stays_flat_as_hands_come_and_go(fast_detector):
    hand, none = frame((160, 120, 0))[::2, ::2], frame()[::2, ::2]
    results = fast_detector.track((hand if n % 20 < 2 else none for n in count()), fps=5)
    tracemalloc.start()
    try:
        sizes = []
        for _ in range(2):
            assert sum(map(len, islice(results, 200))) >= 20
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


def test_a_video_file_gives_frame_numbers_and_times(fast_detector, tmp_path):
    clip = write_clip(tmp_path / "clip é.mp4", [frame((100 + 5 * n, 120, 0)) for n in range(5)])
    frames, results = zip(*fast_detector.track(clip, return_frames=True), strict=True)
    assert np.abs(frames[0] - frame((100, 120, 0)).astype(int)).mean() < 5
    assert [hands.seconds for hands in results] == pytest.approx(np.arange(5) / 25)
    assert [hands.track_id.tolist() for hands in results] == [[1]] * 5
