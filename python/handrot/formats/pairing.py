"""Pairs results with the images of a dataset, at those images' sizes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from handrot.formats.readers.locate import NameIndex
from handrot.formats.results import Result
from handrot.formats.sample import DatasetError
from handrot.hands import Hands


def results_for(
    images: Sequence[Path], results: Iterable[Result], source: str | os.PathLike[str]
) -> list[Result]:
    """One result for each image. Results about other images are left out.

    Images go by file name, without the suffix if need be, and then by their folders, so the
    dataset may have moved.
    """
    lines = NameIndex((os.fspath(result.image), result) for result in results)
    paired: dict[Result, None] = {}
    missing = []
    for image in images:
        closest = lines.closest(image) or lines.closest(image.with_suffix(""))
        if len(closest) > 1:
            raise DatasetError(f"{source} has {len(closest)} lines that could be {image}")
        if closest and closest[0] not in paired:
            paired[closest[0]] = None
        else:
            missing.append(image)
    if missing:
        raise DatasetError(
            f"{source} has no line for {len(missing)} of the {len(images)} images, "
            f"such as {missing[0]}"
        )
    return list(paired)


def hands_at_size(result: Result, size: tuple[int, int]) -> Hands:
    """The hands in a resized copy of their picture. A line with no size is not scaled."""
    hands, (width, height) = result.hands[:], size
    if not (result.width and result.height) or (result.width, result.height) == size:
        return replace(hands, image_size=size)
    scale = np.array([width / result.width, height / result.height], np.float32)
    rounding = 1 / min(*size, result.width, result.height)
    if abs(scale[0] / scale[1] - 1) > max(0.01, 1.5 * rounding):
        raise DatasetError(
            f"the result for {result.image} is for {result.width}x{result.height} pixels, but the "
            f"labelled picture is {width}x{height}. A copy of another shape may have been turned, "
            "cropped, padded or stretched: give its hands in the labelled picture's pixels"
        )
    return replace(
        hands,
        center=hands.center * scale,
        size=hands.size * scale.mean(),
        landmarks=None if hands.landmarks is None else hands.landmarks * scale,
        image_size=size,
    )
