"""One run of a detector over many sources."""

import itertools
import os
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
from tqdm import tqdm

from handrot.batch.parallel import map_ahead, read_ahead, usable_cores
from handrot.batch.pictures import PictureFolders, claim_folder
from handrot.batch.result_file import ResultFile
from handrot.batch.sources import Source, find_sources
from handrot.batch.window import Window
from handrot.images import IMAGE_SUFFIXES, to_rgb
from handrot.video import VIDEO_SUFFIXES, Frame, VideoReader, VideoWriter

Found = TypeVar("Found")
Record = dict[str, Any]

# What one bad file can raise. Anything else is a fault of ours, and ends the run.
_FILE_ERRORS = (ValueError, OSError, MemoryError)


@dataclass(frozen=True)
class Finder(Generic[Found]):
    """What a job needs from a detector. Pictures are RGB arrays, and `find` must be thread-safe."""

    find: Callable[[np.ndarray], Found]
    fields: Callable[[Found], Record]
    """What a line holds after the picture's name and size."""
    draw: Callable[[Found, np.ndarray], np.ndarray]
    crops: Callable[[Found, np.ndarray], np.ndarray] | None = None
    start_tracking: Callable[[], Callable[[Frame], Found]] | None = None
    """Gives the function for the frames of one video. Without it, each frame goes to `find`."""


@dataclass
class Job:
    """Runs a finder over images, folders, videos and camera indices."""

    paths: Sequence[str]
    output: Path | None = None
    draw: Path | None = None
    crops: Path | None = None
    resume: bool = False
    overwrite: bool = False
    show: bool = False
    threads: int | None = None
    progress: bool = True

    def run(self, build_finder: Callable[[int], Finder]) -> int:
        """Do the work, and return how many inputs failed. Each failure goes to standard error.

        `build_finder` is told how many threads one call may use.
        """
        self._failures = 0
        self._cores = usable_cores() if self.threads is None else self.threads
        folders = [folder for folder in (self.draw, self.crops) if folder]
        sources = find_sources(self.paths, folders, self._report)
        self._check(sources)
        if not sources:
            return self._failures
        self._pictures = PictureFolders(sources, self.draw, self.crops)
        resuming = self.resume and self.output is not None and self.output.exists()
        self._pictures.check(sources, may_replace=self.overwrite or resuming)
        for folder in folders:
            claim_folder(folder, self.paths)

        # Images in parallel scale better than threads within one image.
        images = sum(source.kind == "image" for source in sources)
        workers = max(1, min(self._cores, images))
        finder_with = cache(build_finder)
        # A wrong model or option must stop the run before an earlier result is replaced.
        finder_with(self._cores // workers if images else self._threads_for_video)
        with ExitStack() as stack:
            self._window = stack.enter_context(closing(Window())) if self.show else None
            self._results = ResultFile(self.output, self.resume, self.overwrite)
            stack.callback(self._results.close)
            done = self._results.done
            waiting = [s for s in sources if s.kind != "image" or s.location not in done]
            files = stack.enter_context(
                self._progress_bar("file", len(sources), initial=len(sources) - len(waiting))
            )
            for are_images, group in itertools.groupby(waiting, lambda s: s.kind == "image"):
                if are_images:
                    finder = finder_with(self._cores // workers)
                    steps = self._run_images(list(group), finder, workers)
                else:
                    steps = self._run_videos(list(group), finder_with(self._threads_for_video))
                for _ in stack.enter_context(closing(steps)):
                    files.update()
                    if self._window and self._window.dismissed:
                        return self._failures
        return self._failures

    @property
    def _threads_for_video(self) -> int:
        return max(1, self._cores - 1)  # one core decodes, draws and encodes

    def _check(self, sources: Sequence[Source]) -> None:
        if self._cores < 1:
            raise ValueError(f"threads must be at least 1, got {self._cores}")
        if self.resume and self.output is None:
            raise ValueError("--resume needs the --output file to continue")
        if self.resume and any(source.kind == "camera" for source in sources):
            raise ValueError("a camera cannot be resumed")
        if self.output is None:
            return
        if self.output.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            raise ValueError(
                f"--output is for JSON Lines, got {self.output}; for pictures use --draw"
            )
        if self.output.suffix.lower() == ".csv":
            raise ValueError("--output is for JSON Lines; `handrot convert` turns that into CSV")
        if self.output.is_file():
            output = self.output.stat()
            for source in sources:
                if Path(source.name).exists() and os.path.samestat(
                    Path(source.name).stat(), output
                ):
                    raise FileExistsError(f"{self.output} is one of the inputs")

    def _run_images(
        self, sources: list[Source], finder: Finder, workers: int
    ) -> Generator[None, None, None]:
        def process(source: Source) -> tuple[Record, np.ndarray | None] | Exception:
            try:
                rgb = to_rgb(source.name)
                found = finder.find(rgb)
                drawing = finder.draw(found, rgb) if self.draw or self.show else None
                # The pictures come first, so that a line on disk means that all of it is done.
                if self.draw and drawing is not None:
                    self._pictures.save_drawing(source, drawing)
                if self.crops and finder.crops:
                    self._pictures.save_crops(source, finder.crops(found, rgb))
            except _FILE_ERRORS as error:
                return error.with_traceback(None)
            return _record(source, rgb) | finder.fields(found), drawing if self.show else None

        outcomes = map_ahead(process, sources, workers, ahead=workers * (1 if self.show else 16))
        with closing(outcomes):
            for source, outcome in zip(sources, outcomes, strict=True):
                if isinstance(outcome, Exception):
                    self._report(outcome, source)
                else:
                    self._results.write(outcome[0])
                    if self._window and outcome[1] is not None:
                        self._window.show(outcome[1], wait_for_key=True)
                yield

    def _run_videos(self, sources: list[Source], finder: Finder) -> Generator[None, None, None]:
        for source in sources:
            try:
                self._run_video(source, finder)
            except BrokenPipeError:
                raise
            except _FILE_ERRORS as error:
                self._report(error, source)
            yield

    def _run_video(self, source: Source, finder: Finder) -> None:
        # Track ids depend on all earlier frames, so a resumed video starts over and skips lines.
        done = self._results.done.get(source.location, 0)
        if done and self._is_finished(source, done):
            return
        live = source.kind == "camera"
        reader = VideoReader(int(source.name) if live else source.name)
        track = finder.start_tracking() if finder.start_tracking else lambda f: finder.find(f.rgb)
        ahead = 0 if live else 4
        with ExitStack() as stack:
            writer = None
            if self.draw:
                path = self._pictures.cleared(self._pictures.drawing_path(source))
                writer = stack.enter_context(VideoWriter(path, reader.fps))

            def finish(frame: Frame, found: Any) -> tuple[Record, np.ndarray | None]:
                drawing = finder.draw(found, frame.rgb) if writer or self.show else None
                if writer and drawing is not None:
                    writer.write(drawing)
                if self.crops and finder.crops and frame.number >= done:
                    self._pictures.save_crops(source, finder.crops(found, frame.rgb), frame.number)
                place = {"frame": frame.number, "seconds": round(frame.seconds, 4)}
                return _record(source, frame.rgb) | place | finder.fields(found), drawing

            frames = stack.enter_context(closing(read_ahead(reader, ahead)))
            tracked = ((frame, track(frame)) for frame in frames)
            finished = map_ahead(lambda pair: finish(*pair), tracked, 1, ahead)
            stack.callback(finished.close)
            bar = stack.enter_context(self._progress_bar("frame", reader.frame_count, leave=False))
            for record, drawing in finished:
                if record["frame"] >= done:
                    self._results.write(record)
                bar.update()
                if self._window and drawing is not None:
                    self._window.show(drawing, at_seconds=None if live else record["seconds"])
                    if self._window.dismissed:
                        return

    def _is_finished(self, video: Source, lines: int) -> bool:
        if self.draw and not self._pictures.drawing_path(video).exists():
            return False
        return next(itertools.islice(VideoReader(video.name), lines, None), None) is None

    def _progress_bar(self, unit: str, total: int | None, **options: Any) -> tqdm:
        # Lines on the same terminal are their own progress, and a log wants few updates.
        hidden = not self.progress or total == 1 or (self.output is None and sys.stdout.isatty())
        interval = 0.1 if sys.stderr.isatty() else 10
        return tqdm(total=total, unit=unit, disable=hidden, mininterval=interval, **options)

    def _report(self, error: Exception, source: Source | None = None) -> None:
        self._failures += 1
        message = str(error) or type(error).__name__
        if source and source.name not in message:
            message = f"{source.name}: {message}"
        tqdm.write(f"skipped {message}", file=sys.stderr)


def _record(source: Source, rgb: np.ndarray) -> Record:
    return {"image": source.name, "width": rgb.shape[1], "height": rgb.shape[0]}
