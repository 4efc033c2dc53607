"""The work on one image or one video: decoding, detecting, and saving pictures."""

from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from handrot.batch.output_folders import OutputFolders
from handrot.batch.sources import Source
from handrot.images import to_rgb
from handrot.parallel import map_ahead, read_ahead
from handrot.video import Frame, VideoReader, VideoWriter

Found = TypeVar("Found")
Record = dict[str, Any]

# What one bad file can raise. Anything else is a fault of ours, and ends the run.
FILE_ERRORS = (ValueError, OSError, MemoryError)
_FRAMES_AHEAD = 4


@dataclass(frozen=True)
class Finder(Generic[Found]):
    """What a job needs from a detector. Images are RGB arrays, and `find` must be thread-safe."""

    find: Callable[[np.ndarray, Source], Found]
    fields: Callable[[Found], Record]
    """What a line holds after the picture's name and size."""
    draw: Callable[[Found, np.ndarray], np.ndarray]
    crops: Callable[[Found, np.ndarray], np.ndarray] | None = None
    start_tracking: Callable[[], Callable[[Frame], Found]] | None = None
    """Gives the function for the frames of one video. Without it, each frame goes to `find`."""


class Outcome(NamedTuple):
    record: Record
    shown: np.ndarray | None


@dataclass(frozen=True)
class Worker:
    """Images are saved before their record is given, so a line on disk means all is done."""

    finder: Finder
    folders: OutputFolders
    show: bool

    def image(self, source: Source) -> Outcome:
        rgb = to_rgb(source.name)
        found = self.finder.find(rgb, source)
        return self._finish(source, rgb, found, partial(self.folders.save_drawing, source))

    def video(
        self, source: Source, lines_done: int, progress: tqdm
    ) -> Generator[Outcome, None, None]:
        """Track ids depend on all earlier frames, so a resumed video is tracked from its start."""
        if lines_done and self._is_finished(source, lines_done):
            return
        live = source.kind == "camera"
        reader = VideoReader(int(source.name) if live else source.name)
        progress.reset(reader.frame_count)
        finder, ahead = self.finder, 0 if live else _FRAMES_AHEAD
        track = (
            finder.start_tracking()
            if finder.start_tracking
            else lambda frame: finder.find(frame.rgb, source)
        )
        with ExitStack() as stack:
            save = None
            if self.folders.draw:
                path = self.folders.cleared(self.folders.drawing_path(source))
                save = stack.enter_context(VideoWriter(path, reader.fps)).write

            def finish(tracked: tuple[Frame, Any]) -> Outcome:
                frame, found = tracked
                return self._finish(source, frame.rgb, found, save, frame)

            frames = stack.enter_context(closing(read_ahead(reader, ahead)))
            outcomes = map_ahead(finish, ((frame, track(frame)) for frame in frames), 1, ahead)
            for number, outcome in enumerate(stack.enter_context(closing(outcomes))):
                progress.update()
                if number >= lines_done:
                    yield outcome

    def _is_finished(self, video: Source, lines_done: int) -> bool:
        if self.folders.draw and not self.folders.drawing_path(video).exists():
            return False
        return next(islice(VideoReader(video.name), lines_done, None), None) is None

    def _finish(
        self,
        source: Source,
        rgb: np.ndarray,
        found: Any,
        save_drawing: Callable[[np.ndarray], None] | None,
        frame: Frame | None = None,
    ) -> Outcome:
        drawing = None
        if self.folders.draw or self.show:
            drawing = self.finder.draw(found, rgb)
            if self.folders.draw and save_drawing:
                save_drawing(drawing)
        if self.folders.crops and self.finder.crops:
            crops = self.finder.crops(found, rgb)
            self.folders.save_crops(source, crops, frame.number if frame else None)
        record = {"image": source.name, "width": rgb.shape[1], "height": rgb.shape[0]}
        if frame:
            record |= {"frame": frame.number, "seconds": round(frame.seconds, 4)}
        return Outcome(record | self.finder.fields(found), drawing if self.show else None)
