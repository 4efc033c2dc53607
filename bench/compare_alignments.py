"""Train the paper's five variants of the refiner at one budget, and print their figures."""

import argparse
from dataclasses import replace

from alignment.comparison import VARIANTS, compare
from handrot.formats import read_dataset
from handrot.networks import SHIPPED_MODEL
from handrot.training import Recipe
from handrot.training.ranks import join_ranks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", help="the dataset to train on")
    parser.add_argument("test", help="the dataset to report on")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch-size", type=int, default=8, help="scenes a step, 6 patches each")
    parser.add_argument("--losses", choices=("dense", "paper"), default="dense")
    parser.add_argument("--model", default=str(SHIPPED_MODEL), help="whose proposer all share")
    parser.add_argument("--device")
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    training, test = read_dataset(args.training), read_dataset(args.test)
    chosen = {name: getattr(args, name) for name in ("steps", "batch_size", "losses", "seed")}
    with join_ranks(args.device) as ranks:
        full = Recipe.from_imagenet()
        slower = (args.batch_size / full.batch_size) ** 0.5
        recipe = replace(
            full,
            scene_size=256,
            learning_rate=slower * full.learning_rate,
            head_learning_rate=slower * full.head_learning_rate,
            optimiser="adamw",
            freeze_depthwise=ranks.device.type == "cpu",
            **chosen,
        )
        results = compare(args.model, training, test, recipe, ranks, args.workers)

    patches = recipe.steps * recipe.batch_size * recipe.patches_per_scene
    print(f"{recipe.steps} steps, {patches} patches a variant\n")
    print("| Variant | Patches | AP | Within 10 / 20 / 30 degrees | The paper's AP |")
    print("|---|---|---|---|---|")
    for (name, turned), figures in results.items():
        angles = " / ".join(f"{figures.get(f'within_{d}', 0):.1f}" for d in (10, 20, 30))
        kind, paper = ("turned", "") if turned else ("unturned", VARIANTS[name].paper_ap)
        print(f"| {name} | {kind} | {figures['ap']:.1f} | {angles} | {paper} |")


if __name__ == "__main__":
    main()
