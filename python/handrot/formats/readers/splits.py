"""The names of a dataset's splits."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from handrot.formats.sample import DatasetError

_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(ing|id|idation)?(?![a-z])", re.IGNORECASE)


def split_in(name: str) -> str | None:
    """The split that a folder's name, such as obj_valid_data, mentions: train, val or test."""
    match = _SPLIT.search(name)
    return match[1].lower() if match else None


def split_name(name: str) -> str:
    """One spelling for each split: "Validation" and "valid" are "val"."""
    match = _SPLIT.fullmatch(name)
    return match[1].lower() if match else name


def refuse_several_splits(folder: Path, label_files: Iterable[Path]) -> None:
    """Training on a test split, or scoring on a training split, must not happen by accident."""
    splits = {}
    for parent in {file.parent for file in label_files if file.is_relative_to(folder)}:
        parts = parent.relative_to(folder).parts
        for depth, part in enumerate(parts, 1):
            if split := split_in(part):
                splits[split] = folder.joinpath(*parts[:depth])
                break
    if len(splits) > 1:
        raise DatasetError(f"{folder} holds several splits; name one: {some(splits.values())}")


def some(paths: Iterable[Path]) -> str:
    names = sorted(map(str, paths))
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")
