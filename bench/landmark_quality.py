"""Measures what `handrot eval` does not: scores, the mask, depth, and sides by skin tone."""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from handrot.cli.options import add_detector_options, build_detector
from handrot.evaluation.landmarks import PCK_LIMITS, has_landmarks, match_landmarks
from handrot.formats import read_dataset
from handrot.images import to_rgb

SURE_SCORE = 0.8


def matched(detector, dataset):
    """For each labelled hand that is found: the sample, its index, the hand and its errors."""
    samples = read_dataset(dataset)
    for sample, hands in zip(samples, detector.detect_many(s.image for s in samples), strict=True):
        labelled = np.flatnonzero(has_landmarks(sample))
        for index, errors, found in zip(labelled, *match_landmarks(sample, hands), strict=True):
            if found >= 0:
                yield sample, index, hands[found], errors


def scores_and_mask(detector, dataset):
    scores, hits, covered = [], [], []
    for sample, index, hand, errors in matched(detector, dataset):
        scores.append(hand.landmark_scores)
        hits.append(errors < PCK_LIMITS[0])
        mask, points = hand.mask(to_rgb(sample.image)), sample.landmarks[index]
        x, y = points[((points >= 0) & (points < mask.shape[::-1])).all(1)].astype(int).T
        covered.append(mask[y, x])
    is_sure, hits = np.array(scores) >= SURE_SCORE, np.array(hits)
    print(
        f"{dataset}: {is_sure.mean():.1%} of points score {SURE_SCORE} or more, and "
        f"{hits[is_sure].mean():.1%} of those are right; "
        f"the mask holds {np.concatenate(covered).mean():.1%}"
    )


def gap_after_similarity_fit(ours, theirs):
    ours, theirs = (points - points.mean(0) for points in (ours.astype(float), theirs))
    turned = Rotation.align_vectors(theirs, ours)[0].apply(ours)
    scale = (turned * theirs).sum() / (turned * turned).sum()
    return np.linalg.norm(scale * turned - theirs, axis=1).mean()


def depth(detector, dataset):
    gaps = [
        1000 * gap_after_similarity_fit(hand.world_landmarks, sample.world_landmarks[index])
        for sample, index, hand, _ in matched(detector, dataset)
    ]
    print(f"world landmarks of {len(gaps)} hands: {np.mean(gaps):.1f} mm from the labels")


def sides(detector, folder):
    for dataset in sorted(folder.glob("*/labels.jsonl")):
        pairs = [(s.right[n], hand.right) for s, n, hand, _ in matched(detector, dataset)]
        correct = sum(abs(ours - true) < 0.5 for true, ours in pairs)
        print(f"{dataset.parent.name}: {len(pairs)} found, {correct} with the right side")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keypoints", type=Path, nargs="*", default=[], help="labelled datasets")
    parser.add_argument("--world", type=Path, help="a dataset with world landmarks")
    parser.add_argument("--flat", type=Path, help="the output of render_hands.py --flat")
    add_detector_options(parser)
    args = parser.parse_args()
    detector = build_detector(args)
    for dataset in args.keypoints:
        scores_and_mask(detector, dataset)
    if args.world:
        depth(detector, args.world)
    if args.flat:
        sides(detector, args.flat)


if __name__ == "__main__":
    main()
