"""What one network learns from in each step, with the 8-bit starting model as its teacher."""

import torch
from torch.nn import functional

from handrot.geometry import direction_of, rotate
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.proposer import flatten_levels, window_anchors
from handrot.pipeline.propose import score_levels, window_weights
from handrot.pipeline.refine import MIRROR_SIGNS, refiner_views
from handrot.training.data.batches import collate
from handrot.training.objective.anchoring import patch_drift, window_drift
from handrot.training.objective.detector import run_refiner
from handrot.training.objective.losses import RefinerOutputs, proposer_loss, refiner_losses
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks

DRAWN, KEPT = 72, 56  # patches a step: the easiest background is left out
BACKGROUND_LOGIT = -9.0


class Lessons:
    def __init__(self, start, scenes, recipe):
        self.engine, self.windows = cpu_engine(start, 1), window_weights(start)
        self.scenes, self.recipe = scenes, recipe
        self.anchors = window_anchors(recipe.scene_size, recipe.scene_size)

    def _batch(self, step):
        numbers = range(step * self.recipe.batch_size, (step + 1) * self.recipe.batch_size)
        return collate([self.scenes[n] for n in numbers], self.scenes.rows)

    def _scan(self, images, mirrored=False):
        return flatten_levels(score_levels(self.engine, self.windows, images, mirrored))


class ProposerLessons(Lessons):
    def losses(self, proposer, step):
        batch = self._batch(step)
        windows = proposer(batch.images / 255)
        drift = window_drift(windows, self._scan(batch.clean, mirrored=True))
        return {
            "proposer": proposer_loss(windows, self.anchors, batch.targets),
            "window drift": self.recipe.anchoring * drift,
        }


class RefinerLessons(Lessons):
    def losses(self, refiner, step):
        batch = self._batch(step)
        pixels, patches = self._hard_patches(batch)
        is_taught = patches.is_hand | ~patches.is_counted
        taught = torch.zeros(KEPT, len(MIRROR_SIGNS))
        taught[:, 2] = BACKGROUND_LOGIT
        if is_taught.any():
            taught[is_taught] = self._answers(cut_patches(batch.clean, patches.take(is_taught)))
        frame = direction_of(torch.zeros(KEPT))

        answers = run_refiner(refiner, pixels / 255, patches.is_directed)
        drift = patch_drift(answers, RefinerOutputs(taught[:, :2], frame, taught[:, 2:]))
        losses = refiner_losses(answers, patches, self.recipe.losses)
        return losses | {"patch drift": self.recipe.anchoring * drift}

    def _hard_patches(self, batch):
        outputs = self._scan(batch.images)
        peaks, logits = proposer_peaks(outputs, self.anchors, self.recipe.scene_size)
        patches = choose_patches(peaks, logits, batch.targets, DRAWN, self.recipe.losses)
        pixels = cut_patches(batch.images, patches)
        is_background = patches.is_counted & ~patches.is_hand
        rank = torch.full([DRAWN], torch.inf)
        rank[is_background] = refiner_views(self.engine, False, pixels[is_background])[:, 0, 2]
        kept = (rank + 1.5 * torch.randn(DRAWN)).topk(KEPT).indices
        return pixels[kept], patches.take(kept)

    def _answers(self, pixels):
        """The mean of a patch's and its mirror image's, in the patch's own frame."""
        views = refiner_views(self.engine, True, pixels)
        views[:, 1] *= torch.from_numpy(MIRROR_SIGNS)
        frame = functional.normalize(views[..., :2], dim=-1)
        for column in (3, 7, 9):
            views[..., column : column + 2] = rotate(views[..., column : column + 2], frame)
        return views.mean(1)
