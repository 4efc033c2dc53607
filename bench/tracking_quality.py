"""Measures tracking against the truth, beside detection frame by frame.

The tracker's constants were chosen with --half tuning. For MediaPipe's jitter, $HANDROT_MEDIAPIPE
names the Python of an environment that has it.
"""

import argparse
import json
import os
import subprocess
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import handrot
from handrot._opencv import cv2
from handrot.formats import read_dataset
from handrot.geometry import wrap_degrees
from handrot.images import find_images, to_rgb
from handrot.skeleton import knuckle_angle
from tracking_scenes import HAND_LENGTH, MOTIONS, SIZE, Subject, crossing, moving

RATES = (10, 30, 60)
SAME_HAND = 0.6  # the mean distance between landmarks, in hand lengths
SETTLING_FRAMES = 10
CROSSINGS = 100


def nearest(landmarks, truth):
    """The index of the hand that the true points belong to, if there is one."""
    gaps = np.linalg.norm(np.reshape(landmarks, (-1, 21, 2)) - truth, axis=2).mean(1)
    return gaps.argmin() if (gaps < SAME_HAND * HAND_LENGTH).any() else None


def errors(results, truths, angles):
    """For each frame: the errors of `angle`, `knuckle_angle` and the landmarks, or NaN."""
    rows = np.full((len(truths), 3), np.nan)
    for row, hands, truth, angle in zip(rows, results, truths, angles, strict=True):
        if (index := nearest(hands.landmarks, truth)) is not None:
            hand = hands[index]
            turns = np.array([hand.angle - angle, hand.knuckle_angle - knuckle_angle(truth)])
            gaps = np.linalg.norm(hand.landmarks - truth, axis=1) / np.ptp(truth, axis=0).max()
            row[:] = *abs(wrap_degrees(turns)), 100 * gaps.mean()
    return rows


def measure_motions(detector, subjects, _):
    """The labels have no `angle`, so its truth is the accurate preset's on the unmoved picture."""
    judge = handrot.Detector("accurate")
    starts = [judge.detect(s.rgb, boxes=s.hand.xyxy[None]).angle[0] for s in subjects]
    print("frame by frame -> tracked: angle, knuckle_angle, landmarks (% of the hand), found (%)")
    for motion in MOTIONS:
        for fps in RATES:
            parts = []
            for subject, start in zip(subjects, starts, strict=True):
                frames, truths, turns = moving(subject, motion, fps)
                both = detector.detect_many(frames), detector.track(frames, fps=fps)
                parts.append([errors(each, truths, start + np.array(turns)) for each in both])
            rows = np.concatenate(parts, 1)
            found = np.isfinite(rows[..., 0])
            figures = np.c_[rows[:, found.all(0)].mean(1), 100 * found.mean(1)]
            cells = (f"{raw:6.2f} ->{tracked:6.2f}" for raw, tracked in figures.T)
            print(f"{motion:14}{fps:3} fps ", *cells, sep="  ", flush=True)


def jitter(landmarks, truth):
    """The points' standard deviation, in percent of the hand's length."""
    found = [(each, nearest(each, truth)) for each in landmarks[SETTLING_FRAMES:]]
    points = [each[index] for each, index in found if index is not None]
    if len(points) < len(found) / 2:
        return np.nan
    return 100 * np.sqrt(np.var(points, 0).sum(1)).mean() / HAND_LENGTH


def mediapipe_landmarks(videos):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "videos.npz"), *videos)
        script = Path(__file__).parent / "peers" / "mediapipe_landmarks.py"
        lines = subprocess.check_output([os.environ["HANDROT_MEDIAPIPE"], script, path])
    return list(map(json.loads, lines.splitlines()))


def measure_jitter(detector, subjects, _):
    videos, truths, _ = zip(*(moving(each, "still", 30, 2) for each in subjects), strict=True)
    methods = {
        name: [[hands.landmarks for hands in follow(frames)] for frames in videos]
        for name, follow in (("frame by frame", detector.detect_many), ("tracked", detector.track))
    }
    if "HANDROT_MEDIAPIPE" in os.environ:
        methods["MediaPipe"] = mediapipe_landmarks(videos)
    values = np.array(
        [[jitter(v, t[0]) for v, t in zip(each, truths, strict=True)] for each in methods.values()]
    )
    values = values[:, np.isfinite(values).all(0)]
    for name, own in zip(methods, values, strict=True):
        print(f"jitter, {name}: mean {own.mean():.3f}, median {np.median(own):.3f} of {len(own)}")


def measure_cuts(detector, subjects, data):
    """Empty scenes are those in which `detect` finds nothing."""
    paths = find_images(data / "faces" / "train_non_face_scenes")
    scenes = (cv2.resize(to_rgb(path), SIZE.tolist()) for path in paths)
    empty = islice((rgb for rgb in scenes if not len(detector.detect(rgb))), len(subjects))
    ghosts = inherited = cuts = 0
    for subject, other, scene in zip(subjects, np.roll(subjects, 1), empty, strict=True):
        for fps in RATES:
            before, after = (moving(each, "slow pan", fps)[0][:5] for each in (subject, other))
            ghosts += sum(map(len, list(detector.track(before + [scene] * 8, fps=fps))[5:]))
            old, new = list(detector.track(before + after[:1], fps=fps))[-2:]
            inherited += bool(set(old.track_id) & set(new.track_id))
            cuts += 1
    print(f"{cuts} cuts: {ghosts} hands in empty scenes; ids outlived {inherited} cuts to a hand")


def measure_crossings(detector, subjects, _):
    """A crossing counts if both hands are found at both of its ends."""
    left, right = ([s for s in subjects if s.hand.side == side] for side in ("left", "right"))
    random = np.random.default_rng(0)
    for fps in RATES:
        kept = []
        for seed in range(CROSSINGS):
            pair = random.permutation([random.choice(left), random.choice(right)])
            frames, truths = crossing(*pair, fps, seed)
            results, ids = list(detector.track(frames, fps=fps)), []
            for end in (0, -1):
                indices = [nearest(results[end].landmarks, truth) for truth in truths[end]]
                ids += [results[end].track_id[index] for index in indices if index is not None]
            if len(ids) == 4:
                kept.append(ids[:2] == ids[2:])
        print(f"crossings at {fps} fps: {sum(kept)} of {len(kept)} keep their ids", flush=True)


def measure_clips(detector, _, data):
    for path in sorted((data / "videos").iterdir()):
        tracks = {}
        for hands in detector.track(path):
            for hand in hands:
                tracks.setdefault(int(hand.track_id), []).append(hand)
        spans = (
            f"{'/'.join(sorted({str(h.side) for h in own}))} {own[0].frame}-{own[-1].frame} "
            f"({len(own)})"
            for own in tracks.values()
        )
        print(f"{path.name}:", ", ".join(spans))


# Each part, and how many pictures it takes.
PARTS = {
    "motions": (measure_motions, 12),
    "jitter": (measure_jitter, 20),
    "cuts": (measure_cuts, 20),
    "crossings": (measure_crossings, 100),
    "clips": (measure_clips, 0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds keypoints/signers, faces and videos")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--half", choices=("tuning", "report"), default="report")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--most", type=int, default=100, help="pictures for each part")
    args = parser.parse_args()
    samples = read_dataset(args.data / "keypoints" / "signers")[args.half == "report" :: 2]
    samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    detector = handrot.Detector(args.model)
    for measure, count in map(PARTS.get, args.parts):
        measure(
            detector, list(map(Subject.largest_in, samples[: min(count, args.most)])), args.data
        )


if __name__ == "__main__":
    main()
