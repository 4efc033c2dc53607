"""Serves examples/web and opens it in headless Chromium, for its tests and its benchmark."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from handrot._opencv import cv2

PAGE = Path(__file__).parents[1] / "examples" / "web"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
IS_INSTALLED = (PAGE / "node_modules" / "onnxruntime-web").is_dir()

_KEEP_RESULTS = """
window.results = [];
document.addEventListener("hands", ({ detail }) => results.push([performance.now(), detail]));
"""


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def serving(folder, model):
    """The address of the page, linked into `folder` beside a model file, if there is one."""
    for entry in PAGE.iterdir():
        if entry.suffix != ".onnx":
            (folder / entry.name).symlink_to(entry)
    if model:
        (folder / "hands.onnx").symlink_to(Path(model).resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_QuietHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def fake_camera(path, frames):
    """Chromium's flags for a camera that loops over these RGB frames, at 30 a second."""
    height, width = frames[0].shape[:2]
    with path.open("wb") as file:
        file.write(f"YUV4MPEG2 W{width} H{height} F30:1 Ip A1:1 C420jpeg\n".encode())
        for frame in frames:
            file.write(b"FRAME\n" + cv2.cvtColor(frame, cv2.COLOR_RGB2YUV_I420).tobytes())
    return ["--use-fake-device-for-media-stream", f"--use-file-for-fake-video-capture={path}"]


@contextmanager
def browsing(flags=(), **context_options):
    """A blank tab, in which `results` collects the time and the hands of each picture shown."""
    from playwright.sync_api import sync_playwright

    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[offline, *flags])
        tab = browser.new_context(**context_options).new_page()
        tab.set_default_timeout(120_000)
        tab.add_init_script(_KEEP_RESULTS)
        yield tab
        browser.close()
