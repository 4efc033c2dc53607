"""Write an exported model whose networks lie between a starting model's and two trained ones."""

import argparse

from handrot.formats import read_dataset
from handrot.networks import HandModel
from handrot.networks.export import export_model
from handrot.training.svm_fitting import refit_conv_svm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("start")
    add("datasets", nargs="+", help="their pictures set the 8-bit ranges")
    add("--svm", nargs=2, metavar=("TRAINING", "VALIDATION"), help="fit conv-svm to these")
    for name in ("proposer", "refiner"):
        add(f"--{name}", nargs=2, metavar=("MODEL", "SHARE"), required=True)
    add("--output", required=True)
    args = parser.parse_args()
    model = HandModel.load(args.start)
    for name in ("proposer", "refiner"):
        path, share = getattr(args, name)
        trained = getattr(HandModel.load(path), name).state_dict()
        for key, value in getattr(model, name).state_dict().items():
            if value.is_floating_point():
                value.lerp_(trained[key], float(share))
    images = [sample.image for path in args.datasets for sample in read_dataset(path)]
    file = export_model(model, images)
    if args.svm:
        refit_conv_svm(file, *map(read_dataset, args.svm))
    file.write(args.output)


if __name__ == "__main__":
    main()
