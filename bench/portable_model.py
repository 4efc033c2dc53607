"""Start-up, speed and memory of ONNX files beside MediaPipe on one core, and the web page's speed.

Linux only. The pictures are the frames of the videos that show two hands.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import handrot
from handrot._opencv import cv2
from handrot.images import write_image
from handrot.video import VideoReader
from web_page import browsing, fake_camera, serving

PROGRAM = Path(__file__).parent / "peers" / "first_hands.py"
COLUMNS = (
    "first hands (s) | its CPU time | hands a picture | a picture (ms) | its CPU time"
    " | peak MB at the first hands | at the end"
)


def frames_with_two_hands(videos):
    detector = handrot.Detector(threshold=0.6, landmarks=False)
    frames = (frame.rgb for clip in sorted(videos.glob("*.mkv")) for frame in VideoReader(clip))
    return [rgb for rgb in frames if len(detector.detect(rgb)) == 2]


def measure(python, folder, model):
    core = str(max(os.sched_getaffinity(0)))
    command = ["taskset", "--cpu-list", core, python, PROGRAM, folder, model]
    environment, start = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as program:
        first_cpu = float(program.stdout.readline())
        return time.perf_counter() - start, first_cpu, *json.loads(program.stdout.readline())


def report(title, pictures, suffix, pythons, rounds):
    with tempfile.TemporaryDirectory() as folder:
        write = np.save if suffix == ".npy" else write_image
        for index, picture in enumerate(pictures):
            write(Path(folder, f"{index:04}{suffix}"), picture)
        figures = [
            [measure(python, folder, model) for model, python in pythons.items()]
            for _ in range(rounds)
        ]
    print(f"{len(pictures)} {title} | {COLUMNS}")
    for model, medians in zip(pythons, np.median(figures, 0), strict=True):
        print(Path(model).name, *(f"{value:.3g}" for value in medians), sep=" | ", flush=True)


def web_page_speed(folder, model, frames, seconds=15):
    camera = fake_camera(folder / "camera.y4m", frames)
    with serving(folder, model) as address, browsing(camera, permissions=["camera"]) as tab:
        tab.goto(address)
        tab.click("#camera")
        tab.wait_for_function("() => results.length > 30")  # the browser is compiling at first
        browser, readings = tab.context.browser.new_browser_cdp_session(), []
        for pause in (0, seconds):
            tab.wait_for_timeout(1000 * pause)
            processes = browser.send("SystemInfo.getProcessInfo")["processInfo"]
            cpu_time = sum(process["cpuTime"] for process in processes)
            readings.append([time.perf_counter(), cpu_time, tab.evaluate("results.length")])
        hands = np.mean(tab.evaluate("results.map(([, hands]) => hands.length)"))
    elapsed, cpu_time, shown = np.diff(readings, axis=0)[0]
    return (
        f"{shown / elapsed:.1f} frames a second, {hands:.1f} hands a frame, "
        f"{1e3 * cpu_time / shown:.0f} ms of the browser's CPU time a frame"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a folder of .mkv clips")
    parser.add_argument("models", nargs="*", help="files that `handrot onnx` wrote")
    parser.add_argument("--python", default=sys.executable, help="has onnxruntime and pillow")
    parser.add_argument("--mediapipe", metavar="PYTHON", help="has mediapipe 0.10.21")
    parser.add_argument("--rounds", type=int, default=5, help="the median round is reported")
    parser.add_argument("--web", nargs="*", default=[], help="files to run in Chromium")
    args = parser.parse_args()

    frames = frames_with_two_hands(args.videos)
    pythons = dict.fromkeys(args.models, args.python)
    if args.mediapipe:
        pythons["mediapipe"] = args.mediapipe
    if pythons:
        photos = [cv2.resize(frame, (4000, 3000)) for frame in frames[:: len(frames) // 3 + 1]]
        report("frames", frames[::4], ".jpg", pythons, args.rounds)
        report("JPEGs of 12 megapixels", photos, ".jpg", pythons, 1)
        report("arrays of 12 megapixels", photos, ".npy", pythons, 1)
    for model in args.web:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{Path(model).name} in the page:", web_page_speed(Path(folder), model, frames))


if __name__ == "__main__":
    main()
