"""Finds the windows that score well: densely with one template, or with a cascade of three."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from handrot.ops import kernels
from handrot.sliding.pyramid import Level, cut_windows, find_peaks, grey_hog
from handrot.sliding.template import Template

# The last stage cuts this many of its cells around a survivor: one to move in, one for context.
PATCH_SPARE_CELLS = 2
PATCHES_AT_ONCE = 32
# The two finer stages err on different windows, so their mean ranks better than either.
MIDDLE_STAGE_SHARE = 0.4

_NO_COARSE_STAGE = torch.full((1, 1, 1, 1), torch.inf)


def scan_densely(levels: Iterable[Level], template: Template, floor: float) -> np.ndarray:
    """(N, 4): centre x, centre y, scale and score of the best windows over `floor`."""
    found = [np.empty((0, 4))]
    for level in levels:
        scores = template.score(grey_hog(level.pixels, template.cell_size)).numpy()[0, 0]
        rows, columns = find_peaks(scores, floor)
        if len(rows):
            corners = np.column_stack([columns, rows]) * template.cell_size
            windows = np.full((len(rows), 4), level.scale)
            windows[:, :2] = level.to_image(corners + np.divide(template.window, 2))
            windows[:, 3] = scores[rows, columns]
            found.append(windows)
    return np.concatenate(found)


def scan_cascade(
    levels: Sequence[Level], templates: Sequence[Template], steps: int, floor: float
) -> np.ndarray:
    """The same for three stages. The levels' margin is one middle cell, and each holds a patch."""
    coarse, middle, fine = templates
    spare = PATCH_SPARE_CELLS * fine.cell_size
    patch_size = np.add(fine.window, 2 * spare)
    survivors = list(_survivors(levels, coarse, middle, steps))
    if not survivors:
        return np.empty((0, 4))
    # One pass of arithmetic for all levels: most have too few peaks to be worth their own.
    counts = [len(peaks) for _, peaks in survivors]
    peaks = np.concatenate([peaks for _, peaks in survivors])
    sizes = np.repeat([level.pixels.shape[::-1] for level, _ in survivors], counts, 0)
    corners = (peaks[:, :2].astype(int) * middle.cell_size - spare).clip(0, sizes - patch_size)
    shape = tuple(patch_size[::-1].tolist())
    patches = [
        cut_windows(level.pixels, part[:, 1], part[:, 0], shape)
        for (level, _), part in zip(survivors, np.split(corners, np.cumsum(counts)), strict=False)
    ]
    shifts, scores = _best_in_patches(np.concatenate(patches), fine)
    scales = np.repeat([level.scale for level, _ in survivors], counts)
    centers = (corners + patch_size / 2 + shifts - levels[0].margin) / scales[:, None]
    scores = MIDDLE_STAGE_SHARE * peaks[:, 2] + (1 - MIDDLE_STAGE_SHARE) * scores
    return np.column_stack([centers, scales, scores])[scores >= floor]


def _survivors(
    levels: Sequence[Level], coarse: Template, middle: Template, steps: int
) -> Iterator[tuple[Level, np.ndarray]]:
    """Each level's peaks of the middle stage, as (N, 3) column, row and score.

    A middle cell an octave up covers one coarse cell here, so one HOG pyramid serves both stages.
    The smallest octave has none above it, and so few windows that all are let through.
    """
    coarse_scores = {}
    for index in reversed(range(len(levels))):
        features = grey_hog(levels[index].pixels, middle.cell_size)
        if index >= steps:
            coarse_scores[index - steps] = coarse.score(features)
        gate = coarse_scores.pop(index, _NO_COARSE_STAGE)
        peaks = score_survivors(features, middle, gate, coarse.threshold)
        if len(peaks):
            yield levels[index], peaks


def score_survivors(
    features: torch.Tensor, template: Template, coarse_scores: torch.Tensor, coarse_threshold: float
) -> np.ndarray:
    stage = template.weights, template.bias, template.threshold
    return kernels.score_survivors(features, *stage, coarse_scores, coarse_threshold)


def _best_in_patches(patches: np.ndarray, template: Template) -> tuple[np.ndarray, np.ndarray]:
    """The best of the 3x3 windows at the middle of each patch: its shift in pixels, its score."""
    parts = [
        template.score(grey_hog(part, template.cell_size)[..., 1:-1, 1:-1])
        for part in np.split(patches, range(PATCHES_AT_ONCE, len(patches), PATCHES_AT_ONCE))
    ]
    scores = torch.cat(parts).numpy().reshape(-1, 9)
    rows, columns = np.divmod(scores.argmax(1), 3)
    return (np.column_stack([columns, rows]) - 1) * template.cell_size, scores.max(1)
