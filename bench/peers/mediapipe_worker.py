"""Runs MediaPipe in an environment of its own, on request.

Each line of input is JSON: a job and an .npz of RGB frames. The job runs over all the frames, and
the answer is a line with the number of hands that it found.
"""

import functools
import json
import sys
from pathlib import Path

import cv2
import mediapipe
import numpy as np
from ai_edge_litert.interpreter import Interpreter

MODULES = Path(mediapipe.__file__).parent / "modules"


def network_alone(name, size):
    """Resizing and the network, with the decoding and NMS that a user would need left out."""
    network = Interpreter(str(MODULES / name / f"{name}_full.tflite"), num_threads=1)
    network.allocate_tensors()
    source = network.get_input_details()[0]["index"]

    def run(rgb):
        scale = size / max(rgb.shape)
        small = cv2.resize(rgb, None, fx=scale, fy=scale)
        canvas = np.zeros((1, size, size, 3), np.float32)
        canvas[0, : small.shape[0], : small.shape[1]] = small * np.float32(1 / 255)
        network.set_tensor(source, canvas)
        network.invoke()
        return 0

    return run


def hands(**options):
    solution = mediapipe.solutions.hands.Hands(model_complexity=1, **options)
    return lambda rgb: len(solution.process(rgb).multi_hand_landmarks or ())


JOBS = {
    "palm": lambda: network_alone("palm_detection", 192),
    "landmarks": lambda: network_alone("hand_landmark", 224),
    "hands": lambda: hands(static_image_mode=True, max_num_hands=2),
    "ten hands": lambda: hands(static_image_mode=True, max_num_hands=10),
    "tracking": lambda: hands(static_image_mode=False, max_num_hands=2),
}

if __name__ == "__main__":
    cv2.setNumThreads(1)
    build = functools.cache(lambda job: JOBS[job]())
    load = functools.cache(lambda path: list(np.load(path).values()))
    for line in sys.stdin:
        job, path = json.loads(line)
        print(sum(map(build(job), load(path))), flush=True)
