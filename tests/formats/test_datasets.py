import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from formats import dataset_files as files
from formats.dataset_files import blank_image, hand_keypoints, joined, write
from handrot.formats import DatasetError, read_dataset

BOX = (60.0, 40.0, 20.0, 30.0, 35.0)
DOTA_LINE = f"{joined(files.corners_of(BOX))} hand 0"
CSV = "filename,width,height,class,xmin,ymin,xmax,ymax\né 1.jpg,200,100,hand,10.5,20,30,60\n"

boxes = st.tuples(
    st.floats(20, 180), st.floats(20, 80), st.floats(4, 60), st.floats(4, 60), st.floats(-179, 179)
)
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize(
    "writer", [files.oxford, files.dota, files.yolo_obb, files.rotated_csv, files.json_lines]
)
@quick
@given(groups=st.lists(st.lists(boxes, max_size=3), max_size=3))
def test_rotated_boxes_come_back_as_written(tmp_path_factory, writer, groups):
    images = {f"photo.{i}": group for i, group in enumerate([[BOX], *groups])}
    samples = read_dataset(writer(tmp_path_factory.mktemp("set"), images))
    assert [sample.image.stem for sample in samples] == list(images)
    for sample, group in zip(samples, images.values(), strict=True):
        np.testing.assert_allclose(sample.boxes, np.reshape(group, (-1, 5)), atol=1e-3)
        assert sample.directed.all()
        assert not sample.doubtful.any()
        assert np.isnan(sample.upright_xyxy).all()
        assert np.isnan(sample.knuckle_angle).all()


@pytest.mark.parametrize(
    "writer", [files.dota, files.yolo_obb, files.rotated_csv, files.json_lines]
)
@quick
@given(position=st.floats(0, 1), junk=st.text(max_size=6), cut=st.integers(0, 30))
def test_damaged_text_loads_or_is_a_dataset_error(tmp_path_factory, writer, position, junk, cut):
    root = tmp_path_factory.mktemp("set")
    dataset = writer(root, {"a": [BOX, BOX]})
    file = dataset if dataset.is_file() else next(root.rglob("*.txt"))
    text = file.read_text()
    at = int(position * len(text))
    write(file, text[:at] + junk + text[at + cut :])
    try:
        samples = read_dataset(dataset)
    except DatasetError as error:
        assert file.name in str(error)
    else:
        assert all(np.isfinite(sample.boxes).all() for sample in samples)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (f"imagesource:camera\r\ngsd:null\r\n{DOTA_LINE}\r\n\r\n", "utf-8-sig"),
        (DOTA_LINE.replace(" ", "\t"), "utf-16"),
        (DOTA_LINE.replace(" ", ","), "utf-8"),
        (DOTA_LINE.replace(" ", ", "), "utf-8"),
        (DOTA_LINE.replace(".", ","), "utf-8"),
        (DOTA_LINE.replace("hand 0", "left hand"), "utf-8"),
        (f"{joined(files.corners_of(BOX)[[1, 0, 3, 2]])} hand 0", "utf-8"),
    ],
)
def test_dota_as_people_save_it(tmp_path, text, encoding):
    blank_image(tmp_path / "A.PNG")
    write(tmp_path / "a.TXT", text, encoding)
    write(tmp_path / "README.txt", "Photos of hands")
    write(tmp_path / "._a.txt", "\0\5\26\7")
    (sample,) = read_dataset(tmp_path)
    np.testing.assert_allclose(sample.boxes, [BOX])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("10 20 30 40 50", "expected DOTA"),
        (DOTA_LINE.replace(DOTA_LINE.split()[2], "nan"), "'nan'"),
        ("0 0.5 0.5 0.1 0.1", "among DOTA lines"),
        ("0 0 10 0 0 20 10 20 hand 0", "cross over"),
    ],
)
def test_a_broken_line_is_named(tmp_path, line, cause):
    write(files.dota(tmp_path, {"a": []}) / "labelTxt/a.txt", f"{DOTA_LINE}\n\n{line}\n")
    with pytest.raises(DatasetError, match=rf"a\.txt, line 3: .*{cause}"):
        read_dataset(tmp_path)


def test_difficult_and_empty_boxes_are_doubtful(tmp_path):
    lines = [DOTA_LINE, DOTA_LINE[:-1] + "1", "5 5 5 5 5 5 5 5 hand 0"]
    write(files.dota(tmp_path, {"a": []}) / "labelTxt/a.txt", "\n".join(lines))
    assert read_dataset(tmp_path)[0].doubtful.tolist() == [False, True, True]


def test_boxes_that_are_never_turned_have_no_direction(tmp_path):
    (sample,) = read_dataset(files.yolo_obb(tmp_path, {"a": [(50, 50, 20, 40, 0)] * 2}))
    assert not sample.directed.any()
    np.testing.assert_allclose(sample.upright_xyxy, [[40, 30, 60, 70]] * 2)


def test_direction_can_be_disowned(tmp_path):
    files.dota(tmp_path, {"a": [(50, 50, 20, 40, 90), BOX]})
    (sample,) = read_dataset(tmp_path, direction=False)
    assert not sample.directed.any()
    np.testing.assert_allclose(sample.boxes[0], [50, 50, 40, 20, 0])


def test_an_image_without_a_label_file_has_no_hands_but_not_the_reverse(tmp_path):
    blank_image(files.yolo_obb(tmp_path, {"a": [BOX]}) / "images/b.png")
    assert [len(sample.boxes) for sample in read_dataset(tmp_path)] == [1, 0]
    write(tmp_path / "labels/c.txt", "")
    with pytest.raises(DatasetError, match=r"c\.txt has no image"):
        read_dataset(tmp_path)


def test_yolo_fractions_follow_the_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    blank_image(tmp_path / "a.jpg", exif=exif)
    write(tmp_path / "a.txt", "0 0.5 0.5 0.2 0.1")
    np.testing.assert_allclose(read_dataset(tmp_path)[0].boxes, [[50, 100, 20, 20, 0]])


@pytest.mark.parametrize(
    ("layout", "entry"), [("{kind}/{split}", "images/{}"), ("{split}/{kind}", "../{}/images")]
)
def test_yolo_splits_are_never_mixed(tmp_path, layout, entry):
    for split in ("train", "val"):
        blank_image(tmp_path / layout.format(kind="images", split=split) / f"{split}.jpg")
        labels = tmp_path / layout.format(kind="labels", split=split)
        write(labels / f"{split}.txt", "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.2 0.2")
    with pytest.raises(DatasetError, match="several splits"):
        read_dataset(tmp_path, split="val")
    entries = f"train: {entry.format('train')}\nval: {entry.format('val')}"
    write(tmp_path / "data.yaml", f"path: /gone\n{entries}\nnames: [face, hand]")
    for path in (tmp_path, tmp_path / "data.yaml", labels):
        (sample,) = read_dataset(path, split="val")
        assert sample.image.name == "val.jpg"
        np.testing.assert_allclose(sample.upright_xyxy, [[0, 0, 40, 20]], atol=1e-9)


def test_a_yolo_split_may_be_a_list_of_images(tmp_path):
    files.yolo_obb(tmp_path, {"a": [BOX], "b": [BOX, BOX]})
    write(tmp_path / "val.txt", "data/images/b.jpg\n")
    write(tmp_path / "data.yaml", "path: .\ntrain: train.txt\nval: val.txt\nnames: {0: hand}")
    (sample,) = read_dataset(tmp_path, split="val")
    np.testing.assert_allclose(sample.boxes, [BOX, BOX])


@pytest.mark.parametrize("degrees", [0, 45, 90, -120])
def test_keypoints_give_a_direction(tmp_path, degrees):
    points = hand_keypoints(degrees)
    no_wrist = points * (np.arange(21) > 0)[:, None]
    annotations = [
        {"bbox": [80, 30, 40, 40], "keypoints": p.ravel().tolist()} for p in (points, no_wrist)
    ]
    blank_image(tmp_path / "yolo/a.jpg")
    lines = [f"0 0.5 0.5 0.2 0.4 {joined(p / (200, 100, 1))}" for p in (points, no_wrist)]
    write(tmp_path / "yolo/a.txt", "\n".join(lines))
    for dataset in (files.coco(tmp_path / "coco", annotations), tmp_path / "yolo"):
        (sample,) = read_dataset(dataset)
        assert sample.directed.tolist() == [True, False]
        np.testing.assert_allclose(sample.knuckle_angle, [degrees, np.nan], atol=1e-6)
        np.testing.assert_allclose(sample.boxes[:, 4], [degrees, 0], atol=1e-6)
        np.testing.assert_allclose(sample.upright_xyxy, [[80, 30, 120, 70]] * 2)
        assert sample.boxes[0, 2] * sample.boxes[0, 3] == pytest.approx(1600, rel=0.1)


def test_coco_whole_body_gives_hands_and_not_people(tmp_path):
    person = {
        "bbox": [0, 0, 200, 100],
        "lefthand_box": [80, 30, 40, 40],
        "lefthand_kpts": hand_keypoints(30).ravel().tolist(),
        "righthand_box": [0, 0, 0, 0],
    }
    (sample,) = read_dataset(files.coco(tmp_path, [person], ["person"]))
    np.testing.assert_allclose(sample.knuckle_angle, [30])


def test_coco_crowds_and_cvat_rotation(tmp_path):
    turned = {"bbox": [50, 25, 20, 30], "attributes": {"rotation": 35}}
    files.coco(tmp_path, [turned, {"bbox": [0, 0, 9, 9], "iscrowd": 1}])
    (sample,) = read_dataset(tmp_path)
    np.testing.assert_allclose(sample.boxes[0], BOX)
    assert sample.doubtful.tolist() == [False, True]


@pytest.mark.parametrize(
    ("names", "classes", "kept"),
    [
        (["Hand", "handbag", "face"], None, [0]),
        (["left_hand", "right hand", "cup"], None, [0, 1]),
        (["hand", "Hand dryer", "no_hand"], None, [0]),
        (["hand", "hand_raised", "person with hand"], None, [0, 1]),
        (["/m/01g317", "/m/0k65p", "/m/0dzct"], None, [1]),
        (["fist", "open_hand", "thumbs up"], None, [0, 1, 2]),
        (["person", "glove", "cup"], ["glove"], [1]),
    ],
)
def test_which_classes_are_hands(tmp_path, names, classes, kept):
    annotations = [{"bbox": [i, 0, 9, 9], "category_id": i + 1} for i in range(3)]
    (sample,) = read_dataset(files.coco(tmp_path, annotations, names), classes=classes)
    assert sample.upright_xyxy[:, 0].tolist() == kept


@pytest.mark.parametrize(
    ("annotation", "category", "message"),
    [
        ({"bbox": [1, 2, 3]}, "hand", r"annotations\[0\]: expected 4 numbers"),
        ({}, "hand", "'bbox' is missing"),
        ({"bbox": [1, 2, 3, 4], "image_id": 8}, "hand", "no image has the id 8"),
        ({"bbox": [1, 2, 3, 4]}, "person", "--classes"),
        ({"bbox": [1, 2, 3, 4]}, "Human face", "--classes"),
        ({"bbox": [1, 2, 3, 4]}, "/m/01g317", "--classes"),
    ],
)
def test_broken_coco_is_named(tmp_path, annotation, category, message):
    with pytest.raises(DatasetError, match=message):
        read_dataset(files.coco(tmp_path, [annotation], [category]))


def test_egohands_outlines_become_upright_boxes(tmp_path):
    sides = ("myleft", "myright", "yourleft", "yourright")
    frames = np.empty((1, 2), [(side, object) for side in sides])
    for side in sides:
        frames[side][0] = [np.zeros((0, 0)), np.zeros((0, 0))]
    frames["yourleft"][0, 1] = np.array([[10.5, 20.5], [30.5, 25.5], [15.5, 60.5]])
    for video in ("CARDS", "CHESS"):
        for number in (32, 85):
            blank_image(tmp_path / video / f"frame_{number:04d}.jpg")
        savemat(tmp_path / video / "polygons.mat", {"polygons": frames})
    samples = read_dataset(tmp_path)
    assert [s.upright_xyxy.tolist() for s in samples] == [[], [[10, 20, 30, 60]]] * 2
    (tmp_path / "CHESS/frame_0032.jpg").unlink()
    with pytest.raises(DatasetError, match=r"2 frames.* 1 images"):
        read_dataset(tmp_path)


def test_a_damaged_matlab_file_is_named(tmp_path):
    file = files.oxford(tmp_path, {"a": [BOX]}) / "annotations/a.mat"
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(DatasetError, match=r"a\.mat is not a readable"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CSV, "utf-8"),
        (CSV.replace("\n", "\r\n") + ",,,,,,,\r\n", "utf-8-sig"),
        (CSV.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + CSV.replace(",", ";").replace("10.5", "10,5"), "utf-8"),
        ("Hands, May\n\n" + CSV.replace(",", ", ").upper(), "utf-8"),
        (CSV.replace("é", "C:\\data\\images\\e\u0301"), "utf-8"),
        ("images/é 1.jpg,10.5,20,30,60,hand", "utf-8"),
        ("Y1,X1,Y2,X2,Image\n0.2,0.0525,0.6,0.15,é 1", "utf-8"),
        ("image_name,bbox_x,bbox_y,bbox_width,bbox_height\né 1.jpg,10.5,20,19.5,40", "utf-8"),
    ],
)
def test_csv_as_people_save_it(tmp_path, text, encoding):
    image = blank_image(tmp_path / "images/é 1.jpg")
    write(tmp_path / "labels.csv", text, encoding)
    (sample,) = read_dataset(tmp_path)
    assert sample.image == image
    assert not sample.directed.any()
    np.testing.assert_allclose(sample.upright_xyxy, [[10.5, 20, 30, 60]])
    np.testing.assert_allclose(sample.boxes, [[20.25, 40, 19.5, 40, 0]])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("é 1.jpg,200,100,hand,10,,30,60", "expected a number"),
        ("é 1.jpg,200,100,hand,10,5,20,30,60", "9 cells"),
        ("é 1.jpg,200,100,hand,40,20,30,60", "negative size"),
        ('é 1.jpg,200,100,hand,"1,100",20,"1,200",60', "ambiguous"),
        ("gone.jpg,200,100,hand,10,20,30,60", "is not under"),
    ],
)
def test_a_broken_row_is_named(tmp_path, row, cause):
    blank_image(tmp_path / "é 1.jpg")
    with pytest.raises(DatasetError, match=rf"labels\.csv, line 3: .*{cause}"):
        read_dataset(write(tmp_path / "labels.csv", CSV + row))


def test_labels_for_another_size_are_refused(tmp_path):
    labels = files.coco(tmp_path, [{"bbox": [1, 2, 3, 4]}])
    blank_image(tmp_path / "images/a.jpg", (100, 50))
    for dataset in (labels, write(tmp_path / "a.csv", CSV.replace("é 1", "a"))):
        with pytest.raises(DatasetError, match=r"for 200x100 pixels, but .* is 100x50"):
            read_dataset(dataset)


def test_a_stated_size_may_be_one_pixel_off(tmp_path):
    labels = files.coco(tmp_path, [{"bbox": [1, 2, 3, 4]}])
    blank_image(tmp_path / "images/a.jpg", (201, 99))
    assert read_dataset(labels)[0].upright_xyxy.tolist() == [[1, 2, 4, 6]]


def test_open_images_groups_are_doubtful(tmp_path):
    blank_image(tmp_path / "a.jpg")
    rows = ["a,/m/0k65p,.1,.2,.3,.4,0", "a,/m/0k65p,.1,.2,.3,.4,1", "a,/m/01g317,0,1,0,1,-1"]
    write(tmp_path / "a.csv", "\n".join(["ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf", *rows]))
    (sample,) = read_dataset(tmp_path)
    np.testing.assert_allclose(sample.upright_xyxy, [[20, 30, 40, 40]] * 2)
    assert sample.doubtful.tolist() == [False, True]


def test_a_name_that_fits_two_images_is_not_guessed(tmp_path):
    images = [blank_image(tmp_path / folder / "é 1.jpg") for folder in ("one", "two")]
    labels = write(tmp_path / "labels.csv", CSV)
    with pytest.raises(DatasetError, match="--images"):
        read_dataset(labels)
    assert read_dataset(labels, images=tmp_path / "two")[0].image == images[1]


@pytest.mark.parametrize(
    ("folder", "images", "hands"), [("oxford/test_dataset", 821, 2031), ("egohands", 200, 538)]
)
def test_public_datasets(shared_data, folder, images, hands):
    samples = read_dataset(shared_data / folder)
    assert (len(samples), sum(len(sample.boxes) for sample in samples)) == (images, hands)
