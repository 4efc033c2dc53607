"""Following hands through a video."""

from handrot.tracking.tracker import DEFAULT_FPS, Tracker

__all__ = ["DEFAULT_FPS", "Tracker"]
