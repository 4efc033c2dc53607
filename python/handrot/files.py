"""Walking folders, and writing files without losing any."""

import errno
import os
import re
import stat
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

_SECONDS_TO_AWAIT_A_READER = 2.0


def refuse_special_file(path: str | os.PathLike) -> None:
    """Raise an OSError for a FIFO, socket or device, since reading one may never end."""
    mode = Path(path).stat().st_mode
    if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):
        raise OSError(errno.EINVAL, "A pipe, socket or device, not a file", os.fspath(path))


def open_regular_file(path: str | os.PathLike) -> BinaryIO:
    """Open a file for reading, without the risk of waiting forever."""
    refuse_special_file(path)
    return Path(path).open("rb")


def _warn(error: OSError) -> None:
    warnings.warn(f"left out {error.filename}: {error.strerror}", stacklevel=2)


def walk(
    folder: str | os.PathLike,
    suffixes: Container[str] | None = None,
    *,
    skip: Callable[[Path], bool] = lambda folder: False,
    on_error: Callable[[OSError], None] = _warn,
) -> Iterator[str]:
    """The files below a folder, sorted, with paths that begin as `folder` is spelled.

    Hidden entries and macOS's `__MACOSX` are left out. Links are followed, and each folder is
    visited once. On Windows too, the paths have forward slashes, unless `folder` has a backslash.

    Args:
        suffixes: in lower case, with the dot. By default every file counts.
        skip: says whether to leave out a subfolder, given its real path.
        on_error: is called once for each folder that cannot be read, each link that loops, and
            each FIFO, socket, device or broken link with a wanted suffix. The error's `filename`
            is the entry's path and its `strerror` the cause. The walk leaves the entry out and
            goes on, unless `on_error` raises. By default it issues a warning.
    """
    root = os.fspath(folder)
    separator = os.sep if os.sep in root else "/"
    seen: set[str] = set()

    def visit(parent: str) -> Iterator[str]:
        try:
            real = os.path.realpath(parent)
            if parent != root and (real in seen or skip(Path(real))):
                return
            seen.add(real)
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError as error:
            on_error(OSError(error.errno, error.strerror, parent))
            return
        for entry in entries:
            if _is_hidden(entry):
                continue
            path = entry.path.replace(os.sep, separator)
            is_wanted = suffixes is None or entry.name[entry.name.rfind(".") :].lower() in suffixes
            try:
                is_folder = entry.is_dir()
                if is_wanted and not is_folder and not entry.is_file():
                    refuse_special_file(path)
            except OSError as error:
                on_error(error)
                continue
            if is_folder:
                yield from visit(path)
            elif is_wanted:
                yield path

    return visit(root)


def _is_hidden(entry: os.DirEntry) -> bool:
    if entry.name.startswith((".", "__MACOSX")):
        return True
    if sys.platform == "win32":  # such as a memory card's System Volume Information
        attributes = entry.stat(follow_symlinks=False).st_file_attributes
        return bool(attributes & stat.FILE_ATTRIBUTE_HIDDEN)
    return False


def below_shared_folder(paths: Iterable[Path], folders: Sequence[Path]) -> list[Path]:
    """Absolute paths, without the start that `folders` have in common.

    Two of Windows's drives share no folder, so each drive's name becomes one.
    """
    if len({folder.anchor.casefold() for folder in folders}) > 1:
        return [Path(*re.findall(r"[^\\:?]+", path.drive), *path.parts[1:]) for path in paths]
    shared = len(Path(os.path.commonpath(folders)).parts) if folders else 0
    return [Path(*path.parts[shared:]) for path in paths]


def refuse_overwrite(paths: Iterable[Path], overwrite: bool, other_way: str = "") -> None:
    """Raise if one of the paths exists, unless the user has allowed replacing it."""
    if not overwrite and (existing := next(filter(Path.exists, paths), None)):
        raise FileExistsError(f"{existing} exists; {other_way}--overwrite replaces it")


@contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block ends without an error."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        _replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, target: Path) -> None:
    """Windows replaces no file that is open, as it often is for a moment in a virus scanner."""
    deadline = time.monotonic() + _SECONDS_TO_AWAIT_A_READER
    while True:
        try:
            draft.replace(target)
            return
        except PermissionError as error:
            if sys.platform != "win32" or target.is_dir():
                raise
            if time.monotonic() > deadline:
                cause = "The file is read-only, or open in another program"
                raise PermissionError(error.errno, cause, os.fspath(target)) from None
        time.sleep(0.05)


def write_atomically(path: str | os.PathLike, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
