"""Fits the SVM proposers to labelled hands."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from tqdm import tqdm

from handrot import geometry
from handrot._opencv import cv2
from handrot.formats import Sample
from handrot.images import to_rgb
from handrot.networks import ModelFile
from handrot.networks.cpu_engine import cpu_engine
from handrot.pipeline.svm import CLUSTERS, SHIPPED_HOG_SVM, SvmBank, SvmProposer
from handrot.pipeline.svm_features import ConvPyramid, FeatureMap, FeaturePyramid, HogPyramid
from handrot.sliding.mining import HardestWindows
from handrot.sliding.pyramid import cut_windows
from handrot.sliding.svm import LinearSvm
from handrot.threads import usable_threads

COVERED_IOU = 0.5
POSITIVE_IOU = 0.68
NEGATIVE_IOU = 0.35
VALIDATION_IMAGES = 100

_VIEWS_OF_AN_IMAGE = 2
_NEGATIVES_A_MAP = 8
_HELD_OUT_SHARE = 0.2
_NEARLY_AS_HIGH = 0.5
# New pictures hold harder hands than the hardest of a few hundred.
_THRESHOLD_SLACK = 2.0


class SvmRecipe(NamedTuple):
    """Negatives are random. Hard ones are partly unlabelled hands, and cost the SVMs recall."""

    images: int
    positives: int
    negatives: int
    relative_cost: float
    """The SVM's cost, times the features' mean squared distance from their mean."""


CONV_RECIPE = SvmRecipe(images=450, positives=4000, negatives=9000, relative_cost=0.3)
HOG_RECIPE = SvmRecipe(images=1200, positives=6000, negatives=9000, relative_cost=0.5)


class _Labelled(NamedTuple):
    rgb: np.ndarray
    xyxy: np.ndarray
    doubtful: np.ndarray


def refit_conv_svm(
    file: ModelFile,
    training: Sequence[Sample],
    validation: Sequence[Sample] | None = None,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Fit `conv-svm` to the trunk of a model, after any export, and store it in `file.extras`."""
    engine = cpu_engine(file, usable_threads(None))
    bank = fit_bank(ConvPyramid(engine), training, validation, CONV_RECIPE, seed, progress)
    file.extras = file.extras | bank.to_extras("conv-svm")


def refit_hog_svm(
    training: Sequence[Sample],
    validation: Sequence[Sample] | None = None,
    path: str | os.PathLike = SHIPPED_HOG_SVM,
    seed: int = 0,
    progress: bool = True,
) -> None:
    """Fit `hog-svm`, which depends on no network, and write it to `path`."""
    bank = fit_bank(HogPyramid(), training, validation, HOG_RECIPE, seed, progress)
    ModelFile({}, {}, extras=bank.to_extras("hog-svm")).write(path)


@torch.inference_mode()
def fit_bank(
    features: FeaturePyramid,
    training: Sequence[Sample],
    validation: Sequence[Sample] | None,
    recipe: SvmRecipe,
    seed: int,
    progress: bool,
) -> SvmBank:
    """Without a validation set, a fifth of the training images is held out."""
    rng = np.random.default_rng(seed)
    training = _shuffled_with_hands(training, rng)
    if validation is None:
        held_out = min(int(len(training) * _HELD_OUT_SHARE), VALIDATION_IMAGES)
        training, validation = training[held_out:], training[:held_out] or training
    validation = _shuffled_with_hands(validation, rng)[:VALIDATION_IMAGES]
    views = min(recipe.images, _VIEWS_OF_AN_IMAGE * max(len(training), 4))
    total = views + 2 * len(validation)
    with tqdm(desc="Fitting SVM proposals", total=total, unit="image", disable=not progress) as bar:

        def read(samples: Sequence[Sample], mirror: bool = False) -> Iterator[_Labelled]:
            for sample in samples:
                yield _read(sample, mirror and rng.random() < 0.5)
                bar.update()

        box_sizes = aspect_clusters(training, features.box_side)
        images = read([training[index % len(training)] for index in range(views)], mirror=True)
        a_map = max(_NEGATIVES_A_MAP, recipe.negatives // 4 // views)
        examples = _examples(features, box_sizes, images, recipe.negatives, a_map, rng)
        bank = _fit_templates(examples, box_sizes, recipe, rng)
        bank = _calibrated(bank, features, read(validation))
        return replace(bank, thresholds=_covering_thresholds(bank, features, read(validation)))


def aspect_clusters(samples: Sequence[Sample], side: float) -> np.ndarray:
    """(8, 2) boxes of area `side` squared: k-means on the log aspect ratio of hands' envelopes."""
    xyxy = _envelopes(np.concatenate([sample.boxes[~sample.doubtful] for sample in samples]))
    ratios = np.log((xyxy[:, 2] - xyxy[:, 0]) / (xyxy[:, 3] - xyxy[:, 1]))
    centers = np.quantile(ratios, (np.arange(CLUSTERS) + 0.5) / CLUSTERS)
    for _ in range(50):
        nearest = np.abs(ratios[:, None] - centers).argmin(1)
        counts = np.bincount(nearest, minlength=CLUSTERS)
        np.divide(np.bincount(nearest, ratios, CLUSTERS), counts, out=centers, where=counts > 0)
    return side * np.exp(np.outer(centers, [0.5, -0.5]))


def _examples(
    features: FeaturePyramid,
    box_sizes: np.ndarray,
    images: Iterator[_Labelled],
    negatives: int,
    negatives_a_map: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each cluster's positive and negative windows, cut from the pyramid that detection scans."""
    hands: list[list[np.ndarray]] = [[] for _ in range(CLUSTERS)]
    backgrounds: list[HardestWindows] = []
    for image in images:
        for level in features.maps(image.rgb, _first_scale(features, image, rng)):
            values = level.values.numpy()[0]
            shape = (len(values), features.template_cells, features.template_cells)
            backgrounds = backgrounds or [HardestWindows(negatives, shape) for _ in hands]
            overlaps = _overlaps(level, features.template_cells, box_sizes, image.xyxy)
            # The hardest by random scores are a random choice.
            scores = rng.random(overlaps.shape[1:], np.float32)
            scores[overlaps.max(0) > NEGATIVE_IOU] = -np.inf
            for cluster, background in enumerate(backgrounds):
                background.offer(values, scores[cluster], negatives_a_map)
                rows, columns = _best_windows(overlaps[~image.doubtful, cluster])
                hands[cluster].append(cut_windows(values, rows, columns, shape))
    if not backgrounds:
        raise ValueError("the images are too small to fit SVM proposals on")
    for parts, background in zip(hands, backgrounds, strict=True):
        yield rng.permutation(np.concatenate(parts)), background.take()


def _first_scale(features: FeaturePyramid, image: _Labelled, rng: np.random.Generator) -> float:
    """Levels finer than the smallest hand needs are the costliest, and are left out."""
    smallest = np.sqrt((image.xyxy[:, 2:] - image.xyxy[:, :2]).prod(1)[~image.doubtful].min())
    scale = min(features.box_side / smallest, features.first_scale(*image.rgb.shape[:2]))
    return scale * 2 ** (rng.random() / features.steps_an_octave)


def _fit_templates(
    examples: Iterator[tuple[np.ndarray, np.ndarray]],
    box_sizes: np.ndarray,
    recipe: SvmRecipe,
    rng: np.random.Generator,
) -> SvmBank:
    weights, biases = [], []
    for hands, background in examples:
        hands, shape = hands[: recipe.positives], hands.shape[1:]
        spread = np.concatenate([hands[:500], background[::8]]).var(0).sum()
        cost = recipe.relative_cost / max(float(spread), 1e-6)
        svm = LinearSvm(math.prod(shape), len(hands) + len(background), rng)
        svm.add(hands, positive=True, cost=cost)
        svm.add(background, positive=False, cost=cost)
        template, bias = svm.fit()
        weights.append(template.reshape(shape))
        biases.append(bias)
    return SvmBank(
        torch.from_numpy(np.stack(weights)),
        torch.tensor(biases, dtype=torch.float32),
        torch.tensor(box_sizes, dtype=torch.float32),
        thresholds=torch.full((CLUSTERS,), -torch.inf),
        size_prior=torch.tensor(0.0),
    )


def _overlaps(
    features: FeatureMap, template_cells: int, box_sizes: np.ndarray, xyxy: np.ndarray
) -> np.ndarray:
    """(hands, 8, rows, columns): the IoU of each hand with each window."""
    sizes = box_sizes / features.scale
    shared = []
    for axis, cells in enumerate(features.values.shape[:1:-1]):
        centers = (
            features.first_center[axis] + np.arange(cells - template_cells + 1) * features.step
        )
        half = sizes[:, axis, None] / 2
        low, high = xyxy[:, axis, None, None], xyxy[:, axis + 2, None, None]
        lengths = np.minimum(centers + half, high) - np.maximum(centers - half, low)
        shared.append(lengths.clip(0).astype(np.float32))
    common = shared[1][..., None] * shared[0][..., None, :]
    areas = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)[:, None] + sizes.prod(1)
    return common / (areas.astype(np.float32)[..., None, None] - common)


def _best_windows(overlaps: np.ndarray) -> tuple[np.ndarray, ...]:
    """Rows and columns of each hand's closest window in (hands, rows, columns), if it is close."""
    flat = overlaps.reshape(len(overlaps), -1)
    return np.unravel_index(flat.argmax(1)[flat.max(1) >= POSITIVE_IOU], overlaps.shape[1:])


def _calibrated(bank: SvmBank, features: FeaturePyramid, images: Iterator[_Labelled]) -> SvmBank:
    """Turns margins into logits, with hands and background weighted alike among the proposals."""
    proposer = SvmProposer(bank, features)
    rows, hits = [], []
    for image in images:
        boxes, scores, _ = map(torch.from_numpy, proposer.propose(image.rgb))
        iou = geometry.box_iou(geometry.envelope(boxes)[:, None], torch.from_numpy(image.xyxy))
        log_size = (geometry.side_of(boxes) / features.box_side).log()
        rows.append(torch.stack([scores.logit(1e-6), log_size, torch.ones(len(boxes))], 1))
        hits.append(iou.amax(1) >= COVERED_IOU)
    slope, size_prior, offset = balanced_logistic(torch.cat(rows).numpy(), torch.cat(hits).numpy())
    return replace(
        bank,
        weights=bank.weights * slope,
        bias=bank.bias * slope + offset,
        size_prior=torch.tensor(size_prior),
    )


def balanced_logistic(rows: np.ndarray, hits: np.ndarray) -> list[float]:
    """Logistic regression, drawn towards the plain margin so that a handful of hands is enough."""
    prior = np.array([2.0, 0, 0])
    weights, signs = np.where(hits, 1, hits.sum() / max((~hits).sum(), 1)), np.where(hits, 1, -1)

    def loss(solution: np.ndarray) -> float:
        misfit = weights @ np.logaddexp(0, -signs * (rows @ solution))
        return misfit + np.square(solution - prior).sum() / 2

    return minimize(loss, prior, bounds=[(0.5, None), (None, None), (None, None)]).x.tolist()


def _covering_thresholds(
    bank: SvmBank, features: FeaturePyramid, images: Iterator[_Labelled]
) -> torch.Tensor:
    """Thresholds under which every hand keeps the best window that covers it."""
    covers = []
    for image in images:
        hands = image.xyxy[~image.doubtful]
        best = np.full((len(hands), CLUSTERS), -np.inf, np.float32)
        for level in features.maps(image.rgb, features.first_scale(*image.rgb.shape[:2])):
            overlaps = _overlaps(level, features.template_cells, bank.box_sizes.numpy(), hands)
            logits = np.broadcast_to(bank.logits(level), overlaps.shape)
            best = np.maximum(
                best, logits.max((2, 3), where=overlaps >= COVERED_IOU, initial=-np.inf)
            )
        covers.append(best[best.max(1) > -np.inf])
    best = np.concatenate(covers)
    # A hand counts for each template that covers it nearly as well as any, so that none is left
    # with only a few hands to set its threshold by.
    counted = best >= best.max(1, keepdims=True) - _NEARLY_AS_HIGH
    lowest = best.min(0, where=counted, initial=0)
    lowest[lowest == 0] = lowest.min()  # a rare shape may have had no hard hand
    return torch.from_numpy(lowest - _THRESHOLD_SLACK)


def _shuffled_with_hands(samples: Sequence[Sample], rng: np.random.Generator) -> list[Sample]:
    usable = [sample for sample in samples if not sample.doubtful.all()]
    if not usable:
        raise ValueError("SVM proposals need images with labelled hands")
    return [usable[index] for index in rng.permutation(len(usable))]


def _envelopes(boxes: np.ndarray) -> np.ndarray:
    return geometry.envelope(torch.from_numpy(boxes)).numpy()


def _read(sample: Sample, mirror: bool) -> _Labelled:
    rgb, boxes = to_rgb(sample.image), sample.boxes
    if mirror:
        boxes = geometry.mirror(torch.from_numpy(boxes), rgb.shape[1]).numpy()
        rgb = cv2.flip(rgb, 1)
    return _Labelled(rgb, _envelopes(boxes), sample.doubtful)
