"""Say when a thumb and an index finger meet, and when they part.

usage: python pinch.py [VIDEO]     (the default is the first camera)
"""

import sys

import numpy as np

import handrot

# In palm lengths. The gap between the two keeps a pinch from flickering.
CLOSED, OPEN = 0.25, 0.4

pinching = set()
for hands in handrot.Detector("fast").track(sys.argv[1] if len(sys.argv) > 1 else 0):
    for hand in hands:
        wrist, thumb, index, knuckle = hand.landmarks[[0, 4, 8, 9]]
        gap = np.linalg.norm(thumb - index) / np.linalg.norm(knuckle - wrist)
        if gap < CLOSED and hand.track_id not in pinching:
            pinching.add(hand.track_id)
            print(f"frame {hands.frame}: the {hand.side} hand pinches at {thumb.round()}")
        elif gap > OPEN and hand.track_id in pinching:
            pinching.remove(hand.track_id)
            print(f"frame {hands.frame}: the {hand.side} hand lets go")
