"""Walking folders, and writing files without losing any."""

import os
import uuid
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def _raise(error: OSError) -> None:
    raise error


def walk(
    folder: str | os.PathLike,
    suffixes: Container[str] | None = None,
    *,
    skip: Callable[[Path], bool] = lambda folder: False,
    on_error: Callable[[OSError], None] = _raise,
) -> Iterator[str]:
    """The files below a folder, sorted, with paths that begin as `folder` is spelled.

    Hidden entries and macOS's `__MACOSX` are left out. Links are followed, and each folder is
    visited once. `on_error` gets what cannot be read, and the walk goes on if it returns.

    Args:
        suffixes: in lower case, with the dot. By default every file counts.
        skip: says whether to leave out a subfolder, given its real path.
    """
    seen = {Path(folder).resolve()}

    def visit(parent: str) -> Iterator[str]:
        try:
            entries = sorted(os.scandir(parent), key=lambda entry: entry.name)
        except OSError as error:
            on_error(error)
            return
        for entry in entries:
            if entry.name.startswith((".", "__MACOSX")):
                continue
            try:
                is_folder = entry.is_dir()
            except OSError as error:
                on_error(error)
                continue
            if is_folder:
                real = Path(entry).resolve()
                if real not in seen and not skip(real):
                    seen.add(real)
                    yield from visit(entry.path)
            elif suffixes is None or entry.name[entry.name.rfind(".") :].lower() in suffixes:
                yield entry.path

    return visit(os.fspath(folder))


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
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike, data: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(data)
