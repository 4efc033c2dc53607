"""Results as COCO, YOLO, DOTA and CSV files."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from handrot.files import refuse_overwrite, replacing
from handrot.formats.results import Result
from handrot.formats.writers.coco import coco_dataset, coco_results
from handrot.formats.writers.folder import FOLDER_FORMATS, write_folder
from handrot.formats.writers.table import write_csv

EXPORT_FORMATS = ("coco", "coco-results", *FOLDER_FORMATS, "csv")
_CAN_MARK_DOUBTFUL = ("coco", "dota", "csv")

logger = logging.getLogger(__name__)


def export(
    results: Iterable[Result],
    format: str,
    path: str | os.PathLike[str],
    *,
    copy_images: bool = False,
    overwrite: bool = False,
    annotations: str | os.PathLike[str] | None = None,
) -> None:
    """Write results as a "coco", "coco-results" or "csv" file, or as a YOLO or "dota" folder.

    With `copy_images`, a folder also gets `images/`, which makes it a whole dataset. Nothing is
    written if a file is in the way, unless `overwrite` is set. "coco-results" takes its ids from
    `annotations`, the COCO file that it will be scored against.
    """
    if format not in EXPORT_FORMATS:
        raise ValueError(f"format must be one of {', '.join(EXPORT_FORMATS)}, got {format!r}")
    if (format == "coco-results") != (annotations is not None):
        raise ValueError(
            "coco-results, and no other format, needs --annotations: the COCO file that the "
            "results will be scored against, which gives the ids of images and categories"
        )
    results, path = list(map(_with_its_size, results)), Path(path)
    if format not in _CAN_MARK_DOUBTFUL:
        results = _without_doubtful(results, format)
    if format in FOLDER_FORMATS:
        write_folder(results, path, FOLDER_FORMATS[format], copy_images, overwrite)
        return
    if copy_images:
        raise ValueError(f"{format} is one file, which names the images where they are")
    if path.is_dir():
        raise IsADirectoryError(f"{format} is one file, and {path} is a folder")
    if any(Path(result.image).resolve() == path.resolve() for result in results):
        raise FileExistsError(f"{path} is one of the images")
    if annotations is not None and path.exists() and path.samefile(annotations):
        raise FileExistsError(f"{path} is the annotations file")
    refuse_overwrite([path], overwrite)
    with replacing(path) as draft:
        if format == "csv":
            write_csv(results, draft)
        elif annotations is None:
            draft.write_text(json.dumps(coco_dataset(results)) + "\n")
        else:
            draft.write_text(json.dumps(coco_results(results, Path(annotations))) + "\n")


def _with_its_size(result: Result) -> Result:
    if min(size := (result.width, result.height)) <= 0:
        raise ValueError(f"the result for {result.image} lacks the image's width and height")
    return replace(result, hands=replace(result.hands[:], image_size=size))


def _without_doubtful(results: list[Result], format: str) -> list[Result]:
    sure = [
        result
        if (flags := result.hands.doubtful) is None
        else replace(result, hands=result.hands[~flags])
        for result in results
    ]
    if count := sum(len(r.hands) for r in results) - sum(len(r.hands) for r in sure):
        logger.warning("doubtful boxes left out, because %s cannot mark them: %d", format, count)
    return sure
