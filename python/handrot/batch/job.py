"""One run of a detector over many sources."""

import errno
import os
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from handrot._opencv import cv2
from handrot.batch.output_folders import OutputFolders, claim_folder
from handrot.batch.progress import Progress
from handrot.batch.result_file import ResultFile
from handrot.batch.schedule import Outcomes, run_images, run_videos
from handrot.batch.sources import Source, find_sources
from handrot.batch.window import Window
from handrot.batch.worker import FILE_ERRORS, Finder, Worker
from handrot.images import IMAGE_SUFFIXES
from handrot.parallel import usable_cores
from handrot.video import VIDEO_SUFFIXES

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Job:
    """Runs a finder over images, folders, videos, URLs of streams and camera indices."""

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
        # Lines on the same terminal are their own progress.
        self._progress = Progress(
            self.progress and not (self.output is None and sys.stdout.isatty())
        )
        self._cores = usable_cores() if self.threads is None else self.threads
        wanted = [folder for folder in (self.draw, self.crops) if folder]
        sources = find_sources(self.paths, wanted, self._progress.report)
        self._check(sources)
        if not sources:
            return self._progress.failures
        folders = OutputFolders(sources, self.draw, self.crops)
        resuming = self.resume and self.output is not None and self.output.exists()
        folders.check(sources, may_replace=self.overwrite or resuming)
        for folder in wanted:
            claim_folder(folder, self.paths)

        finder_with = cache(build_finder)
        # A wrong model or option must stop the run before an earlier result is replaced.
        settings = finder_with(self._threads_each(next(_groups(sources)))).settings
        settings = {**settings, "--draw": bool(self.draw), "--crops": bool(self.crops)}
        with ExitStack() as stack:
            # OpenCV's own pool would compete with the cores that are already busy.
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
            self._window = stack.enter_context(closing(Window())) if self.show else None
            self._results = ResultFile(self.output, settings, self.resume, self.overwrite)
            stack.callback(self._results.close)
            done = self._results.done
            waiting = [s for s in sources if s.kind != "image" or s.location not in done]
            self._files = stack.enter_context(
                self._progress.file_bar(len(sources), len(sources) - len(waiting))
            )
            for group in _groups(waiting):
                worker = Worker(finder_with(self._threads_each(group)), folders, self.show)
                with closing(self._schedule(worker, group)) as scheduled:
                    if not all(map(self._write, group, scheduled)):
                        break
        return self._progress.failures

    def _schedule(self, worker: Worker, group: list[Source]) -> Generator[Outcomes, None, None]:
        if group[0].kind != "image":
            return run_videos(partial(self._run_video, worker), group, self._at_once(group))
        return run_images(worker, group, self._at_once(group), self.may_fork)

    def _run_video(self, worker: Worker, source: Source) -> Outcomes:
        with self._progress.frame_bar(below=self._files) as bar:
            try:
                yield from worker.video(source, self._results.done.get(source.location, 0), bar)
            except FILE_ERRORS as error:
                yield error

    def _write(self, source: Source, outcomes: Outcomes) -> bool:
        """Write and show one source's outcomes. False if the user has closed the window."""
        has_lines = source.location in self._results.done
        with closing(outcomes):
            for outcome in outcomes:
                if isinstance(outcome, OSError) and outcome.errno in _DISK_IS_FULL:
                    raise OSError(
                        f"the disk is full, so the run stops at {source.name}; "
                        "make room, and continue with --resume"
                    )
                if isinstance(outcome, Exception):
                    self._progress.report(outcome, source, in_part=has_lines)
                    continue
                self._results.write(outcome.record)
                has_lines = True
                if self._window and outcome.shown is not None:
                    seconds = None if source.kind == "camera" else outcome.record.get("seconds")
                    self._window.show(outcome.shown, source.kind == "image", seconds)
                    if self._window.dismissed:
                        return False
        self._files.update()
        return True

    def _at_once(self, group: Sequence[Source]) -> int:
        """Whole files in parallel scale better than threads within one picture."""
        is_watched = group[0].is_live or (self.show and group[0].kind == "video")
        return 1 if is_watched else min(self._cores, len(group))

    def _threads_each(self, group: Sequence[Source]) -> int:
        threads = self._cores // self._at_once(group)
        # A video leaves one core to decode, draw and encode.
        return threads if group[0].kind == "image" else max(1, threads - 1)

    def _check(self, sources: Sequence[Source]) -> None:
        if self._cores < 1:
            raise ValueError(f"threads must be at least 1, got {self._cores}")
        if self.resume and self.output is None:
            raise ValueError("--resume needs the --output file to continue")
        if self.resume and any(source.is_live for source in sources):
            raise ValueError("a camera or a stream cannot be resumed")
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
                if not source.is_live and os.path.samestat(Path(source.name).stat(), output):
                    raise FileExistsError(f"{self.output} is one of the inputs")


def _groups(sources: Sequence[Source]) -> Iterator[list[Source]]:
    """The sources of each kind, so that a video between two photos does not leave cores idle."""
    for kind in ("image", "video", "stream", "camera"):
        if group := [source for source in sources if source.kind == kind]:
            yield group
