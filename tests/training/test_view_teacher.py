import numpy as np
import torch

from handrot import Hands, skeleton
from handrot.arrays import join
from handrot.demo import DEMO_HANDS
from handrot.networks import LandmarkNet
from handrot.networks.landmarks import PATCH_CONTEXT, read_heat_maps
from handrot.training.view_teacher import ViewTeacher


class ShippedTeacher(ViewTeacher):
    device, patch_size, network = torch.device("cpu"), 128, LandmarkNet.load()
    first_views = ((PATCH_CONTEXT, 0, True),)
    second_views = ((1.25, 15, False), (1.45, -15, True))

    def rows(self, patches):
        return read_heat_maps(*self.network(patches))

    def aim(self, boxes, points):
        return join(boxes[:, :4], skeleton.knuckle_angle(points)[:, None])


def test_turned_and_mirrored_views_agree_with_the_plain_one(detector, scene):
    plain = detector.detect(scene, boxes=DEMO_HANDS)
    labels = ShippedTeacher()(scene, plain)
    gaps = np.linalg.norm(labels.landmarks - plain.landmarks, axis=2).mean(1)
    assert (gaps < 0.04 * plain.size.max(1)).all() and labels.landmark_scores.mean() > 0.7
    assert abs(labels.world_landmarks - plain.world_landmarks).mean() < 0.006


def test_background_scores_low_and_tiny_hands_get_no_labels(scene):
    teacher = ShippedTeacher()
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    labels = teacher(noise, Hands.from_boxes([[99, 99, 50, 60, 0], [50, 50, 9, 9, 0]], [1, 1]))
    assert labels.landmark_scores[0].max() < 0.45
    assert np.isnan(labels.landmarks[1]).all() and labels.side[1] == ""
    assert not len(teacher(scene, labels[:0]))
