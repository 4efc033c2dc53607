"""Label the wrist-to-middle-knuckle axis of known hands with MediaPipe's landmark model."""

import math
import threading
from pathlib import Path

import numpy as np

from handrot._opencv import cv2
from handrot.training.data.targets import box_axes
from handrot.training.data.views import similarity_between, warp

CROP_SIZE = 224
WRIST, MIDDLE_KNUCKLE = 0, 9
MIN_HAND_SIZE = 24
MIN_PRESENCE = 0.8
MAX_DISAGREEMENT = 10.0
# An axis that points at the camera is short in the image, and its direction there is noise.
MIN_AXIS_SHARE = 0.3
MAX_CENTER_SHIFT = 0.5


def axis_angle(landmarks: np.ndarray) -> float:
    dx, dy = landmarks[MIDDLE_KNUCKLE] - landmarks[WRIST]
    return math.degrees(math.atan2(dx, -dy))


class KnuckleLabeller:
    """Runs `hand_landmark_full.tflite` twice a hand and answers only where both runs agree."""

    def __init__(self, landmark_model: str | Path) -> None:
        if not Path(landmark_model).is_file():
            raise FileNotFoundError(f"there is no landmark model at {landmark_model}")
        from ai_edge_litert.interpreter import Interpreter

        self._lock = threading.Lock()
        self._model = Interpreter(model_path=str(landmark_model), num_threads=1)
        self._model.allocate_tensors()
        self._input = self._model.get_input_details()[0]["index"]
        outputs = {output["name"]: output for output in self._model.get_output_details()}
        if "Identity_1" not in outputs or outputs["Identity"]["shape"].tolist() != [1, 63]:
            raise ValueError(f"{landmark_model} is not MediaPipe's hand landmark model")
        self._points, self._presence = outputs["Identity"]["index"], outputs["Identity_1"]["index"]

    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """The knuckle angle of each (cx, cy, w, h, degrees) box; NaN where the model is unsure."""
        with self._lock:
            return np.array([self._label(image, box) for box in boxes], np.float32)

    def _label(self, image: np.ndarray, box: np.ndarray) -> float:
        size = math.sqrt(box[2] * box[3])
        if size < MIN_HAND_SIZE:
            return math.nan
        first = self._landmarks(image, box[:2], 1.9 * max(box[2:4]), box[4], mirror=False)
        if first is None:
            return math.nan

        first_angle = axis_angle(first)
        turn = box_axes(first_angle)
        upright = first @ turn
        center = turn @ (upright.min(0) + upright.max(0)) / 2
        side = 1.8 * max(np.ptp(upright, axis=0).max(), size)
        second = self._landmarks(image, center, side, first_angle, mirror=True)
        if second is None:
            return math.nan

        change = (axis_angle(second) - first_angle + 180) % 360 - 180
        axis_length = np.linalg.norm(second[MIDDLE_KNUCKLE] - second[WRIST])
        is_sure = (
            abs(change) <= MAX_DISAGREEMENT
            and axis_length >= MIN_AXIS_SHARE * size
            and np.linalg.norm(center - box[:2]) <= MAX_CENTER_SHIFT * size
        )
        return (first_angle + change / 2 + 180) % 360 - 180 if is_sure else math.nan

    def _landmarks(
        self, image: np.ndarray, center: np.ndarray, side: float, degrees: float, mirror: bool
    ) -> np.ndarray | None:
        """The 21 landmarks in image pixels, from the upright crop of a square."""
        middle = np.full(2, CROP_SIZE / 2)
        to_image = similarity_between(middle, center, side / CROP_SIZE, degrees, mirror)
        to_crop = cv2.invertAffineTransform(to_image)
        crop = warp(image, to_crop, (CROP_SIZE, CROP_SIZE), cv2.BORDER_CONSTANT)
        self._model.set_tensor(self._input, crop[None].astype(np.float32) / 255)
        self._model.invoke()
        if self._model.get_tensor(self._presence).item() < MIN_PRESENCE:
            return None
        points = self._model.get_tensor(self._points).reshape(21, 3)[:, :2]
        return points @ to_image[:, :2].T + to_image[:, 2]
