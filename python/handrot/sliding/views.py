"""Pictures made from the positives: as a scan meets them, and enlarged past recognition."""

from collections.abc import Sequence

import numpy as np

from handrot._opencv import cv2
from handrot.sliding.examples import Positive, shrink

TURN_DEGREES = 6.0
SCALE_SPREAD = 0.06
MOST_NOISE = 8.0


def random_view(
    positive: Positive,
    object_size: np.ndarray,
    canvas: np.ndarray,
    stride: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """The object at about `object_size`, off the canvas's centre by up to half a stride."""
    scale = _scale(positive, object_size) * np.exp(rng.uniform(-SCALE_SPREAD, SCALE_SPREAD))
    center = canvas / 2 + rng.uniform(-0.5, 0.5, 2) * stride
    view = _warp(positive, scale, np.radians(rng.normal(0, TURN_DEGREES)), center, canvas)
    # Crops are smoother than scenes, and without noise the SVM learns that instead of the object.
    noise = rng.standard_normal(view.shape, np.float32) * np.float32(rng.uniform(0, MOST_NOISE))
    return cv2.add(view, noise, dtype=cv2.CV_8U)


def enlarged_mosaic(positives: Sequence[Positive], object_size: np.ndarray) -> np.ndarray:
    """The objects side by side, each `object_size` pixels."""
    tile = object_size.round().astype(int)
    return np.hstack([_warp(each, _scale(each, tile), 0, tile / 2, tile) for each in positives])


def edges_lie_at_the_rim(positives: Sequence[Positive], inner_share: float) -> bool:
    """Whether cutting the crops to their inner part would remove what marks the object."""
    side = 48
    small = np.array(
        [cv2.resize(each.pixels, (side, side), interpolation=cv2.INTER_AREA) for each in positives],
        np.float32,
    )
    strength = np.hypot(*np.gradient(small, axis=(1, 2))).mean(0)
    rim = round(side * (1 - inner_share) / 2)
    return bool(strength.mean() > 1.1 * strength[rim:-rim, rim:-rim].mean())


def _scale(positive: Positive, object_size: np.ndarray) -> float:
    return float(object_size.prod() / positive.size.prod()) ** 0.5


def _warp(
    positive: Positive, scale: float, turn: float, center: np.ndarray, canvas: np.ndarray
) -> np.ndarray:
    pixels = shrink(positive.pixels, scale) if scale < 0.7 else positive.pixels
    shrunk = np.divide(pixels.shape, positive.pixels.shape)[::-1]
    cos, sin = np.cos(turn), np.sin(turn)
    linear = scale * np.array([[cos, -sin], [sin, cos]]) / shrunk
    # OpenCV counts from the centre of the first pixel.
    offset = center - 0.5 - linear @ (positive.center * shrunk - 0.5)
    transform = np.column_stack([linear, offset])
    return cv2.warpAffine(
        pixels, transform, canvas.tolist(), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT_101
    )
