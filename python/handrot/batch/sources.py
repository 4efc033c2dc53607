"""Turns the paths on a command line into the images, videos and cameras to work on."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from handrot.files import walk
from handrot.images import IMAGE_SUFFIXES
from handrot.video import VIDEO_SUFFIXES

# A photo that cannot be read should be reported, and not passed over as if it were a text file.
_PICKED_UP = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".avif", ".gif", ".heic", ".heif", ".ppm", ".pgm"}
OUTPUT_MARK = ".handrot-output"


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    """As the user spelled it, which is also how results name it."""
    kind: Literal["image", "video", "camera"]
    location: str
    """The same for every spelling."""
    relative: str
    """Below the folder that all the sources share."""


def location_of(name: str | Path) -> str:
    """The absolute path with links to folders resolved. A link to a file stays its own name."""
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

    cameras, roots = {}, []
    names: dict[str, tuple[str, Path]] = {}
    for path in paths:
        if Path(path).is_dir():
            found = list(walk(path, _PICKED_UP, skip=is_skipped, on_error=report))
            if not found:
                report(FileNotFoundError(f"{path}: no images or videos in this folder"))
            root = Path(path).resolve()
            roots.append(root)
            for name in found:
                below = name[len(path) :].lstrip(os.sep)
                names.setdefault(location_of(name), (name, root / below))
        elif Path(path).exists():
            location = location_of(path)
            roots.append(Path(location).parent)
            names.setdefault(location, (path, Path(location)))
        elif path.isdecimal():
            cameras[path] = Source(path, "camera", f"camera {path}", f"camera{path}")
        else:
            report(FileNotFoundError(f"{path}: no such file or folder"))
    shared = len(os.path.commonpath(roots)) if roots else 0
    files = [
        Source(
            name,
            "video" if place.suffix.lower() in VIDEO_SUFFIXES else "image",
            location,
            str(place)[shared:].lstrip(os.sep),
        )
        for location, (name, place) in names.items()
    ]
    return files + list(cameras.values())


def is_output_folder(folder: Path) -> bool:
    """Whether an earlier run left its pictures here, inside a folder of inputs."""
    return (folder / OUTPUT_MARK).exists()
