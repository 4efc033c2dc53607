"""Recognises a dataset's format from its layout, and reads it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from handrot.formats.readers.coco import read_coco
from handrot.formats.readers.folders import files_under, read_file_per_image, read_yolo_split
from handrot.formats.readers.json_lines import read_json_lines
from handrot.formats.readers.label_studio import read_label_studio
from handrot.formats.readers.labels import Labelled, to_samples
from handrot.formats.readers.matlab import read_egohands
from handrot.formats.readers.splits import refuse_several_splits, some
from handrot.formats.readers.table import read_table
from handrot.formats.readers.yolo_description import YAML_SUFFIXES, listed_splits, yaml_in
from handrot.formats.sample import DatasetError, Sample
from handrot.formats.text import read_json


def read_dataset(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    images: str | os.PathLike[str] | None = None,
    classes: Sequence[str] | None = None,
    direction: bool | None = None,
) -> list[Sample]:
    """Read Oxford, DOTA, YOLO, COCO, Pascal VOC, Label Studio, EgoHands, CSV or JSON Lines labels.

    Args:
        path: A dataset's folder, or its JSON, CSV, `polygons.mat` or `data.yaml` file.
        split: The split to read, such as "train" or "val", of those that a YOLO `data.yaml` or
            Pascal VOC's `ImageSets` lists. Any other dataset is one split, and a folder that holds
            several is refused.
        images: The folder of images, if it is not with the labels.
        classes: The class names that are hands. By default, those named as hands, or all of them
            if none is (a dataset of gestures).
        direction: Whether the angles of rotated boxes say which way hands point. By default they
            do, unless they look like a labelling tool's defaults.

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


def _read_json(path: Path, images: Path | None) -> Iterable[Labelled]:
    content = read_json(path)
    return (read_label_studio if isinstance(content, list) else read_coco)(content, path, images)


_SINGLE_FILE_READERS: dict[str, Callable[[Path, Path | None], Iterable[Labelled]]] = {
    ".json": _read_json,
    ".csv": read_table,
    ".tsv": read_table,
    ".jsonl": read_json_lines,
}


def _read_file(path: Path, split: str | None, images: Path | None) -> list[Labelled]:
    suffix = path.suffix.lower()
    if suffix in _SINGLE_FILE_READERS:
        return list(_SINGLE_FILE_READERS[suffix](path, images))
    if suffix in YAML_SUFFIXES:
        return read_yolo_split(path, split)
    if path.name.lower() == "polygons.mat":
        return list(read_egohands(path))
    raise DatasetError(
        f"{path} is not a dataset: name a folder, or a JSON, CSV, polygons.mat or data.yaml file"
    )


def _read_folder(folder: Path, split: str | None, images: Path | None) -> list[Labelled]:
    if (description := yaml_in(folder)) and listed_splits(description).keys() & {"train", "val"}:
        return read_yolo_split(description, split)
    files = files_under(folder)
    if outlines := [file for file in files if file.name.lower() == "polygons.mat"]:
        refuse_several_splits(folder, outlines)
        return [frame for file in outlines for frame in read_egohands(file)]
    if labelled := read_file_per_image(folder, files, images, split):
        return labelled
    # JSON Lines count only when named: in a folder they are more likely results than labels.
    tables = [file for file in files if file.suffix.lower() in (".json", ".csv", ".tsv")]
    if len(tables) == 1:
        return _read_file(tables[0], split, images)
    if tables:
        raise DatasetError(f"{folder} has several label files; name one: {some(tables)}")
    raise DatasetError(
        f"{folder} has no labels that match its images: expected a .txt, .xml or .mat file named "
        "like each image, a JSON or CSV file, or polygons.mat"
    )
