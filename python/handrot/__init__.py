"""Finds every hand in a picture and says which way it points."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handrot import ops
    from handrot.detector import Detector
    from handrot.hands import Hands
    from handrot.images import ImageError
    from handrot.sliding import HogDetector

__version__ = "0.1.0"
__all__ = ["Detector", "Hands", "HogDetector", "ImageError", "ops"]

_HOMES = {
    "Detector": "detector",
    "Hands": "hands",
    "HogDetector": "sliding",
    "ImageError": "images",
}


def __getattr__(name: str) -> Any:
    if name in ("evaluation", "formats", "ops"):
        return importlib.import_module(f"handrot.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"handrot.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'handrot' has no attribute {name!r}")
