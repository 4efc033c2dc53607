"""Datasets with one label file an image: pairs the files, and chooses their reader."""

from __future__ import annotations

from pathlib import Path

from handrot.files import walk
from handrot.formats.readers.labels import Labelled
from handrot.formats.readers.locate import ImageLocator, name_parts
from handrot.formats.readers.matlab import read_oxford
from handrot.formats.readers.splits import refuse_several_splits, split_in, split_name
from handrot.formats.readers.text_lines import read_text_labels
from handrot.formats.readers.voc import is_voc, read_voc
from handrot.formats.readers.yolo_description import (
    CLASS_LISTS,
    Description,
    find_description,
    read_description,
    split_places,
)
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, numbered_lines
from handrot.images import IMAGE_SUFFIXES

_LABEL_FOLDERS = {"labels", "labeltxt", "annotations", "annfiles"}
_LAYOUT_FOLDERS = _LABEL_FOLDERS | {"images", "jpegimages"}

type Key = tuple[str, ...]


def files_under(folder: Path) -> list[Path]:
    return list(map(Path, walk(folder))) if folder.is_dir() else []


def read_file_per_image(
    folder: Path,
    files: list[Path],
    images: Path | None = None,
    split: str | None = None,
    description: Description | None = None,
) -> list[Labelled]:
    """Pair each label file with the image that has its path, `images/` and `labels/` aside."""
    keyed = [(_key(file, folder), file) for file in files]
    for other in [images] if images else _sibling_folders(folder):
        keyed += [(_key(file, other), file) for file in files_under(other)]
    pictures = [(key, file) for key, file in keyed if file.suffix.lower() in IMAGE_SUFFIXES]
    known = dict(pictures)
    for suffix in (".mat", ".txt", ".xml"):
        labels = {key: file for key, file in keyed if file.suffix.lower() == suffix}
        paired = {key: file for key, file in labels.items() if key in known}
        if paired and (suffix != ".xml" or any(map(is_voc, paired.values()))):
            break
    else:
        return []
    refuse_several_splits(folder, paired.values())
    for key, file in labels.items():
        in_label_folder = _LABEL_FOLDERS & set(name_parts(file)[-3:-1])
        if in_label_folder and key not in known and file.name.lower() not in CLASS_LISTS:
            raise DatasetError(f"{file} has no image of the same name")
    if suffix == ".mat":
        return [(known[key], read_oxford(file)) for key, file in paired.items()]
    if suffix == ".xml":
        chosen = _voc_split(folder, paired, split)
        return [(known[key], read_voc(file, known[key])) for key, file in chosen.items()]
    # An image without a file has no hands, unless its whole folder is unlabelled.
    labelled_folders = {known[key].parent for key in paired}
    pairs = [(file, labels.get(key)) for key, file in pictures if file.parent in labelled_folders]
    near = [*_up_to_the_root(folder), *_up_to_the_root(next(iter(paired.values())).parent)]
    return read_text_labels(pairs, find_description(dict.fromkeys(near), description))


def read_yolo_split(path: Path, split: str | None) -> list[Labelled]:
    """The split of a data.yaml."""
    description, labelled = read_description(path), []
    for place in split_places(path, split):
        labelled += (_read_yolo_folder if place.is_dir() else _read_yolo_list)(place, description)
    return labelled


def _read_yolo_folder(folder: Path, description: Description) -> list[Labelled]:
    labelled = read_file_per_image(folder, files_under(folder), description=description)
    if not labelled:
        raise DatasetError(f"no label file matches an image in {folder}")
    return labelled


def _read_yolo_list(path: Path, description: Description) -> list[Labelled]:
    """A text file that names one image a line."""
    locate, listed = ImageLocator(path, None), set()
    for place, line in numbered_lines(path):
        with located(place):
            listed.add(locate(line))
    return [
        (image, labels)
        for folder in sorted({image.parent for image in listed})
        for image, labels in _read_yolo_folder(folder, description)
        if image in listed and image.parent == folder
    ]


def _voc_split(folder: Path, files: dict[Key, Path], split: str | None) -> dict[Key, Path]:
    """Pascal VOC keeps its splits in one folder, and lists each in ImageSets/Main."""
    root = folder.absolute().parent if folder.name.lower() in _LAYOUT_FOLDERS else folder
    lists = {split_name(file.stem): file for file in sorted(root.glob("ImageSets/Main/*.txt"))}
    splits = [name for name in ("train", "val", "test") if name in lists]
    if len(splits) < 2:
        return files
    if (listing := lists.get(split_name(split or ""))) is None:
        raise DatasetError(f"{root}: choose one of its splits ({', '.join(splits)}), got {split}")
    chosen = {}
    for place, line in numbered_lines(listing):
        if (key := name_parts(line)) not in files:
            raise DatasetError(f"{place}: {line} has no image with a label file")
        chosen[key] = files[key]
    return chosen


def _key(file: Path, folder: Path) -> Key:
    *folders, stem = name_parts(file.relative_to(folder).with_suffix(""))
    return *(name for name in folders if name not in _LAYOUT_FOLDERS), stem


def _sibling_folders(folder: Path) -> list[Path]:
    """`labels/val` for `images/val`, and the other way round."""
    folder = folder.absolute()
    for layout in (folder, folder.parent):
        if layout.name.lower() in _LAYOUT_FOLDERS:
            return [
                other / folder.relative_to(layout)
                for other in sorted(layout.parent.iterdir())
                if other.name.lower() in _LAYOUT_FOLDERS and other != layout
            ]
    return []


def _up_to_the_root(folder: Path) -> list[Path]:
    """The folder, and those above it that are part of the same dataset."""
    folder = folder.absolute()
    inner = [each for each in (folder, folder.parent) if _is_inside_a_dataset(each)]
    return [folder, folder / "labels", *(each.parent for each in inner)]


def _is_inside_a_dataset(folder: Path) -> bool:
    name = folder.name.lower()
    is_darknet = name == "obj" or (name.startswith("obj_") and name.endswith("_data"))
    is_a_split = (split := split_in(name)) is not None and name.startswith(split)
    return name in _LAYOUT_FOLDERS or is_darknet or is_a_split
