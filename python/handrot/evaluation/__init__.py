"""Accuracy figures: average precision, recall and rotation."""

from handrot.evaluation.curves import Curve, plot_curves
from handrot.evaluation.hands import Report, evaluate
from handrot.evaluation.results import saved_detections

__all__ = ["Curve", "Report", "evaluate", "plot_curves", "saved_detections"]
