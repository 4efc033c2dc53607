"""HOG and linear SVMs in a sliding window."""

from handrot.sliding.objects import Objects

__all__ = ["Objects"]
