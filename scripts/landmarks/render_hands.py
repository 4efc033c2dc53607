"""Render hands with exact landmarks and sides, as a dataset for `handrot train`.

Poses follow those of real hands. They get no world landmarks, since the rig has other proportions
than MediaPipe gives real hands. Needs moderngl, and EGL (on Debian, libegl1 and libgl1-mesa-dri).
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from renderer import SIZE, Mesh, Renderer, tube
from rig import Rig
from scipy.spatial.transform import Rotation
from tqdm import tqdm, trange

from handrot import Hands, skeleton
from handrot._opencv import cv2
from handrot.formats import Result, read_dataset
from handrot.geometry import direction_of, rotate
from handrot.images import find_images, to_rgb
from handrot.training.mediapipe_teacher import MediaPipeTeacher

# From the lightest skin to the darkest, as the back of a hand looks in white light.
SKIN_TONES = np.array(
    [(238, 200, 182), (222, 176, 148), (200, 150, 116), (160, 112, 80), (116, 78, 56), (72, 50, 40)]
)
CONTEXT = 2.3  # a picture's side over the hand's length
GLOVE_SHARE, SLEEVE_SHARE, HOLDING_SHARE, PAIR_SHARE = 0.12, 0.45, 0.3, 0.25
FITTED_POSES, ALIGNING_RENDERS = 6000, 500


class Figure(NamedTuple):
    """A hand with its arm, and perhaps something that it holds."""

    meshes: list
    spheres: np.ndarray
    """(N, 4) centres and radii, which cast its shadows."""
    frames: np.ndarray
    """(21, 3, 4) the axes and place of each landmark's joint."""

    def moved(self, turn, shift):
        def place(points):
            return points @ turn.T + shift

        meshes = [
            replace(m, vertices=place(m.vertices), normals=m.normals @ turn.T) for m in self.meshes
        ]
        frames = turn @ self.frames
        frames[..., 3] += shift
        return Figure(meshes, np.c_[place(self.spheres[:, :3]), self.spheres[:, 3]], frames)


class Studio:
    def __init__(self, folder, backgrounds, world_landmarks, seed, end_on):
        def texture(name):
            return cv2.resize(
                to_rgb(folder / f"textures/{name}.png"), (1024, 1024), interpolation=cv2.INTER_AREA
            )

        self.random, self.backgrounds = np.random.default_rng(seed), backgrounds
        self.end_on = end_on
        self.rig = Rig(folder / "model/Hand_Nails_R.gltf")
        # First, because torch's optimiser loads Triton, whose LLVM crashes if Mesa's is there.
        self.poses, self.turns = self.rig.fit(world_landmarks)
        self.renderer = Renderer(texture("hands_normal"))
        self.offsets = np.zeros((skeleton.LANDMARKS, 3))
        # Dark skin has lighter palms. Each texture is scaled so that the back of the hand is grey.
        light, dark = (texture(f"{name}_realistic_baseColor") for name in ("caucasian", "african"))
        light, dark = (t / t[540:640, 200:300].mean((0, 1)) for t in (light, dark))
        dark = dark**0.4 * dark.mean(2, keepdims=True) ** 0.6
        blends = (
            light ** (1.1 - n) * dark**n for n in np.linspace(0.25, 0.95, len(SKIN_TONES)) ** 2
        )
        self.skins = [
            self.renderer.texture((100 * t).clip(0, 255).astype(np.uint8)) for t in blends
        ]
        self.plain = self.renderer.texture(np.full((2, 2, 3), 255, np.uint8))

    def photo(self, side):
        """A random part of a background picture, or a smooth wash of its colours."""
        rgb = to_rgb(self.backgrounds[self.random.integers(len(self.backgrounds))])
        size = max(2, round(min(rgb.shape[:2]) * self.random.uniform(0.25, 1)))
        top, left = (self.random.integers(length - size + 1) for length in rgb.shape[:2])
        part = np.rot90(rgb[top : top + size, left : left + size], self.random.integers(4))
        if self.random.random() < 0.15:
            part = cv2.resize(part, (2, 2))
        return cv2.resize(part, (side, side))

    def material(self):
        if self.random.random() < 0.5:
            return self.renderer.texture(self.photo(64)), np.ones(3)
        return self.plain, self.random.uniform(0.05, 0.9, self.random.choice([1, 3])) * np.ones(3)

    def figure(self, angles, tone, plain):
        """A right hand in the rig's own space. A `plain` one has no glove and holds nothing."""
        rig, random = self.rig, self.random
        is_finger = np.array([not name.endswith(("Wrist", "Metacarpal")) for name in rig.names])
        lengths = np.where(is_finger, random.normal(0.98, 0.06), random.normal(1, 0.04))
        lengths = torch.tensor(lengths + random.normal(0, 0.03, len(lengths))).float()
        frames = rig.frames(angles[None], lengths[None])[0]
        skinning = (rig.weights @ (frames @ rig.inverse_rest).numpy().reshape(-1, 16)).reshape(
            -1, 4, 4
        )
        is_gloved = not plain and random.random() < GLOVE_SHARE
        padding = random.normal(0.0003, 0.0008) + is_gloved * random.uniform(0.0005, 0.003)
        rest = rig.vertices + padding * rig.normals
        vertices = np.einsum("nij,nj->ni", skinning[:, :3, :3], rest) + skinning[:, :3, 3]
        normals = np.einsum("nij,nj->ni", skinning[:, :3, :3], rig.normals)
        colour = np.array([np.interp(tone, range(len(SKIN_TONES)), c) for c in SKIN_TONES.T / 255])
        colour *= np.exp(random.normal(0, 0.025, 3) * [1, 0.5, 1])
        skin = {
            "gloss": random.uniform(0, 0.12),
            "glow": np.array([0.5, 0.3, 0.25]) * random.uniform(0.4, 1.2),
        }
        surface = self.material() if is_gloved else (self.skins[round(tone)], 2.55 * colour)
        finish = {"gloss": random.uniform(0, 0.3)} if is_gloved else skin
        meshes = [
            Mesh(
                vertices, normals, rig.uv, rig.triangles, *surface, random.uniform(0.3, 2), **finish
            )
        ]

        along = np.array([random.normal(0, 0.7 if self.end_on else 0.4), random.normal(0, 0.25), 1])
        along /= np.linalg.norm(along)
        across = np.cross([0, 1, 0], along)
        axes = np.array([across, np.cross(along, across)]) / np.linalg.norm(across)
        reach = np.array([-0.022, -0.012, 0, 0.02, 0.05, 0.1, 0.16, 0.22, 0.28, 0.31])
        girth = np.array([0.5, 0.9, 1, 1, 1.03, 1.17, 1.35, 1.45, 1.3, 0.1]) ** random.uniform(
            0.7, 1.2
        )
        centers, radii = (
            np.array([0.001, 0.001, 0.012]) + reach[:, None] * along,
            girth[:, None] ** [1.2, 0.8] * [0.0235, 0.031] + padding,
        )
        meshes.append(Mesh(*tube(centers, radii, axes), self.plain, 1.03 * colour, **skin))
        if random.random() < SLEEVE_SHARE:
            start = random.integers(2, 6)
            part = slice(start, start + 2 if random.random() < 0.25 else None)
            loose = radii[part] + random.uniform(0.002, 0.014) * random.uniform(
                0.6, 1, (len(radii[part]), 2)
            )
            meshes.append(Mesh(*tube(centers[part], loose, axes), *self.material()))

        frames = frames[rig.landmark_joints, :3].numpy()
        joints, (starts, ends) = frames[..., 3], np.transpose(skeleton.FINGER_BONES)
        fingers = np.concatenate([joints[1:], (joints[starts] + joints[ends]) / 2])
        palm = np.concatenate(
            [joints[0] + share * (joints[5::4] - joints[0]) for share in (0.45, 0.75)]
        )
        spheres = [
            np.c_[fingers, np.full(len(fingers), 0.0085)],
            np.c_[palm, np.full(len(palm), 0.013)],
        ]
        if not plain and random.random() < HOLDING_SHARE:
            mesh, sphere = self.held_object(joints)
            meshes.append(mesh)
            spheres.append(sphere)
        return Figure(meshes, np.concatenate(spheres), frames)

    def held_object(self, joints):
        """A stick, a bottle, a slab or a ball between the thumb and the fingers."""
        random = self.random
        grip = joints[[4, 4, 3, 5, 8, 9, 11, 12]]
        center = grip.mean(0) + random.normal(0, 0.005, 3)
        room = np.linalg.norm(joints[2:] - center, axis=1).min() - 0.005
        radius = max(room, 0.004) * random.uniform(0.8, 1.4)
        along = joints[17] - joints[5] + random.normal(0, 0.025, 3)
        along /= np.linalg.norm(along)
        across = np.cross(along, joints[8] - joints[4])
        axes = np.array([across, np.cross(along, across)]) / np.linalg.norm(across)
        reach = np.array([-1, -0.99, -0.8, -0.4, 0, 0.4, 0.8, 0.99, 1])[:, None]
        if radius > 0.02 and random.random() < 0.3:
            half, radii = radius, radius * np.sqrt(1 - reach**2) * [1, 1]
        else:
            widening = random.uniform(1.5, 4) if random.random() < 0.3 else 1
            half, radii = random.uniform(0.05, 0.25), radius * (abs(reach) < 1) * [widening, 1]
            center = center + along * half * random.uniform(-0.6, 0.6)
        mesh = Mesh(
            *tube(center + half * reach * along, radii, axes),
            *self.material(),
            gloss=random.uniform(0, 0.4),
        )
        return mesh, [[*grip.mean(0), radius]]

    def posed(self, tone, plain):
        random = self.random
        index, angles = self.rig.vary(self.poses, random)
        wobble = Rotation.from_rotvec(random.normal(0, 0.35, 3)).as_matrix()
        turn = wobble @ self.turns[index]
        if not plain and random.random() < 0.45:
            turn = Rotation.random(random_state=random).as_matrix()
        if not plain and self.end_on:
            turn = Rotation.from_rotvec(random.normal(0, 0.65, 3) * [1, 1, 0])
            turn = (Rotation.from_euler("z", random.uniform(0, 2 * np.pi)) * turn).as_matrix()
        return self.figure(angles, tone, plain).moved(turn * random.normal(1, 0.035, 3), 0)

    def landmarks(self, figure):
        return figure.frames[..., 3] + np.einsum("nij,nj->ni", figure.frames[..., :3], self.offsets)

    def scene(self, figure, tone, plain=False):
        """The picture of a right hand, its labels, and the figure where the camera saw it."""
        random = self.random
        points = self.landmarks(figure)
        figure = figure.moved(np.eye(3), -(points.min(0) + points.max(0)) / 2)
        points, distance = self.landmarks(figure), 0.35 * 10 ** random.uniform(0, 1)
        flat = points[:, :2] / (1 + points[:, 2:] / distance)
        degrees = skeleton.knuckle_angle(flat)
        upright = rotate(flat, direction_of(-degrees))
        size = np.maximum(np.ptp(upright, axis=0) + 0.006, 0.06)
        center = rotate((upright.min(0) + upright.max(0)) / 2, direction_of(degrees))
        scale = SIZE / (CONTEXT * size.max())
        figures = [figure]
        if not plain and random.random() < PAIR_SHARE:
            other = self.posed(tone, True).moved(np.diag([random.choice([-1, -1, 1]), 1, 1]), 0)
            away = (
                direction_of(np.array(random.uniform(0, 360)))
                * random.uniform(0.45, 0.95)
                * size.max()
            )
            shift = [*away, random.choice([-0.05, 0.04, 0.07])] - self.landmarks(other).mean(0)
            figures.append(other.moved(np.eye(3), shift))
        light, fill = (v / np.linalg.norm(v) for v in random.normal([0, -0.3, -0.9], 0.7, (2, 3)))
        colours = (
            np.exp(random.normal(0, 0.06, (3, 1)) * [1, 0, -1])
            * random.dirichlet([2, 1, 2])[:, None]
        )
        colours *= random.uniform(0.6, 1.45)
        rgb = self.renderer.draw(
            [mesh for each in figures for mesh in each.meshes],
            np.concatenate([each.spheres for each in figures]),
            self.photo(SIZE),
            half_side=SIZE / 2 / scale,
            distance=distance,
            softness=random.uniform(0.1, 0.5),
            light=light,
            fill=fill,
            **dict(zip(("light_colour", "fill_colour", "ambient"), colours, strict=True)),
        )
        hand = Hands.from_boxes(
            [[*center * scale + SIZE / 2, *size * scale, degrees]],
            [1],
            landmarks=[flat * scale + SIZE / 2],
            side=["right"],
        )
        return rgb, hand, figure, scale / (1 + points[:, 2:] / distance)

    def align_landmarks(self, teacher):
        """Moves each landmark off its joint, to where MediaPipe puts it on real hands too."""
        equations = [[] for _ in range(skeleton.LANDMARKS)]
        for _ in trange(ALIGNING_RENDERS, desc="aligning"):
            tone = self.random.uniform(0, 3)
            rgb, hand, figure, scales = self.scene(self.posed(tone, True), tone, True)
            seen = teacher(rgb, hand)[0]
            gaps = (seen.landmarks - hand.landmarks[0]) / scales
            for point in np.flatnonzero((seen.landmark_scores > 0.8) & (abs(gaps).max(1) < 0.03)):
                equations[point].append(np.c_[figure.frames[point, :2, :3], gaps[point]])
        rows = map(np.concatenate, equations)
        self.offsets += [np.linalg.lstsq(each[:, :3], each[:, 3])[0] for each in rows]

    def flat_hand(self, tone, shows_palm):
        """An open, flat right hand with its palm or its back to the camera."""
        rig, random = self.rig, self.random
        angles = torch.tensor(random.normal(0, 0.04, rig.low.shape)).float()
        for joint, name in enumerate(rig.names):
            if not name.startswith("Thumb") and name.endswith(("Intermediate", "Distal")):
                angles[joint, 2] -= 0.3
        turn = Rotation.from_rotvec(random.normal(0, 0.2, 3)).as_matrix() @ [
            [0, 1, 0],
            [0, 0, 1],
            [1, 0, 0],
        ]
        if not shows_palm:
            turn = np.diag([-1, 1, -1]) @ turn
        return self.figure(angles.clamp(rig.low, rig.high), tone, True).moved(turn, 0)

    def save(self, path, rgb, hand, length):
        """Shrinks the picture to a hand of `length` pixels, and mirrors half into left hands."""
        side = round(CONTEXT * length)
        rgb, scale = cv2.resize(rgb, (side, side), interpolation=cv2.INTER_AREA), side / SIZE
        hand = replace(
            hand, **{n: getattr(hand, n) * scale for n in ("center", "size", "landmarks")}
        )
        if self.random.random() < 0.5:
            rgb, hand = rgb[:, ::-1], hand.mirrored(side)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rgb).save(path, quality=int(self.random.integers(55, 90)), optimize=True)
        with path.with_name("labels.jsonl").open("a") as file:
            print(json.dumps(Result(path.name, side, side, hand).to_record()), file=file)


def sure_right_hands(datasets):
    """World landmarks of labelled hands, with the left ones mirrored."""
    samples = [sample for path in datasets for sample in read_dataset(path)]
    world, scores, right = (
        np.concatenate([getattr(sample, name) for sample in samples])
        for name in ("world_landmarks", "landmark_scores", "right")
    )
    world[right < 0.5, :, 0] *= -1
    world = world[(scores.mean(1) > 0.8) & (abs(right - 0.5) > 0.35)]
    return np.random.default_rng(0).permutation(world)[:FITTED_POSES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rig", type=Path, help="the folder addons/godot-xr-tools/hands")
    add("output", type=Path, help="a new folder")
    add("--poses", type=Path, nargs="+", required=True, help="datasets with world landmarks")
    add("--backgrounds", type=Path, nargs="+", required=True, help="folders of pictures")
    add("--mediapipe", type=Path, required=True, help="hand_landmark_full.tflite")
    add("--count", type=int, default=80_000)
    add("--flat", action="store_true", help="a test set of large flat hands, by tone and face")
    add("--end-on", action="store_true", help="hands that point nearly at the camera")
    add("--seed", type=int, default=0)
    args = parser.parse_args()
    args.output.mkdir(parents=True)
    backgrounds = [path for folder in args.backgrounds for path in find_images(folder)]
    studio = Studio(args.rig, backgrounds, sure_right_hands(args.poses), args.seed, args.end_on)
    studio.align_landmarks(MediaPipeTeacher(args.mediapipe))
    random, last_tone = studio.random, len(SKIN_TONES) - 1
    for index in tqdm(range(args.count), "rendering"):
        if args.flat:
            tone, shows_palm = divmod(index % (2 * len(SKIN_TONES)), 2)
            rgb, hand, *_ = studio.scene(studio.flat_hand(tone, shows_palm), tone, True)
            folder = args.output / f"tone-{tone + 1}-{'palm' if shows_palm else 'back'}"
            studio.save(folder / f"{index:06d}.jpg", rgb, hand, SIZE / CONTEXT)
        else:
            tone = last_tone * random.random() ** 1.3
            rgb, hand, *_ = studio.scene(studio.posed(tone, False), tone)
            studio.save(args.output / f"{index:06d}.jpg", rgb, hand, 32 * 3.2 ** random.random())


if __name__ == "__main__":
    main()
