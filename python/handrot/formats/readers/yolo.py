"""YOLO's lines: boxes, rotated boxes, outlines, and boxes with keypoints.

A line does not say which of these it is. `kpt_shape` does, and without it the numbers of the whole
dataset must fit only one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from handrot.formats.readers.directions import Turn
from handrot.formats.readers.keypoints import marked_points, to_landmarks
from handrot.formats.readers.labels import Label
from handrot.formats.readers.yolo_description import Description
from handrot.formats.sample import DatasetError
from handrot.formats.text import to_numbers
from handrot.skeleton import LANDMARKS

_LINES_EXAMINED = 200

type Layout = Literal["rotated", "outlines"] | tuple[int, int]
"""A pair is the shape of the keypoints. A plain box may stand among outlines."""


class YoloLine(NamedTuple):
    place: str
    category: int
    values: np.ndarray

    @classmethod
    def parse(cls, place: str, fields: Sequence[str]) -> YoloLine:
        category, *values = to_numbers(fields)
        if category < 0 or not category.is_integer():
            raise ValueError(f"expected a class number first, got {fields[0]!r}")
        return cls(place, int(category), np.array(values))


def yolo_layout(lines: Sequence[YoloLine], description: Description) -> Layout:
    if description.keypoint_shape:
        return description.keypoint_shape
    lengths = Counter(len(line.values) for line in lines if len(line.values) > 5)
    if not lengths:
        return "outlines"
    ((length, count),) = lengths.most_common(1)
    usual = [line for line in lines if len(line.values) == length]
    examined = usual[:: -(-len(usual) // _LINES_EXAMINED)]

    def mostly(holds: Callable[[np.ndarray], bool]) -> bool:
        return sum(holds(line.values) for line in examined) > len(examined) / 2

    if length == 4 + 3 * LANDMARKS:
        return LANDMARKS, 3
    if count <= lengths.total() / 2:
        return "outlines"
    if length in (8, 9) and mostly(_is_a_parallelogram):
        return "rotated" if count >= 0.9 * len(lines) else "outlines"
    if length >= 10 and length % 3 == 1 and mostly(_has_visibilities):
        return (length - 4) // 3, 3
    if length % 2 == 0 and mostly(_is_no_outline):
        if length == 4 + 2 * LANDMARKS and mostly(_is_a_box_around_points):
            return LANDMARKS, 2
        raise DatasetError(
            f"{usual[0].place}: the line could be a box with keypoints, or an outline "
            "whose points are out of order. For keypoints, give their kpt_shape in a data.yaml"
        )
    return "outlines"


def yolo_label(
    line: YoloLine, layout: Layout, size: tuple[int, int], description: Description
) -> Label:
    name, values = description.name_of(line.category), line.values
    if layout == "rotated":
        _check_length(values, 8, "the four corners that the other lines have")
        label = Label((values[:8].reshape(4, 2) * size).ravel().tolist(), name, turn=Turn.IMPLIED)
    elif layout != "outlines":
        count, width = layout
        _check_length(values, 4 + count * width, f"a box and {count} keypoints of {width} numbers")
        points = marked_points(values[4 : 4 + count * width].reshape(layout)) * size
        landmarks = to_landmarks(points, description.keypoint_names.get(line.category, ()))
        label = replace(_box(values, size, name), landmarks=landmarks)
    elif len(values) <= 5:
        _check_length(values, 4, "a box")
        label = _box(values, size, name)
    elif len(values) % 2:
        raise ValueError(
            f"{len(values)} numbers are neither a box nor an outline; "
            "keypoints need a kpt_shape in data.yaml"
        )
    else:
        label = Label.around(values.reshape(-1, 2) * size, name)
    return replace(label, declared=description.declared)


def _check_length(values: np.ndarray, length: int, meaning: str) -> None:
    """A model's output may end with a score."""
    if len(values) != length and not (len(values) == length + 1 and 0 <= values[-1] <= 1):
        raise ValueError(f"expected {length} numbers for {meaning}, got {len(values)}")


def _box(values: np.ndarray, size: tuple[int, int], name: str) -> Label:
    center, extent = values[:4].reshape(2, 2) * size
    return Label.upright([*center - extent / 2, *center + extent / 2], name)


def _is_a_parallelogram(values: np.ndarray) -> bool:
    """As a rectangle is, in fractions of the image. Corners placed one by one come close."""
    a, b, c, d = values[:8].reshape(4, 2)
    return bool(np.hypot(*(a + c - b - d)) <= 0.15 * (np.hypot(*(c - a)) + np.hypot(*(d - b))))


def _has_visibilities(values: np.ndarray) -> bool:
    return bool(np.isin(values[6::3], (0, 1, 2)).all())


def _is_a_box_around_points(values: np.ndarray) -> bool:
    points = marked_points(values[4:].reshape(-1, 2))
    return values[2:4].min() > 0 and _box(values, (1, 1), "").share_inside(points) > 0.5


def _is_no_outline(values: np.ndarray) -> bool:
    """Whether the polygon crosses itself, has the -1 of a missing point, or is a dented box."""
    start = values.reshape(-1, 2) @ [1, 1j]
    end = np.roll(start, -1)
    edge = (end - start).conj()[:, None]
    if len(start) == 4:
        return bool(abs(np.sign((edge * np.roll(edge, -1).conj()).imag).sum()) < 4)
    straddles = (edge * (start - start[:, None])).imag * (
        edge * (end - start[:, None])
    ).imag < -1e-15
    return bool((straddles & straddles.T).any() or (values == -1).any())
