"""Following hands through a video."""

from handrot.tracking.tracker import Tracker

__all__ = ["Tracker"]
