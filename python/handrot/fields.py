"""How each kind of per-hand value is mirrored, blended and written. `Hands` lists the fields."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from handrot.geometry import wrap_degrees


def _same(values: np.ndarray, *_: float) -> np.ndarray:
    return values


def _mirror_points(points: np.ndarray, width: float) -> np.ndarray:
    return np.concatenate([width - points[..., :1], points[..., 1:]], -1)


def _other_sides(sides: np.ndarray, _: float) -> np.ndarray:
    return np.select([sides == "left", sides == "right"], ["right", "left"], "")


def _parse_side(value: Any) -> str:
    if value not in ("left", "right"):
        raise ValueError(f"a side is 'left' or 'right', got {value!r}")
    return value


@dataclass(frozen=True)
class Kind:
    dtype: Any = np.float32
    mirror: Callable[[np.ndarray, float], np.ndarray] = _same
    """The values in the mirror image of a picture of the given width."""
    wrap: Callable[[np.ndarray], np.ndarray] = _same
    """Brings values, and differences between them, into their range."""
    smoothed: bool = False
    """Whether tracking filters it over time. Otherwise the latest value counts."""
    decimals: int = 2
    unknown: Any = np.nan
    """Stands for a hand that has no value. Result lines leave it out."""
    parse: Callable[[Any], Any] | None = None
    """Reads one value that is not a number from a result line."""

    def blend(self, first: np.ndarray, second: np.ndarray, share: Any) -> np.ndarray:
        """Numbers `share` of the way from `first` to `second`; for other values, `second`."""
        if self.dtype is not np.float32:
            return second
        return self.wrap(first + share * self.wrap(second - first))

    def plain(self, values: np.ndarray) -> list[Any]:
        """Python values that print briefly, with None for what is unknown."""
        if self.dtype is not np.float32:
            return [None if value == self.unknown else value for value in values.tolist()]
        numbers = self.wrap(values.astype(np.float64).round(self.decimals)).round(self.decimals)
        unknown = np.isnan(numbers)
        if not unknown.any():
            return numbers.tolist()
        rows = np.where(unknown, None, numbers).tolist()  # type: ignore[call-overload]
        return [None if mask.all() else row for mask, row in zip(unknown, rows, strict=True)]


POINT = Kind(mirror=_mirror_points, smoothed=True)
LENGTH = Kind(smoothed=True)
ANGLE = Kind(mirror=lambda degrees, _: wrap_degrees(-degrees), wrap=wrap_degrees, smoothed=True)
SCORE = Kind(decimals=5)
INTEGER = Kind(np.int64, unknown=-1)
FLAG = Kind(np.bool_, unknown=False, parse=bool)
TRUTH = Kind(np.bool_, unknown=None, parse=bool)
"""A flag that is written when it is false too."""
POINT_SCORE = Kind(decimals=3)
WORLD_POINT = Kind(mirror=lambda points, _: _mirror_points(points, 0), smoothed=True, decimals=4)
SIDE = Kind("<U5", mirror=_other_sides, unknown="", parse=_parse_side)


@dataclass(frozen=True)
class Field:
    kind: Kind
    shape: tuple[int, ...]
    """Of one hand's value."""


def per_hand(kind: Kind, *shape: int) -> dict[str, Field]:
    """The metadata that marks a dataclass field as having one row a hand."""
    return {"per_hand": Field(kind, shape)}
