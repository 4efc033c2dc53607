"""The settings of a training run, and the schedule that follows from them."""

import math
from dataclasses import dataclass, replace
from typing import Literal

LossStyle = Literal["dense", "paper"]
Phase = Literal["rotation", "detection", "joint"]
WARMUP_STEPS = 200


@dataclass(frozen=True)
class Recipe:
    """The defaults continue from a trained model; `Recipe.from_imagenet` starts afresh."""

    steps: int = 500
    batch_size: int = 8
    """Scenes a step, over all ranks."""
    scene_size: int = 320
    patches_per_scene: int = 6
    learning_rate: float = 5e-5
    head_learning_rate: float = 1.5e-4
    weight_decay: float = 0.01
    phases: tuple[float, float, float] = (0, 0, 1)
    """The shares of the steps for rotation, detection and joint training."""
    mining_rounds: int = 2
    mining_images: int = 2000
    losses: LossStyle = "dense"
    anchoring: float = 1.0
    """How much the starting model's answers count beside the labels."""
    int8_share: float = 0.15
    """The last share of the steps, which run through int8 rounding."""
    freeze_statistics: bool = True
    """Keep batch-norm statistics as they are, which small batches and small datasets need."""
    freeze_depthwise: bool = True
    """Leave depthwise kernels alone: on a CPU their gradients take over half of a step."""
    seed: int = 0
    optimiser: Literal["adamw", "muon"] = "adamw"
    """With "muon", AdamW keeps the biases, norms, depthwise kernels and output layers."""
    echo: bool = False
    """Show each scene a second time, mirrored, which halves the work of making scenes."""
    compile: bool = False
    """On a GPU, use `torch.compile` and let cuDNN time its kernels. Both take minutes to start."""
    minutes: float | None = None
    """A limit on the time of the steps. The schedule skips steps where it would pass that."""
    grey_share: float = 0.25
    """The share of the scenes' views that are made grey."""
    jpeg_share: float = 0.3
    """The share of the scenes that are heavily compressed."""

    def __post_init__(self) -> None:
        positive = "steps batch_size scene_size patches_per_scene learning_rate head_learning_rate"
        for name in (*positive.split(), "mining_images"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}")
        for name in ("weight_decay", "anchoring", "mining_rounds", "seed"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be 0 or more, got {getattr(self, name)}")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise ValueError(f"minutes must be positive, got {self.minutes}")
        if self.scene_size % 32 or self.scene_size < 64:
            raise ValueError(f"scene_size must be 64, 96, 128, ..., got {self.scene_size}")
        if not 2 <= self.patches_per_scene <= 12:
            raise ValueError(f"patches_per_scene must be 2 to 12, got {self.patches_per_scene}")
        if len(self.phases) != 3 or min(self.phases) < 0 or not 0 < sum(self.phases) < math.inf:
            raise ValueError(f"phases must be three shares, not all 0, got {self.phases}")
        for name in ("int8_share", "grey_share", "jpeg_share"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be 0 to 1, got {getattr(self, name)}")
        if self.losses not in ("dense", "paper"):
            raise ValueError(f"losses is 'dense' or 'paper', got {self.losses!r}")
        if self.optimiser not in ("adamw", "muon"):
            raise ValueError(f"optimiser is 'adamw' or 'muon', got {self.optimiser!r}")

    @classmethod
    def from_imagenet(cls, trunk: str = "small") -> "Recipe":
        return cls(
            steps=60_000,
            batch_size=128 if trunk == "small" else 48,
            scene_size=384,
            learning_rate=1e-3 if trunk == "small" else 1.5e-4,
            head_learning_rate=1.5e-3,
            weight_decay=0.05,
            phases=(0.005, 0.005, 0.99),
            anchoring=0,
            int8_share=0.01,
            freeze_statistics=False,
            freeze_depthwise=False,
            optimiser="muon",
            echo=True,
            compile=True,
        )

    @classmethod
    def for_landmarks(cls, new_trunk: str | None = None) -> "Recipe":
        """Fine-tunes a landmark model, or trains a new one on the "mediapipe" or "large" trunk.

        A batch counts patches. The settings for scenes, phases and mining do not apply.
        """
        tuning = cls(
            batch_size=32,
            learning_rate=1e-4,
            head_learning_rate=2e-4,
            mining_rounds=0,
            int8_share=0,
        )
        if new_trunk is None:
            return tuning
        return replace(
            tuning,
            steps=40_000,
            batch_size=256,
            learning_rate=1e-3 if new_trunk == "mediapipe" else 3e-4,
            head_learning_rate=1.5e-3,
            weight_decay=0.03,
            anchoring=0,
            freeze_depthwise=False,
            optimiser="muon",
        )

    @property
    def phase_ends(self) -> tuple[int, int]:
        """The steps at which rotation and detection training end."""
        rotation, detection, _ = (self.steps * share / sum(self.phases) for share in self.phases)
        return round(rotation), round(rotation + detection)

    def phase_at(self, step: int) -> Phase:
        rotation_end, detection_end = self.phase_ends
        return (
            "rotation" if step < rotation_end else "detection" if step < detection_end else "joint"
        )

    @property
    def mining_steps(self) -> list[int]:
        """Evenly spread over the last phase, so that each round is followed by retraining."""
        start = max((0, *(end for end in self.phase_ends if end < self.steps)))
        spacing = (self.steps - start) / (self.mining_rounds + 1)
        steps = {round(start + spacing * (index + 1)) for index in range(self.mining_rounds)}
        return sorted(step for step in steps if 0 < step < self.steps)

    def stage_at(self, step: int) -> tuple[Phase, bool]:
        """The phase, and whether the step runs through int8 rounding."""
        return self.phase_at(step), step >= self.steps * (1 - self.int8_share)

    def rate_factor(self, step: int) -> float:
        """A linear warm-up, then half a cosine."""
        warmup = min(1, (step + 1) / min(WARMUP_STEPS, 0.05 * self.steps))
        return warmup * (0.01 + 0.99 * (1 + math.cos(math.pi * step / self.steps)) / 2)
