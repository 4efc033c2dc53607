import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from handrot import HogDetector, ImageError
from handrot.evaluation.faces import evaluate_objects, read_box_list
from handrot.formats import Sample
from handrot.geometry import box_iou
from handrot.images import write_image
from handrot.sliding import Objects
from handrot.sliding.mining import HardestWindows
from handrot.sliding.objects import merge_windows
from handrot.sliding.template import FORMAT
from sliding_scenes import clutter, crops, every_positive_view, scene_with

BOXES = np.array([[20, 30, 50, 60], [90, 20, 150, 80], [170, 90, 310, 230]])


def assert_finds(objects, boxes, iou=0.65):
    assert len(objects) == len(boxes)
    assert box_iou(torch.tensor(boxes)[:, None], torch.tensor(objects.xyxy)).amax(1).min() > iou


def quickly(positives, negatives, **options):
    options = {"cell_size": 6, "cascade": False, "mining_rounds": 1, "progress": False} | options
    return HogDetector.train(positives, negatives, **options)


def test_the_cascade_and_the_dense_scan_find_objects_of_every_size(sign_detector):
    assert [template.cell_size for template in sign_detector.templates] == [12, 6, 3]
    assert_finds(sign_detector.detect(scene_with(BOXES)), BOXES)
    assert_finds(sign_detector.dense().detect(scene_with(BOXES)), BOXES)
    assert len(sign_detector.detect(scene_with([]))) == 0


def test_a_crop_of_the_object_is_found_in_itself(sign_detector, signs):
    assert_finds(sign_detector.detect(signs[0]), [[0, 0, *signs[0].shape]])


def test_the_threshold_only_filters(sign_detector):
    everything = sign_detector.detect(scene_with(BOXES), threshold=-1)
    assert len(everything) > 3 and (np.diff(everything.score) <= 0).all()
    best = sign_detector.detect(scene_with(BOXES), threshold=everything.score[1])
    np.testing.assert_array_equal(best.xyxy, everything[:2].xyxy)


def test_min_size_skips_smaller_objects(sign_detector):
    assert_finds(sign_detector.detect(scene_with(BOXES), min_size=55), BOXES[1:])
    for bad in (0, 2, float("nan")):
        with pytest.raises(ValueError, match="min_size is at least"):
            sign_detector.detect(scene_with(BOXES), min_size=bad)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3), (19, 19), (20, 20), (21, 47)])
def test_tiny_and_thin_pictures_hold_nothing(sign_detector, shape):
    for detector in (sign_detector, sign_detector.dense()):
        assert detector.detect(np.full(shape, 90, np.uint8)).xyxy.shape == (0, 4)


def test_every_form_of_a_picture_gives_the_same_objects(sign_detector, tmp_path):
    grey = scene_with(BOXES)
    write_image(tmp_path / "a.png", grey)
    forms = [tmp_path / "a.png", Image.fromarray(grey), grey / 255, torch.tensor(grey)[None]]
    with ThreadPoolExecutor(2) as pool:
        for objects in pool.map(sign_detector.detect, forms):
            np.testing.assert_array_equal(objects.xyxy, sign_detector.detect(grey).xyxy)


def test_a_saved_or_pickled_detector_answers_the_same(sign_detector, tmp_path):
    sign_detector.save(tmp_path / "new" / "sign.hog")
    expected = sign_detector.detect(scene_with(BOXES), -1)
    loaded = HogDetector.load(tmp_path / "new" / "sign.hog")
    for copy in (loaded, pickle.loads(pickle.dumps(sign_detector))):
        np.testing.assert_array_equal(copy.detect(scene_with(BOXES), -1).score, expected.score)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"version": 2}, "upgrade handrot"),
        ({"object_size": [0, 36]}, "damaged"),
        ({"stages": [{"cell_size": 6, "threshold": 0}] * 3}, "damaged"),
    ],
)
def test_format_version_1(sign_detector, tmp_path, change, message):
    path = tmp_path / "sign.hog"
    sign_detector.save(path)
    stages = [{"cell_size": cell, "threshold": -1.0} for cell in (12, 6, 3)]
    header = {"version": 1, "object_size": [43.2, 43.2], "stages": stages} | change
    tensors = {name: value.clone() for name, value in load_file(path).items()}
    assert set(tensors) == {f"{i}.{part}" for i in range(3) for part in ("weights", "bias")}
    save_file(tensors, path, {FORMAT.name: json.dumps(header)})
    if message is None:
        assert_finds(HogDetector.load(path).detect(scene_with(BOXES)), BOXES)
    else:
        with pytest.raises(ValueError, match=message):
            HogDetector.load(path)


def test_another_kind_of_file_is_named(tmp_path):
    (tmp_path / "old.pkl").write_bytes(pickle.dumps({}))
    with pytest.raises(ValueError, match=r"old\.pkl is not a handrot HOG model"):
        HogDetector.load(tmp_path / "old.pkl")


def test_the_seed_fixes_the_templates(signs, scenes):
    first, again, other = (quickly(signs, scenes, seed=seed).templates[0] for seed in (1, 1, 2))
    assert torch.equal(first.weights, again.weights)
    assert not torch.equal(first.weights, other.weights)


def test_mirroring_teaches_the_mirror_image(signs, scenes):
    def gap(detector):
        scene = scene_with(BOXES[1:2])
        return detector.detect(scene, -1).score[0] - detector.detect(scene[:, ::-1], -1).score[0]

    assert abs(gap(quickly(signs, scenes))) < 0.15 < gap(quickly(signs, scenes, mirror=False))


def test_mining_removes_false_alarms(signs, scenes):
    empty = scene_with([], 640, 480)
    before, after = (quickly(signs, scenes, mining_rounds=n).detect(empty, -0.6) for n in (0, 3))
    assert len(after) < len(before) / 2


@pytest.mark.parametrize("aspect", [0.5, 1.6])
def test_the_window_takes_the_objects_shape(scenes, aspect):
    detector = HogDetector.train(
        crops(np.random.default_rng(2), aspect=aspect), scenes, mining_rounds=1, progress=False
    )
    box = [[100, 50, 100 + 110 * aspect, 160]]
    assert_finds(detector.detect(scene_with(box))[:1], box)


def test_an_object_that_is_only_an_outline_keeps_its_rim(scenes):
    frame = np.pad(np.full((40, 40), 230, np.uint8), 2, constant_values=60)
    scene = np.full((200, 260), 60, np.uint8)
    scene[54:134, 74:154] = 230
    with every_positive_view():
        detector = quickly([frame], scenes)
    assert_finds(detector.detect(scene)[:1], [[70, 50, 158, 138]])


def test_annotated_images_teach_as_crops_do(scenes, tmp_path):
    rows = ["filename,xmin,ymin,xmax,ymax"]
    for index in range(4):
        write_image(tmp_path / f"{index}.png", scene_with(BOXES, seed=index))
        rows += [f"{index}.png," + ",".join(map(str, box)) for box in BOXES]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    assert_finds(quickly(tmp_path, scenes).detect(scene_with(BOXES))[:3], BOXES)

    (tmp_path / "labels.csv").write_text("\n".join([*rows, "0.png,1,2,three,4"]))
    with pytest.raises(ValueError, match=r"labels\.csv, line 14"):
        quickly(tmp_path, scenes)
    with pytest.raises(ValueError, match="no box that lies inside"):
        quickly([Sample.from_boxes(tmp_path / "0.png", [[900, 900, 20, 20, 0]])], scenes)


def test_a_folder_of_mixed_crops_and_stray_files(signs, scenes, tmp_path):
    for index, sign in enumerate(signs):
        mode, suffix = [("L", "png"), ("RGB", "JPG"), ("RGBA", "png"), ("P", "bmp")][index % 4]
        Image.fromarray(sign).convert(mode).save(tmp_path / f"{index}.{suffix}")
    for name in ("notes.txt", "info.json", "list.csv", "broken.jpg"):
        (tmp_path / name).write_text("not a picture")
    with pytest.warns(UserWarning, match=r"left out .*broken\.jpg"):
        detector = quickly(tmp_path, scenes)
    assert_finds(detector.detect(scene_with(BOXES))[:3], BOXES)


def test_nothing_to_learn_from_is_explained(signs, scenes, tmp_path):
    with pytest.raises(ValueError, match="it is empty"):
        quickly(tmp_path, scenes)
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(ValueError, match=r"negatives: .*notes\.txt is not an image"):
        quickly(signs, tmp_path)
    with pytest.raises(ImageError, match=r"notes\.txt"):
        quickly([tmp_path / "notes.txt"], scenes)
    with pytest.raises(ValueError, match="smaller than the window"):
        quickly(signs, [clutter(np.random.default_rng(0), 8, 8)])
    with pytest.raises(ValueError, match="cell_size"):
        quickly(signs, scenes, cell_size=0)


def test_mining_keeps_the_hardest_windows_of_the_maps_that_were_scored():
    rng = np.random.default_rng(0)
    hardest, peaks = HardestWindows(7, (1, 2, 2)), []
    for _ in range(6):
        features = np.full((1, 11, 11), -5, np.float32)
        features[0, :9:3, :9:3] = rng.random((3, 3))
        peaks += features[0, :9:3, :9:3].ravel().tolist()
        hardest.offer(features, features[0, :-1, :-1], most=9)
    assert sorted(hardest.take()[:, 0, 0, 0]) == sorted(peaks)[-7:]


def test_merging_never_lets_a_worse_box_remove_a_better_one():
    xyxy = np.array([[40, 40, 50, 50], [10, 10, 110, 110], [70, 70, 80, 80], [11, 10, 111, 110]])
    objects = merge_windows(xyxy.astype(np.float32), np.array([2, 1, 0, 1], np.float32))
    assert objects.xyxy.tolist() == xyxy[:2].tolist()
    assert objects.score.tolist() == pytest.approx([2, 1 + 0.25 * np.log(2)])


def test_a_second_detection_of_a_face_is_wrong_even_beside_a_free_one(tmp_path):
    for name in ("a b.png", "empty.png"):
        write_image(tmp_path / name, np.zeros((9, 9), np.uint8))
    (tmp_path / "boxes.txt").write_text("a b.png 1 1 10 10\r\n\r\na b.png 4 1 13 10\r\n")
    truth = read_box_list(tmp_path / "boxes.txt")
    assert [boxes.tolist() for boxes in truth.values()] == [[[0, 0, 10, 10], [3, 0, 13, 10]], []]
    found = [
        Objects(
            np.array([[0.0, 0, 10, 10], [1, 0, 11, 10], [7, 0, 17, 10]]), np.array([4.0, 3, 1])
        ),
        Objects(np.array([[0.0, 0, 10, 10]]), np.array([2.0])),
    ]
    assert evaluate_objects(truth, found).ap == pytest.approx((1 + 2 / 4) / 2)
