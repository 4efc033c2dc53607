"""Progress bars and failure messages, on standard error."""

import sys

from tqdm import tqdm

from handrot.batch.sources import Source


class Progress:
    """Counts the inputs that fail. It draws bars only if `shown`."""

    def __init__(self, shown: bool) -> None:
        self.shown, self.failures = shown, 0

    def file_bar(self, total: int, done: int) -> tqdm:
        return self._bar("file", total > 1, total=total, initial=done)

    def frame_bar(self, below: tqdm) -> tqdm:
        # A second bar moves the cursor, which a log cannot follow.
        return self._bar("frame", below.disable or sys.stderr.isatty(), leave=False)

    def report(self, error: Exception, source: Source | None = None, in_part: bool = False) -> None:
        """`in_part` is for a video that has lines for some of its frames."""
        self.failures += 1
        message = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}"
        if source and not message.startswith(source.name) and f" {source.name}" not in message:
            message = f"{source.name}: {message}"
        tqdm.write(f"{'incomplete:' if in_part else 'skipped'} {message}", file=sys.stderr)

    def _bar(self, unit: str, wanted: bool, **options: object) -> tqdm:
        interval = 0.1 if sys.stderr.isatty() else 10
        return tqdm(unit=unit, disable=not (wanted and self.shown), mininterval=interval, **options)
