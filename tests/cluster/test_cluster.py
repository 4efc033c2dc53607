import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from handrot import Detector
from handrot.demo import draw_scene
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL

# Ray reads these when it is imported. The second keeps the cluster on the loopback address.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
ray = pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")
pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
cluster = pytest.importorskip("handrot.cluster")

SCENE = draw_scene([(160, 110, 70, 100, -25)], (320, 240))


@pytest.fixture
def local_ray(monkeypatch):
    # Even with the dashboard and usage statistics off, Ray starts a dashboard process that asks
    # the cloud providers' metadata addresses where it is running.
    monkeypatch.setattr(
        "ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", "")
    )
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 * 2**20)
    yield
    ray.shutdown()


def detector_actors():
    def is_one(process):
        try:
            return "_DetectorActor" in " ".join(process.cmdline())
        except psutil.Error:
            return False

    return list(filter(is_one, psutil.Process().children(recursive=True)))


def test_every_image_appears_once_though_a_worker_is_killed(local_ray, tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "scene.png")
    (tmp_path / "bad.png").write_text("no picture")
    paths = [str(tmp_path / "scene.png")] * 119 + [str(tmp_path / "bad.png")]
    rows = [{"id": number, "path": path} for number, path in enumerate(paths)]
    dataset = ray.data.from_items(rows, override_num_blocks=12)
    found = cluster.detect_dataset(
        dataset, SHIPPED_MODEL, actors=1, batch_size=5, landmarks=SHIPPED_LANDMARKS
    )
    out = tmp_path / "out"
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(found.write_parquet, str(out))
        while not writing.done() and not any(out.glob("*.parquet")):
            time.sleep(0.005)
        (actor,) = detector_actors()
        actor.kill()
        written_at_the_kill = len(list(out.glob("*.parquet")))
        writing.result()
    assert 0 < written_at_the_kill < len(list(out.glob("*.parquet")))

    *good, bad = parquet.read_table(out).sort_by("id").to_pylist()
    assert [row["id"] for row in [*good, bad]] == list(range(120))
    expected = Detector().detect(SCENE).angle
    for row in good:
        np.testing.assert_allclose([hand["angle"] for hand in row["hands"]], expected, atol=0.01)
    assert bad["hands"] is None
    assert "bad.png" in bad["error"]


def test_a_folder_with_entries_that_cannot_be_read(local_ray, tmp_path):
    Image.fromarray(SCENE).save(tmp_path / "z.png")
    Image.fromarray(SCENE).save(avif := tmp_path / "damaged.avif")
    avif.write_bytes(avif.read_bytes()[:400])
    os.mkfifo(tmp_path / "fifo.jpg")
    (tmp_path / "loop").symlink_to("loop")
    found = cluster.detect_dataset(cluster.read_folder(tmp_path), "fast", actors=1)
    *bad, good = sorted(found.take_all(), key=lambda row: row["path"])
    assert len(good["hands"]) == 1 and good["error"] is None
    for row, cause in zip(bad, ("cannot be decoded", "pipe", "symbolic links"), strict=True):
        assert row["hands"] is None and cause in row["error"]


def test_listing_a_folder_does_not_start_ray(tmp_path):
    with pytest.raises(RuntimeError, match=r"ray\.init"):
        cluster.read_folder(tmp_path)


@pytest.mark.parametrize("landmarks", [True, False])
def test_a_row_holds_the_landmarks_of_detect(landmarks, tmp_path):
    Image.fromarray(SCENE).save(path := tmp_path / "scene.png")
    actor = cluster._DetectorActor("fast", "cpu", None, {"landmarks": landmarks})
    parquet.write_table(actor(pa.table({"path": [str(path)]})), tmp_path / "hands.parquet")
    ((hand,),) = parquet.read_table(tmp_path / "hands.parquet")["hands"].to_pylist()
    names = ["landmarks", "landmark_scores", "world_landmarks", "side_score"]
    if not landmarks:
        assert all(hand[name] is None for name in [*names, "side"])
        return
    expected = Detector("fast").detect(SCENE)
    assert hand["side"] == expected.side[0]
    for name in names:
        np.testing.assert_allclose(hand[name], getattr(expected, name)[0], atol=0.01)


def test_bytes_and_arrays_give_the_same_rows_as_paths(tmp_path):
    from ray.data.block import BlockAccessor

    Image.fromarray(SCENE).save(path := tmp_path / "scene.png")
    actor = cluster._DetectorActor("fast", "cpu", None, {})
    expected = actor(pa.table({"path": [str(path)]})).drop_columns("path")
    assert len(expected["hands"][0]) == 1
    assert actor(pa.table({"bytes": [path.read_bytes()]})) == expected
    for arrays in ([SCENE], [SCENE, SCENE[:8]]):
        assert actor(BlockAccessor.batch_to_arrow_block({"image": arrays}))[:1] == expected
    assert actor(pa.table({"bytes": [b""]})).schema == expected.schema
