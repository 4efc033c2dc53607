"""The refiner's patches for each step, cut behind an 8-bit proposer that does not learn."""

import numpy as np
import torch
from torch.nn import functional

from handrot._opencv import cv2
from handrot.geometry import direction_of, rotate
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.proposer import flatten_levels, window_anchors
from handrot.pipeline.propose import score_levels, window_weights
from handrot.pipeline.refine import MIRROR_SIGNS, refiner_views
from handrot.training.data.batches import collate
from handrot.training.data.photometric import LUMA, compress_jpeg
from handrot.training.objective.losses import RefinerOutputs
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks

DRAWN, KEPT = 72, 56  # patches a step: the easiest background is left out
MORE_GREY, MORE_JPEG = 0.18, 0.12  # shares of the scenes, on top of the usual ones
BACKGROUND_LOGIT = -9.0


def spoiled(scene, random):
    pixels = scene.pixels
    if random.random() < MORE_GREY:
        pixels = cv2.transform(pixels, np.tile(LUMA, (3, 1)))
    if random.random() < MORE_JPEG:
        pixels = compress_jpeg(pixels, int(random.integers(12, 35)))
    return scene._replace(pixels=pixels)


class Lessons:
    """Patches, their labels, and a teacher's answers on the unspoiled hands."""

    def __init__(self, start, teacher, scenes, recipe):
        self.engine, self.teacher = cpu_engine(start, 1), cpu_engine(teacher, 1)
        self.windows, self.scenes, self.recipe = window_weights(start), scenes, recipe
        self.anchors = window_anchors(recipe.scene_size, recipe.scene_size)

    @torch.no_grad()
    def __getitem__(self, step):
        recipe, random = self.recipe, np.random.default_rng([self.recipe.seed, step, 1])
        torch.manual_seed(int(random.integers(2**32)))
        numbers = range(step * recipe.batch_size, (step + 1) * recipe.batch_size)
        batch = collate([spoiled(self.scenes[n], random) for n in numbers], self.scenes.rows)
        outputs = flatten_levels(score_levels(self.engine, self.windows, batch.images))
        peaks, logits = proposer_peaks(outputs, self.anchors, recipe.scene_size)
        patches = choose_patches(peaks, logits, batch.targets, DRAWN, recipe.losses)
        pixels = cut_patches(batch.images, patches)

        is_background = patches.is_counted & ~patches.is_hand
        rank = torch.full([DRAWN], torch.inf)
        rank[is_background] = refiner_views(self.engine, False, pixels[is_background])[:, 0, 2]
        kept = (rank + 1.5 * torch.randn(DRAWN)).topk(KEPT).indices
        patches, is_taught = patches.take(kept), ~is_background[kept]

        taught = torch.zeros(KEPT, len(MIRROR_SIGNS))
        taught[:, 2] = BACKGROUND_LOGIT
        if is_taught.any():
            taught[is_taught] = self._answers(cut_patches(batch.clean, patches.take(is_taught)))
        frame = direction_of(torch.zeros(KEPT))
        return pixels[kept], patches, RefinerOutputs(taught[:, :2], frame, taught[:, 2:])

    def _answers(self, pixels):
        """The mean of a patch's and its mirror image's, in the patch's own frame."""
        views = refiner_views(self.teacher, True, pixels)
        views[:, 1] *= torch.from_numpy(MIRROR_SIGNS)
        frame = functional.normalize(views[..., :2], dim=-1)
        for column in (3, 7, 9):
            views[..., column : column + 2] = rotate(views[..., column : column + 2], frame)
        return views.mean(1)
