import numpy as np

from handrot import Detector
from handrot._opencv import cv2
from handrot.demo import draw_scene
from handrot.pipeline.svm_features import HogPyramid


def test_every_hand_of_a_large_crowd_is_found():
    one_hand = draw_scene([(80, 75, 60, 88, 20)], (160, 160))
    cell = cv2.resize(one_hand, (64, 64), interpolation=cv2.INTER_AREA)
    detector = Detector("fast", threads=1, min_hand_size=24, landmarks=False)
    hands = detector.detect(np.tile(cell, (32, 32, 1)))
    assert len(hands) == len(np.unique(hands.center // 64, axis=0)) == 1024


def test_the_svm_budget_grows_with_what_is_scanned():
    budget = HogPyramid().window_budget
    assert budget(480, 640, None) == budget(3000, 4000, None) == 300
    assert budget(3000, 4000, 20) > 3.9 * budget(1500, 2000, 20) > 3.9 * 300
