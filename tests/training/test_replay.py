"""Steps replayed as CUDA graphs: on a GPU, and on the host under the rules of a capture."""

import pytest
import torch

from gpu.devices import NEEDS_GPU
from gpu.stand_in import CaptureRules
from handrot.networks import HandModel
from handrot.pipeline.cuda import graphs
from handrot.training import Recipe
from handrot.training.data.scenes import Scenes
from handrot.training.ranks import Ranks, join_ranks
from handrot.training.running import learner, replay

RECIPE = Recipe(
    steps=8, batch_size=2, scene_size=96, patches_per_scene=2, int8_share=0.5, optimiser="muon"
)


def losses_of(examples, ranks):
    pupil = learner.Learner(HandModel.load(), RECIPE, ranks, HandModel.load())
    steps = pupil.learn(Scenes(examples, RECIPE, clean=True), RECIPE.steps)
    return torch.stack([torch.stack(list(losses.values())) for losses in steps])


def replay_on_host(monkeypatch):
    def capture(body, pool):
        def run():
            with CaptureRules():
                body()

        return run, pool

    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(learner, "replayed", replay.Replay)


def test_a_step_neither_waits_for_the_device_nor_sends_it_data(examples, monkeypatch):
    cpu = Ranks(torch.device("cpu"))
    expected = losses_of(examples, cpu)
    replay_on_host(monkeypatch)
    torch.testing.assert_close(losses_of(examples, cpu), expected)


@pytest.mark.gpu
@NEEDS_GPU
def test_replayed_steps_have_the_losses_of_eager_ones(examples, monkeypatch):
    with join_ranks("cuda") as ranks:
        replayed = losses_of(examples, ranks)
        monkeypatch.setattr(replay, "EAGER_CALLS", RECIPE.steps)
        eager = losses_of(examples, ranks)
    torch.testing.assert_close(replayed[:, 0], eager[:, 0], atol=0.05, rtol=0.05)
