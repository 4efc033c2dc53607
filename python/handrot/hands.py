"""What a detector returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import torch

from handrot import drawing, geometry, ops
from handrot.images import Color, ImageLike, as_tensor, to_rgb

if TYPE_CHECKING:
    import supervision
    from torchvision import tv_tensors

Axis = Literal["angle", "knuckle_angle"]
_PER_HAND = ("center", "size", "angle", "score", "knuckle_angle", "track_id")
_PRINTED_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Hands:
    """The hands of one picture, best first, as numpy arrays with one row a hand.

    A slice, a mask or a list of indices selects hands. An integer, or iterating, gives one hand,
    whose fields lack the first axis.
    """

    center: np.ndarray
    """(N, 2) x and y in pixels."""
    size: np.ndarray
    """(N, 2) width across the hand and height along it."""
    angle: np.ndarray
    """(N,) degrees in (-180, 180], clockwise from straight up, from wrist to fingers."""
    score: np.ndarray
    """(N,) from 0 to 1."""
    knuckle_angle: np.ndarray
    """(N,) like `angle`, from the wrist to the middle knuckle."""
    track_id: np.ndarray | None = None
    """(N,) integers that follow each hand through a video; set by tracking."""
    frame: int | None = None
    seconds: float | None = None

    @classmethod
    def from_boxes(
        cls, boxes: Any, score: Any, knuckle_angle: Any = None, **tracking: Any
    ) -> "Hands":
        """From (N, 5) rows of cx, cy, w, h, degrees. `knuckle_angle` defaults to those degrees."""
        rows = np.asarray(boxes, np.float32).reshape(-1, 5)
        knuckles = rows[:, 4] if knuckle_angle is None else np.asarray(knuckle_angle, np.float32)
        return cls(
            rows[:, :2].copy(),
            rows[:, 2:4].copy(),
            geometry.wrap_degrees(rows[:, 4]),
            np.asarray(score, np.float32),
            geometry.wrap_degrees(knuckles),
            **tracking,
        )

    @property
    def boxes(self) -> np.ndarray:
        """(N, 5) cx, cy, w, h, degrees."""
        return np.concatenate([self.center, self.size, np.asarray(self.angle)[..., None]], -1)

    @property
    def corners(self) -> np.ndarray:
        """(N, 4, 2) top left, top right, bottom right, bottom left, with the wrist below."""
        return geometry.corners(torch.from_numpy(self.boxes)).numpy()

    @property
    def xyxy(self) -> np.ndarray:
        """(N, 4) the upright box around the corners."""
        return geometry.envelope(self.boxes)

    @property
    def tight_xyxy(self) -> np.ndarray:
        """(N, 4) the upright box around the inscribed ellipse, nearer to what people draw."""
        return geometry.tight_bounds(self.boxes)

    def __len__(self) -> int:
        return np.size(self.score)

    def __getitem__(self, index: Any) -> "Hands":
        is_one = np.ndim(self.score) == 0
        selected: dict[str, Any] = {
            name: (np.asarray(values)[None] if is_one else values)[index]
            for name in _PER_HAND
            if (values := getattr(self, name)) is not None
        }
        return replace(self, **selected)

    def __iter__(self) -> Iterator["Hands"]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        where = "" if self.frame is None else f" in frame {self.frame}"
        lines = [f"Hands: {len(self) or 'none'}{where}"]
        for hand in self[:_PRINTED_ROWS]:
            track = "" if hand.track_id is None else f"  track {hand.track_id}"
            lines.append(
                f"  score {hand.score:.2f}  center ({hand.center[0]:.0f}, {hand.center[1]:.0f})  "
                f"size {hand.size[0]:.0f}x{hand.size[1]:.0f}  angle {hand.angle:.0f}  "
                f"knuckle_angle {hand.knuckle_angle:.0f}{track}"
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
        each edge. With `return_transforms`, also (N, 2, 3) affine matrices that take a crop's
        (x, y, 1) back to the image.
        """
        if align not in ("angle", "knuckle_angle"):
            raise ValueError(f"align must be 'angle' or 'knuckle_angle', got {align!r}")
        if not -0.5 < margin < np.inf:
            raise ValueError(f"margin must be a finite number over -0.5, got {margin}")
        if not isinstance(size, int | np.integer):
            raise TypeError(f"size is the side of a square crop in pixels, got {size!r}")
        hands = self[:]
        side = hands.size.max(1) * (1 + 2 * margin)
        squares = torch.from_numpy(
            np.column_stack([hands.center, side, side, getattr(hands, align)]).astype(np.float32)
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
        """A copy of the picture, in the channel order `color`, with boxes, arrows and scores."""
        rgb = to_rgb(image, color).copy()
        hands = self[:]
        drawing.draw_hands(rgb, hands.corners, hands.score, hands.track_id)
        return to_rgb(rgb, color)

    def to_supervision(self) -> "supervision.Detections":
        """For the supervision package's annotators, zones and trackers."""
        from handrot.formats import to_supervision

        return to_supervision(self[:])

    def to_torchvision(self, canvas_size: tuple[int, int]) -> "tv_tensors.BoundingBoxes":
        """torchvision's rotated boxes, on a picture of (height, width)."""
        from handrot.formats import to_torchvision

        return to_torchvision(self[:], canvas_size)
