"""examples/web in headless Chromium. Run `npm install` in that folder first."""

import io

import numpy as np
import pytest
from PIL import Image

from handrot import Hands
from portable.onnx_checks import assert_alike, hands_in, session_of
from web_page import CHROMIUM, IS_INSTALLED, browsing, fake_camera, serving

pytest.importorskip("playwright")
pytestmark = [
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"),
    pytest.mark.skipif(not IS_INSTALLED, reason="needs `npm install` in examples/web"),
]

DROP = """bytes => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>dropped</b>.jpg"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def address(web_file, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("site"), web_file) as address:
        yield address


def wait_for(tab, state):
    tab.wait_for_selector(f"body[data-state={state}]")


def wait_for_results(tab, count):
    tab.wait_for_function(f"() => results.length >= {count}")


def last_hands(tab):
    rows = tab.evaluate("results.at(-1)[1]")
    boxes, scores, landmarks, sides = (
        np.array([row[name] for row in rows]) for name in ("box", "score", "landmarks", "side")
    )
    return Hands.from_boxes(boxes, scores, landmarks=landmarks, side=sides)


def test_photos_and_a_bad_file(address, fast_file, fast_detector, scene, tmp_path):
    Image.fromarray(scene).save(tmp_path / "scene.png")
    on_its_side, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene)).save(on_its_side, "JPEG", quality=95, exif=exif)
    requests = []
    with browsing() as tab:
        tab.context.on("request", lambda request: requests.append((request.method, request.url)))
        tab.goto(address)
        wait_for(tab, "ready")
        tab.set_input_files("#file", tmp_path / "scene.png")
        wait_for(tab, "showing")
        hands, native = last_hands(tab), hands_in(session_of(fast_file.read_bytes()), scene)
        assert_alike(hands, native, share=0.03)
        assert_alike(hands, fast_detector.detect(scene))
        assert sorted(hands.side) == sorted(native.side)
        assert tab.inner_text("#summary").startswith("3 hands")

        tab.evaluate(DROP, list(b"not a picture"))
        wait_for(tab, "trouble")
        assert "<b>dropped</b>.jpg" in tab.inner_text("#detail")

        tab.evaluate(DROP, list(on_its_side.getvalue()))
        wait_for(tab, "showing")
        assert_alike(last_hands(tab), fast_detector.detect(on_its_side.getvalue()))
    assert any(url.endswith(".wasm") for _, url in requests)
    assert all(method == "GET" and url.startswith(address) for method, url in requests)


def test_the_camera(address, fast_detector, scene, tmp_path):
    with browsing(fake_camera(tmp_path / "camera.y4m", [scene]), permissions=["camera"]) as tab:
        tab.goto(address)
        tab.click("#camera")
        wait_for_results(tab, 6)
        assert_alike(last_hands(tab), fast_detector.detect(scene))
        assert "frames a second" in tab.inner_text("#summary")
        tab.click("#camera")
        shown = tab.evaluate("results.length")
        tab.wait_for_timeout(1000)
        assert tab.evaluate("[results.length, document.body.dataset.state]") == [shown, "ready"]
        tab.click("#camera")
        wait_for_results(tab, shown + 2)


@pytest.mark.parametrize(
    ("cameras", "permissions", "title"),
    [(0, ["camera"], "No camera was found"), (1, [], "The camera is blocked")],
)
def test_without_a_camera(address, cameras, permissions, title):
    flags = [f"--use-fake-device-for-media-stream=device-count={cameras}"]
    with browsing([*flags, "--deny-permission-prompts"], permissions=permissions) as tab:
        tab.goto(address)
        tab.click("#camera")
        wait_for(tab, "trouble")
        assert tab.inner_text("#title") == title
        assert tab.is_enabled("#choose") and tab.inner_text("#camera") == "Use the camera"


@pytest.mark.parametrize("advice", ["handrot onnx", "npm install"])
def test_says_what_is_missing(tmp_path, web_file, advice):
    with serving(tmp_path, web_file) as address, browsing() as tab:
        (tmp_path / ("hands.onnx" if advice == "handrot onnx" else "node_modules")).unlink()
        tab.goto(address)
        wait_for(tab, "trouble")
        assert advice in tab.inner_text("#detail") and tab.is_disabled("#camera")
