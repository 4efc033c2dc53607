"""HOG and linear SVMs in a sliding window."""

from handrot.sliding.detector import HogDetector
from handrot.sliding.objects import Objects

__all__ = ["HogDetector", "Objects"]
