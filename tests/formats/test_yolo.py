import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from formats.dataset_files import HEIGHT, WIDTH, blank_image, hand_keypoints, joined, write
from handrot.formats import DatasetError, read_dataset

BOX, BOUNDS = "0 0.5 0.4 0.4 0.6", [60, 10, 140, 70]
SIZE = np.array([WIDTH, HEIGHT])


def dataset(root, lines, description=None):
    blank_image(root / "images/a.jpg")
    write(root / "labels/a.txt", "\n".join(lines))
    if description:
        write(root / "data.yaml", f"val: images\nnames: [hand]\n{description}")
    return root


def outline(points, seed):
    random = np.random.default_rng(seed)
    turns = np.linspace(0, 2 * np.pi, points, endpoint=False) + random.uniform(0, 7)
    radii = random.uniform(15, 30, (points, 1))
    return np.column_stack([np.cos(turns), np.sin(turns)]) * radii + [100, 50]


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(counts=st.lists(st.sampled_from([3, 5, 8, 12, 23, 34, 60]), min_size=1, max_size=3))
def test_outlines_of_any_length_give_their_bounds(tmp_path_factory, counts):
    outlines = [outline(count, seed) for seed, count in enumerate(counts)]
    lines = [f"0 {joined(points / SIZE)}" for points in outlines]
    (sample,) = read_dataset(dataset(tmp_path_factory.mktemp("set"), lines))
    np.testing.assert_allclose(sample.upright_xyxy, [[*p.min(0), *p.max(0)] for p in outlines])
    assert not sample.directed.any() and np.isnan(sample.landmarks).all()


def test_boxes_and_rectangles_may_stand_among_outlines(tmp_path):
    lines = [BOX, "0 .5 .1 .7 .4 .5 .7 .3 .4", "0 .3 .1 .7 .1 .7 .7 .5 .6 .3 .7"]
    (sample,) = read_dataset(dataset(tmp_path, lines))
    np.testing.assert_allclose(sample.upright_xyxy, [BOUNDS] * 3)


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (2, 3), (5, 2), (17, 3)])
def test_kpt_shape_says_what_the_columns_are(tmp_path, shape):
    points = np.random.default_rng(0).uniform(0.3, 0.7, shape)
    lines = [f"{BOX} {joined(points)}"]
    (sample,) = read_dataset(dataset(tmp_path, lines, f"kpt_shape: {list(shape)}"))
    np.testing.assert_allclose(sample.upright_xyxy, [BOUNDS])
    assert not sample.directed.any()


@pytest.mark.parametrize(
    ("line", "description", "message"),
    [
        (f"{BOX} .5 .6 .5 .2", None, "could be a box with keypoints, or an outline"),
        (f"{BOX} .5 .6 .5 .2", "kpt_shape: [21, 2]", "expected 46 numbers"),
        (BOX, "kpt_shape: [21, 4]", "expected kpt_shape"),
        (f"{BOX} -1.2", None, "expected 4 numbers for a box"),
        (f"{BOX} .5 .6 .5", None, "neither a box nor an outline"),
        ("1 .5 .5 .1 .1", "nc: 1", "class 1 is not among"),
    ],
)
def test_lines_that_fit_no_one_reading_are_refused(tmp_path, line, description, message):
    with pytest.raises(DatasetError, match=message):
        read_dataset(dataset(tmp_path, [line], description))


@pytest.mark.parametrize("description", [None, "kpt_shape: [21, 2]"])
@pytest.mark.parametrize("missing", [(-1, -1), (0, 0)])
def test_a_missing_wrist_gives_no_direction(tmp_path, description, missing):
    points = hand_keypoints(20)[:, :2] / SIZE
    lines = [f"{BOX} {joined(p)}" for p in (points, [missing, *points[1:]])]
    (sample,) = read_dataset(dataset(tmp_path, lines, description))
    np.testing.assert_allclose(sample.knuckle_angle, [20, np.nan])
    assert sample.directed.tolist() == [True, False]


def test_named_keypoints_go_to_their_landmarks(tmp_path):
    description = "kpt_shape: [2, 2]\nkpt_names: {0: [middle_finger_mcp, Wrist]}"
    (sample,) = read_dataset(dataset(tmp_path, [f"{BOX} .6 .4 .4 .4"], description))
    np.testing.assert_allclose(sample.landmarks[0, [0, 9]], [[80, 40], [120, 40]])
    assert sample.knuckle_angle.tolist() == [90]


def test_cvat_names_its_splits_train_and_validation(tmp_path):
    for split in ("Train", "Validation"):
        blank_image(tmp_path / f"images/{split}/a.jpg")
        write(tmp_path / f"labels/{split}/a.txt", BOX)
        write(tmp_path / f"{split}.txt", f"data/images/{split}/a.jpg")
    entries = "Train: Train.txt\nValidation: Validation.txt"
    write(tmp_path / "data.yaml", f"{entries}\nnames:\n  0: hand\npath: .")
    for asked, folder in {
        "train": "Train",
        "val": "Validation",
        "Validation": "Validation",
    }.items():
        assert [s.image.parent.name for s in read_dataset(tmp_path, split=asked)] == [folder]


def test_cvat_darknet_folders_are_splits_that_share_their_classes(tmp_path):
    for split in ("Train", "valid"):
        blank_image(tmp_path / f"obj_{split}_data/a.jpg")
        write(tmp_path / f"obj_{split}_data/a.txt", f"{BOX}\n1 .8 .2 .1 .1")
    write(tmp_path / "obj.names", "hand\nface\n")
    with pytest.raises(DatasetError, match="several splits"):
        read_dataset(tmp_path)
    (sample,) = read_dataset(tmp_path / "obj_valid_data")
    np.testing.assert_allclose(sample.upright_xyxy, [BOUNDS])


@pytest.mark.parametrize("entry", ["/gone/set/{}/images", "C:\\Users\\me\\set\\{}\\images"])
def test_a_moved_dataset_is_found_beside_its_description(tmp_path, entry):
    dataset(tmp_path, [BOX])
    dataset(tmp_path / "valid", [BOX, BOX])
    entries = f"train: {entry.format('train')}\nval: {entry.format('valid')}"
    write(tmp_path / "data.yaml", f"{entries}\nnames: [hand]")
    assert len(read_dataset(tmp_path, split="val")[0].boxes) == 2
    with pytest.raises(DatasetError, match="does not exist"):
        read_dataset(tmp_path, split="train")


def test_a_split_without_hands_does_not_make_hands_of_the_rest(tmp_path, caplog):
    write(dataset(tmp_path, [BOX]) / "labels/classes.txt", "cup\nhand")
    assert len(read_dataset(tmp_path)[0].boxes) == 0
    assert "count as hands: none" in caplog.text


def test_classes_without_names_are_pointed_out(tmp_path, caplog):
    assert len(read_dataset(dataset(tmp_path, [BOX, "1 .8 .2 .1 .1"]))[0].boxes) == 2
    assert "--classes" in caplog.text
