"""Moving from MediaPipe Hands. The comments show what each step replaces.

handrot gives boxes and directions, with no landmarks and no left or right: for those, hand its
crops to a landmark model, as pose_crops.py does.

usage: python from_mediapipe.py [PHOTO]
"""

import sys

import numpy as np

import handrot
from handrot.demo import draw_scene
from handrot.images import to_rgb

rgb = to_rgb(sys.argv[1]) if len(sys.argv) > 1 else draw_scene()
height, width = rgb.shape[:2]

# mp.solutions.hands.Hands(static_image_mode=True, max_num_hands=2, min_detection_confidence=0.5)
# For static_image_mode=False, use detector.track(frames).
detector = handrot.Detector(threshold=0.5, max_hands=2)

# results = hands.process(rgb), whose lists are None when there is no hand
hands = detector.detect(rgb)

# results.hand_rects, which are fractions of the image and radians. MediaPipe's rectangles are
# squares with a wide margin; these fit the hand.
centers = hands.center / (width, height)
sizes = hands.size / (width, height)
rotations = np.radians(hands.knuckle_angle)
for center, size, rotation in zip(centers, sizes, rotations, strict=True):
    print(f"center {center.round(2)}, size {size.round(2)}, rotation {rotation:.2f}")

# mp.solutions.drawing_utils.draw_landmarks(rgb, ...), which draws in place
annotated = hands.draw(rgb)
