"""Moving from MediaPipe. The comments name what each line replaces, in both of its Python APIs:
the older `mp.solutions.hands` ("solutions") and `HandLandmarker` ("tasks").

usage: python from_mediapipe.py [PHOTO]
"""

import sys

import numpy as np

import handrot
from handrot.demo import draw_scene
from handrot.images import to_rgb
from handrot.skeleton import BONES, NAMES

rgb = to_rgb(sys.argv[1]) if len(sys.argv) > 1 else draw_scene()
height, width = rgb.shape[:2]

# solutions: Hands(max_num_hands=2, min_detection_confidence=0.5, model_complexity=1)
# tasks:     HandLandmarkerOptions(num_hands=2, min_hand_detection_confidence=0.5)
# One threshold also stands for the presence and tracking confidences. For model_complexity=0, pass
# "fast". For static_image_mode=False, VIDEO or LIVE_STREAM, use detector.track(frames).
detector = handrot.Detector(threshold=0.5, max_hands=2)

# solutions: hands.process(rgb), whose lists are None when there is no hand
# tasks:     landmarker.detect(mp.Image(mp.ImageFormat.SRGB, rgb))
hands = detector.detect(rgb)

# solutions: multi_hand_world_landmarks[i].landmark[k].x, .y, .z
# tasks:     hand_world_landmarks[i][k].x, .y, .z
world = hands.world_landmarks

# solutions: multi_hand_landmarks[i].landmark[k].x, .y, .z
# tasks:     hand_landmarks[i][k].x, .y, .z
# x and y are fractions of the image. z is the depth behind the wrist, in image widths.
pixels_a_metre = hands.landmarks.std(1).sum(1) / world[..., :2].std(1).sum(1)
depth = (world[..., 2] - world[:, :1, 2]) * pixels_a_metre[:, None]
normalised = np.dstack([hands.landmarks / (width, height), depth / width])

# MediaPipe leaves each point's .visibility and .presence unset. handrot scores its points.
visibility = hands.landmark_scores

# tasks:     handedness[i][0].category_name, .display_name, .index and .score
# Releases of MediaPipe have numbered the sides both ways, so go by the name.
category_names = [side.title() for side in hands.side]
indices = [["Right", "Left"].index(name) for name in category_names]
scores = hands.side_score

# solutions: multi_handedness[i].classification[0].label, .index and .score
# This API assumes a mirrored selfie picture, so for the same picture it names the other side.
labels = [side.title() for side in hands.mirrored(width).side]
label_indices = [["Left", "Right"].index(label) for label in labels]

# The hand_rects of the solutions graph: fractions of the image, and radians. MediaPipe's are
# squares with a wide margin; these fit the hand.
centers = hands.center / (width, height)
sizes = hands.size / (width, height)
rotations = np.radians(hands.knuckle_angle)

# HandLandmark.INDEX_FINGER_TIP, and HAND_CONNECTIONS
index_tip, connections = NAMES.index("index_finger_tip"), BONES

# drawing_utils.draw_landmarks(rgb, ...), which draws in place
annotated = hands.draw(rgb)

for name, points in zip(category_names, normalised, strict=True):
    print(f"{name} hand, index fingertip at {points[index_tip].round(3)}")
