"""Fit the classifier of handrot.channel_order on folders of ordinary, unlabelled pictures."""

import argparse

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from tqdm import tqdm, trange

from handrot.channel_order import both_orders, order_scores, pixel_features, thumbnail
from handrot.images import find_images, to_rgb

STEPS, BATCH, PIXELS_A_STEP = 3000, 48, 384


def vary(thumbnails: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Colour casts above all: film and indoor light can be blue without being swapped."""
    count, colours = len(thumbnails), thumbnails / np.float32(255)
    light = colours.mean(1, keepdims=True)
    saturation = random.uniform(0.5, 1.2, (count, 1, 1)).astype(np.float32)
    gain = random.normal(1, 0.06, (count, 3, 1)) * random.uniform(0.35, 1.15, (count, 1, 1))
    return ((light + saturation * (colours - light)) * gain.astype(np.float32)).clip(0, 1)


def fit(thumbnails: np.ndarray) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sizes = {"first": (8, 32), "second": (32, 16), "pooled": (32, 32), "last": (32, 1, False)}
    network = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=STEPS)
    for _ in trange(STEPS, desc="fitting"):
        features = pixel_features(vary(random.choice(thumbnails, BATCH), random))
        chosen = features.take(random.choice(features.shape[-1], PIXELS_A_STEP), -1)
        inputs = torch.from_numpy(both_orders(chosen))
        as_given, swapped = order_scores(inputs, dict(network.named_parameters()), torch)
        optimiser.zero_grad()
        nn.functional.softplus(swapped - as_given).mean().backward()
        optimiser.step()
        schedule.step()
    return network.state_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="each is drawn from in proportion to its size")
    parser.add_argument("--most", type=int, default=4500, help="pictures taken from a folder")
    parser.add_argument("--output", required=True)
    args = parser.parse_args()
    paths = [path for folder in args.folders for path in find_images(folder)[: args.most]]
    thumbnails = np.stack([thumbnail(to_rgb(path)) for path in tqdm(paths, "reading")])
    save_file(fit(thumbnails), args.output, {"handrot-channel-order": "1"})


if __name__ == "__main__":
    main()
