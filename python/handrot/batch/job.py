"""One run of a detector over many sources."""

import itertools
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

from tqdm import tqdm

from handrot._opencv import cv2
from handrot.batch.pictures import PictureFolders, claim_folder
from handrot.batch.processes import map_forked
from handrot.batch.result_file import ResultFile
from handrot.batch.sources import Source, find_sources
from handrot.batch.window import Window
from handrot.batch.worker import Finder, Outcome, Worker
from handrot.images import IMAGE_SUFFIXES
from handrot.parallel import map_ahead, usable_cores
from handrot.video import VIDEO_SUFFIXES

# What one bad file can raise. Anything else is a fault of ours, and ends the run.
_FILE_ERRORS = (ValueError, OSError, MemoryError)
_IMAGES_WORTH_A_FORK = 200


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
    may_fork: bool = False
    """Whether the finder works in a forked process, which one on a GPU does not."""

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
        pictures = PictureFolders(sources, self.draw, self.crops)
        resuming = self.resume and self.output is not None and self.output.exists()
        pictures.check(sources, may_replace=self.overwrite or resuming)
        for folder in folders:
            claim_folder(folder, self.paths)

        finder_with = cache(build_finder)
        # A wrong model or option must stop the run before an earlier result is replaced.
        finder_with(self._threads_each(next(_groups(sources))))
        with ExitStack() as stack:
            # OpenCV's own pool would compete with the cores that are already busy.
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
            self._window = stack.enter_context(closing(Window())) if self.show else None
            self._results = ResultFile(self.output, self.resume, self.overwrite)
            stack.callback(self._results.close)
            done = self._results.done
            waiting = [s for s in sources if s.kind != "image" or s.location not in done]
            self._files = stack.enter_context(
                self._bar("file", len(sources) > 1, len(sources), len(sources) - len(waiting))
            )
            for group in _groups(waiting):
                worker = Worker(finder_with(self._threads_each(group)), pictures, self.show)
                if group[0].kind == "image":
                    self._run_images(worker, group)
                elif self._at_once(group) > 1:
                    self._run_videos_together(worker, group)
                else:
                    self._run_videos_in_turn(worker, group)
                if self._dismissed:
                    break
        return self._failures

    def _at_once(self, group: Sequence[Source]) -> int:
        """Whole files in parallel scale better than threads within one picture."""
        is_watched = group[0].kind == "camera" or (self.show and group[0].kind == "video")
        return 1 if is_watched else min(self._cores, len(group))

    def _threads_each(self, group: Sequence[Source]) -> int:
        threads = self._cores // self._at_once(group)
        # A video leaves one core to decode, draw and encode.
        return threads if group[0].kind == "image" else max(1, threads - 1)

    @property
    def _dismissed(self) -> bool:
        return self._window is not None and self._window.dismissed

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

    def _run_images(self, worker: Worker, sources: list[Source]) -> None:
        def attempt(source: Source) -> Outcome | Exception:
            try:
                return worker.image(source)
            except _FILE_ERRORS as error:
                return error

        threads = self._at_once(sources)
        can_fork = self.may_fork and sys.platform == "linux" and not self.show
        if can_fork and threads > 1 and len(sources) >= _IMAGES_WORTH_A_FORK:
            # A worker that kept the results file open would keep it locked.
            outcomes = map_forked(attempt, sources, threads, after_fork=self._results.close)
        else:
            outcomes = map_ahead(attempt, sources, threads, threads * (1 if self.show else 16))
        with closing(outcomes):
            for source, outcome in zip(sources, outcomes, strict=True):
                self._emit(source, outcome)
                self._files.update()
                if self._dismissed:
                    return

    def _run_videos_in_turn(self, worker: Worker, sources: list[Source]) -> None:
        for source in sources:
            with closing(self._video_outcomes(worker, source)) as outcomes:
                for outcome in outcomes:
                    self._emit(source, outcome)
                    if self._dismissed:
                        return
            self._files.update()

    def _run_videos_together(self, worker: Worker, sources: list[Source]) -> None:
        """Each video's lines wait in a file of their own until it is their turn."""
        stopped = threading.Event()

        def spool(source: Source) -> tuple[IO[str], Exception | None]:
            lines, error = tempfile.SpooledTemporaryFile(2**18, "w+"), None  # noqa: SIM115
            with closing(self._video_outcomes(worker, source)) as outcomes:
                for outcome in itertools.takewhile(lambda _: not stopped.is_set(), outcomes):
                    if isinstance(outcome, Exception):
                        error = outcome
                    else:
                        print(json.dumps(outcome.record), file=lines)
            lines.seek(0)
            return lines, error

        with ExitStack() as stack:
            pool = ThreadPoolExecutor(self._at_once(sources))
            stack.callback(pool.shutdown, cancel_futures=True)
            stack.callback(stopped.set)
            for source, (lines, error) in zip(sources, pool.map(spool, sources), strict=True):
                with lines:
                    for line in lines:
                        self._results.write(json.loads(line))
                if error:
                    self._report(error, source)
                self._files.update()

    def _video_outcomes(
        self, worker: Worker, source: Source
    ) -> Generator[Outcome | Exception, None, None]:
        # Bars below the first move the cursor, which a log cannot follow.
        with self._bar("frame", self._files.disable or sys.stderr.isatty(), leave=False) as bar:
            try:
                yield from worker.video(source, self._results.done.get(source.location, 0), bar)
            except _FILE_ERRORS as error:
                yield error

    def _emit(self, source: Source, outcome: Outcome | Exception) -> None:
        if isinstance(outcome, Exception):
            self._report(outcome, source)
            return
        self._results.write(outcome.record)
        if self._window and outcome.shown is not None:
            seconds = outcome.record["seconds"] if source.kind == "video" else None
            self._window.show(outcome.shown, source.kind == "image", seconds)

    def _bar(
        self,
        unit: str,
        wanted: bool,
        total: int | None = None,
        initial: int = 0,
        leave: bool = True,
    ) -> tqdm:
        # Lines on the same terminal are their own progress, and a log wants few updates.
        shown = wanted and self.progress and not (self.output is None and sys.stdout.isatty())
        interval = 0.1 if sys.stderr.isatty() else 10
        return tqdm(
            total=total,
            initial=initial,
            unit=unit,
            leave=leave,
            disable=not shown,
            mininterval=interval,
        )

    def _report(self, error: Exception, source: Source | None = None) -> None:
        self._failures += 1
        message = str(error) or type(error).__name__
        if source and source.name not in message:
            message = f"{source.name}: {message}"
        tqdm.write(f"skipped {message}", file=sys.stderr)


def _groups(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """The sources of each kind, so that a video between two photos does not leave cores idle."""
    for kind in ("image", "video", "camera"):
        if group := [source for source in sources if source.kind == kind]:
            yield group
