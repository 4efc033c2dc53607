"""Write a model whose refiner is half way between those of two models with the same proposer."""

import argparse

from handrot.formats import read_dataset
from handrot.networks import HandModel, ModelFile
from handrot.networks.export import export_model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start")
    parser.add_argument("trained")
    parser.add_argument("datasets", nargs="+", help="their pictures set the 8-bit ranges")
    parser.add_argument("--output", required=True)
    args = parser.parse_args()
    start = ModelFile.read(args.start)
    model, trained = HandModel.load(start), HandModel.load(args.trained).refiner.state_dict()
    for name, value in model.refiner.state_dict().items():
        if value.is_floating_point():
            value += (trained[name] - value) / 2
    images = [sample.image for path in args.datasets for sample in read_dataset(path)]
    file = export_model(model, images)
    # The proposer has not changed, so it keeps its rounding and its conv-svm.
    file.graphs["pyramid"], file.extras = start.graphs["pyramid"], start.extras
    file.write(args.output)


if __name__ == "__main__":
    main()
