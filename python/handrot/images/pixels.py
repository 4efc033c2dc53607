"""Arrays and tensors of any layout and dtype, as RGB bytes."""

from types import SimpleNamespace

import numpy as np
import torch

from handrot._opencv import cv2
from handrot.images.checks import Color, ImageError, check_float_range, check_size

_CHANNEL_COUNTS = (1, 3, 4)
_BIT_DEPTHS = (8, 10, 12, 14, 16)


def as_tensor(rgb: np.ndarray) -> torch.Tensor:
    """A (3, H, W) view of an (H, W, 3) array, for reading only."""
    if not rgb.flags.writeable:
        # torch has no read-only tensors and warns about such arrays; a copy would cost more than
        # the detection on a large photo.
        interface = {**rgb.__array_interface__, "data": (rgb.ctypes.data, False)}
        rgb = np.asarray(SimpleNamespace(__array_interface__=interface, owner=rgb))
    return torch.from_numpy(rgb).permute(2, 0, 1)


def channels_first(image: torch.Tensor) -> torch.Tensor:
    """A (C, H, W) view of an image tensor whose shape has been checked."""
    if image.ndim == 2:
        return image[None]
    if image.ndim == 3 and image.shape[0] in _CHANNEL_COUNTS:
        return image
    hint = ""
    if image.ndim == 3 and image.shape[2] in _CHANNEL_COUNTS:
        hint = "; it looks channels-last, so pass image.permute(2, 0, 1)"
    elif image.ndim == 4:
        hint = "; pass a batch to detect_many"
    raise ImageError(
        "an image tensor has shape (H, W) or (C, H, W) with 1, 3 or 4 channels, "
        f"got {tuple(image.shape)}{hint}"
    )


def tensor_as_array(image: torch.Tensor) -> np.ndarray:
    image = channels_first(image)
    if image.dtype == torch.bfloat16:
        image = image.float()
    return image.numpy(force=True).transpose(1, 2, 0)


def from_array(image: np.ndarray, color: Color) -> np.ndarray:
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim >= 2:
        check_size(image.shape[1], image.shape[0])
    if image.ndim != 3 or image.shape[2] not in _CHANNEL_COUNTS:
        hint = ""
        if image.ndim == 3 and image.shape[0] in _CHANNEL_COUNTS:
            hint = "; it looks channels-first, so pass image.transpose(1, 2, 0)"
        elif image.ndim == 4:
            hint = "; pass a batch to detect_many"
        raise ImageError(
            "an image array has shape (H, W) or (H, W, C) with 1, 3 or 4 channels, "
            f"got {image.shape}{hint}"
        )
    if image.dtype != np.uint8:
        image = _to_bytes(image[..., :3])
    channels = image.shape[2]
    if channels == 1:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
    # numpy copies the next two layouts a byte at a time, some ten times slower than OpenCV.
    if image.strides[1] == 1 and image.strides[2] > 1:
        image = cv2.merge([image[..., channel] for channel in range(channels)])
    elif image.strides[2] < 0 and channels == 3:
        image, color = image[..., ::-1], "rgb" if color == "bgr" else "bgr"
    if color == "bgr":
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    if channels == 4:
        return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)
    return np.ascontiguousarray(image)


def _to_bytes(image: np.ndarray) -> np.ndarray:
    if image.dtype.kind == "f":
        check_float_range(float(image.min()), float(image.max()))
        scaled = np.multiply(image, 255, dtype=np.float32)
        return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
    if image.dtype.kind == "u" and image.dtype.itemsize == 2:
        return (image >> (_bit_depth(image) - 8)).astype(np.uint8)
    raise ImageError(
        f"an image is uint8, uint16 or float, got dtype {image.dtype}, whose range is ambiguous"
    )


def _bit_depth(image: np.ndarray) -> int:
    """Cameras leave the high bits of a uint16 unused, and nothing says how many.

    The least depth that holds every value may brighten a dark picture, and never clips it.
    """
    largest = int(image.max())
    depth = next(bits for bits in _BIT_DEPTHS if largest < 1 << bits)
    # Bytes that were widened to 16 bits give themselves away, however dark they are.
    if depth < 16 and any(largest % step == 0 and not (image % step).any() for step in (256, 257)):
        return 16
    return depth
