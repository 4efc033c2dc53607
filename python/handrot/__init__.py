"""Finds every hand in a picture and says which way it points."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handrot import evaluation, formats, ops, tracking
    from handrot.detector import Detector
    from handrot.hands import Hands
    from handrot.hog import HogDetector
    from handrot.images import ImageError

__version__ = "0.1.0"
__all__ = [
    "Detector",
    "Hands",
    "HogDetector",
    "ImageError",
    "evaluation",
    "formats",
    "ops",
    "tracking",
]

# Names load on first use, so that `handrot --version` does not wait for torch.
_CLASS_MODULES = {
    "Detector": "detector",
    "Hands": "hands",
    "HogDetector": "hog",
    "ImageError": "images",
}
_MODULES = (
    "cluster",
    "demo",
    "evaluation",
    "formats",
    "images",
    "networks",
    "ops",
    "tracking",
    "training",
)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"handrot.{name}")
    if name in _CLASS_MODULES:
        return getattr(importlib.import_module(f"handrot.{_CLASS_MODULES[name]}"), name)
    raise AttributeError(f"module 'handrot' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
