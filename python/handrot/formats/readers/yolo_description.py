"""What a YOLO dataset declares in its data.yaml or its list of classes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from handrot.formats.readers.splits import split_in, split_name
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, numbered_lines, read_text

YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Description:
    names: Mapping[int, str] = field(default_factory=dict)
    keypoint_shape: tuple[int, int] | None = None
    keypoint_names: Mapping[int, Sequence[str]] = field(default_factory=dict)
    """By class number."""

    @cached_property
    def declared(self) -> frozenset[str]:
        return frozenset(self.names.values())

    def name_of(self, category: int) -> str:
        if self.names and category not in self.names:
            listing = ", ".join(self.names.values())
            raise ValueError(f"class {category} is not among the dataset's classes: {listing}")
        return self.names.get(category, str(category))


def find_description(folders: Iterable[Path], found: Description | None = None) -> Description:
    """From the first of the folders that names classes, unless `found` does."""
    found = found or Description()
    for folder in folders:
        if found == Description() and (file := yaml_in(folder)):
            found = read_description(file)
        for file in filter(Path.is_file, (folder / name for name in CLASS_LISTS)):
            if not found.names:
                found = replace(found, names=dict(enumerate(n for _, n in numbered_lines(file))))
        if found.names:
            break
    return found


def yaml_in(folder: Path) -> Path | None:
    files = sorted(file for suffix in YAML_SUFFIXES for file in folder.glob(f"[!.]*{suffix}"))
    return next((file for file in files if _content(file).keys() & {"names", "kpt_shape"}), None)


def read_description(path: Path) -> Description:
    content = _content(path)
    with located(path):
        names = {int(number): str(name) for number, name in _pairs(content.get("names"))}
        numbers = {name: number for number, name in names.items()}
        shape = None
        if (stated := content.get("kpt_shape")) is not None:
            if not isinstance(stated, list) or stated[1:] not in ([2], [3]) or int(stated[0]) < 1:
                raise ValueError(f"expected kpt_shape: [keypoints, 2 or 3], got {stated}")
            shape = int(stated[0]), int(stated[1])
        keypoint_names = {
            numbers.get(key, key): list(map(str, own))
            for key, own in _pairs(content.get("kpt_names"))
            if isinstance(own, list)
        }
    return Description(names, shape, keypoint_names)


def listed_splits(path: Path) -> dict[str, Any]:
    entries = {split_name(str(key)): value for key, value in _content(path).items()}
    return {name: entries[name] for name in _SPLITS if entries.get(name)}


def split_places(path: Path, split: str | None) -> list[Path]:
    """The folders of images, or lists of them, that a data.yaml names for a split."""
    splits = listed_splits(path)
    if split is None and len(set(map(str, splits.values()))) == 1:
        split = next(iter(splits))
    if (entries := splits.get(split_name(split or ""))) is None:
        raise DatasetError(f"{path}: choose one of its splits ({', '.join(splits)}), got {split}")
    places = []
    for entry in entries if isinstance(entries, list) else [entries]:
        candidates = _candidates(path, str(entry).replace("\\", "/"))
        if (place := next(filter(Path.exists, candidates), None)) is None:
            raise DatasetError(f"{path}: {split} is {entry!r}, which does not exist")
        places.append(place)
    return places


def _candidates(path: Path, entry: str) -> Iterable[Path]:
    if root := _content(path).get("path"):
        yield path.parent / str(root) / entry
    # Roboflow writes "../train/images" for a folder that lies beside the file.
    yield path.parent / entry.removeprefix("../")
    yield path.parent / entry
    # The dataset has moved. An ending without the split's name could be another split.
    parts = [part for part in entry.split("/") if part not in ("", "..")]
    last = max((i for i, part in enumerate(parts) if split_in(part)), default=len(parts) - 1)
    yield from (path.parent.joinpath(*parts[start:]) for start in range(last + 1))


def _pairs(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate([value] if isinstance(value, str) else value or ())


def _content(path: Path) -> dict[Any, Any]:
    import yaml

    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise DatasetError(f"{path}: {' '.join(str(error).split())}") from error
    return content if isinstance(content, dict) else {}
