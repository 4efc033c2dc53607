"""A results file's hands, ready to score against a dataset."""

from __future__ import annotations

import os
from collections.abc import Sequence

from handrot.formats import Sample, read_results
from handrot.formats.pairing import hands_at_size, results_for
from handrot.hands import Hands
from handrot.images import image_size


def saved_detections(path: str | os.PathLike[str], samples: Sequence[Sample]) -> list[Hands]:
    """The hands that a results file holds for each sample, in the pixels of the sample's image.

    Images go by file name, so the dataset may have moved. Lines about other images are left out.
    A sample whose image is not on disk gets its hands as they were written.
    """
    images = [sample.image.absolute() for sample in samples]
    return [
        hands_at_size(result, image_size(image)) if image.exists() else result.hands
        for image, result in zip(images, results_for(images, read_results(path), path), strict=True)
    ]
