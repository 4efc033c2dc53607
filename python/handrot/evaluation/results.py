"""Pairs the lines of a results file with a dataset's images."""

from __future__ import annotations

import os
from collections.abc import Sequence

from handrot.formats import DatasetError, Sample, read_results
from handrot.formats.readers.locate import NameIndex
from handrot.hands import Hands


def saved_detections(path: str | os.PathLike[str], samples: Sequence[Sample]) -> list[Hands]:
    """The hands that a results file holds for each sample.

    Images go by file name, without the suffix if need be, and then by their folders, so the
    dataset may have moved. Lines about other images are left out.
    """
    lines = NameIndex((os.fspath(result.image), result) for result in read_results(path))
    detections, missing, claimed = [], [], set()
    for sample in samples:
        image = sample.image.absolute()
        closest = lines.closest(image) or lines.closest(image.with_suffix(""))
        if len(closest) > 1:
            raise DatasetError(f"{path} has {len(closest)} lines that could be {sample.image}")
        if closest and closest[0] not in claimed:
            claimed.add(closest[0])
            detections.append(closest[0].hands)
        else:
            missing.append(sample.image)
    if missing:
        raise DatasetError(
            f"{path} has no line for {len(missing)} of the {len(samples)} images, "
            f"such as {missing[0]}"
        )
    return detections
