"""Give a model a knuckle head. Run `handrot export` on the result."""

import argparse

from handrot.formats import read_dataset
from handrot.networks import HandModel
from handrot.training.knuckle_head import add_knuckle_head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("datasets", nargs="+", help="labels with knuckle angles")
    parser.add_argument("--repeats", type=int, nargs="+", help="views of a hand, for each dataset")
    parser.add_argument("--output", required=True)
    args = parser.parse_args()
    datasets = [read_dataset(path) for path in args.datasets]
    repeats = args.repeats or [4] * len(datasets)
    add_knuckle_head(HandModel.load(args.model), datasets, repeats).to_file().write(args.output)


if __name__ == "__main__":
    main()
