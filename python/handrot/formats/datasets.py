"""Recognises a dataset's format from its layout, and reads it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from handrot.files import walk
from handrot.formats.readers.coco import read_coco
from handrot.formats.readers.dota_yolo import read_text_labels
from handrot.formats.readers.json_lines import read_json_lines
from handrot.formats.readers.labels import Labelled, to_samples
from handrot.formats.readers.locate import ImageLocator, name_parts
from handrot.formats.readers.matlab import read_egohands, read_oxford
from handrot.formats.readers.table import read_table
from handrot.formats.sample import DatasetError, Sample
from handrot.formats.text import located, numbered_lines, read_text
from handrot.images import IMAGE_SUFFIXES

_LABEL_FOLDERS = {"labels", "labeltxt", "annotations", "annfiles"}
_LAYOUT_FOLDERS = _LABEL_FOLDERS | {"images"}
_SPLIT = re.compile(r"(train|val|test)(ing|id|idation)?(?![a-z])")
_SINGLE_FILE_READERS: dict[str, Callable[[Path, Path | None], Iterable[Labelled]]] = {
    ".json": read_coco,
    ".csv": read_table,
    ".tsv": read_table,
    ".jsonl": read_json_lines,
}
_YAML_SUFFIXES = (".yaml", ".yml")
_CLASS_LISTS = ("classes.txt", "obj.names")


def read_dataset(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    direction: bool = True,
) -> list[Sample]:
    """Read Oxford, DOTA, YOLO, COCO, EgoHands, CSV or JSON Lines labels.

    Args:
        path: A dataset's folder, or its COCO, CSV, `polygons.mat` or `data.yaml` file.
        split: The entry of a YOLO `data.yaml` to read, such as "train" or "val". Any other
            dataset is one split, and a folder that holds several is refused.
        images: The folder of images, if it is not with the labels.
        classes: The class names that are hands. By default, those named as hands, or all of them
            if none is (a dataset of gestures).
        direction: False if the order of the corners does not say which way hands point.

    Raises:
        DatasetError: The layout is not recognised, or a label is broken.
    """
    path = Path(path)
    if not path.exists():
        raise DatasetError(f"{path} does not exist")
    image_folder = None if images is None else Path(images)
    labelled = (_read_folder if path.is_dir() else _read_file)(path, split, image_folder)
    if not labelled:
        raise DatasetError(f"{path} lists no images")
    return to_samples(labelled, path, classes, direction)


def _read_file(path: Path, split: str | None, images: Path | None) -> list[Labelled]:
    suffix = path.suffix.lower()
    if suffix in _SINGLE_FILE_READERS:
        return list(_SINGLE_FILE_READERS[suffix](path, images))
    if suffix in _YAML_SUFFIXES:
        return _read_yolo_yaml(path, split)
    if path.name.lower() == "polygons.mat":
        return list(read_egohands(path))
    raise DatasetError(
        f"{path} is not a dataset: name a folder, or a COCO, CSV, polygons.mat or data.yaml file"
    )


def _read_folder(folder: Path, split: str | None, images: Path | None) -> list[Labelled]:
    if (description := _yolo_yaml_in(folder)) and _yaml(description).keys() & {"train", "val"}:
        return _read_yolo_yaml(description, split)
    files = _files_under(folder)
    if outlines := [file for file in files if file.name.lower() == "polygons.mat"]:
        _refuse_several_splits(folder, outlines)
        return [frame for file in outlines for frame in read_egohands(file)]
    if labelled := _read_file_per_image(folder, files, images, _class_names_near(folder)):
        return labelled
    # JSON Lines count only when named: in a folder they are more likely results than labels.
    tables = [file for file in files if file.suffix.lower() in (".json", ".csv", ".tsv")]
    if len(tables) == 1:
        return _read_file(tables[0], split, images)
    if tables:
        raise DatasetError(f"{folder} has several label files; name one: {_some(tables)}")
    raise DatasetError(
        f"{folder} has no labels that match its images: expected a .mat or .txt file named like "
        "each image, a COCO or CSV file, or polygons.mat"
    )


def _read_file_per_image(
    folder: Path, files: list[Path], images: Path | None, class_names: Mapping[int, str]
) -> list[Labelled]:
    """Pair each label file with the image that has its path, `images/` and `labels/` aside."""
    keyed = [(_key(file, folder), file) for file in files]
    for other in [images] if images else _sibling_folders(folder):
        keyed += [(_key(file, other), file) for file in _files_under(other)]
    pictures = [(key, file) for key, file in keyed if file.suffix.lower() in IMAGE_SUFFIXES]
    known = dict(pictures)
    for suffix in (".mat", ".txt"):
        labels = {key: file for key, file in keyed if file.suffix.lower() == suffix}
        if labels.keys() & known.keys():
            break
    else:
        return []
    paired = [file for key, file in labels.items() if key in known]
    _refuse_several_splits(folder, paired)
    for key, file in labels.items():
        in_label_folder = _LABEL_FOLDERS & set(name_parts(file)[-3:-1])
        if in_label_folder and key not in known and file.name.lower() not in _CLASS_LISTS:
            raise DatasetError(f"{file} has no image of the same name")
    if suffix == ".mat":
        return [(known[key], read_oxford(file)) for key, file in labels.items() if key in known]
    # An image without a file has no hands, unless its whole folder is unlabelled.
    labelled_folders = {known[key].parent for key in labels if key in known}
    pairs = [(file, labels.get(key)) for key, file in pictures if file.parent in labelled_folders]
    return list(read_text_labels(pairs, class_names))


def _key(file: Path, folder: Path) -> tuple[str, ...]:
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


def _files_under(folder: Path) -> list[Path]:
    return list(map(Path, walk(folder))) if folder.is_dir() else []


def _refuse_several_splits(folder: Path, label_files: Iterable[Path]) -> None:
    """Training on a test split, or scoring on a training split, must not happen by accident."""
    splits = {}
    for parent in {file.parent for file in label_files if file.is_relative_to(folder)}:
        parts = parent.relative_to(folder).parts
        for depth, part in enumerate(parts, 1):
            if match := _SPLIT.match(part.lower()):
                splits[match[1]] = folder.joinpath(*parts[:depth])
                break
    if len(splits) > 1:
        raise DatasetError(f"{folder} holds several splits; name one: {_some(splits.values())}")


def _some(paths: Iterable[Path]) -> str:
    names = sorted(map(str, paths))
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")


def _yaml(path: Path) -> dict:
    import yaml

    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise DatasetError(f"{path}: {' '.join(str(error).split())}") from error
    return content if isinstance(content, dict) else {}


def _yolo_yaml_in(folder: Path) -> Path | None:
    files = sorted(file for suffix in _YAML_SUFFIXES for file in folder.glob(f"[!.]*{suffix}"))
    return next((file for file in files if "names" in _yaml(file)), None)


def _class_names(description: Path) -> dict[int, str]:
    with located(description):
        names = _yaml(description).get("names") or []
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): str(name) for index, name in pairs}


def _class_names_near(folder: Path) -> dict[int, str]:
    folder = folder.absolute()
    in_layout = [p for p in (folder, folder.parent) if _is_layout_folder(p)]
    for place in (folder, folder / "labels", *(p.parent for p in in_layout)):
        if description := _yolo_yaml_in(place):
            return _class_names(description)
        for name in _CLASS_LISTS:
            if (place / name).is_file():
                return dict(enumerate(line for _, line in numbered_lines(place / name)))
    return {}


def _is_layout_folder(folder: Path) -> bool:
    return folder.name.lower() in _LAYOUT_FOLDERS or bool(_SPLIT.match(folder.name.lower()))


def _read_yolo_yaml(path: Path, split: str | None) -> list[Labelled]:
    content = _yaml(path)
    splits = {name: content[name] for name in ("train", "val", "test") if content.get(name)}
    if split is None and len(set(map(str, splits.values()))) == 1:
        split = next(iter(splits))
    if split not in splits:
        raise DatasetError(f"{path}: choose one of its splits ({', '.join(splits)}), got {split}")
    labelled = []
    for entry in splits[split] if isinstance(splits[split], list) else [splits[split]]:
        relative = str(entry).replace("\\", "/")
        # Roboflow writes "../train/images" for a folder that lies beside the file.
        places = [path.parent / relative.removeprefix("../"), path.parent / relative]
        if content.get("path"):
            places.insert(0, path.parent / str(content["path"]) / relative)
        place = next(filter(Path.exists, places), None)
        if place is None:
            raise DatasetError(f"{path}: {split} is {entry!r}, which does not exist")
        read = _read_yolo_folder if place.is_dir() else _read_yolo_list
        labelled += read(place, _class_names(path))
    return labelled


def _read_yolo_folder(folder: Path, class_names: Mapping[int, str]) -> list[Labelled]:
    labelled = _read_file_per_image(folder, _files_under(folder), None, class_names)
    if not labelled:
        raise DatasetError(f"no label file matches an image in {folder}")
    return labelled


def _read_yolo_list(path: Path, class_names: Mapping[int, str]) -> list[Labelled]:
    """A text file that names one image a line."""
    locate, listed = ImageLocator(path, None), set()
    for place, line in numbered_lines(path):
        with located(place):
            listed.add(locate(line))
    return [
        (image, labels)
        for folder in sorted({image.parent for image in listed})
        for image, labels in _read_yolo_folder(folder, class_names)
        if image in listed and image.parent == folder
    ]
