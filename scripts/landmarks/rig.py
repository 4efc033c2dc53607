"""The rigged right hand of godot-xr-tools (CC0): its mesh, its joints, and poses for it."""

import base64
import json

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from handrot.skeleton import FINGER_BONES

FINGERS = ("Index", "Middle", "Ring", "Little")
LANDMARK_JOINTS = [
    "Wrist",
    *(f"Thumb_{joint}" for joint in ("Metacarpal", "Proximal", "Distal", "Tip")),
    *(f"{f}_{joint}" for f in FINGERS for joint in ("Proximal", "Intermediate", "Distal", "Tip")),
]
# Degrees from the rest pose about a joint's own x, y and z. A bone runs along y; a finger spreads
# about x and bends about z, and the thumb the other way round.
LIMITS = {
    "Thumb_Metacarpal": ((-55, 25), (-35, 35), (-25, 50)),
    "Thumb_Proximal": ((-55, 15), (-15, 15), (-15, 25)),
    "Thumb_Distal": ((-80, 20), (0, 0), (-5, 5)),
    **{f"{f}_Metacarpal": ((-2, 2), (0, 0), (-3, 4 + 4 * n)) for n, f in enumerate(FINGERS)},
    **{f"{f}_Proximal": ((-24, 24), (-6, 6), (-20, 95)) for f in FINGERS},
    **{f"{f}_Intermediate": ((0, 0), (0, 0), (-26, 85)) for f in FINGERS},
    **{f"{f}_Distal": ((0, 0), (0, 0), (-20, 60)) for f in FINGERS},
}
_DTYPES = {5121: np.uint8, 5123: np.uint16, 5126: np.float32}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}


class Rig:
    def __init__(self, path):
        gltf = json.loads(path.read_text())
        data = base64.b64decode(gltf["buffers"][0]["uri"].partition(",")[2])

        def read(index):
            accessor = gltf["accessors"][index]
            start = gltf["bufferViews"][accessor["bufferView"]]["byteOffset"]
            count, width = accessor["count"], _WIDTHS[accessor["type"]]
            values = np.frombuffer(data, _DTYPES[accessor["componentType"]], count * width, start)
            return values.reshape(count, width).copy()

        mesh, skin = gltf["meshes"][0]["primitives"][0], gltf["skins"][0]
        self.vertices, self.normals, self.uv, joints, weights = (
            read(mesh["attributes"][name])
            for name in ("POSITION", "NORMAL", "TEXCOORD_0", "JOINTS_0", "WEIGHTS_0")
        )
        self.triangles = read(mesh["indices"]).reshape(-1, 3)
        nodes = [gltf["nodes"][index] for index in skin["joints"]]
        self.names = [node["name"].removesuffix("_R") for node in nodes]
        self.weights = np.zeros((len(joints), len(nodes)), np.float32)
        np.add.at(self.weights, (np.arange(len(joints))[:, None], joints), weights)
        parent_of = {c: n for n, node in enumerate(nodes) for c in node.get("children", ())}
        self.parents = [parent_of.get(index) for index in skin["joints"]]
        self.inverse_rest = torch.tensor(read(skin["inverseBindMatrices"])).view(-1, 4, 4).mT
        self.rest = self.inverse_rest.inverse()
        limits = [LIMITS.get(name, ((0, 0),) * 3) for name in self.names]
        self.low, self.high = torch.tensor(limits).float().deg2rad().unbind(-1)
        self.landmark_joints = [self.names.index(name) for name in LANDMARK_JOINTS]

    def frames(self, angles, lengths=None):
        """(N, joints, 4, 4) for (N, joints, 3) angles, with each bone stretched by `lengths`."""
        lengths = torch.ones(angles.shape[:2]) if lengths is None else lengths
        x, y, z = (_about(axis, angles[..., axis]) for axis in range(3))
        turns, frames = x @ z @ y, []
        for joint, parent in enumerate(self.parents):
            if parent is None:
                frames.append(self.rest[joint] @ turns[:, joint])
                continue
            local = (self.inverse_rest[parent] @ self.rest[joint]).repeat(len(angles), 1, 1)
            local[:, 1, 3] *= lengths[:, parent]
            frames.append(frames[parent] @ local @ turns[:, joint])
        frames = torch.stack(frames, 1)
        return torch.cat(
            [frames[..., :1], frames[..., 1:2] * lengths[..., None, None], frames[..., 2:]], -1
        )

    def fit(self, world):
        """Joint angles and (N, 3, 3) orientations that match right hands' world landmarks."""
        palm, (starts, ends) = [0, 5, 9, 13, 17], np.transpose([*FINGER_BONES])
        world = torch.as_tensor(world).float()
        ours, theirs = self.rest[self.landmark_joints, :3, 3][palm], world[:, palm]
        ours, theirs = ours - ours.mean(0), theirs - theirs.mean(1, keepdim=True)
        turns = np.stack([Rotation.align_vectors(each, ours)[0].as_matrix() for each in theirs])
        world = world @ torch.tensor(turns).float()
        wanted = torch.nn.functional.normalize(world[:, ends] - world[:, starts], dim=-1)
        angles = torch.zeros(len(world), *self.low.shape, requires_grad=True)
        optimiser = torch.optim.Adam([angles], 0.04)
        for _ in range(100):
            points = self.frames(angles)[:, self.landmark_joints, :3, 3]
            bones = torch.nn.functional.normalize(points[:, ends] - points[:, starts], dim=-1)
            # Fingertips that touch the thumb in the labels should touch it here too.
            gaps, true = ((p[:, 8::4] - p[:, 4:5]).norm(dim=-1) for p in (points, world))
            touch = ((gaps - true) / 0.03).square() * (true < 0.04)
            loss = (bones - wanted).square().sum() + touch.sum() + 0.02 * angles.square().sum()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            angles.data.clamp_(self.low, self.high)
        return angles.detach(), turns

    def vary(self, fitted, random):
        """One of the fitted poses, loosened, with some fingers from other poses or at a limit."""
        index = random.integers(len(fitted))
        angles = fitted[index].clone()
        is_mixed = random.random() < 0.35
        for finger in ("Thumb", *FINGERS):
            joints = [n for n, name in enumerate(self.names) if name.startswith(finger)]
            if is_mixed and random.random() < 0.4:
                angles[joints] = fitted[random.integers(len(fitted)), joints]
            elif is_mixed and finger != "Thumb" and random.random() < 0.4:
                bend = random.choice([0.08, 0.9]) + random.normal(0, 0.06)
                angles[joints, 2] = torch.lerp(self.low, self.high, bend)[joints, 2]
        angles += torch.tensor(random.normal(0, 0.05, angles.shape)) * (self.high - self.low)
        return index, angles.clamp(self.low, self.high)


def _about(axis, radians):
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = torch.eye(4).repeat(*radians.shape, 1, 1)
    matrix[..., first, first] = matrix[..., second, second] = radians.cos()
    matrix[..., second, first], matrix[..., first, second] = radians.sin(), -radians.sin()
    return matrix
