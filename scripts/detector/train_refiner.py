"""Train only a model's refiner further, on two CPU cores. Repeating the command resumes it."""

import argparse
from pathlib import Path

import torch
from refiner_lessons import Lessons

from handrot import Detector
from handrot.formats import read_dataset
from handrot.networks import HandModel, ModelFile
from handrot.training import Recipe
from handrot.training.data.batches import loader
from handrot.training.data.examples import weighted_examples
from handrot.training.data.image_cache import spare_memory
from handrot.training.data.scenes import Scenes
from handrot.training.objective.anchoring import patch_drift
from handrot.training.objective.detector import run_refiner
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.losses import refiner_losses
from handrot.training.objective.phases import freeze
from handrot.training.ranks import Ranks
from handrot.training.running.learner import Learner
from handrot.training.running.mining import find_false_alarms, with_false_alarms
from handrot.training.running.run import RunFiles, earlier_run, fingerprint, run_settings
from handrot.training.trainer import DetectorRun

FALSE_ALARM_SCORE = 0.15  # low, because the mined pictures are known to show no hand


class RefinerObjective(torch.nn.Module):
    def __init__(self, refiner, lessons, recipe):
        super().__init__()
        self.refiner, self.lessons, self.recipe = accelerated(refiner), lessons, recipe
        freeze(self.refiner, recipe)

    def forward(self, _):
        pixels, patches, taught = next(self.lessons)
        answers = run_refiner(self.refiner, pixels / 255, patches.is_directed)
        drift = self.recipe.anchoring * patch_drift(answers, taught)
        return refiner_losses(answers, patches, self.recipe.losses) | {"patch drift": drift}


class RefinerLearner(Learner):
    def _networks(self):
        return [self.model.refiner]

    def _batches(self, lessons, steps, workers):
        batches = loader(lessons, None, workers, batch_size=None, sampler=steps, prefetch_factor=8)
        self._lessons = iter(batches)
        return (() for _ in steps)

    def _objective(self, lessons, phase):
        return RefinerObjective(self.model.refiner, self._lessons, self.recipe)


class RefinerRun(DetectorRun):
    def __init__(self, start, teacher, *arguments):
        super().__init__(*arguments)
        self._models = start, teacher

    def _data(self):
        examples = with_false_alarms(self.examples, self.false_alarms)
        scenes = Scenes(examples, self.recipe, self.images, clean=True)
        return Lessons(*self._models, scenes, self.recipe)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("datasets", type=Path, nargs="+", help="those with no hand are mined for false alarms")
    add("--weights", type=float, nargs="+")
    add("--model", type=Path, required=True, help="the model to start from")
    add("--teacher", type=Path, required=True, help="its answers on hands are learnt too")
    add("--output", type=Path, required=True, help="it is not exported to 8 bits")
    add("--steps", type=int, default=10_000)
    add("--minutes", type=float)
    args = parser.parse_args()
    torch.set_num_threads(1)
    rates = {"learning_rate": 1e-4, "head_learning_rate": 1e-4, "weight_decay": 0}
    recipe = Recipe(args.steps, mining_rounds=0, int8_share=0, minutes=args.minutes, **rates)
    start, teacher = map(ModelFile.read, (args.model, args.teacher))
    datasets = list(map(read_dataset, args.datasets))
    examples = weighted_examples(datasets, args.weights)
    images = [example.image for example in examples]

    files, ranks = RunFiles(args.output), Ranks(torch.device("cpu"))
    settings = run_settings(recipe, fingerprint(args.model), f"{len(examples)} images")
    learner = RefinerLearner(HandModel.load(start), recipe, ranks)
    run = RefinerRun(start, teacher, examples, learner, (), settings, files, True)
    if checkpoint := earlier_run(files, settings, False, ranks):
        run.resume(checkpoint)
    else:
        empty = {s.image for own in datasets if all(s.doubtful.all() for s in own) for s in own}
        detector = Detector(start, threshold=FALSE_ALARM_SCORE, landmarks=False)
        indices = [index for index, image in enumerate(images) if image in empty]
        run.false_alarms = find_false_alarms(detector, examples, indices)
        run.say(f"mined {len(run.false_alarms)} false alarms in {len(indices)} images")
        run.save()
    run.images.load(images, spare_memory(), True)
    run.finish(workers=1, checkpoint_seconds=60)
    learner.average.to_file().write(files.model)
    files.checkpoint.unlink()


if __name__ == "__main__":
    main()
