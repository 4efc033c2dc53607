"""Turns the paths on a command line into the images, videos, streams and cameras to work on."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from handrot.files import below_shared_folder, walk
from handrot.images import IMAGE_SUFFIXES
from handrot.video import VIDEO_SUFFIXES, is_stream_url, without_login

# A photo that cannot be read should be reported, and not passed over as if it were a text file.
_PICKED_UP = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".gif", ".ppm", ".pgm"}
_LONGEST_STREAM_NAME = 200
OUTPUT_MARK = ".handrot-output"


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """As the user spelled it, which is also how results name it. A URL has no login."""
    kind: Literal["image", "video", "stream", "camera"]
    location: str
    """The same for every spelling. A stream's is its whole URL."""
    relative: str
    """Below the folder that all the sources share."""

    @property
    def is_live(self) -> bool:
        return self.kind in ("stream", "camera")


def location_of(name: str | Path) -> str:
    """The same for every spelling of a path, which on Windows includes its letter case."""
    return os.path.normcase(_absolute(name))


def _absolute(name: str | Path) -> str:
    """With links to folders resolved. A link to a file stays its own name."""
    folder, file = os.path.split(name)
    return os.path.join(_real_folder(os.getcwd(), folder), file)  # noqa: PTH109, PTH118


@lru_cache(maxsize=1024)
def _real_folder(working_folder: str, folder: str) -> str:
    return str(Path(working_folder, folder).resolve())


def find_sources(
    paths: Sequence[str], skipped_folders: Sequence[Path], report: Callable[[Exception], None]
) -> list[Source]:
    """Each file once, in the order given and sorted within a folder."""
    skipped = {folder.resolve() for folder in skipped_folders}

    def is_skipped(folder: Path) -> bool:
        return folder in skipped or is_output_folder(folder)

    live, roots = {}, []
    names: dict[str, tuple[str, Path]] = {}
    for path in paths:
        if is_stream_url(path):
            name = without_login(path)
            file_name = re.sub(r"[^A-Za-z0-9.-]+", "_", name)[:_LONGEST_STREAM_NAME]
            live[path] = Source(name, "stream", path, file_name)
            continue
        try:
            mode = Path(path).stat().st_mode
        except OSError as error:
            if path.isdecimal():
                live[path] = Source(path, "camera", f"camera {path}", f"camera{path}")
            else:
                report(error)
            continue
        if stat.S_ISDIR(mode):
            errors: list[OSError] = []
            walked = walk(path, _PICKED_UP, skip=is_skipped, on_error=errors.append)
            found = [name for name in walked if not _is_typescript(name)]
            if not found and not errors:
                errors.append(FileNotFoundError(f"{path}: no images or videos in this folder"))
            for fault in errors:
                report(fault)
            root = Path(path).resolve()
            roots.append(root)
            for name in found:
                below = name[len(path) :].lstrip(os.sep + "/")
                names.setdefault(location_of(name), (name, root / below))
        else:
            place = Path(_absolute(path))
            roots.append(place.parent)
            names.setdefault(location_of(path), (path, place))
    relatives = below_shared_folder((place for _, place in names.values()), roots)
    files = [
        Source(
            name,
            "video" if place.suffix.lower() in VIDEO_SUFFIXES else "image",
            location,
            str(relative),
        )
        for (location, (name, place)), relative in zip(names.items(), relatives, strict=True)
    ]
    return files + list(live.values())


def _is_typescript(name: str) -> bool:
    """Its suffixes are also those of transport streams, which unlike text hold zero bytes."""
    if not name.endswith((".ts", ".mts")):
        return False
    try:
        with Path(name).open("rb") as file:
            return b"\0" not in file.read(1024)
    except OSError:
        return False  # it is reported in its turn


def is_output_folder(folder: Path) -> bool:
    """Whether an earlier run left its pictures here, inside a folder of inputs."""
    return (folder / OUTPUT_MARK).exists()
