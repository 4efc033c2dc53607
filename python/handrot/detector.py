"""The hand detector."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, overload

import torch

from handrot.hands import Hands
from handrot.images import Color, ImageLike, check_is_many
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL, LandmarkFile, ModelFile
from handrot.pipeline import PRESETS, Pipeline, Search, build_pipeline
from handrot.pipeline.given_boxes import checked_boxes
from handrot.pipeline.presets import DEFAULT_THRESHOLD
from handrot.threads import usable_threads
from handrot.tracking import DEFAULT_FPS, Tracker
from handrot.video import VideoReader

PROPOSALS = ("learned", "conv-svm", "hog-svm")

type Frames = str | os.PathLike | int | Iterable[ImageLike]


class Detector:
    """Finds hands and their landmarks. It can be shared between threads, pickled and forked.

    Args:
        model: "fast", "balanced", "accurate", or a trained model (its path, or a `ModelFile`).
        device: "cpu", "cuda" or "cuda:N".
        threshold: the lowest score that is kept. It changes nothing else.
        proposals: the proposer: "learned", "conv-svm" or "hog-svm".
        preset: how a trained model is run: as "fast", "balanced" (the default) or "accurate".
        threads: CPU threads for one call. The default follows `torch.get_num_threads()`.
        min_hand_size: also scan at the scale that hands this many pixels wide need.
        max_hands: keep only the best so many.
        landmarks: False skips them. A trained landmark model (its path, or a `LandmarkFile`)
            replaces the shipped one.
    """

    def __init__(
        self,
        model: str | os.PathLike | ModelFile = "balanced",
        device: str | torch.device = "cpu",
        threshold: float = DEFAULT_THRESHOLD,
        proposals: str = "learned",
        *,
        preset: str | None = None,
        threads: int | None = None,
        min_hand_size: float | None = None,
        max_hands: int | None = None,
        landmarks: bool | str | os.PathLike | LandmarkFile = True,
    ) -> None:
        if isinstance(model, str) and model in PRESETS:
            if preset not in (None, model):
                raise ValueError(f"preset={preset!r} is for a trained model, not for {model!r}")
            preset = model
            model = SHIPPED_MODEL
        self._preset_name = preset or "balanced"
        _check_choice("preset", self._preset_name, PRESETS)
        _check_choice("proposals", proposals, PROPOSALS)
        _check_choice("device", str(device).partition(":")[0], ("cpu", "cuda"))
        _check_count("threads", threads)
        _check_count("max_hands", max_hands)
        if min_hand_size is not None and not 0 < min_hand_size < math.inf:
            raise ValueError(f"min_hand_size is a positive number of pixels, got {min_hand_size}")
        self.threshold, self.max_hands = threshold, max_hands
        self._device, self._threads = str(device), threads
        self._file = _read_model(model)
        self._landmarks = _read_landmarks(landmarks)
        self.search = Search(PRESETS[self._preset_name], proposals, min_hand_size)
        self._pipelines: dict[tuple[int, int, bool], Pipeline] = {}
        self.pipeline()  # a missing device or proposer fails here, and not at the first image

    @property
    def threshold(self) -> float:
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        if not 0 <= value <= 1:
            raise ValueError(f"threshold runs from 0 to 1, got {value}")
        self._threshold = float(value)

    def pipeline(self, many: bool = False) -> Pipeline:
        """The steps of a detection. Engines belong to a process, so a child builds its own."""
        threads = usable_threads(self._threads)
        on_cpu = self._device.startswith("cpu")
        key = os.getpid(), threads if on_cpu else 1, many and on_cpu and threads > 1
        if key not in self._pipelines:
            self._pipelines[key] = build_pipeline(
                self._file, self._landmarks, self.search, self._device, threads, many
            )
        return self._pipelines[key]

    def detect(self, image: ImageLike, color: Color = "rgb", *, boxes: Any = None) -> Hands:
        """The hands in a path, encoded bytes, a numpy array, a PIL image or a torch tensor.

        Arrays are (H, W) or (H, W, C) and tensors (C, H, W); floats run from 0 to 1; a fourth
        channel is dropped. Pass `color="bgr"` for an array from OpenCV.

        With (N, 4) xyxy or (N, 5) rotated `boxes`, there is no search and no threshold: each box
        gives one hand, in their order.
        """
        if boxes is not None:
            return self.pipeline().find_in_boxes(image, color, checked_boxes(boxes))
        return self._best(self.pipeline().find(image, color, self.threshold))

    def detect_many(self, images: Iterable[ImageLike], color: Color = "rgb") -> Iterator[Hands]:
        """`detect` on each, lazily and in order, several at a time."""
        check_is_many(images)
        return map(self._best, self.pipeline(many=True).find_many(images, color, self.threshold))

    @overload
    def track(
        self,
        frames: Frames,
        color: Color = ...,
        *,
        smoothing: float = ...,
        fps: float = ...,
        return_frames: Literal[False] = ...,
    ) -> Iterator[Hands]: ...

    @overload
    def track(
        self,
        frames: Frames,
        color: Color = ...,
        *,
        smoothing: float = ...,
        fps: float = ...,
        return_frames: Literal[True],
    ) -> Iterator[tuple[Any, Hands]]: ...

    def track(
        self,
        frames: Frames,
        color: Color = "rgb",
        *,
        smoothing: float = 1.0,
        fps: float = DEFAULT_FPS,
        return_frames: bool = False,
    ) -> Iterator[Any]:
        """The hands of each frame, lazily, smoothed and with a `track_id`.

        Args:
            frames: a video's path or URL, a camera's index, or any iterable of images.
            smoothing: 0 gives each frame's own values, and more than 1 is steadier but lags more.
            fps: the rate of an iterable of images. Videos and cameras have their own times.
            return_frames: yield (frame, hands). A video's frame is an RGB array.
        """
        tracker = Tracker(self, smoothing, fps)
        pairs: Iterator[tuple[Any, Hands]]
        if isinstance(frames, str | os.PathLike | int):
            pairs = ((f.rgb, tracker.update(f.rgb, f.seconds)) for f in VideoReader(frames))
        else:
            check_is_many(frames)
            pairs = ((frame, tracker.update(frame, color=color)) for frame in frames)
        return pairs if return_frames else (hands for _, hands in pairs)

    def _best(self, hands: Hands) -> Hands:
        return hands[: self.max_hands] if self.max_hands else hands

    def __getstate__(self) -> dict[str, Any]:
        # Bytes, because multiprocessing would open a file descriptor for each tensor.
        files = {"_file": self._file, "_landmarks": self._landmarks}
        saved = {name: file and file.to_bytes() for name, file in files.items()}
        return {**self.__dict__, "_pipelines": {}, **saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _file=ModelFile.from_bytes(state["_file"]))
        self._landmarks = state["_landmarks"] and LandmarkFile.from_bytes(state["_landmarks"])

    def __repr__(self) -> str:
        return (
            f"Detector({self._preset_name!r}, device={self._device!r}, "
            f"threshold={self.threshold}, proposals={self.search.proposals!r})"
        )


def _read_model(model: str | os.PathLike | ModelFile) -> ModelFile:
    if isinstance(model, ModelFile):
        return replace(model)
    if not Path(model).exists():
        raise ValueError(
            f"model is 'fast', 'balanced', 'accurate' or the path of a trained model, "
            f"got {os.fspath(model)!r}, and there is no such file"
        )
    return ModelFile.read(model)


def _read_landmarks(source: bool | str | os.PathLike | LandmarkFile) -> LandmarkFile | None:
    if isinstance(source, bool):
        return LandmarkFile.read(SHIPPED_LANDMARKS) if source else None
    if isinstance(source, LandmarkFile):
        return replace(source)
    if not (isinstance(source, str | os.PathLike) and Path(source).exists()):
        raise ValueError(
            f"landmarks is True, False or the path of a landmark model, got {source!r}"
        )
    return LandmarkFile.read(source)


def _check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is one of {', '.join(map(repr, choices))}, got {value!r}")


def _check_count(name: str, value: int | None) -> None:
    if value is not None and not (isinstance(value, Integral) and value > 0):
        raise ValueError(f"{name} is a whole number of at least 1, got {value!r}")
