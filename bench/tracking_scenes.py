"""Videos with known hands, made by moving labelled pictures."""

from dataclasses import dataclass

import numpy as np

from handrot._opencv import cv2
from handrot.demo import draw_scene
from handrot.images import to_rgb
from handrot.training.labelling import hands_of

SIZE = np.array([400, 300])
HAND_LENGTH = 64
NOISE = 4  # grey levels


def _turn_and_stop(seconds):
    return 150 * np.clip((seconds - 0.2) / 0.1, 0, 1), 0, 1


# From seconds to the turn in degrees, the shift in hand lengths, and the zoom.
MOTIONS = {
    "still": lambda _: (0, 0, 1),
    "slow turn": lambda t: (10 * t, 0, 1),
    "quick turn": lambda t: (240 * t, 0, 1),
    "turn and stop": _turn_and_stop,
    "slow pan": lambda t: (0, 0.15 * t, 1),
    "quick pan": lambda t: (0, 4 * t - 2, 1),
    "zoom": lambda t: (0, 0, 0.8 * 2**t),
    "wave": lambda t: (30 * np.sin(4 * np.pi * t), 0.5 * np.sin(4 * np.pi * t), 1),
}


@dataclass
class Subject:
    """A picture, and the labelled hand in it that a video follows."""

    rgb: np.ndarray
    hand: object

    @classmethod
    def largest_in(cls, sample):
        hands = hands_of(sample)
        return cls(to_rgb(sample.image), hands[hands.size.max(1).argmax()])

    def matrix(self, degrees, shift, zoom):
        """Puts the hand `shift` lengths right of the frame's centre."""
        scale = zoom * HAND_LENGTH / float(self.hand.size.max())
        matrix = cv2.getRotationMatrix2D(self.hand.center.tolist(), -float(degrees), scale)
        matrix[:, 2] += SIZE / 2 - self.hand.center + [shift * HAND_LENGTH, 0]
        return matrix

    def points(self, matrix):
        return self.hand.landmarks @ matrix[:, :2].T + matrix[:, 2]


def warp(pixels, matrix, border=cv2.BORDER_REPLICATE):
    # OpenCV puts a pixel's centre at whole coordinates.
    shifted = matrix + np.c_[np.zeros((2, 2)), matrix[:, :2].sum(1) / 2 - 0.5]
    return cv2.warpAffine(pixels, shifted, SIZE.tolist(), borderMode=border)


def noisy(frames):
    random = np.random.default_rng(0)
    grain = (NOISE * random.standard_normal((2 * SIZE[1], 2 * SIZE[0], 3))).round().astype(np.int16)
    for rgb in frames:
        left, top = random.integers(SIZE)
        part = grain[top : top + SIZE[1], left : left + SIZE[0]]
        yield (rgb + part).clip(0, 255).astype(np.uint8)


def moving(subject, motion, fps, seconds=1):
    """The frames, the hand's landmarks in each, and its turn."""
    poses = [MOTIONS[motion](index / fps) for index in range(fps * seconds)]
    matrices = [subject.matrix(*pose) for pose in poses]
    frames = list(noisy(warp(subject.rgb, matrix) for matrix in matrices))
    return frames, list(map(subject.points, matrices)), [pose[0] for pose in poses]


def crossing(back, front, fps, seed):
    """Two cut-out hands that change places in a second, one over the other, and their landmarks."""
    random, wall = np.random.default_rng(seed), draw_scene([], SIZE.tolist(), seed)
    # They slow down as they meet in half of the videos, so that velocity alone cannot tell.
    power, direction = random.choice([1, 2]), random.choice([-1, 1])
    layers = [(each, each.hand.mask(each.rgb).astype(np.float32)) for each in (back, front)]
    frames, truths = [], []
    for progress in np.linspace(-1, 1, fps):
        shift, frame = 1.6 * direction * np.sign(progress) * abs(progress) ** power, wall
        truths.append([])
        for (subject, mask), sign in zip(layers, (1, -1), strict=True):
            matrix = subject.matrix(0, sign * shift, 1)
            cover = cv2.blur(warp(mask, matrix, cv2.BORDER_CONSTANT), (5, 5))
            frame = cv2.blendLinear(warp(subject.rgb, matrix), frame, cover, 1 - cover)
            truths[-1].append(subject.points(matrix))
        frames.append(frame)
    return list(noisy(frames)), truths
