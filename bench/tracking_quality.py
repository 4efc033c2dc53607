"""Measures how steady tracking is, beside detection frame by frame.

usage: python bench/tracking_quality.py FOLDER_OF_CLIPS [MODEL]
"""

import sys
from pathlib import Path

import numpy as np

import handrot
from handrot._opencv import cv2
from handrot.geometry import wrap_degrees
from handrot.video import VIDEO_SUFFIXES, VideoReader

LONGEST_DROPOUT = 3
JUMP_DEGREES = 45
NOISE_LEVELS = (2, 5, 10)  # standard deviation, in grey levels
SPEEDS = (0.5, 2, 6)  # degrees a frame, with a shift of as many pixels
SETTLING_FRAMES = 10
PLAIN_SCORE = 0.6


def nearest(hand, hands):
    """The one of `hands` that lies within a hand's size of `hand`, if any."""
    distances = np.linalg.norm(hands.center - hand.center, axis=1)
    if len(hands) and distances.min() < np.sqrt(hand.size.prod()):
        return hands[distances.argmin()]
    return None


def count_flaws(frames):
    """Dropouts and jumps, found from positions alone, so that both methods are judged alike."""
    dropouts = jumps = 0
    for index, hands in enumerate(frames[:-1]):
        for hand in hands:
            later = [nearest(hand, other) for other in frames[index + 1 :][: LONGEST_DROPOUT + 1]]
            if later[0] is None:
                dropouts += any(found is not None for found in later)
            elif (back := nearest(later[0], hands)) and np.array_equal(back.center, hand.center):
                jumps += abs(wrap_degrees(later[0].angle - hand.angle)) > JUMP_DEGREES
    return dropouts, int(jumps)


def angles_of(hand, results):
    found = [nearest(hand, hands) for hands in results]
    return np.array([wrap_degrees(h.angle - hand.angle) for h in found if h is not None])


def jitter(follow, rgb, hand, level):
    """The standard deviation of the angle, over a frame repeated with fresh noise."""
    random = np.random.default_rng(0)
    noises = (random.standard_normal(rgb.shape, np.float32) * level for _ in range(60))
    frames = ((rgb + noise).clip(0, 255).astype(np.uint8) for noise in noises)
    return angles_of(hand, follow(frames))[SETTLING_FRAMES:].std()


def lag(detector, rgb, hand, speed):
    """By how many frames the tracked angle and position trail the detector's, in steady motion."""
    frames, places = [], []
    for step in range(-15, 15):
        turn = cv2.getRotationMatrix2D(hand.center.tolist(), -speed * step, 1)
        turn[0, 2] += speed * step
        frames.append(cv2.warpAffine(rgb, turn, rgb.shape[1::-1], borderMode=cv2.BORDER_REPLICATE))
        places.append(handrot.Hands.from_boxes(hand.boxes + np.eye(5)[0] * speed * step, [1])[0])
    lags = []
    for place, raw, smooth in zip(
        places, detector.detect_many(frames), detector.track(frames), strict=True
    ):
        raw, smooth = nearest(place, raw), nearest(place, smooth)
        if raw is not None and smooth is not None:
            lags.append([wrap_degrees(raw.angle - smooth.angle), raw.center[0] - smooth.center[0]])
    return np.median(lags[SETTLING_FRAMES:], 0) / speed


def still_with_a_hand(detector, clip):
    """The first frame from the middle on that plainly shows a hand, and that hand."""
    found = ((rgb, detector.detect(rgb)) for rgb in clip[len(clip) // 2 :])
    return next((rgb, hands[0]) for rgb, hands in found if (hands.score > PLAIN_SCORE).any())


def main(folder, model="fast"):
    detector = handrot.Detector(model)
    paths = sorted(path for path in Path(folder).iterdir() if path.suffix in VIDEO_SUFFIXES)
    clips = [[frame.rgb for frame in VideoReader(path)] for path in paths]
    stills = [still_with_a_hand(detector, clip) for clip in clips]
    for name, follow in (("frame by frame", detector.detect_many), ("tracked", detector.track)):
        results = [list(follow(clip)) for clip in clips]
        dropouts, jumps = np.sum([count_flaws(frames) for frames in results], 0)
        found = sum(len(hands) for frames in results for hands in frames)
        print(f"{name}: {found} hands, {dropouts} dropouts, {jumps} jumps")
        for level in NOISE_LEVELS:
            values = [jitter(follow, *still, level) for still in stills]
            print(f"  jitter at noise {level}:", *(f"{value:.2f}" for value in sorted(values)))
    print("tracks a clip:", [len({int(h.track_id) for f in clip for h in f}) for clip in results])
    for speed in SPEEDS:
        angle, position = np.median([lag(detector, *still, speed) for still in stills], 0)
        print(f"lag at speed {speed}: angle {angle:.1f} frames, position {position:.1f} frames")


if __name__ == "__main__":
    main(*sys.argv[1:])
