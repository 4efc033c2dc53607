"""The images that label files refer to."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from handrot.formats.text import to_number
from handrot.images import find_images, image_size

_LABEL_FOLDERS = {"annotations", "labels"}


def check_stated_size(path: Path, width: Any, height: Any) -> None:
    """Labels that were drawn on a resized or unrotated copy would land in the wrong places.

    One pixel of difference is a tool's rounding.
    """
    stated = to_number(width or 0), to_number(height or 0)
    if not all(stated):
        return
    actual = image_size(path)
    if max(abs(stated[0] - actual[0]), abs(stated[1] - actual[1])) > 1:
        raise ValueError(
            f"the labels are for {stated[0]:g}x{stated[1]:g} pixels, "
            f"but {path} is {actual[0]}x{actual[1]}"
        )


def name_parts(name: str | Path) -> tuple[str, ...]:
    """A path's components, the same whichever system wrote it."""
    text = unicodedata.normalize("NFC", str(name)).replace("\\", "/").casefold()
    return tuple(part for part in text.split("/") if part not in ("", ".", ".."))


class NameIndex[Value]:
    """Finds files by how their paths end, so that it does not matter where they have moved."""

    def __init__(self, named: Iterable[tuple[str | Path, Value]]) -> None:
        self._by_ending: dict[tuple[str, ...], list[Value]] = defaultdict(list)
        for name, value in named:
            *folders, file = name_parts(name) or ("",)
            for spelling in {file, file.rpartition(".")[0] or file}:
                for start in range(len(folders) + 1):
                    self._by_ending[(*folders[start:], spelling)].append(value)

    def closest(self, name: str | Path) -> list[Value]:
        """Those with this file name, or this stem, that share the most folders with `name`."""
        parts = name_parts(name)
        endings = (parts[start:] for start in range(len(parts)))
        return next(filter(None, map(self._by_ending.get, endings)), [])


class ImageLocator:
    """Looks beside the label file, then anywhere under the dataset's folder."""

    def __init__(self, label_file: Path, images: Path | None) -> None:
        self.label_file = label_file
        self.may_use_working_folder = images is None
        folder = label_file.absolute().parent
        self.root = images or (folder.parent if folder.name.lower() in _LABEL_FOLDERS else folder)

    @cached_property
    def _index(self) -> NameIndex[Path]:
        return NameIndex((image, image) for image in find_images(self.root))

    def __call__(self, name: str, *other_names: str) -> Path:
        """The image with this name, or failing that with its %-escapes undone or another name."""
        if not name_parts(name):
            raise ValueError("the image's name is empty")
        for folder in (self.root, self.root / "images"):
            if (folder / name).is_file():
                return folder / name
        if self.may_use_working_folder and Path(name).parent.name and Path(name).is_file():
            return Path(name)
        found = self._index.closest(name)
        if len(found) > 1:  # instances_val2017.json goes with the folder val2017
            found = [path for path in found if path.parent.name in self.label_file.stem] or found
        if len(found) == 1:
            return found[0]
        if not found and "%" in name and (plain := unquote(name, errors="surrogateescape")) != name:
            other_names = (plain, *other_names)
        if not found and other_names:
            return self(*other_names)
        if "\ufffd" in name:
            raise ValueError(f"the name {name!r} is not UTF-8; save the file as UTF-8")
        problem = f"could be {found[0]} or {found[1]}" if found else f"is not under {self.root}"
        raise ValueError(f"the image {name!r} {problem}; name the images' folder with --images")
