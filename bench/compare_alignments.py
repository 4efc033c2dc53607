"""Train the refiner under each way to align a patch, at one budget, and print the figures."""

import argparse
from pathlib import Path

from alignment.comparison import SEEDS, VARIANTS, Comparison
from alignment.photos import load_photos
from alignment.report import BASELINE, tables
from alignment.runs import turn_correlation
from handrot.formats import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for split in ("training", "validation", "test"):
        parser.add_argument(split, help=f"Oxford's {split} split")
    parser.add_argument("--output", type=Path, required=True, help="keeps photos and finished runs")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, help="by default, those of the docs")
    parser.add_argument("--steps", type=int, default=1800)
    parser.add_argument("--rotation-steps", type=int, default=2000)
    args = parser.parse_args()

    folder, test = args.output, read_dataset(args.test)
    training = load_photos(read_dataset(args.training), folder / "training.pt", for_training=True)
    tests = {
        "validation": load_photos(read_dataset(args.validation), folder / "validation.pt"),
        "test": load_photos(test, folder / "test.pt"),
        "turned test": load_photos(test, folder / "turned test.pt", turned=True),
    }
    comparison = Comparison(training, tests, folder, args.steps, args.rotation_steps)
    answers = {
        name: [comparison.answers(name, seed) for seed in args.seeds or range(SEEDS.get(name, 1))]
        for name in dict.fromkeys([BASELINE, *args.variants])
    }
    for key, photos in tests.items():
        rows = {name: [run[key] for run in runs] for name, runs in answers.items()}
        print(f"## {key}\n", *tables(rows, photos), "", sep="\n")
    print("## Correlation of shared features across a quarter turn, on validation\n")
    for name in answers:
        refiner = comparison.refiner(name, args.seeds[0] if args.seeds else 0)
        print(f"- {name}: {turn_correlation(refiner, tests['validation']):.2f}")


if __name__ == "__main__":
    main()
