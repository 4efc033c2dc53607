"""Landmarks as the keypoints of COCO and YOLO datasets."""

import numpy as np

from handrot.formats.results import Result


def keypoint_rows(landmarks: np.ndarray, result: Result) -> np.ndarray:
    """(21, 3) x, y and visibility. Both formats write a point outside the image as zeros."""
    size = result.width, result.height
    is_inside = ((landmarks >= 0) & (landmarks <= size)).all(1, keepdims=True)
    return np.where(is_inside, np.column_stack([landmarks, np.full(len(landmarks), 2)]), 0)
