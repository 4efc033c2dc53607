"""Train a teacher on MediaPipe's labels and on rendered hands, and label the real hands with it.

Writes WORK/teacher.safetensors, unless it is there, and WORK/photos.jsonl and closeups.jsonl.
"""

import argparse
import json
import multiprocessing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from dino_teacher import DinoNet, DinoTeacher, LayerwiseOptimiser
from safetensors.torch import load_file, save_file
from tqdm import tqdm

from handrot import Detector
from handrot.evaluation import evaluate
from handrot.formats import Result, Sample, read_dataset
from handrot.images import to_rgb
from handrot.networks.layers import GREY_BYTE
from handrot.training import Recipe
from handrot.training.data.batches import loader
from handrot.training.data.hand_crops import cut_hands, point_weights
from handrot.training.labelling import hands_of
from handrot.training.mediapipe_teacher import MediaPipeTeacher
from handrot.training.ranks import join_ranks
from handrot.training.running.learner import LandmarkLearner
from handrot.training.running.run import default_workers
from handrot.training.view_teacher import Labels

REAL_SETS = {name: f"{name}/*/boxes.jsonl" for name in ("photos", "closeups")}
OTHER_SETS = ("rendered/*/labels.jsonl", "not-hands/*/boxes.jsonl")
SHARES = (39, 30, 28, 3)
PICTURES_AT_ONCE = 128
REPORTS = 20


def padded(samples):
    pictures = [to_rgb(sample.image) for sample in samples]
    shape = np.max([rgb.shape for rgb in pictures], 0)
    images = np.full((len(pictures), *shape), GREY_BYTE, np.uint8)
    for image, rgb in zip(images, pictures, strict=True):
        image[: rgb.shape[0], : rgb.shape[1]] = rgb
    return torch.from_numpy(images)


def labelled(samples, teacher, ranks):
    """A person's side is kept. Where the teacher sees the other, its points do not count."""
    batches = loader(samples, padded, default_workers(ranks), batch_size=PICTURES_AT_ONCE)
    results = []
    for images in tqdm(batches, "labelling", mininterval=10):
        own = samples[len(results) : len(results) + len(images)]
        boxes, axes, known = (
            np.concatenate([getattr(sample, name) for sample in own])
            for name in ("boxes", "knuckle_angle", "right")
        )
        boxes[:, 4] = np.where(np.isnan(axes), boxes[:, 4], axes)
        counts = [len(sample.boxes) for sample in own]
        owners = np.arange(len(own)).repeat(counts)
        labels = teacher.label(images.permute(0, 3, 1, 2), boxes, owners)
        labels.landmark_scores[abs(labels.right - known) > 0.5] = 0
        labels.right[:] = np.where(np.isnan(known), labels.right.clip(1e-3, 1 - 1e-3), known)
        columns = (np.split(column, np.cumsum(counts)[:-1]) for column in labels)
        for sample, *parts in zip(own, *columns, strict=True):
            results.append(replace(sample, **Labels(*parts)._asdict()))
    return results


class Validation:
    """Scores a teacher on the hands that the detector finds."""

    def __init__(self, path):
        self.name, self.truth = path.name, read_dataset(path)
        found = Detector(landmarks=False).detect_many(sample.image for sample in self.truth)
        self.found = [
            replace(Sample.from_boxes(sample.image, hands.boxes), knuckle_angle=hands.knuckle_angle)
            for sample, hands in zip(self.truth, found, strict=True)
        ]

    def report(self, teacher, ranks):
        found = map(hands_of, labelled(self.found, teacher, ranks))
        figures = evaluate(self.truth, found).figures()
        tqdm.write(f"{type(teacher).__name__} on {self.name}: {json.dumps(figures)}")


def trained(network, datasets, args, ranks):
    recipe = replace(
        Recipe.for_landmarks("large"),
        steps=args.steps,
        minutes=args.minutes,
        batch_size=args.batch_size,
        learning_rate=1.5e-4,
        head_learning_rate=1e-3,
        optimiser="adamw",
        compile=args.compile,
    )
    crops = cut_hands(datasets, SHARES, ranks.device, default_workers(ranks), False)
    learner, recent, reports = LandmarkLearner(network, recipe, ranks), [], 0
    learner.optimiser = LayerwiseOptimiser([learner.model], recipe)
    for losses in learner.learn(crops, recipe.steps):
        recent.append(torch.stack(list(losses.values())))
        if learner.step * REPORTS // recipe.steps > reports:
            means = torch.stack(recent).mean(0).cpu().numpy().round(3)
            print(f"step {learner.step}, {len(recent)} taken: {', '.join(losses)} {means}")
            recent, reports = [], learner.step * REPORTS // recipe.steps
    learner.check_finite()
    return learner.average


def result_line(pair):
    """The depth is MediaPipe's as far as it is sure of the hand, since it defines the measure."""
    first, second = pair
    share = point_weights(first.landmark_scores).mean(1)[:, None, None]
    world = share * first.world_landmarks + (1 - share) * second.world_landmarks
    hands = hands_of(replace(second, world_landmarks=world))
    return json.dumps(Result(second.image.absolute(), 0, 0, hands).to_record()) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("hands", type=Path, help="the sets that prepare.sh makes")
    add("mediapipe", type=Path, help="hand_landmark_full.tflite")
    add("work", type=Path)
    add("--validation", type=Path, nargs="+", default=[], help="datasets to report on")
    add("--dino", type=Path, help="DINOv2's weights, which are otherwise downloaded")
    add("--steps", type=int, default=12_000)
    add("--minutes", type=float)
    add("--batch-size", type=int, default=192)
    add("--compile", action="store_true")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    files = [sorted(args.hands.glob(pattern)) for pattern in (*REAL_SETS.values(), *OTHER_SETS)]
    # Forked before any thread pool or CUDA starts.
    with multiprocessing.get_context("fork").Pool() as pool, join_ranks(None) as ranks:
        reads = [pool.map_async(read_dataset, paths, 1) for paths in files]
        sets = (list(chain(*read.get())) for read in reads)
        checks = [Validation(path) for path in args.validation]
        real = [next(sets) for _ in REAL_SETS]
        mediapipe = MediaPipeTeacher(args.mediapipe, str(ranks.device))
        first = [labelled(samples, mediapipe, ranks) for samples in real]

        torch.manual_seed(0)
        network, saved = DinoNet(args.dino), args.work / "teacher.safetensors"
        if not saved.exists():
            weights = trained(network, [*first, *sets], args, ranks).state_dict()
            save_file({name: value.contiguous() for name, value in weights.items()}, saved)
        network.load_state_dict(load_file(saved))
        teacher = DinoTeacher(network.to(ranks.device).eval())
        for check in checks:
            check.report(teacher, ranks)
        for name, samples, earlier in zip(REAL_SETS, real, first, strict=True):
            pairs = zip(earlier, labelled(samples, teacher, ranks), strict=True)
            (args.work / f"{name}.jsonl").write_text("".join(pool.map(result_line, pairs)))
        for check in checks:
            check.report(mediapipe, ranks)


if __name__ == "__main__":
    main()
