"""Train one of a model's two networks further, on one CPU core. The same command resumes it."""

import argparse
from pathlib import Path

import torch
from lessons import ProposerLessons, RefinerLessons

from handrot import Detector
from handrot._opencv import cv2
from handrot.formats import read_dataset
from handrot.networks import HandModel, ModelFile
from handrot.training import Recipe
from handrot.training.data.examples import weighted_examples
from handrot.training.data.scenes import Scenes
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.phases import freeze
from handrot.training.ranks import Ranks
from handrot.training.running.learner import Learner
from handrot.training.running.run import Run, RunFiles, earlier_run, fingerprint, run_settings

LESSONS = {"proposer": ProposerLessons, "refiner": RefinerLessons}


class NetworkLearner(Learner):
    def __init__(self, name, *arguments):
        self.name = name
        super().__init__(*arguments)

    def _networks(self):
        return [getattr(self.model, self.name)]

    def _batches(self, lessons, steps, workers):
        return (() for _ in steps)

    def _objective(self, lessons, phase):
        network = accelerated(*self._networks())
        freeze(network, self.recipe)
        return lambda _: {"drift": lessons.loss(network, self.step)}


class NetworkRun(Run):
    def __init__(self, lessons, *arguments):
        super().__init__(*arguments)
        self._lessons = lessons

    def _data(self):
        return self._lessons

    def _detector(self, threshold):
        return Detector(self.learner.average.to_file(), "cpu", threshold, landmarks=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("network", choices=LESSONS)
    add("datasets", type=Path, nargs="+")
    add("--weights", type=float, nargs="+")
    add("--no-hands", type=Path, nargs="+", required=True, help="those datasets that show none")
    add("--model", type=Path, required=True, help="the exported model to start from")
    add("--output", type=Path, required=True, help="it is not exported to 8 bits")
    add("--steps", type=int, default=12_000)
    add("--minutes", type=float)
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    recipe = Recipe(
        args.steps,
        scene_size=LESSONS[args.network].scene_size,
        learning_rate=4e-5,
        head_learning_rate=4e-5,
        weight_decay=0,
        mining_rounds=0,
        int8_share=0,
        minutes=args.minutes,
        grey_share=0,
        jpeg_share=0.15,
    )
    start, datasets = ModelFile.read(args.model), list(map(read_dataset, args.datasets))
    examples = weighted_examples(datasets, args.weights)
    empty = {sample.image for path in args.no_hands for sample in read_dataset(path)}
    hands, no_hands = (
        Scenes([e for e in examples if (e.image in empty) == wanted], recipe)
        for wanted in (False, True)
    )
    lessons = LESSONS[args.network](start, hands, no_hands, recipe)

    files, ranks = RunFiles(args.output), Ranks(torch.device("cpu"))
    settings = run_settings(recipe, fingerprint(args.model), f"{len(examples)} images")
    learner = NetworkLearner(args.network, HandModel.load(start), recipe, ranks)
    run = NetworkRun(lessons, learner, (), settings, files, True)
    if checkpoint := earlier_run(files, settings, False, ranks):
        run.resume(checkpoint)
    run.finish(workers=0, checkpoint_seconds=60)
    learner.average.to_file().write(files.model)
    files.checkpoint.unlink()


if __name__ == "__main__":
    main()
