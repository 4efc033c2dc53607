"""Make a landmark model from the prototype's weights, which have points but no depth.

The prototype has the same convolutions, but sees hands upright. They stay as they are. The last
linear layer, for the side, presence and world landmarks, is fitted to the datasets.
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch.nn import functional
from tqdm import trange

from handrot.formats import read_dataset
from handrot.networks import LandmarkNet
from handrot.training.calibration import calibrate
from handrot.training.data.hand_crops import LandmarkTargets, cut_hands
from handrot.training.data.landmark_patches import PatchSampler
from handrot.training.landmark_trainer import exported
from handrot.training.mediapipe_teacher import load_trunk

LAYERS = {
    "l8": "lateral.0",
    "l16": "lateral.1",
    "m16.0": "up.0",
    "top.0": "up.1",
    "m8": "heat",
    "out": "heat.3",
}
BATCH, RIDGE, LOGISTIC_DECAY = 16, 0.15, 0.003


def converted(prototype):
    theirs = {name: values.float() for name, values in load_file(prototype).items()}
    network, count = LandmarkNet(), sum(name.startswith("trunk.") for name in theirs) // 2
    kernels = [(theirs[f"trunk.{n}.weight"], theirs[f"trunk.{n}.bias"]) for n in range(count)]
    load_trunk(network, kernels)
    ours = network.state_dict()
    for name, values in theirs.items():
        for old, new in LAYERS.items():
            if name.startswith(f"{old}.") and values.ndim:
                if values.ndim == 4:
                    values = values.flip(2, 3)
                if new.startswith("up"):  # half a turn reverses the four cells of a pixel shuffle
                    values = values.unflatten(0, (-1, 4)).flip(1).flatten(0, 1)
                ours[new + name.removeprefix(old)].copy_(values)
    ours["whole.2.weight"][0], ours["whole.2.bias"][0] = theirs["side.weight"], theirs["side.bias"]
    return network.eval().requires_grad_(False).to(memory_format=torch.channels_last)


def pooled_features(network, crops, count):
    sampler, features, targets = PatchSampler(crops, network.architecture.patch_size), [], []
    hook = network.whole[1].register_forward_hook(lambda *call: features.append(call[2]))
    for _ in trange(count // BATCH, desc="features"):
        patches, own = sampler(BATCH)
        network(patches)
        targets.append(own)
    hook.remove()
    return torch.cat(features), LandmarkTargets(*map(torch.cat, zip(*targets, strict=True)))


def fit_last_layer(layer, features, targets):
    """Ridge regression for the world landmarks, and logistic regression for the two logits."""
    mean, spread = features.mean(0), features.std(0).mean()
    rows = functional.pad((features - mean) / spread, [0, 1], value=1.0)
    weighted = rows.T * targets.world_weight / targets.world_weight.sum()
    decay = functional.pad(torch.ones(len(mean)), [0, 1])
    world = torch.linalg.solve(
        (weighted @ rows + RIDGE * decay.diag()).double(),
        (weighted @ targets.world.flatten(1)).double(),
    )
    logits = torch.zeros(len(decay), 2, requires_grad=True)
    wanted = torch.stack([targets.right, targets.is_hand], 1)
    weights = torch.stack([targets.side_weight, torch.ones_like(targets.is_hand)], 1)
    optimiser = torch.optim.LBFGS([logits], max_iter=150, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        value = 2 * functional.binary_cross_entropy_with_logits(rows @ logits, wanted, weights)
        value = value + LOGISTIC_DECAY * (decay @ logits.square()).sum()
        value.backward()
        return value

    optimiser.step(loss)
    solution = torch.cat([logits.detach(), world.float()], 1).T
    layer.weight.copy_(solution[:, :-1] / spread)
    layer.bias.copy_(solution[:, -1] - layer.weight @ mean)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prototype", type=Path)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--weights", type=float, nargs="+", help="each dataset's share")
    parser.add_argument("--patches", type=int, default=8_000)
    parser.add_argument("--validation", type=Path, nargs="+", required=True, help="for the scores")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    torch.manual_seed(0)
    network, datasets = converted(args.prototype), list(map(read_dataset, args.datasets))
    crops = cut_hands(datasets, args.weights, torch.device("cpu"), 2, True)
    fit_last_layer(network.whole[-1], *pooled_features(network, crops, args.patches))
    file = exported(network, crops)
    calibrate(file, [sample for path in args.validation for sample in read_dataset(path)])
    file.write(args.output)


if __name__ == "__main__":
    main()
