"""A user's short program, on ONNX Runtime or MediaPipe, in an environment of its own.

Arguments: a folder of pictures, and an .onnx file or "mediapipe". It prints a line when it has the
first picture's hands, and then its figures as JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps


def counter_of_hands(model):
    if model == "mediapipe":
        import mediapipe

        hands = mediapipe.solutions.hands.Hands(static_image_mode=True, max_num_hands=2)
        return lambda rgb: len(hands.process(rgb).multi_hand_landmarks or ())
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return lambda rgb: len(session.run(None, {"image": rgb})[0])


def read(path):
    if path.suffix == ".npy":
        return np.load(path)
    return np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def peak_megabytes():
    """getrusage would count the parent's memory too."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


paths = sorted(Path(sys.argv[1]).iterdir())
rgb = read(paths[0])
count_hands = counter_of_hands(sys.argv[2])
count_hands(rgb)
print(time.process_time(), flush=True)

totals, first_peak = np.zeros(3), peak_megabytes()
for path in paths:
    del rgb
    rgb, start, start_cpu = read(path), time.perf_counter(), time.process_time()
    hands = count_hands(rgb)
    totals += hands, 1e3 * (time.perf_counter() - start), 1e3 * (time.process_time() - start_cpu)
print(json.dumps([*totals / len(paths), first_peak, peak_megabytes()]))
