"""usage: window_detectors.py opencv|dlib FRAMES.npy: prints the peer's best seconds a frame."""

import sys
import timeit

import numpy as np


def opencv():
    import cv2

    cv2.setNumThreads(1)
    hog = cv2.HOGDescriptor((36, 36), (12, 12), (6, 6), (6, 6), 9)
    # Nothing fires, so OpenCV spends no time on grouping.
    hog.setSVMDetector(np.append(np.zeros(hog.getDescriptorSize()), -1).astype(np.float32))
    return lambda frame: hog.detectMultiScale(frame, winStride=(6, 6), scale=2 ** (1 / 6))


def dlib():
    import dlib

    return dlib.get_frontal_face_detector()


detect, frames = {"opencv": opencv, "dlib": dlib}[sys.argv[1]](), np.load(sys.argv[2])
print(min(timeit.repeat(lambda: list(map(detect, frames)), number=1, repeat=3)) / len(frames))
