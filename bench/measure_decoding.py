"""Prints the CPU time that a video's frames take to become RGB arrays, here and through OpenCV.

usage: python measure_decoding.py VIDEO...
"""

import sys
import time

import cv2

from handrot.video import VideoReader


def opencv(path):
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG)
    while (bgr := capture.read()[1]) is not None:
        yield cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def milliseconds_a_frame(read, path):
    start = time.process_time()
    count = sum(1 for _ in read(path))
    return 1000 * (time.process_time() - start) / count


if __name__ == "__main__":
    for path in sys.argv[1:]:
        rounds = [[milliseconds_a_frame(r, path) for r in (VideoReader, opencv)] for _ in range(5)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        print(f"{path}: handrot {ours:.2f} ms, OpenCV {theirs:.2f} ms")
