"""The JSON Lines output, which a killed run can continue."""

import json
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

from handrot.batch.sources import location_of
from handrot.files import refuse_overwrite

_LINE_START = b'{"image": '


class ResultFile:
    """Appends whole lines to a file, or to standard output if `path` is None.

    Attributes:
        done: With `resume`, how many lines each source has already, by its location.
    """

    def __init__(self, path: Path | None, resume: bool = False, overwrite: bool = False) -> None:
        self.done: dict[str, int] = {}
        self._file: BinaryIO | None = None
        if path is None:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab")
        try:
            if path.is_file():  # and not a pipe or a device
                self._take_over(self._file, path, resume, overwrite)
        except BaseException:
            self.close()
            raise

    def write(self, record: dict[str, Any]) -> None:
        line = json.dumps(record) + "\n"
        if self._file is None:
            sys.stdout.write(line)
            sys.stdout.flush()
        else:
            self._file.write(line.encode())
            self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _take_over(self, file: BinaryIO, path: Path, resume: bool, overwrite: bool) -> None:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(f"another run is writing {path}") from None
        if resume:
            self._continue(file, path)
        elif overwrite:
            file.truncate(0)
        elif path.stat().st_size:
            refuse_overwrite([path], overwrite, "--resume continues it, ")

    def _continue(self, file: BinaryIO, path: Path) -> None:
        """Note what is done, and drop a last line that a kill cut short."""
        end, ends_line = 0, True
        with path.open("rb") as reader:
            for number, line in enumerate(reader, 1):
                try:
                    if line.strip():
                        location = location_of(json.loads(line)["image"])
                        self.done[location] = self.done.get(location, 0) + 1
                except (ValueError, KeyError, TypeError):
                    start = line.rstrip(b"\0")[: len(_LINE_START)]
                    if line.endswith(b"\n") or not _LINE_START.startswith(start):
                        raise ValueError(
                            f"cannot resume {path}: line {number} is not a result"
                        ) from None
                    break
                end, ends_line = end + len(line), line.endswith(b"\n")
        if self.done and not any(map(os.path.exists, self.done)):
            raise ValueError(
                f"cannot resume {path}: none of its images exists, like {next(iter(self.done))}; "
                "run from the folder where it was started"
            )
        file.truncate(end)
        if not ends_line:
            file.write(b"\n")
            file.flush()
