"""Edits that make rare hands common: gloves, pairs, cut-outs, close-ups and cut hands."""

import numpy as np

from handrot._opencv import cv2
from handrot.training.data.targets import (
    ANGLE,
    HAND,
    HARD_NEGATIVE,
    IGNORED,
    KIND,
    box_axes,
    box_size,
    make_targets,
    move_targets,
)
from handrot.training.data.views import View, similarity_between, warp

MIN_EDITED_SIZE = 20
SKIN_CHROMA_TOLERANCE = 0.06
CLOSE_UP_SIZES, MOST_ENLARGEMENT = (70, 150), 4
MOST_CUT_OUTS, DECOYS = 4, 2
MIN_CUT_OUT_SIZE, DECOY_SIZES = 14, (16, 110)
MATTE_SHARE = 0.3
OUTLINE_CORNERS = 12


def pick_hand(view: View, random: np.random.Generator) -> np.ndarray | None:
    """A hand of the view that is large enough to edit, if there is one."""
    targets = view.targets
    is_inside = (abs(targets[:, :2] / view.covered.shape[::-1] - 0.5) < 0.4).all(1)
    usable = targets[(targets[:, KIND] == HAND) & is_inside & (box_size(targets) > MIN_EDITED_SIZE)]
    return random.choice(usable) if len(usable) else None


def hand_matte(pixels: np.ndarray, hand: np.ndarray) -> np.ndarray:
    """(H, W) weights in 0..1: the pixels around the box that are coloured like its middle."""
    radius = 0.75 * max(hand[2:4])
    left, top = np.maximum(hand[:2] - radius, 0).astype(int)
    right, bottom = np.minimum(hand[:2] + radius + 1, pixels.shape[1::-1]).astype(int)
    offsets = np.dstack(np.meshgrid(np.arange(left, right), np.arange(top, bottom))) - hand[:2]
    distance = np.linalg.norm((offsets + 0.5) @ box_axes(hand[ANGLE]) / (hand[2:4] / 2), axis=-1)

    colours = pixels[top:bottom, left:right].astype(np.float32) + 8
    chroma = colours / colours.sum(-1, keepdims=True)
    skin = np.median(chroma[distance <= max(0.5, distance.min())], axis=0)
    likeness = 2 - np.abs(chroma - skin).sum(-1) / SKIN_CHROMA_TOLERANCE
    matte = np.zeros(pixels.shape[:2], np.float32)
    matte[top:bottom, left:right] = likeness.clip(0, 1) * ((1.4 - distance) / 0.25).clip(0, 1)
    return cv2.blur(matte, (3, 3))


def put_on_glove(view: View, hand: np.ndarray, random: np.random.Generator) -> None:
    """Dye the hand in one colour and keep its shading."""
    matte = hand_matte(view.pixels, hand)
    shading = cv2.blur(cv2.cvtColor(view.pixels, cv2.COLOR_RGB2GRAY), (3, 3))
    brightness = max(float(np.average(shading, weights=matte + 1e-9)), 20.0)
    colour = random.uniform(25, 235, 3 if random.random() < 0.6 else 1) * np.ones(3)
    glove = cv2.transform(shading, colour[:, None] / brightness)
    view.pixels = cv2.blendLinear(glove, view.pixels, matte, 1 - matte)


def add_overlapping_hand(view: View, hand: np.ndarray, random: np.random.Generator) -> None:
    """Lay the hand's mirror image partly over it, as the same person's other hand."""
    offset = box_axes(random.uniform(0, 360))[0] * random.uniform(0.5, 0.9) * box_size(hand)
    similarity = similarity_between(
        hand[:2], hand[:2] + offset, random.uniform(0.85, 1.15), random.normal(0, 45), mirror=True
    )
    shape = view.covered.shape
    matte = warp(hand_matte(view.pixels, hand), similarity, shape, cv2.BORDER_CONSTANT)
    copy = warp(view.pixels, similarity, shape, cv2.BORDER_REPLICATE)
    copy = cv2.convertScaleAbs(copy, alpha=random.uniform(0.85, 1.15))
    view.pixels = cv2.blendLinear(copy, view.pixels, matte, 1 - matte)

    added = move_targets(hand[None], similarity)
    is_buried = np.linalg.norm(view.targets[:, :2] - added[0, :2], axis=1) < 0.4 * box_size(hand)
    view.targets[is_buried & (view.targets[:, KIND] == HAND), KIND] = IGNORED
    view.targets = np.concatenate([view.targets, added])


def come_closer(view: View, hand: np.ndarray, random: np.random.Generator) -> None:
    """Enlarge the view about the hand, to the size of one that is near the camera."""
    shape = view.covered.shape
    size = min(random.uniform(*CLOSE_UP_SIZES), 0.6 * min(shape))
    scale = float(np.clip(size / box_size(hand), 1, MOST_ENLARGEMENT))
    target = random.uniform(0.35, 0.65, 2) * shape[::-1]
    similarity = similarity_between(hand[:2], target, scale, 0, mirror=False)
    view.pixels = warp(view.pixels, similarity, shape, cv2.BORDER_REPLICATE)
    view.covered = warp(view.covered, similarity, shape, cv2.BORDER_CONSTANT)
    view.targets = move_targets(view.targets, similarity)


def plain_backdrop(shape: tuple[int, int], random: np.random.Generator) -> View:
    """A blurred wall or a blank page, of any brightness."""
    colour = random.uniform(0, 270) + random.normal(0, 20, 3)
    blotches = colour + random.uniform(0, 20) * random.normal(size=(5, 5, 3))
    pixels = cv2.resize(blotches.clip(0, 255).astype(np.uint8), shape[::-1])
    return View(pixels, np.ones(shape, np.uint8), make_targets(np.empty((0, 5)), HAND))


def paste_onto(view: View, backdrop: View, random: np.random.Generator) -> None:
    """Cut out the hands, and other things too so that an outline is no clue, and drop the rest."""
    targets, extent = view.targets, view.covered.shape[::-1]
    is_inside = (abs(targets[:, :2] / extent - 0.5) < 0.5).all(1)
    is_subject = np.isin(targets[:, KIND], (HAND, HARD_NEGATIVE)) & is_inside
    usable = np.flatnonzero(is_subject & (box_size(targets) > MIN_CUT_OUT_SIZE))
    kept = random.permutation(usable)[:MOST_CUT_OUTS]

    low, high = np.log(DECOY_SIZES)
    sizes = np.exp(random.uniform(low, high, (DECOYS, 1))) * [0.85, 1.15]
    centers = random.uniform(0.15, 0.85, (DECOYS, 2)) * extent
    decoys = np.column_stack([centers, sizes, random.uniform(0, 360, DECOYS)])
    matte = _cut_out(view.pixels, np.concatenate([targets[kept, :5], decoys]), random)
    view.pixels = cv2.blendLinear(view.pixels, backdrop.pixels, matte, 1 - matte)

    # A hand that was left out may still show through a neighbour's outline.
    is_lost = ~np.isin(np.arange(len(targets)), kept)
    targets[is_lost & (targets[:, KIND] == HAND), KIND] = IGNORED
    behind = backdrop.targets.copy()
    for row in behind:
        reach = box_size(row) / 2
        (left, top), (right, bottom) = np.maximum([row[:2] - reach, row[:2] + reach], 0).astype(int)
        if matte[top:bottom, left:right].sum() > 0.2 * row[2] * row[3]:
            row[KIND] = IGNORED
    view.targets = np.concatenate([targets, behind])


def _cut_out(pixels: np.ndarray, boxes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """(H, W) weights in 0..1: each box's own colours, or a rough outline around each."""
    if random.random() < MATTE_SHARE:
        return (2 * np.max([hand_matte(pixels, box) for box in boxes], 0)).clip(0, 1)
    matte = np.zeros(pixels.shape[:2], np.float32)
    spokes = box_axes(np.arange(OUTLINE_CORNERS) * 360 / OUTLINE_CORNERS)[:, 0]
    for box in boxes:
        radii = random.uniform(1.1, 1.5) + random.uniform(-0.12, 0.12, (OUTLINE_CORNERS, 1))
        outline = box[:2] + (spokes * radii * box[2:4] / 2) @ box_axes(box[ANGLE]).T
        cv2.fillPoly(matte, [np.rint(outline - 0.5).astype(np.int32)], (1,))
    softness = int(random.choice([1, 3, 5]))
    return cv2.blur(matte, (softness, softness))


def cut_frame(view: View, point: np.ndarray, side: int) -> None:
    """End the picture at `point` on one side: 0 top, 1 right, 2 bottom, 3 left."""
    x, y = np.maximum(point, 0).astype(int)
    view.covered[(np.s_[:y], np.s_[:, x:], np.s_[y:], np.s_[:, :x])[side]] = 0


def cut_through_hand(view: View, hand: np.ndarray, random: np.random.Generator) -> None:
    """Mostly the wrist's side goes, as when a hand reaches into a first-person view."""
    wrist_side = round(float(hand[ANGLE]) / 90 + 2) % 4
    side = wrist_side if random.random() < 0.6 else int(random.integers(4))
    outward = -box_axes(90.0 * side)[:, 1]
    cut_frame(view, hand[:2] + outward * random.uniform(-0.4, 0.5) * box_size(hand), side)


def frame_closely(view: View, hand: np.ndarray, random: np.random.Generator) -> None:
    """Keep only a crop of the hand, or as often of something else, so that a crop is no clue."""
    center, reach = hand[:2], max(hand[2:4]) * random.uniform(0.5, 0.9, 2)
    if random.random() < 0.5:
        center = random.uniform(0.25, 0.75, 2) * view.covered.shape[::-1]
        reach *= random.uniform(1, 2)
    for side in range(4):
        cut_frame(view, center + (reach if side in (1, 2) else -reach), side)
