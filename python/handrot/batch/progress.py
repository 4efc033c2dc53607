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

    def report(self, error: Exception, source: Source | None = None) -> None:
        self.failures += 1
        message = str(error) or type(error).__name__
        if source and source.name not in message:
            message = f"{source.name}: {message}"
        tqdm.write(f"skipped {message}", file=sys.stderr)

    def _bar(self, unit: str, wanted: bool, **options: object) -> tqdm:
        interval = 0.1 if sys.stderr.isatty() else 10
        return tqdm(unit=unit, disable=not (wanted and self.shown), mininterval=interval, **options)
