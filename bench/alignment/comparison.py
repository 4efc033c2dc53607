"""The paper's comparison of alignments, and the changes to its joint variant that were tried."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from alignment.photos import Photo
from alignment.runs import predict, rotation_phase, save, train
from alignment.variants import CORNER_CELLS, AlignedRefiner, Variant
from handrot.training.recipe import Recipe

VARIANTS = {
    "joint": Variant(),
    "no-alignment": Variant("nothing"),
    "transformer": Variant("transformer"),
    "separate": Variant(separate=True),
    "true-rotation": Variant(angle="label"),
    "proposer-angle": Variant(angle="proposer"),
    "full-steering": Variant(steering=1.0),
    "corners": Variant(margin=CORNER_CELLS),
    "unfrozen": Variant(frozen_layers=0),
    "shallow-joint": Variant(shallow=True),
    "shallow-no-alignment": Variant("nothing", shallow=True),
    "pixels": Variant("pixels", margin=CORNER_CELLS),
}
SEEDS = {"joint": 3, "no-alignment": 3, "pixels": 2}
RECIPE = replace(
    Recipe.from_imagenet(),
    learning_rate=3e-4,
    head_learning_rate=1e-3,
    optimiser="adamw",
    freeze_depthwise=True,
)


@dataclass(frozen=True)
class Comparison:
    """Keeps each run's weights and answers in `folder`, and does not repeat a finished run."""

    training: Sequence[Photo]
    tests: Mapping[str, Sequence[Photo]]
    folder: Path
    steps: int
    rotation_steps: int
    pretrained: bool = True

    def refiner(self, name: str, seed: int) -> AlignedRefiner:
        recipe, variant = replace(RECIPE, seed=seed, steps=self.steps), VARIANTS[name]
        network = rotation_phase(
            self.training,
            replace(recipe, steps=self.rotation_steps),
            self._path("rotation-phase", seed),
            self.pretrained,
        )
        torch.manual_seed(seed)
        refiner, path = AlignedRefiner(network, variant), self._path(name, seed)
        if not path.exists():
            train(refiner, self.training, recipe, "detection" if variant.separate else "joint")
            save(refiner.state_dict(), path)
        refiner.load_state_dict(load_file(path))
        return refiner

    def answers(self, name: str, seed: int) -> dict[str, Tensor]:
        """The rows of `predict` for each set of test photos."""
        path = self._path(f"{name}.answers", seed)
        if not path.exists():
            refiner = self.refiner(name, seed)
            save({key: predict(refiner, photos) for key, photos in self.tests.items()}, path)
        return load_file(path)

    def _path(self, name: str, seed: int) -> Path:
        return (
            self.folder / f"steps-{self.rotation_steps}-{self.steps}/seed-{seed}/{name}.safetensors"
        )
