import json

import numpy as np
import pytest

from handrot import Hands
from handrot.demo import draw_scene
from handrot.formats import Result, read_dataset
from handrot.images import write_image
from handrot.training.data.examples import weighted_examples


@pytest.fixture(scope="session")
def drawn_labels(tmp_path_factory):
    """Twelve drawn pictures of two hands each, and their JSON Lines labels."""
    folder, random, lines = tmp_path_factory.mktemp("drawn"), np.random.default_rng(0), []
    for index in range(12):
        boxes = [
            [x, random.uniform(70, 120), 44, 60, random.uniform(-50, 50)] for x in (70.0, 190.0)
        ]
        write_image(folder / f"{index}.png", draw_scene(boxes, (256, 192), index))
        hands = Hands.from_boxes(boxes, [1, 1])
        lines.append(json.dumps(Result(f"{index}.png", 256, 192, hands).to_record()))
    (folder / "labels.jsonl").write_text("\n".join(lines))
    return folder / "labels.jsonl"


@pytest.fixture(scope="session")
def samples(drawn_labels):
    return read_dataset(drawn_labels)


@pytest.fixture(scope="session")
def examples(samples):
    return weighted_examples([samples])
