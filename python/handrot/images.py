"""Every accepted form of a picture, turned into one: a contiguous (H, W, 3) uint8 RGB array."""

import io
import os
import struct
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, Literal

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from handrot._opencv import cv2

ImageLike = (
    str | os.PathLike | bytes | bytearray | io.IOBase | np.ndarray | Image.Image | torch.Tensor
)
Color = Literal["rgb", "bgr"]

MAX_PIXELS = 300_000_000
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_CHANNEL_COUNTS = (1, 3, 4)
# Bicubic resizing leaves 0..1 by a little; mean-and-deviation normalising leaves it by far more.
_FLOAT_OVERSHOOT = 0.25
_DECODER_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    EOFError,
    IndexError,
    struct.error,
    Image.DecompressionBombError,
)


class ImageError(ValueError):
    """The input cannot be read as a picture. The message says why."""


def to_rgb(image: ImageLike, color: Color = "rgb") -> np.ndarray:
    """The picture as a viewer shows it, without alpha. The result may share the input's memory.

    `color` is the channel order of an array or tensor; files and PIL images know their own.
    """
    check_color(color)
    if isinstance(image, np.ndarray):
        return _from_array(image, color)
    if isinstance(image, torch.Tensor):
        return _from_array(_tensor_as_array(image), color)
    if isinstance(image, Image.Image):
        return _decode(image, getattr(image, "filename", "") or "PIL image")
    if isinstance(image, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(image), "encoded image")
    if isinstance(image, str | os.PathLike):
        with Path(image).open("rb") as file:
            return _decode(file, os.fspath(image))
    if isinstance(image, io.IOBase) and not isinstance(image, io.TextIOBase):
        return _decode(io.BytesIO(image.read()), str(getattr(image, "name", "encoded image")))
    hint = ""
    if image is None:
        hint = " (cv2.imread returns None for a file that it cannot read)"
    elif isinstance(image, list | tuple):
        hint = "; pass several to detect_many"
    raise TypeError(
        "an image is a path, encoded bytes, a numpy array, a PIL image or a torch tensor, "
        f"got {type(image).__name__}{hint}"
    )


def as_tensor(rgb: np.ndarray) -> torch.Tensor:
    """A (3, H, W) view of an (H, W, 3) array, for reading only."""
    if not rgb.flags.writeable:
        # torch has no read-only tensors and warns about such arrays; a copy would cost more than
        # the detection on a large photo.
        interface = {**rgb.__array_interface__, "data": (rgb.ctypes.data, False)}
        rgb = np.asarray(SimpleNamespace(__array_interface__=interface, owner=rgb))
    return torch.from_numpy(rgb).permute(2, 0, 1)


def detached(image: ImageLike) -> ImageLike:
    """The picture as it is now, for reading later: a video loop may refill or close its frame."""
    if isinstance(image, np.ndarray):
        return image.copy("K")
    if isinstance(image, torch.Tensor):
        return image.detach().clone()
    if isinstance(image, Image.Image):
        return Image.fromarray(to_rgb(image))
    if isinstance(image, io.BufferedIOBase):
        return image.read()
    return bytes(image) if isinstance(image, bytearray | memoryview) else image


def check_is_many(images: object) -> None:
    """A path or an array can be iterated over too, which would give letters or rows."""
    is_one_array = isinstance(images, np.ndarray | torch.Tensor) and images.ndim < 4
    if is_one_array or isinstance(images, str | os.PathLike | bytes | bytearray | Image.Image):
        raise TypeError(
            "expected several images (a list, an iterator or a 4-dimensional batch), "
            f"got a single {type(images).__name__}"
        )


def find_images(folder: str | os.PathLike) -> list[Path]:
    """The image files in a folder and its subfolders, sorted, without hidden ones."""
    root = Path(folder)
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder")
    return sorted(
        path
        for path in root.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
        and not path.is_dir()
    )


def write_image(path: str | os.PathLike, rgb: np.ndarray) -> None:
    """Save an RGB array in the format that the suffix names."""
    Image.fromarray(rgb).save(path, quality=92, compress_level=1)


def check_color(color: str) -> None:
    if color not in ("rgb", "bgr"):
        raise ValueError(f"color must be 'rgb' or 'bgr', got {color!r}")


def check_size(width: int, height: int) -> None:
    if width == 0 or height == 0:
        raise ImageError(f"the image is empty ({width}x{height} pixels)")
    if width * height > MAX_PIXELS:
        raise ImageError(
            f"{width}x{height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels"
        )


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


def check_float_range(low: float, high: float) -> None:
    if not np.isfinite([low, high]).all():
        raise ImageError("the image holds NaN or infinite values")
    if low < -_FLOAT_OVERSHOOT or high > 1 + _FLOAT_OVERSHOOT:
        raise ImageError(
            f"a float image runs from 0 to 1, got values from {low:g} to {high:g}; "
            "divide by 255, or undo the normalisation"
        )


def _tensor_as_array(image: torch.Tensor) -> np.ndarray:
    image = channels_first(image)
    if image.dtype == torch.bfloat16:
        image = image.float()
    return image.numpy(force=True).transpose(1, 2, 0)


def _open(file: IO[bytes]) -> Image.Image:
    """Read the header only. Image.open would refuse the photos of a 200-megapixel phone."""
    signature = file.read(16)
    if not signature:
        raise ImageError("the data is empty")
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.preinit()
        if name not in Image.OPEN:
            Image.init()
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(signature) is True:
            file.seek(0)
            return reader(file, "")
    raise ImageError("not a JPEG, PNG, WebP, TIFF, BMP or AVIF image")


def _decode(source: IO[bytes] | Image.Image, name: str) -> np.ndarray:
    try:
        picture = source if isinstance(source, Image.Image) else _open(source)
        check_size(*picture.size)
        if picture is not source and picture.format == "JPEG" and picture.mode == "RGB":
            return _decode_colour_jpeg(source)
        picture.load()
        if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            picture = ImageOps.exif_transpose(picture)
        if picture.mode == "I":
            picture = picture.convert("I;16")
        elif picture.mode not in ("RGB", "RGBA", "L", "F") and not picture.mode.startswith("I;16"):
            picture = picture.convert("RGBA")
        return _from_array(np.asarray(picture), "rgb")
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from None
    except _DECODER_ERRORS as error:
        raise ImageError(f"{name}: cannot be decoded, truncated or damaged ({error})") from error


def _decode_colour_jpeg(file: Any) -> np.ndarray:
    """Pillow's pixels in half the time, without the copy that it makes while holding the GIL."""
    file.seek(0)
    rgb = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR_RGB)
    if rgb is None:
        raise OSError("the JPEG data is incomplete")
    return rgb


def _from_array(image: np.ndarray, color: Color) -> np.ndarray:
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
        if 0 < image.max() <= 255:
            raise ImageError(
                "a 16-bit image runs from 0 to 65535, but this one has no value over 255; "
                "convert 8-bit values to uint8"
            )
        # The high byte, which is also what Pillow keeps of a 16-bit colour file.
        return (image >> 8).astype(np.uint8)
    raise ImageError(
        f"an image is uint8, uint16 or float, got dtype {image.dtype}, whose range is ambiguous"
    )
