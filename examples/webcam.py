"""Follow hands live. Press q to stop.

usage: python webcam.py [VIDEO]
"""

import sys

import cv2

import handrot
from handrot.tracking import Tracker

tracker = Tracker(handrot.Detector("fast"))
camera = cv2.VideoCapture(sys.argv[1] if len(sys.argv) > 1 else 0)
if not camera.isOpened():
    sys.exit("cannot open the camera or video")

while (frame := camera.read()[1]) is not None:
    hands = tracker.update(frame, color="bgr")
    for hand in hands:
        print(f"frame {hands.frame}: hand {hand.track_id} points at {hand.angle:.0f} degrees")
    cv2.imshow("hands", hands.draw(frame, color="bgr"))
    if cv2.waitKey(1) == ord("q"):
        break
camera.release()
