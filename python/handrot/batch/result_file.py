"""The JSON Lines output, which a killed run can continue."""

import errno
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from handrot.batch.settings import Settings, differences
from handrot.batch.sources import location_of
from handrot.files import refuse_overwrite

_LINE_START = b'{"image": '


class ResultFile:
    """Appends whole lines to a file, or to standard output if `path` is None.

    The first line in a file also holds the `settings`, so that they go wherever the file does.

    Attributes:
        done: With `resume`, how many lines each source has already, by its location.
    """

    def __init__(
        self, path: Path | None, settings: Settings, resume: bool = False, overwrite: bool = False
    ) -> None:
        self.done: dict[str, int] = {}
        self._path, self._settings = path, settings
        self._file: FileIO | None = None
        self._size: int | None = None
        """None for a pipe or a device."""
        self._lacks_settings = False
        with ExitStack() as stack:
            if path is not None:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._file = stack.enter_context(FileIO(path, "ab"))
                if path.is_file():
                    stack.enter_context(_locked(path))
                    self._take_over(self._file, path, resume, overwrite)
            self.close = stack.pop_all().close

    def write(self, record: dict[str, Any]) -> None:
        if self._lacks_settings:
            record = record | {"settings": self._settings}
        line = json.dumps(record) + "\n"
        if self._file is None:
            _print(line)
        else:
            self._append(self._file, line.encode())
        self._lacks_settings = False

    def _append(self, file: FileIO, line: bytes) -> None:
        # The lock does not reach a run on another machine.
        if self._size is not None and file.seek(0, os.SEEK_END) != self._size:
            raise OSError(f"another run is writing {self._path}")
        written = 0
        try:
            while written < len(line):
                written += file.write(line[written:])
        except OSError as error:
            if self._size is not None:
                file.truncate(self._size)
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        if self._size is not None:
            self._size += written

    def _take_over(self, file: FileIO, path: Path, resume: bool, overwrite: bool) -> None:
        self._lacks_settings = True
        if resume:
            self._continue(file, path)
        elif overwrite:
            file.truncate(0)
        elif path.stat().st_size:
            refuse_overwrite([path], overwrite, "--resume continues it, ")
        self._size = file.seek(0, os.SEEK_END)

    def _continue(self, file: FileIO, path: Path) -> None:
        """Note what is done, and drop a last line that a kill cut short."""
        end, ends_line = 0, True
        with path.open("rb") as reader:
            for number, line in enumerate(reader, 1):
                record = {}
                try:
                    if line.strip():
                        record = json.loads(line)
                        location = location_of(record["image"])
                        self.done[location] = self.done.get(location, 0) + 1
                except (ValueError, KeyError, TypeError):
                    start = line.rstrip(b"\0")[: len(_LINE_START)]
                    if line.endswith(b"\n") or not _LINE_START.startswith(start):
                        raise ValueError(
                            f"cannot resume {path}: line {number} is not a result"
                        ) from None
                    break
                if isinstance(record.get("settings"), dict):
                    self._compare(record["settings"])
                end, ends_line = end + len(line), line.endswith(b"\n")
        if self.done and not any(map(os.path.exists, self.done)):
            raise ValueError(
                f"cannot resume {path}: none of its images exists, like {next(iter(self.done))}; "
                "run from the folder where it was started"
            )
        if self.done and self._lacks_settings:
            print(f"{path} states no settings, so they cannot be compared", file=sys.stderr)
        file.truncate(end)
        if not ends_line:
            self._append(file, b"\n")

    def _compare(self, earlier: Settings) -> None:
        if changed := differences(earlier, self._settings):
            raise ValueError(
                f"cannot resume {self._path} with other settings: {'; '.join(changed)}. "
                "Use the same ones, or another --output"
            )
        self._lacks_settings = False


def _print(line: str) -> None:
    try:
        sys.stdout.write(line)
        sys.stdout.flush()
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # its word for a closed pipe
            raise BrokenPipeError from None
        raise


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock lies in the temporary folder, since a network drive or a bucket may have none."""
    # The home folder keeps users apart, who may not open each other's lock files.
    owner_and_file = os.path.expanduser("~") + os.path.realpath(path)  # noqa: PTH111
    name = f"handrot-{hashlib.sha256(os.fsencode(owner_and_file)).hexdigest()[:32]}.lock"
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), name), timeout=0))
        except Timeout:
            raise OSError(f"another run is writing {path}") from None
        except (OSError, NotImplementedError):
            pass  # with no lock to be had, a second writer is still noticed at the next line
        yield
