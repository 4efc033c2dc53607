"""`Derotate` in your own network: estimate a direction, turn the features upright, classify.

The task is to tell a shape from its mirror image, at any rotation.
"""

import torch
from torch import nn
from torch.nn import functional

from handrot.ops import Derotate, derotate


class MirrorClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU())
        self.direction = nn.Sequential(nn.Flatten(), nn.Linear(4 * 13 * 13, 2))
        self.derotate = Derotate()
        self.classify = nn.Sequential(nn.Flatten(), nn.Linear(4 * 13 * 13, 2))

    def forward(self, images):
        features = self.features(images)
        direction = functional.normalize(self.direction(features))  # (cos, sin), of length 1
        return self.classify(self.derotate(features, direction)), direction


def random_batch(count):
    shapes = torch.zeros(2, 1, 13, 13)
    shapes[:, :, 1:8, 6] = shapes[0, :, 2:4, 2:6] = shapes[1, :, 2:4, 7:11] = 1
    labels, direction = torch.randint(2, (count,)), functional.normalize(torch.randn(count, 2))
    # Derotating by the opposite angle turns an upright shape towards `direction`.
    return derotate(shapes[labels], direction * torch.tensor([1, -1])), labels, direction


torch.manual_seed(0)
network = MirrorClassifier()
optimizer = torch.optim.Adam(network.parameters(), 0.01)
for _ in range(100):
    images, labels, true_direction = random_batch(32)
    logits, direction = network(images)
    loss = functional.cross_entropy(logits, labels) + functional.mse_loss(direction, true_direction)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

images, labels, _ = random_batch(500)
accuracy = (network(images)[0].argmax(1) == labels).float().mean().item()
print(f"accuracy {accuracy:.0%}")
