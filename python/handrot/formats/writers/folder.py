"""A dataset folder, with one label file an image."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from handrot.files import below_shared_folder, refuse_overwrite
from handrot.formats.readers.yolo_description import read_description
from handrot.formats.results import Result
from handrot.formats.writers import text_lines
from handrot.images import write_image
from handrot.skeleton import LANDMARKS
from handrot.video import VideoReader


class FolderFormat(NamedTuple):
    lines_of: Callable[[Result], Iterable[str]]
    labels: str = "labels"
    classes: Sequence[str] = ("hand",)
    """For data.yaml, which is not written if there are none."""
    keypoint_shape: tuple[int, int] | None = None


FOLDER_FORMATS = {
    "yolo": FolderFormat(text_lines.yolo_lines),
    "yolo-obb": FolderFormat(text_lines.yolo_obb_lines),
    "yolo-pose": FolderFormat(
        text_lines.yolo_pose_lines,
        classes=("left_hand", "right_hand"),
        keypoint_shape=(LANDMARKS, 3),
    ),
    "dota": FolderFormat(text_lines.dota_lines, "labelTxt", classes=()),
}


def write_folder(
    results: Sequence[Result],
    folder: Path,
    format: FolderFormat,
    copy_images: bool,
    overwrite: bool,
) -> None:
    names = _dataset_names(results, folder / "images")
    texts = {
        folder / format.labels / name.with_suffix(".txt"): "".join(
            f"{line}\n" for line in format.lines_of(result)
        )
        for name, result in zip(names, results, strict=True)
    }
    if len(texts) < len(results):
        raise ValueError("the results list the same image more than once")
    description = folder / "data.yaml"
    # The user's own is kept, unless it would make the lines mean something else.
    if format.classes and not (
        description.exists()
        and read_description(description).keypoint_shape == format.keypoint_shape
    ):
        texts[description] = _data_yaml(format)
    copies = {
        target: result
        for name, result in zip(names, results, strict=True)
        if copy_images
        and (target := folder / "images" / name).resolve() != Path(result.image).resolve()
    }
    for result in copies.values():
        if not Path(result.image).is_file():
            raise FileNotFoundError(f"cannot copy {result.image}: no such file")
    refuse_overwrite([*texts, *copies], overwrite)
    for parent in {path.parent for path in [*texts, *copies]}:
        parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text)
    _copy_images(copies)


def _data_yaml(format: FolderFormat) -> str:
    # With no flip_idx, YOLO's trainer does not mirror images, which would make the sides wrong.
    shape = f"kpt_shape: {list(format.keypoint_shape)}\n" if format.keypoint_shape else ""
    names = "".join(f"  {number}: {name}\n" for number, name in enumerate(format.classes))
    return f"train: images\nval: images\n{shape}names:\n{names}"


def _dataset_names(results: Sequence[Result], image_folder: Path) -> list[Path]:
    """Each picture's path in the dataset. No two have the same stem, as labels go by stem."""
    paths = [Path(os.path.normpath(Path(result.image).absolute())) for result in results]
    root = Path(os.path.normpath(image_folder.absolute()))
    are_in_place = all(path.is_relative_to(root) for path in paths)
    below = below_shared_folder(paths, [root] if are_in_place else [p.parent for p in paths])
    names = [
        path
        if (frame := result.hands.frame) is None
        else path.with_name(f"{path.name}_{frame:06d}.jpg")
        for path, result in zip(below, results, strict=True)
    ]
    stems = Counter(str(name.with_suffix("")).casefold() for name in names)
    return [
        name.with_name(name.name + name.suffix)
        if stems[str(name.with_suffix("")).casefold()] > 1
        else name
        for name in names
    ]


def _copy_images(copies: dict[Path, Result]) -> None:
    videos: dict[str, dict[int, Path]] = {}
    for target, result in copies.items():
        if result.hands.frame is None:
            shutil.copyfile(result.image, target)
        else:
            videos.setdefault(os.fspath(result.image), {})[result.hands.frame] = target
    for video, targets in videos.items():
        for frame in VideoReader(Path(video)):  # a Path is never taken for a URL
            if frame.number in targets:
                write_image(targets[frame.number], frame.rgb)
