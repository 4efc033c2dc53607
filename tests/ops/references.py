"""Slow, obvious versions of the ops."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F


def hog(image, cell, variant):
    """Of one (C, H, W) float32 array."""
    _, height, width = image.shape
    rows, columns = (height + cell // 2) // cell, (width + cell // 2) // cell
    gx = image[:, 1:-1, 2:] - image[:, 1:-1, :-2]
    gy = image[:, 2:, 1:-1] - image[:, :-2, 1:-1]
    strongest = (gx * gx + gy * gy).argmax(0)[None]
    gx, gy = (np.take_along_axis(g, strongest, 0)[0].astype(np.float64) for g in (gx, gy))
    bins = np.ceil(np.degrees(np.arctan2(gy, gx)) / 20 - 0.5 - 1e-9) % 18
    votes = np.hypot(gx, gy) * (bins == np.arange(18)[:, None, None])

    def shares(cells, pixels):
        position = (np.arange(1, pixels - 1) + 0.5) / cell - 0.5
        return np.maximum(1 - abs(position - np.arange(cells)[:, None]), 0)

    directed = shares(rows, height) @ votes @ shares(columns, width).T
    folded = directed[:9] + directed[9:]
    energy = np.pad((folded**2).sum(0), 1, mode="edge")
    factor = (energy[:-1, :-1] + energy[:-1, 1:] + energy[1:, :-1] + energy[1:, 1:] + 1e-4) ** -0.5
    factors = np.stack([factor[:-1, :-1], factor[:-1, 1:], factor[1:, :-1], factor[1:, 1:]])
    directed, folded = (np.minimum(h * factors[:, None], 0.2) for h in (directed, folded))
    if variant == "dalal-triggs":
        return folded.reshape(36, rows, columns)
    return np.concatenate([directed.sum(0) / 2, folded.sum(0) / 2, folded.sum(1) / math.sqrt(18)])


def polygon(x, y, width, height, degrees):
    shapely = pytest.importorskip("shapely")
    upright = shapely.box(-width / 2, -height / 2, width / 2, height / 2)
    return shapely.affinity.translate(shapely.affinity.rotate(upright, degrees, (0, 0)), x, y)


def box_iou_rotated(first, second):
    shapely = pytest.importorskip("shapely")
    first, second = (np.array([polygon(*box) for box in b.tolist()]) for b in (first, second))
    shared = np.zeros((len(first), len(second)))
    i, j = shapely.STRtree(second).query(first)
    shared[i, j] = shapely.area(shapely.intersection(first[i], second[j]))
    return torch.tensor(shared / (shapely.area(first)[:, None] + shapely.area(second) - shared))


def greedy_nms(iou, scores, threshold):
    alive = torch.ones(len(scores), dtype=torch.bool)
    kept = []
    for box in scores.argsort(descending=True, stable=True).tolist():
        if alive[box]:
            kept.append(box)
            alive &= ~(iou[box] > threshold)
    return kept


def sample(maps, x, y):
    """Bilinear samples of (N, C, H, W) maps, where whole numbers are the centres of cells."""
    height, width = maps.shape[-2:]
    grid = torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)
    return F.grid_sample(maps, grid, align_corners=False)


def derotate(features, direction, mode="bilinear"):
    height, width = features.shape[-2:]
    u = torch.arange(width).to(direction) - (width - 1) / 2
    v = torch.arange(height).to(direction)[:, None] - (height - 1) / 2
    cos, sin = direction.T[:, :, None, None]
    x, y = u * cos - v * sin + (width - 1) / 2, u * sin + v * cos + (height - 1) / 2
    if mode == "mean":
        x, y = (((p + 1e-4).floor() + (p - 1e-4).ceil()) / 2 for p in (x, y))
    return sample(features, x, y)


def upright_patch(image, box, size, fill):
    """Of one (C, H, W) image, unrounded."""
    x, y, width, height, degrees = box.tolist()
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    down, across = (
        1 if side <= size else max(2, math.ceil(0.85 * side / size)) for side in (height, width)
    )
    u, v = (
        side * ((torch.arange(size * samples).double() + 0.5) / (size * samples) - 0.5)
        for side, samples in ((width, across), (height, down))
    )
    xs, ys = x - 0.5 + u * cos - v[:, None] * sin, y - 0.5 + u * sin + v[:, None] * cos
    samples = sample(image[None].double() - fill, xs[None], ys[None])
    return F.avg_pool2d(samples, (down, across))[0] + fill
