"""The training pictures, with what the starting model wrongly finds in them marked for study."""

import json
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from handrot import Detector
from handrot.files import write_atomically
from handrot.formats import Sample, read_dataset
from handrot.images import find_images, to_rgb
from handrot.training.data.examples import weighted_examples
from handrot.training.data.targets import IGNORED, make_targets
from handrot.training.running.mining import find_false_alarms, with_false_alarms

# The score that makes a false alarm, and the teacher's score from which it may be a hand after all.
# The teacher too takes paws for hands, so in pictures of animals it must be almost certain.
LABELLED_SCORES, NO_HANDS_SCORES = (0.3, 0.5), (0.15, 0.985)


def add_arguments(parser):
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--no-hands", nargs="+", default=[], help="folders of pictures")
    parser.add_argument("--weights", type=float, nargs="+", help="a share for each of both")
    parser.add_argument("--mine", nargs="+", default=[], help="the datasets to search as well")
    parser.add_argument("--teacher", required=True, help="a larger model, to judge false alarms")


def mined_examples(args):
    empty = [[Sample.from_boxes(path, []) for path in find_images(f)] for f in args.no_hands]
    datasets = [*map(read_dataset, args.datasets), *empty]
    examples = weighted_examples(datasets, args.weights)
    limits = dict.fromkeys(args.mine, LABELLED_SCORES) | dict.fromkeys(
        args.no_hands, NO_HANDS_SCORES
    )
    scores = [limits.get(path, (np.nan, np.nan)) for path in args.datasets + args.no_hands]
    alarm, doubt = np.repeat(scores, [*map(len, datasets)], axis=0).T

    rows = cached(args.output.with_suffix(".mined.json"), mine, args.model, examples, alarm)
    judged = cached(args.output.with_suffix(".judged.json"), judge, args.teacher, examples, rows)
    is_doubtful = judged > doubt[rows[:, 0].astype(int)]
    for row in rows[is_doubtful]:
        example = examples[int(row[0])]
        targets = np.concatenate([example.targets, make_targets(row[None, 1:], IGNORED)])
        examples[int(row[0])] = replace(example, targets=targets)
    print(f"{len(rows)} false alarms, of which {is_doubtful.sum()} may be hands")
    return with_false_alarms(examples, rows[~is_doubtful])


def cached(path, compute, *arguments):
    if not path.exists():
        write_atomically(path, json.dumps(compute(*arguments)).encode())
    return np.array(json.loads(path.read_text()))


def mine(model, examples, thresholds):
    detector, rows = Detector(model, landmarks=False, threads=1), []
    for threshold in np.unique(thresholds[np.isfinite(thresholds)])[::-1]:
        detector.threshold = float(threshold)
        indices = np.flatnonzero(thresholds == threshold).tolist()
        rows += find_false_alarms(detector, examples, indices)
    return rows


def judge(teacher, examples, rows):
    """The score that the teacher's refiner gives each box."""
    pipeline, scores = Detector(teacher, landmarks=False, threads=1).pipeline(), []
    with pipeline.runner.running():
        for row in tqdm(rows, "judging", mininterval=30):
            rgb, box = to_rgb(examples[int(row[0])].image), np.float32(row[None, 1:])
            scores.append(pipeline.refiner.one_pass(rgb, box, np.zeros(1, int))().score.item())
    return scores
