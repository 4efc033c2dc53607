"""What a detector returns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import torch

from handrot import conversions, drawing, geometry, ops
from handrot.fields import (
    ANGLE,
    FLAG,
    INTEGER,
    LENGTH,
    POINT,
    POINT_SCORE,
    SCORE,
    SIDE,
    TRUTH,
    WORLD_POINT,
    Field,
    per_hand,
)
from handrot.images import Color, ImageLike, as_tensor, to_rgb
from handrot.skeleton import LANDMARKS

if TYPE_CHECKING:
    import supervision
    from torchvision import tv_tensors

type Axis = Literal["angle", "knuckle_angle"] | None
_PRINTED_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Hands:
    """The hands of one picture, best first, as numpy arrays with one row a hand.

    A slice, a mask or a list of indices selects hands. An integer, or iterating, gives one hand,
    whose fields lack the first axis.
    """

    # The table of per-hand fields. Selecting, checking, mirroring, smoothing, result lines, exports
    # and Ray's schema all follow it.
    center: np.ndarray = field(metadata=per_hand(POINT, 2))
    """(N, 2) x and y in pixels."""
    size: np.ndarray = field(metadata=per_hand(LENGTH, 2))
    """(N, 2) width across the hand and height along it."""
    angle: np.ndarray = field(metadata=per_hand(ANGLE))
    """(N,) degrees in (-180, 180], clockwise from straight up, from wrist to fingers."""
    score: np.ndarray = field(metadata=per_hand(SCORE))
    """(N,) from 0 to 1."""
    knuckle_angle: np.ndarray = field(metadata=per_hand(ANGLE))
    """(N,) like `angle`, from the wrist to the middle knuckle. NaN if a label lacks it."""
    track_id: np.ndarray | None = field(default=None, metadata=per_hand(INTEGER))
    """(N,) integers that follow each hand through a video; set by tracking."""
    frame: int | None = None
    seconds: float | None = None
    landmarks: np.ndarray | None = field(default=None, metadata=per_hand(POINT, LANDMARKS, 2))
    """(N, 21, 2) pixels: the wrist, then thumb to little finger, each from base to tip."""
    landmark_scores: np.ndarray | None = field(
        default=None, metadata=per_hand(POINT_SCORE, LANDMARKS)
    )
    """(N, 21) the chance that a point is within 0.1 of the hand's length of its true place."""
    world_landmarks: np.ndarray | None = field(
        default=None, metadata=per_hand(WORLD_POINT, LANDMARKS, 3)
    )
    """(N, 21, 3) metres about the hand's centre: x right, y down, z away from the camera."""
    side: np.ndarray | None = field(default=None, metadata=per_hand(SIDE))
    """(N,) "left" or "right": the person's own hand, in a picture that is not mirrored."""
    side_score: np.ndarray | None = field(default=None, metadata=per_hand(SCORE))
    """(N,) from 0.5 to 1."""
    seen: np.ndarray | None = field(default=None, metadata=per_hand(TRUTH))
    """(N,) set by tracking: False for a hand held through a frame in which it was not found."""
    doubtful: np.ndarray | None = field(default=None, metadata=per_hand(FLAG))
    """(N,) in labels: True for a box that counts neither as a hand nor as background."""
    image_size: tuple[int, int] | None = None
    """The picture's width and height, where they are known."""

    def __post_init__(self) -> None:
        count = np.shape(self.score)
        if len(count) > 1:
            raise ValueError(f"score must have shape (N,), got {count}")
        for name, values in self.per_hand().items():
            wanted = count + FIELDS[name].shape
            if not isinstance(values, np.ndarray | np.generic):
                object.__setattr__(
                    self, name, values := np.asarray(values, FIELDS[name].kind.dtype)
                )
            if values.shape != wanted:
                raise ValueError(
                    f"{name} must have shape {wanted}, to go with score, got {values.shape}"
                )

    @classmethod
    def from_boxes(cls, boxes: Any, score: Any, knuckle_angle: Any = None, **more: Any) -> "Hands":
        """From (N, 5) rows of cx, cy, w, h, degrees. `knuckle_angle` defaults to those degrees."""
        rows = np.asarray(boxes, np.float32).reshape(-1, 5)
        knuckles = rows[:, 4] if knuckle_angle is None else np.asarray(knuckle_angle, np.float32)
        return cls(
            rows[:, :2].copy(),
            rows[:, 2:4].copy(),
            geometry.wrap_degrees(rows[:, 4]),
            np.asarray(score, np.float32),
            geometry.wrap_degrees(knuckles),
            **more,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Hands"]) -> "Hands":
        """The hands of one or more parts, with the fields that all of them have."""
        columns = [part._rows().per_hand() for part in parts]
        shared = [name for name in FIELDS if all(name in own for own in columns)]
        joined: dict[str, Any] = {n: np.concatenate([own[n] for own in columns]) for n in shared}
        return cls(**joined, **parts[0]._of_picture())

    def per_hand(self) -> dict[str, np.ndarray]:
        """The per-hand fields that are not None, by name."""
        own = self.__dict__
        return {name: own[name] for name in FIELDS if own[name] is not None}

    def mirrored(self, width: float) -> "Hands":
        """The hands in the left-right mirror image of a picture that is `width` pixels wide."""
        return self._mapped(lambda name, values: FIELDS[name].kind.mirror(values, width))

    def mean_with(self, other: "Hands") -> "Hands":
        """The average of two estimates of the same hands."""
        return self._mapped(
            lambda name, ours: FIELDS[name].kind.blend(ours, getattr(other, name), 0.5)
        )

    def _mapped(self, change: Callable[[str, np.ndarray], np.ndarray]) -> "Hands":
        changed: dict[str, Any] = {name: change(name, v) for name, v in self.per_hand().items()}
        return Hands(**changed, **self._of_picture())

    def _replace(self, **changes: Any) -> "Hands":
        """`dataclasses.replace` for values of the right shapes, in a tenth of the time."""
        hands = object.__new__(Hands)
        hands.__dict__.update(self.__dict__, **changes)
        return hands

    def _of_picture(self) -> dict[str, Any]:
        return {"frame": self.frame, "seconds": self.seconds, "image_size": self.image_size}

    def _rows(self) -> "Hands":
        """With a first axis, which a single hand lacks."""
        return self if self.score.ndim else self._mapped(lambda _, values: np.asarray(values)[None])

    @property
    def boxes(self) -> np.ndarray:
        """(N, 5) cx, cy, w, h, degrees."""
        return np.concatenate([self.center, self.size, np.asarray(self.angle)[..., None]], -1)

    @property
    def right(self) -> np.ndarray | None:
        """(N,) the chance that each is a right hand, from `side` and `side_score`."""
        if self.side is None:
            return None
        sure = np.fmin(1.0 if self.side_score is None else self.side_score, 1)  # NaN becomes 1
        return np.where(self.side == "right", sure, np.where(self.side == "left", 1 - sure, np.nan))

    @property
    def corners(self) -> np.ndarray:
        """(N, 4, 2) top left, top right, bottom right, bottom left, with the wrist below."""
        # numpy's sines differ in the last bit, and a checkpoint holds a hash of its labels.
        return geometry.corners(torch.from_numpy(self.boxes)).numpy()

    @property
    def xyxy(self) -> np.ndarray:
        """(N, 4) the upright box around the corners."""
        return geometry.envelope(self.boxes)

    @property
    def tight_xyxy(self) -> np.ndarray:
        """(N, 4) the upright box around the inscribed ellipse, cut off at the picture's edge."""
        bounds = geometry.tight_bounds(self.boxes)
        return (
            bounds.clip(0, np.array(self.image_size * 2, np.float32)) if self.image_size else bounds
        )

    def __len__(self) -> int:
        return self.score.size

    def __getitem__(self, index: Any) -> "Hands":
        selected = {name: values[index] for name, values in self._rows().per_hand().items()}
        hands = self._replace(**selected)
        if isinstance(index, tuple) or hands.score.ndim > 1:
            hands.__post_init__()
        return hands

    def __iter__(self) -> Iterator["Hands"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        where = "" if self.frame is None else f" in frame {self.frame}"
        lines = [f"Hands: {len(self) or 'none'}{where}"]
        for hand in self[:_PRINTED_ROWS]:
            side = f"  {hand.side}" if hand.side else ""
            track = "" if hand.track_id is None else f"  track {hand.track_id}"
            lines.append(
                f"  score {hand.score:.2f}  center ({hand.center[0]:.0f}, {hand.center[1]:.0f})  "
                f"size {hand.size[0]:.0f}x{hand.size[1]:.0f}  angle {hand.angle:.0f}  "
                f"knuckle_angle {hand.knuckle_angle:.0f}{side}{track}"
            )
        if len(self) > _PRINTED_ROWS:
            lines.append(f"  and {len(self) - _PRINTED_ROWS} more")
        return "\n".join(lines)

    @overload
    def crops(
        self,
        image: ImageLike,
        size: int = ...,
        margin: float = ...,
        *,
        align: Axis = ...,
        color: Color = ...,
        return_transforms: Literal[False] = ...,
    ) -> np.ndarray: ...

    @overload
    def crops(
        self,
        image: ImageLike,
        size: int = ...,
        margin: float = ...,
        *,
        align: Axis = ...,
        color: Color = ...,
        return_transforms: Literal[True],
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def crops(
        self,
        image: ImageLike,
        size: int = 224,
        margin: float = 0.25,
        *,
        align: Axis = "angle",
        color: Color = "rgb",
        return_transforms: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """(N, size, size, 3) uint8: each hand upright, in the channel order `color`.

        A crop is the square around the hand's longer side, with `margin` times that side added at
        each edge. `align=None` leaves it unturned. With `return_transforms`, also (N, 2, 3) affine
        matrices that take a crop's (x, y, 1) back to the image.
        """
        if align not in ("angle", "knuckle_angle", None):
            raise ValueError(f"align must be 'angle', 'knuckle_angle' or None, got {align!r}")
        if not -0.5 < margin < np.inf:
            raise ValueError(f"margin must be a finite number over -0.5, got {margin}")
        if not isinstance(size, int | np.integer):
            raise TypeError(f"size is the side of a square crop in pixels, got {size!r}")
        hands = self._rows()
        side = hands.size.max(1) * (1 + 2 * margin)
        degrees = np.zeros_like(side) if align is None else getattr(hands, align)
        degrees = np.where(np.isnan(degrees), hands.angle, degrees)
        squares = torch.from_numpy(
            np.column_stack([hands.center, side, side, degrees]).astype(np.float32)
        )
        patches = ops.upright_patches(as_tensor(to_rgb(image, color)), squares, size)
        if color == "bgr":
            patches = patches.flip(1)
        crops = np.ascontiguousarray(patches.permute(0, 2, 3, 1).numpy())
        shape = np.shape(self.score)
        crops = crops.reshape(*shape, size, size, 3)
        if not return_transforms:
            return crops
        origin, right, _, down = geometry.corners(squares.double()).unbind(1)
        transforms = torch.stack([(right - origin) / size, (down - origin) / size, origin], -1)
        return crops, transforms.numpy().reshape(*shape, 2, 3)

    def draw(self, image: ImageLike, color: Color = "rgb") -> np.ndarray:
        """A copy of the picture, in the channel order `color`, with boxes, landmarks and scores."""
        rgb, hands = to_rgb(image, color).copy(), self._rows()
        drawing.draw_hands(
            rgb,
            hands.corners,
            hands.score,
            hands.track_id,
            sides=hands.side,
            landmarks=hands.landmarks,
        )
        return to_rgb(rgb, color)

    def mask(self, image: ImageLike, margin: float = 0.15) -> np.ndarray:
        """(H, W) bool: True on each hand out to its fingertips, and `margin` hand lengths more."""
        if not 0 <= margin < np.inf:
            raise ValueError(f"margin must be a finite number of 0 or more, got {margin}")
        hands = self._rows()
        return drawing.hand_mask(
            to_rgb(image).shape[:2], hands.boxes, hands.landmarks, hands.landmark_scores, margin
        )

    def to_supervision(self) -> "supervision.Detections":
        """For the supervision package's annotators, zones and trackers."""
        hands = self._rows()
        return conversions.supervision_detections(hands.xyxy, hands.corners, hands.per_hand())

    def to_keypoints(self) -> "supervision.KeyPoints":
        """The landmarks, for the supervision package's vertex and edge annotators."""
        return conversions.supervision_keypoints(self._rows().per_hand())

    def to_torchvision(self, canvas_size: tuple[int, int]) -> "tv_tensors.BoundingBoxes":
        """torchvision's rotated boxes, on a picture of (height, width)."""
        return conversions.torchvision_boxes(self._rows().boxes, canvas_size)


FIELDS: dict[str, Field] = {
    each.name: each.metadata["per_hand"] for each in fields(Hands) if each.metadata
}


def side_fields(right: np.ndarray) -> dict[str, Any]:
    """`side` and `side_score`, from the chance of a right hand. NaN means unknown."""
    side = np.where(right >= 0.5, "right", np.where(right < 0.5, "left", ""))
    return {"side": side, "side_score": np.maximum(right, 1 - right).astype(np.float32)}
