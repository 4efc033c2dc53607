"""What a Detector asks of a device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from handrot.images import Color, ImageLike
from handrot.networks.rotation_aware import Refined
from handrot.presets import Preset
from handrot.proposals import Proposals


@dataclass(frozen=True)
class Search:
    """What to look for, and how hard."""

    preset: Preset
    proposals: str
    min_hand_size: float | None
    doubts_channel_order: bool = False
    """Whether blue hands call for a second scan, with red and blue swapped."""


class Backend(Protocol):
    """Hands are numpy arrays, best first. Hands under `threshold` may be left out, or not."""

    def load(self, image: ImageLike, color: Color) -> Any:
        """The checked picture, in the form that the other methods take."""

    def propose(self, picture: Any) -> Proposals:
        """The first stage alone."""

    def judge(self, picture: Any, proposals: Proposals) -> tuple[Refined, np.ndarray]:
        """The second stage and the final suppression: the hands, and each one's proposal index."""

    def find(self, picture: Any, threshold: float) -> Refined:
        """Both steps."""

    def find_many(
        self, images: Iterable[ImageLike], color: Color, threshold: float
    ) -> Iterator[Refined]:
        """`find` on each. A bad image raises in its turn, after the results before it."""
