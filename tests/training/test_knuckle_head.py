from dataclasses import replace

import torch

from handrot import ops
from handrot.geometry import wrap_degrees
from handrot.images import as_tensor, to_rgb
from handrot.networks import Architecture, HandModel
from handrot.networks.rotation_aware import PATCH_SIZE, decode_patches, patch_boxes
from handrot.training.knuckle_head import add_knuckle_head


def test_the_head_learns_its_labels_and_changes_nothing_else(samples, monkeypatch):
    monkeypatch.setattr("handrot.training.knuckle_head.SHRINKAGE", 1)
    plain, shipped = HandModel(Architecture()).eval(), HandModel.load().state_dict()
    for name, value in plain.state_dict().items():
        value.copy_(shipped[name][tuple(map(slice, value.shape))])
    # Half a turn is the one offset that a mirror leaves alone.
    reversed_axes = [replace(s, knuckle_angle=s.boxes[:, 4] + 180) for s in samples[:4]]
    taught = add_knuckle_head(plain, [reversed_axes], [4], steps=80)

    boxes = torch.from_numpy(samples[0].boxes).float()
    image = as_tensor(to_rgb(samples[0].image))
    patches = ops.upright_patches(image, patch_boxes(boxes), PATCH_SIZE) / 255
    with torch.no_grad():
        before, after = (decode_patches(boxes, *m.refiner(patches)) for m in (plain, taught))
    torch.testing.assert_close(after.boxes, before.boxes, atol=1e-3, rtol=0)
    torch.testing.assert_close(after.scores, before.scores, atol=1e-4, rtol=0)
    assert (wrap_degrees(after.knuckle_angles - boxes[:, 4] - 180).abs() < 25).all()
