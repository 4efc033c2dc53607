"""Pairs the lines of a results file with a dataset's images."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from handrot.formats import DatasetError, Sample, read_results
from handrot.formats.readers.locate import closest_paths, name_parts
from handrot.hands import Hands


def saved_detections(path: str | os.PathLike[str], samples: Sequence[Sample]) -> list[Hands]:
    """The hands that a results file holds for each sample.

    Images go by file name, without the suffix if need be, and then by their folders, so the
    dataset may have moved. Lines about other images are left out.
    """
    by_name = defaultdict(list)
    for result in read_results(path):
        image = PurePosixPath(*name_parts(os.fspath(result.image)))
        by_name[image.name].append((Path(image), result.hands))
        if image.suffix:
            by_name[image.stem].append((Path(image), result.hands))

    detections, missing, claimed = [], [], set()
    for sample in samples:
        image = PurePosixPath(*name_parts(sample.image.name))
        lines = by_name.get(image.name) or by_name.get(image.stem, [])
        closest = closest_paths(sample.image.absolute(), [name for name, _ in lines])
        if len(closest) > 1:
            raise DatasetError(f"{path} has {len(closest)} lines that could be {sample.image}")
        if closest and closest[0] not in claimed:
            claimed.add(closest[0])
            detections.append(dict(lines)[closest[0]])
        else:
            missing.append(sample.image)
    if missing:
        raise DatasetError(
            f"{path} has no line for {len(missing)} of the {len(samples)} images, "
            f"such as {missing[0]}"
        )
    return detections
