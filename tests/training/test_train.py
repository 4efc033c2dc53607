import json
import subprocess
import sys
import time
from dataclasses import asdict, replace

import numpy as np
import pytest
import timm
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from handrot import Detector
from handrot.cli import main
from handrot.networks import SHIPPED_MODEL, Architecture, HandModel, ModelFile
from handrot.training import Recipe, train, trainer
from handrot.training.data.scenes import Scenes
from handrot.training.data.targets import HAND, HARD_NEGATIVE, KIND
from handrot.training.ranks import Ranks
from handrot.training.running.checkpoint import Checkpoint
from handrot.training.running.learner import Learner
from handrot.training.running.mining import find_false_alarms, with_false_alarms

CPU = Ranks(torch.device("cpu"))
TOY = Recipe(
    steps=6, batch_size=2, scene_size=96, patches_per_scene=2, phases=(1, 1, 4), mining_rounds=1
)
TOY_OPTIONS = [
    *("--steps", "6", "--batch-size", "2", "--scene-size", "96", "--patches-per-scene", "2"),
    *("--phases", "1,1,4", "--mining-rounds", "1", "--device", "cpu", "--no-validation"),
]


@pytest.fixture
def unexported(monkeypatch):
    """Skips the export, the SVMs and the curves, which one test covers."""
    monkeypatch.setattr(trainer, "_finished_model", lambda model, *_: model.to_file())
    monkeypatch.setattr(trainer.Run, "_report", lambda run: None)


@pytest.fixture
def one_thread(monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    torch.set_num_threads(before)


class Repeating(Scenes):
    def __getitem__(self, index):
        return super().__getitem__(index % 2)


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_training_lowers_the_loss(examples, optimiser):
    recipe = Recipe(
        steps=10,
        batch_size=2,
        scene_size=128,
        int8_share=0,
        learning_rate=2e-4,
        optimiser=optimiser,
    )
    learner = Learner(HandModel.load(), recipe, CPU)
    losses = [step["proposer"] for step in learner.learn(Repeating(examples, recipe), 10)]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_a_restored_learner_goes_on_as_the_first(examples, optimiser, one_thread):
    recipe = replace(TOY, optimiser=optimiser)
    first, second = (Learner(HandModel.load(), recipe, CPU) for _ in range(2))
    scenes = Scenes(examples, recipe)
    list(first.learn(scenes, 3))
    second.restore({name: value.clone() for name, value in first.state().items()})
    for learner in (first, second):
        list(learner.learn(scenes, 5))
    torch.testing.assert_close(first.state(), second.state(), atol=0, rtol=0)


def test_weights_that_blow_up_never_reach_the_checkpoint(samples, tmp_path, unexported):
    output, recipe = tmp_path / "model.safetensors", replace(TOY, learning_rate=1e30)
    with pytest.raises(ValueError, match="lower the learning rates"):
        train([samples], output, recipe, device="cpu", checkpoint_seconds=0, progress=False)
    assert all(t.isfinite().all() for t in load_file(output.with_suffix(".checkpoint")).values())


def test_a_checkpoint_of_version_1_is_refused_with_the_way_out(tmp_path):
    path, header = tmp_path / "old.checkpoint", {"history": [], "false_alarms": [], "version": 1}
    save_file({"step": torch.tensor(3)}, path, {"handrot-checkpoint": json.dumps(header)})
    with pytest.raises(ValueError, match="finish the run with handrot 0"):
        Checkpoint.read(path, asdict(TOY))


def test_a_killed_run_resumes_to_the_same_weights(
    drawn_labels, samples, tmp_path, unexported, one_thread, capsys
):
    killed, whole = tmp_path / "killed.safetensors", tmp_path / "whole.safetensors"
    words = ["train", str(drawn_labels), "-o", str(killed), *TOY_OPTIONS]
    checkpoint = killed.with_suffix(".checkpoint")
    command = [sys.executable, "-m", "handrot", *words, "--checkpoint-seconds", "0", "-q"]
    with subprocess.Popen(command) as process:
        while not (checkpoint.exists() and safe_open(checkpoint, "pt").get_tensor("step") >= 3):
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    assert not killed.exists()

    assert main([*words, "--seed", "1"]) == 1
    assert "seed was 0, and is now 1" in capsys.readouterr().err
    assert main([*words, "--overwrite"]) == 0
    assert "resuming at step" in capsys.readouterr().err and not checkpoint.exists()
    train([samples], whole, TOY, device="cpu", progress=False)
    torch.testing.assert_close(
        *(ModelFile.read(p).weights for p in (killed, whole)), rtol=0, atol=0
    )


def test_two_ranks_end_with_a_model_that_the_detector_runs(
    drawn_labels, samples, tmp_path, one_thread
):
    output = tmp_path / "model.safetensors"
    torchrun = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    words = [str(drawn_labels), "-o", str(output), *TOY_OPTIONS[:-1], "-q"]
    done = subprocess.run(
        [sys.executable, *torchrun.split(), "-m", "--", "handrot", "train", *words],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ap"] > 50

    file, shipped = ModelFile.read(output), ModelFile.read(SHIPPED_MODEL)
    assert file.graphs.keys() == shipped.graphs.keys() and file.graphs != shipped.graphs
    assert len(Detector(model=output).detect(samples[0].image)) == 2
    assert len(Detector(output, threshold=0, proposals="conv-svm").detect(samples[0].image))
    history = json.loads(output.with_suffix(".history.json").read_text())
    assert history[0]["validation/ap"] > 50 and history[-1]["step"] == 6
    assert output.with_suffix(".curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("trunk", ["small", "large"])
def test_training_from_imagenet_asks_timm_for_its_weights(
    trunk, samples, tmp_path, unexported, monkeypatch
):
    asked, create = [], timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, pretrained: asked.append(pretrained) or create(name)
    )
    monkeypatch.setattr(trainer.Run, "save", lambda run: run.files.checkpoint.touch())
    recipe = replace(
        Recipe.from_imagenet(trunk), steps=1, batch_size=2, scene_size=64, patches_per_scene=2
    )
    output = tmp_path / "model.safetensors"
    train([samples], output, recipe, start=Architecture(trunk), device="cpu", progress=False)
    assert asked == [True, True] and ModelFile.read(output).architecture["trunk"] == trunk


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("optimiser", ["adamw", "muon"])
def test_training_on_a_gpu(samples, tmp_path, optimiser):
    recipe = replace(TOY, steps=32, optimiser=optimiser, echo=True)
    output = tmp_path / "model.safetensors"
    assert train([samples], output, recipe, validation=samples, device="cuda", workers=2)["ap"] > 50


def test_an_existing_model_is_never_replaced_unasked(samples, tmp_path):
    output = tmp_path / "model.safetensors"
    output.write_bytes(b"precious")
    with pytest.raises(FileExistsError, match="--overwrite"):
        train([samples], output, TOY)
    assert output.read_bytes() == b"precious"


def test_a_broken_image_stops_the_run_before_it_starts(samples, tmp_path):
    broken = tmp_path / "broken.png"
    broken.write_bytes(samples[0].image.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"broken\.png"):
        train([[*samples, replace(samples[0], image=broken)]], tmp_path / "model.safetensors", TOY)
    assert list(tmp_path.iterdir()) == [broken]


def test_mining_adds_what_is_found_on_no_label(examples):
    half_labelled = [examples[0], replace(examples[1], targets=examples[1].targets[:1])]
    rows = find_false_alarms(Detector(), half_labelled, [0, 1])
    assert [row[0] for row in rows] == [1]
    np.testing.assert_allclose(rows[0][1:3], examples[1].targets[1, :2], atol=10)
    untouched, mined = with_false_alarms(half_labelled, rows)
    assert mined.targets[:, KIND].tolist() == [HAND, HARD_NEGATIVE]
    assert mined.weight > untouched.weight
