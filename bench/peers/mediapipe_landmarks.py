"""Prints MediaPipe's tracked landmarks, in pixels, for each video in an .npz of RGB frames."""

import json
import sys

import mediapipe
import numpy as np

for frames in np.load(sys.argv[1]).values():
    height, width = frames.shape[1:3]
    with mediapipe.solutions.hands.Hands(model_complexity=1, max_num_hands=4) as solution:
        found = [solution.process(rgb).multi_hand_landmarks or () for rgb in frames]
    points = [[[(p.x * width, p.y * height) for p in h.landmark] for h in each] for each in found]
    print(json.dumps(points))
