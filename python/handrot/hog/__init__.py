"""The trainable HOG detector: `sliding`, joined to image folders and datasets."""

from handrot.hog.detector import HogDetector

__all__ = ["HogDetector"]
