"""Labels from a teacher model, as the JSON Lines that `handrot train` reads."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from handrot.detector import Detector
from handrot.formats import Result, Sample
from handrot.formats.results import hands_fields
from handrot.hands import Hands
from handrot.images import to_rgb
from handrot.training.knuckles import KnuckleLabeller
from handrot.training.mining import off_the_labels

SURE_SCORE = 0.6
DOUBTFUL_SCORE = 0.3


def label_fields(hands: Hands, sure_score: float = SURE_SCORE) -> dict[str, Any]:
    """A result's fields, with unsure hands marked doubtful and unknown knuckle angles left out."""
    is_known = np.isfinite(hands.knuckle_angle)
    fields = hands_fields(replace(hands, knuckle_angle=np.nan_to_num(hands.knuckle_angle)))
    for row, score, has_knuckle in zip(fields["hands"], hands.score, is_known, strict=True):
        if score < sure_score:
            row["doubtful"] = True
        if not has_knuckle:
            del row["knuckle_angle"]
    return fields


def completed_labels(
    samples: Sequence[Sample], labeller: KnuckleLabeller | None, teacher: Detector | None
) -> Iterator[dict[str, Any]]:
    """A line for each sample, with its own labels.

    `labeller` adds knuckle angles where there were none. What `teacher` finds on no label is added
    as doubtful, so that a hand that the labels missed is not learnt as background.
    """
    for sample in samples:
        if not sample.directed.all():
            raise ValueError(
                f"{sample.image} has boxes without a direction, which --keep-boxes needs"
            )
        rgb, angles = to_rgb(sample.image), sample.knuckle_angle.copy()
        if labeller:
            is_wanted = np.isnan(angles) & ~sample.doubtful
            angles[is_wanted] = labeller(rgb, sample.boxes[is_wanted])
        missed = sample.boxes[:0]
        if teacher:
            missed = off_the_labels(teacher.detect(rgb).boxes, sample.boxes)
        hands = Hands.from_boxes(
            [*sample.boxes, *missed],
            [*np.where(sample.doubtful, 0.0, 1.0), *[0.0] * len(missed)],
            [*angles, *[np.nan] * len(missed)],
        )
        result = Result(sample.image.absolute(), rgb.shape[1], rgb.shape[0], hands[:0])
        yield result.to_record() | label_fields(hands)
