"""Labels from a teacher model, as the JSON Lines that `handrot train` reads."""

from dataclasses import replace

import numpy as np

from handrot.detector import Detector
from handrot.formats import Sample
from handrot.hands import Hands
from handrot.training.knuckles import KnuckleLabeller
from handrot.training.running.mining import off_the_labels

SURE_SCORE = 0.6
DOUBTFUL_SCORE = 0.3


def as_labels(hands: Hands, sure_score: float = SURE_SCORE) -> Hands:
    return replace(hands, doubtful=hands.score < sure_score)


def completed_labels(
    rgb: np.ndarray, sample: Sample, labeller: KnuckleLabeller | None, teacher: Detector | None
) -> Hands:
    """A sample's own labels, and what models add to them.

    `labeller` adds knuckle angles where there were none. What `teacher` finds on no label is added
    as doubtful, so that a hand that the labels missed is not learnt as background.
    """
    angles = sample.knuckle_angle.copy()
    if labeller:
        is_wanted = np.isnan(angles) & ~sample.doubtful
        angles[is_wanted] = labeller(rgb, sample.boxes[is_wanted])
    missed = sample.boxes[:0]
    if teacher:
        missed = off_the_labels(teacher.detect(rgb).boxes, sample.boxes)
    scores = [*np.where(sample.doubtful, 0.0, 1.0), *[0.0] * len(missed)]
    return as_labels(
        Hands.from_boxes([*sample.boxes, *missed], scores, [*angles, *[np.nan] * len(missed)])
    )
