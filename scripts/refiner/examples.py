"""The training pictures, with what the starting model wrongly finds in them marked for study."""

import json
from dataclasses import replace
from itertools import islice
from pathlib import Path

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
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--no-hands", type=Path, nargs="+", default=[], help="picture folders")
    parser.add_argument("--weights", type=float, nargs="+", help="a share for each of both")
    parser.add_argument("--mine", type=Path, nargs="+", default=[], help="datasets to search too")
    parser.add_argument("--teacher", required=True, help="a larger model, to judge false alarms")


def mined_examples(args):
    empty = [[Sample.from_boxes(path, []) for path in find_images(f)] for f in args.no_hands]
    datasets = [*map(read_dataset, args.datasets), *empty]
    everything, examples = iter(weighted_examples(datasets, args.weights)), []
    for path, samples in zip(args.datasets + args.no_hands, datasets, strict=True):
        own = list(islice(everything, len(samples)))
        if path in args.mine + args.no_hands:
            alarm, doubt = NO_HANDS_SCORES if path in args.no_hands else LABELLED_SCORES
            cache = args.output.with_suffix(f".{path.stem}.json")
            if not cache.exists():
                write_atomically(cache, json.dumps(judged_alarms(args, own, alarm)).encode())
            rows = np.reshape(json.loads(cache.read_text()), (-1, 7))
            for row in rows[rows[:, 6] > doubt]:
                index, ignored = int(row[0]), make_targets(row[None, 1:6], IGNORED)
                own[index] = replace(own[index], targets=np.vstack([own[index].targets, ignored]))
            own = with_false_alarms(own, rows[rows[:, 6] <= doubt, :6])
        examples += own
    return examples


def judged_alarms(args, examples, threshold):
    """Rows of example index, box, and the score that the teacher's refiner gives the box."""
    detector = Detector(args.model, threshold=threshold, landmarks=False, threads=1)
    rows = find_false_alarms(detector, examples, range(len(examples)))
    teacher = Detector(args.teacher, landmarks=False, threads=1).pipeline()
    with teacher.runner.running():
        for row in tqdm(rows, "judging", mininterval=30):
            rgb, box = to_rgb(examples[row[0]].image), np.float32([row[1:]])
            row.append(teacher.refiner.one_pass(rgb, box, np.zeros(1, int))().score.item())
    return rows
