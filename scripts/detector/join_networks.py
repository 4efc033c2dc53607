"""Write an exported model that has the proposer of one trained model and the refiner of another."""

import argparse

from handrot.formats import read_dataset
from handrot.networks import HandModel
from handrot.networks.export import export_model
from handrot.training.svm_fitting import refit_conv_svm

# Training against false hands lowers real ones' scores too. These additions to the score logits
# bring the number of hands that are found on Oxford's validation split back to what it was.
PROPOSER_LIFT, REFINER_LIFT = 0.12, 0.2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("proposer")
    add("refiner")
    add("datasets", nargs="+", help="their pictures set the 8-bit ranges")
    add("--svm", nargs=2, metavar=("TRAINING", "VALIDATION"), required=True, help="for conv-svm")
    add("--output", required=True)
    args = parser.parse_args()
    model = HandModel.load(args.proposer).requires_grad_(False)
    model.refiner.load_state_dict(HandModel.load(args.refiner).refiner.state_dict())
    for window in model.proposer.windows:
        window.bias[0] += PROPOSER_LIFT
    model.refiner.detection[-1].bias[0] += REFINER_LIFT

    images = [sample.image for path in args.datasets for sample in read_dataset(path)]
    file = export_model(model, images)
    refit_conv_svm(file, *map(read_dataset, args.svm))
    file.write(args.output)


if __name__ == "__main__":
    main()
