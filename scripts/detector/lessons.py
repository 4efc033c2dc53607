"""A network learns from the starting model's mean answer on a scene and its mirror image.

It sees some scenes tinted or compressed, where the starting model sees them grey or sharp. On
pictures without hands it is taught lower scores. Otherwise, labels only choose the patches.
"""

import numpy as np
import torch
from torch.nn import functional

from handrot._opencv import cv2
from handrot.geometry import side_of
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.proposer import flatten_levels, window_anchors
from handrot.pipeline.propose import score_levels, window_weights
from handrot.pipeline.refine import MIRROR_SIGNS, refiner_views
from handrot.training.data.batches import collate
from handrot.training.data.photometric import LUMA, compress_jpeg, random_tint
from handrot.training.data.targets import IGNORED, KIND
from handrot.training.objective.anchoring import patch_drift, window_drift
from handrot.training.objective.detector import run_refiner
from handrot.training.objective.losses import RefinerOutputs
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks

TINTED_SHARE, NEUTRAL_SHARE, COMPRESSED_SHARE = 0.35, 0.15, 0.15
# What is taken off the starting model's logits where there is no hand.
REBUKE = 2.0


def with_teachers_view(scene, random):
    """The network sees `pixels`, and the starting model `clean`."""
    draw, pixels, clean = random.random(), scene.pixels, scene.pixels
    if draw < TINTED_SHARE + NEUTRAL_SHARE:
        clean = cv2.transform(pixels, np.tile(LUMA, (3, 1)))
        pixels = cv2.transform(pixels, random_tint(random) * LUMA) if draw < TINTED_SHARE else clean
    if random.random() < COMPRESSED_SHARE:
        pixels = compress_jpeg(pixels, int(random.integers(10, 40)))
    return scene._replace(pixels=pixels, clean=clean)


class Lessons:
    def __init__(self, start, hands, no_hands, recipe):
        self.engine, self.windows = cpu_engine(start, 1), window_weights(start)
        self.hands, self.no_hands, self.recipe = hands, no_hands, recipe
        self.anchors = window_anchors(recipe.scene_size, recipe.scene_size)

    def _batch(self, scenes, count, step):
        random = np.random.default_rng([self.recipe.seed, step, count])
        numbers = range(step * count, (step + 1) * count)
        return collate([with_teachers_view(scenes[n], random) for n in numbers], scenes.rows)

    def _scan(self, images, mirrored=False):
        return flatten_levels(score_levels(self.engine, self.windows, images, mirrored))


class ProposerLessons(Lessons):
    scene_size = 256

    def loss(self, proposer, step):
        hands, no_hands = self._batch(self.hands, 6, step), self._batch(self.no_hands, 2, step)
        rows = no_hands.targets[:, None]
        distance = (self.anchors[:, None, :2] - rows[..., :2]).norm(dim=-1)
        is_doubtful = (distance < side_of(rows) + self.anchors[:, 2:]) & (
            rows[..., KIND] == IGNORED
        )
        lowered = self._scan(no_hands.clean, True).clone()
        lowered[..., 0] -= REBUKE * ~is_doubtful.any(-1)
        taught = torch.cat([self._scan(hands.clean, True), lowered])
        return window_drift(proposer(torch.cat([hands.images, no_hands.images]) / 255), taught)


class RefinerLessons(Lessons):
    scene_size = 320

    def loss(self, refiner, step):
        pixels, taught = self._patches(self._batch(self.hands, 7, step), 42)
        wrong, lowered = self._patches(self._batch(self.no_hands, 4, step), 24)
        worst = lowered[:, 2].topk(6).indices
        lowered[:, 2] -= REBUKE
        pixels, taught = torch.cat([pixels, wrong[worst]]), torch.cat([taught, lowered[worst]])
        answers = run_refiner(refiner, pixels / 255, torch.zeros(len(pixels)))
        return patch_drift(answers, RefinerOutputs(taught[:, :2], taught[:, :2], taught[:, 2:]))

    def _patches(self, batch, count):
        peaks, logits = proposer_peaks(self._scan(batch.clean), self.anchors, self.scene_size)
        patches = choose_patches(peaks, logits, batch.targets, count, self.recipe.losses)
        views = refiner_views(self.engine, True, cut_patches(batch.clean, patches))
        return cut_patches(batch.images, patches), mean_view(views)


def mean_view(views):
    """Each view's outputs are relative to its own direction, so only like views are averaged."""
    plain, mirrored = views[:, 0], views[:, 1] * torch.from_numpy(MIRROR_SIGNS)
    mean = (plain + mirrored) / 2
    agree = functional.cosine_similarity(plain[:, :2], mirrored[:, :2]) > 0.9
    taught = torch.where(agree[:, None], mean, plain)
    taught[:, 2] = mean[:, 2]
    return taught
