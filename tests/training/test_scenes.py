import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from handrot.geometry import mirror
from handrot.training import Recipe
from handrot.training.data import batches, hand_edits
from handrot.training.data.examples import hold_out, weighted_examples
from handrot.training.data.image_cache import ImageCache
from handrot.training.data.photometric import recolour
from handrot.training.data.scenes import Scenes, mosaic, visible_targets
from handrot.training.data.targets import (
    ANGLE,
    HAND,
    HAS_DIRECTION,
    IGNORED,
    KIND,
    KNUCKLE,
    box_axes,
    make_targets,
)
from handrot.training.data.views import View, random_view
from handrot.training.ranks import Ranks


def centroid(mask):
    return np.argwhere(mask).mean(0)[::-1] + 0.5


def plain_view(box, size=128):
    pixels = np.full((size, size, 3), (40, 90, 160), np.uint8)
    x, y, width, height = box[:4]
    pixels[y - height // 2 : y + height // 2, x - width // 2 : x + width // 2] = (210, 150, 120)
    return View(pixels, np.ones((size, size), np.uint8), make_targets(np.array([box]), HAND))


def test_labels_follow_the_pixels_through_every_turn_and_mirror():
    image = np.zeros((300, 400, 3), np.uint8)
    image[144:156, 194:206, 0] = image[114:126, 224:236, 1] = image[144:156, 154:166, 2] = 255
    targets = make_targets(np.array([[200, 150, 40, 60, 45]]), HAND)
    targets[:, KNUCKLE] = -90
    quadrants, mirrored = set(), set()
    for seed in range(60):
        view = random_view(image, targets, (448, 512), np.random.default_rng(seed))
        marks = view.pixels > 127
        if not marks.any((0, 1)).all() or marks[[0, -1]].any() or marks[:, [0, -1]].any():
            continue
        middle, tip, knuckle = (centroid(marks[..., channel]) for channel in range(3))
        row = view.targets[0]
        assert middle == pytest.approx(row[:2], abs=0.6)
        for mark, column, length in ((tip, ANGLE, 30 * 2**0.5), (knuckle, KNUCKLE, 40)):
            expected = -box_axes(row[column])[:, 1] * length * row[2] / 40
            assert mark - middle == pytest.approx(expected, abs=1)
        quadrants.add(row[ANGLE] // 90)
        mirrored.add(round((row[ANGLE] - row[KNUCKLE]) % 360))
    assert len(quadrants) == 4 and mirrored == {135, 225}


def test_a_scene_depends_on_seed_and_index_alone(examples):
    def scenes(seed):
        return Scenes(examples, Recipe(scene_size=96, seed=seed), clean=True)

    first, again = scenes(1), scenes(1)
    again[3]
    for ours, theirs in zip(first[7], again[7], strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert not np.array_equal(first[7].pixels, scenes(2)[7].pixels)


def test_every_scene_has_sound_labels(examples):
    scenes = Scenes(examples, Recipe(scene_size=128))
    targets = np.concatenate([scenes[index].targets for index in range(150)])
    assert np.isfinite(targets).all() and (targets[:, 2:4] > 0).all()
    assert (targets[:, KIND] == HAND).sum() > 150


def test_a_mosaic_covers_the_scene_once():
    random, counts = np.random.default_rng(0), set()
    for _ in range(40):
        cells, cover = mosaic(96, random), np.zeros((96, 96))
        for cell in cells:
            cover[cell] += 1
        assert (cover == 1).all()
        counts.add(len(cells))
    assert counts == {1, 2, 4}


def test_a_crowd_never_overflows_a_scenes_rows(examples):
    crowd = replace(examples[0], targets=examples[0].targets.repeat(150, 0))
    scenes = Scenes([crowd], Recipe())
    counts = [len(scenes[index].targets) for index in range(12)]
    assert 150 <= max(counts) <= scenes.rows < 400


def test_pictures_past_the_memory_limit_are_read_again(samples, tmp_path):
    paths = [shutil.copy(sample.image, tmp_path) for sample in samples[:2]]
    pictures = ImageCache()
    pictures.load(paths, most_bytes=256 * 192 * 3)
    assert pictures[paths[0]].rgb is pictures[paths[0]].rgb
    assert pictures[paths[1]].rgb is not pictures[paths[1]].rgb
    assert len(pickle.dumps(pictures)) < 1000


@pytest.mark.parametrize("start", [0, 3, 4])
def test_an_echo_is_an_earlier_batch_mirrored_wherever_a_run_resumes(examples, monkeypatch, start):
    monkeypatch.setattr(batches, "ECHO_DELAY", 1)
    recipe = Recipe(scene_size=64, batch_size=2, echo=True)
    scenes, cpu = Scenes(examples, recipe), Ranks(torch.device("cpu"))
    whole = list(batches.load_batches(scenes, range(7), recipe, cpu, 0))
    resumed = list(batches.load_batches(scenes, range(start, 7), recipe, cpu, 0))
    assert len(whole) == 7
    torch.testing.assert_close(resumed, whole[start:], atol=0, rtol=0)
    assert torch.equal(whole[3].images, whole[0].images.flip(3))
    torch.testing.assert_close(whole[3].targets[..., :5], mirror(whole[0].targets[..., :5], 64))


def test_recolouring_keeps_skin_warm():
    skin, random = np.full((1, 1, 3), (200, 130, 90), np.uint8), np.random.default_rng(0)
    red, _, blue = np.array([recolour(skin, random, 0)[0, 0] for _ in range(600)]).T
    assert (blue < red).all()


def test_a_grey_view_is_neutral_or_has_one_tint_for_skin_and_sky():
    pair, random = np.uint8([[(160, 104, 72), (70, 130, 190)]]), np.random.default_rng(0)
    views = np.array([recolour(pair, random, 1)[0] for _ in range(600)], int)
    skin, sky = (views[..., 0] - views[..., 2]).T
    assert (skin * sky >= 0).all()
    assert 0.6 < (skin == 0).mean() < 0.85 and (skin > 20).any() and (skin < -20).any()


@pytest.mark.parametrize("name", ["grey_share", "jpeg_share"])
def test_the_recipe_sets_how_many_scenes_are_spoiled(examples, name):
    def scene(share):
        return Scenes(examples, Recipe(scene_size=96, **{name: share}))[0].pixels

    assert not np.array_equal(scene(0), scene(1))
    with pytest.raises(ValueError, match=f"{name} must be 0 to 1"):
        scene(1.5)


@pytest.mark.parametrize(
    ("cut", "expected"),
    [(128, [64, 64, 32, 48, HAND]), (64, [64, 52, 32, 24, HAND]), (52, [64, 46, 32, 12, IGNORED])],
)
def test_a_cut_hand_keeps_its_visible_part(cut, expected):
    view = plain_view([64, 64, 32, 48, 0])
    hand_edits.cut_frame(view, np.array([0, cut]), side=2)
    assert visible_targets(view)[0, [0, 1, 2, 3, KIND]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("length", "cut", "side", "is_directed", "kind"),
    [
        (96, 35, 2, True, HAND),  # the fingertips
        (96, 45, 1, True, HAND),  # one side
        (96, 93, 0, True, IGNORED),  # the wrist
        (96, 35, 2, False, IGNORED),  # perhaps the wrist
        (96, 26, 2, True, IGNORED),  # too little of it
        (30, 55, 2, True, IGNORED),  # too few pixels
    ],
)
def test_a_sliver_counts_if_it_is_large_and_not_the_wrist(length, cut, side, is_directed, kind):
    view = plain_view([64, 64, length * 2 // 3, length, 0])
    view.targets[:, HAS_DIRECTION] = is_directed
    hand_edits.cut_frame(view, np.array([cut, cut]), side)
    assert visible_targets(view)[0, KIND] == kind


def test_a_close_up_keeps_its_label_on_the_hand():
    view = plain_view([60, 90, 24, 32, 0], size=256)
    hand_edits.come_closer(view, view.targets[0].copy(), np.random.default_rng(0))
    skin, (x, y, width, height) = view.pixels[..., 0] > 125, view.targets[0, :4]
    assert width > 55 and skin.sum() == pytest.approx(width * height, rel=0.05)
    assert centroid(skin) == pytest.approx([x, y], abs=0.6)


@pytest.mark.parametrize("seed", range(6))
def test_a_pasted_hand_loses_its_surroundings_and_is_not_the_only_thing_pasted(seed):
    view, backdrop = plain_view([64, 64, 32, 48, 0], 512), plain_view([64, 64, 20, 20, 0], 512)
    backdrop.pixels[:] = 0
    backdrop.targets = make_targets(np.array([[64, 64, 20, 20, 0], [500, 12, 20, 20, 0]]), HAND)
    hand_edits.paste_onto(view, backdrop, np.random.default_rng(seed))
    is_pasted = view.pixels.any(-1)
    assert (view.pixels[48:80, 56:72] == (210, 150, 120)).all() and is_pasted.mean() < 0.25
    assert is_pasted.sum() > is_pasted[:110, :110].sum() + 100
    assert view.targets[:, KIND].tolist() == [HAND, IGNORED, HAND]


def test_a_hand_too_small_to_cut_out_is_ignored():
    view, random = plain_view([64, 64, 10, 12, 0]), np.random.default_rng(0)
    hand_edits.paste_onto(view, hand_edits.plain_backdrop((128, 128), random), random)
    assert view.targets[:, KIND].tolist() == [IGNORED]


def test_a_close_frame_holds_the_whole_hand_or_lies_elsewhere():
    whole = 0
    for seed in range(40):
        view = plain_view([40, 40, 24, 32, 0], size=256)
        hand_edits.frame_closely(view, view.targets[0], np.random.default_rng(seed))
        assert 31**2 <= view.covered.sum() <= 116**2
        whole += view.covered[25:55, 28:52].all()
    assert 12 <= whole <= 28


def test_a_picture_that_a_hand_fills_is_often_shown_small_and_whole():
    def whole_views(box):
        image, targets = np.zeros((300, 400, 3), np.uint8), make_targets(np.array([box]), HAND)
        randoms = map(np.random.default_rng, range(60))
        views = [random_view(image, targets, (320, 320), random) for random in randoms]
        return sum(not (v.covered[[0, -1]].any() or v.covered[:, [0, -1]].any()) for v in views)

    assert whole_views([200, 150, 180, 240, 0]) >= 12 > 3 >= whole_views([200, 150, 30, 40, 0])


def test_a_glove_dyes_the_hand_alone():
    view = plain_view([64, 64, 32, 48, 0])
    before = view.pixels.copy()
    hand_edits.put_on_glove(view, view.targets[0], np.random.default_rng(0))
    changed = (view.pixels != before).any(-1)
    assert changed[50:78, 54:74].all() and not changed[:38].any() and not changed[:, :46].any()


def test_an_overlapping_hand_is_drawn_where_its_label_is():
    view = plain_view([64, 64, 32, 48, 0])
    before = view.pixels.copy()
    hand_edits.add_overlapping_hand(view, view.targets[0], np.random.default_rng(0))
    x, y = view.targets[1, :2].astype(int)
    assert (
        view.pixels[y, x, 0] > 170
        and (view.pixels[..., 0] > 170).sum() > 1.3 * (before[..., 0] > 170).sum()
    )


def test_weights_are_shares_of_whole_datasets(samples):
    examples = weighted_examples([samples[:2], samples[2:]], [3, 1])
    assert sum(example.weight for example in examples[:2]) == pytest.approx(3)
    assert sum(example.weight for example in examples[2:]) == pytest.approx(1)
    with pytest.raises(ValueError, match="each of the 2 datasets"):
        weighted_examples([samples, samples], [1])


def test_the_last_tenth_is_held_out(samples):
    assert hold_out(samples) == (samples[:11], samples[11:])
    assert hold_out(samples[:9]) == (samples[:9], [])
