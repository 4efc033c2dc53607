"""The work on one image or one video: decoding, detecting, and saving pictures."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from handrot.batch.output_folders import OutputFolders
from handrot.batch.settings import Settings
from handrot.batch.sources import Source
from handrot.images import to_rgb
from handrot.parallel import map_ahead, read_ahead
from handrot.video import Frame, VideoReader, VideoWriter

type Record = dict[str, Any]

# What one bad file can raise. Anything else is a fault of ours, and ends the run.
FILE_ERRORS = (ValueError, OSError, MemoryError)
_FRAMES_AHEAD = 4


@dataclass(frozen=True)
class Finder[Found]:
    """What a job needs from a detector. Images are RGB arrays, and `find` must be thread-safe."""

    find: Callable[[np.ndarray, Source], Found]
    fields: Callable[[Found], Record]
    """What a line holds after the picture's name and size."""
    draw: Callable[[Found, np.ndarray], np.ndarray]
    crops: Callable[[Found, np.ndarray], Mapping[int, np.ndarray]] | None = None
    """By their place in an image's line, or by their track id in a video."""
    start_tracking: Callable[[], Callable[[Frame], Found]] | None = None
    """Gives the function for the frames of one video. Without it, each frame goes to `find`."""
    find_many: Callable[[Iterator[np.ndarray]], Iterator[Found]] | None = None
    """Takes the place of `find` for many images, on a device that is faster with batches."""
    settings: Settings = field(default_factory=dict)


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
        return self.finish_image(source, rgb, self.finder.find(rgb, source))

    def finish_image(self, source: Source, rgb: np.ndarray, found: Any) -> Outcome:
        return self._finish(source, rgb, found, partial(self.folders.save_drawing, source))

    def video(
        self, source: Source, lines_done: int, progress: tqdm
    ) -> Generator[Outcome, None, None]:
        """Track ids depend on all earlier frames, so a resumed video is tracked from its start."""
        if lines_done and self._is_finished(source, lines_done):
            return
        is_camera = source.kind == "camera"
        address = source.location if source.kind == "stream" else source.name
        reader = VideoReader(int(source.name) if is_camera else address)
        progress.reset(reader.frame_count)
        finder, ahead = self.finder, 0 if is_camera else _FRAMES_AHEAD
        track = (
            finder.start_tracking()
            if finder.start_tracking
            else lambda frame: finder.find(frame.rgb, source)
        )
        with ExitStack() as stack:
            writer = None
            if self.folders.crops:
                self.folders.clear_track_crops(source)
            if self.folders.draw:
                path = self.folders.cleared(self.folders.drawing_path(source))
                writer = stack.enter_context(VideoWriter(path, reader.fps))

            def finish(tracked: tuple[Frame, Any]) -> Outcome:
                frame, found = tracked
                save = partial(writer.write, seconds=frame.seconds) if writer else None
                return self._finish(source, frame.rgb, found, save, frame)

            frames = stack.enter_context(closing(read_ahead(reader, ahead)))
            outcomes = map_ahead(finish, ((frame, track(frame)) for frame in frames), 1, ahead)
            for number, outcome in enumerate(stack.enter_context(closing(outcomes))):
                progress.update()
                if number >= lines_done:
                    yield outcome
            if writer:
                writer.end_seconds = reader.end_seconds

    def _is_finished(self, video: Source, lines_done: int) -> bool:
        if self.folders.draw and _frames_in(self.folders.drawing_path(video)) != lines_done:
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
            if frame:
                self.folders.save_track_crops(source, crops, frame.number)
            else:
                self.folders.save_crops(source, crops)
        record = {"image": source.name, "width": rgb.shape[1], "height": rgb.shape[0]}
        if frame:
            record |= {"frame": frame.number, "seconds": round(frame.seconds, 4)}
        return Outcome(record | self.finder.fields(found), drawing if self.show else None)


def _frames_in(drawing: Path) -> int | None:
    try:
        return VideoReader(drawing).frame_count
    except FILE_ERRORS:
        return None
