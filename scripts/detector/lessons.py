"""A network learns to answer on a tinted scene as the starting model does on a neutral grey one.

On all other scenes it is held to the starting model's answers. Labels only choose the patches.
"""

import numpy as np

from handrot._opencv import cv2
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.proposer import flatten_levels, window_anchors
from handrot.pipeline.propose import score_levels, window_weights
from handrot.pipeline.refine import refiner_views
from handrot.training.data.batches import collate
from handrot.training.data.photometric import LUMA, random_tint
from handrot.training.objective.anchoring import patch_drift, window_drift
from handrot.training.objective.detector import run_refiner
from handrot.training.objective.losses import RefinerOutputs
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks

TINTED_SHARE, NEUTRAL_SHARE = 0.45, 0.15


def with_teachers_view(scene, random):
    """The network sees `pixels`, and the starting model `clean`."""
    draw = random.random()
    if draw > TINTED_SHARE + NEUTRAL_SHARE:
        return scene._replace(clean=scene.pixels)
    grey = cv2.transform(scene.pixels, np.tile(LUMA, (3, 1)))
    tinted = cv2.transform(scene.pixels, random_tint(random) * LUMA)
    return scene._replace(pixels=tinted if draw < TINTED_SHARE else grey, clean=grey)


class Lessons:
    def __init__(self, start, scenes, recipe):
        self.engine, self.windows = cpu_engine(start, 1), window_weights(start)
        self.scenes, self.recipe = scenes, recipe

    def _batch(self, step):
        random = np.random.default_rng([self.recipe.seed, step, 1])
        numbers = range(step * self.recipe.batch_size, (step + 1) * self.recipe.batch_size)
        scenes = [with_teachers_view(self.scenes[number], random) for number in numbers]
        return collate(scenes, self.scenes.rows)

    def _scan(self, images):
        return flatten_levels(score_levels(self.engine, self.windows, images))


class ProposerLessons(Lessons):
    def loss(self, proposer, step):
        batch = self._batch(step)
        return window_drift(proposer(batch.images / 255), self._scan(batch.clean))


class RefinerLessons(Lessons):
    def loss(self, refiner, step):
        batch, recipe = self._batch(step), self.recipe
        anchors = window_anchors(recipe.scene_size, recipe.scene_size)
        peaks, logits = proposer_peaks(self._scan(batch.clean), anchors, recipe.scene_size)
        count = recipe.batch_size * recipe.patches_per_scene
        patches = choose_patches(peaks, logits, batch.targets, count, recipe.losses)
        views = refiner_views(self.engine, False, cut_patches(batch.clean, patches))[:, 0]
        taught = RefinerOutputs(views[:, :2], views[:, :2], views[:, 2:])
        answers = run_refiner(
            refiner, cut_patches(batch.images, patches) / 255, patches.is_directed
        )
        return patch_drift(answers, taught)
