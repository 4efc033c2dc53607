"""Wrong and damaged models and checkpoints."""

import os
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from handrot import Detector, HogDetector
from handrot.cli import main
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL, LandmarkFile, ModelFile
from handrot.sliding.template import Template
from handrot.training.running.checkpoint import Checkpoint

WEIGHTS = torch.linspace(-1, 1, 31 * 4).reshape(1, 31, 2, 2)
KINDS = {
    "hand model": (ModelFile({"trunk": "small"}, {"a": WEIGHTS}).write, ModelFile.read),
    "landmark model": (LandmarkFile({}, {"a": WEIGHTS}).write, LandmarkFile.read),
    "HOG model": (
        HogDetector([Template(6, WEIGHTS, torch.zeros(1))], (12, 12)).save,
        HogDetector.load,
    ),
    "checkpoint": (
        Checkpoint({"steps": 5}, {"a": WEIGHTS}, [], []).write,
        lambda path: Checkpoint.read(path, {"steps": 5}),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_to_any_byte_is_noticed(kind, tmp_path):
    write, read = KINDS[kind]
    write(path := tmp_path / "file")
    read(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    # Without its key the checksum goes unseen, and everything else is whole.
    key = range(whole.index(b"checksum"), whole.index(b"checksum") + len("checksum"))
    for place in set(range(len(whole))) - set(key):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(rng.integers(8))
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"not a handrot {kind}"):
            read(path)


@pytest.mark.parametrize("kind", KINDS)
def test_other_files_are_named_for_what_they_are(kind, tmp_path):
    read, path = KINDS[kind][1], tmp_path / "file"
    for other in KINDS.keys() - {kind}:
        KINDS[other][0](path)
        with pytest.raises(ValueError, match=f"is a handrot {other}, and not a handrot {kind}"):
            read(path)
    for text in ("", "version https://git-lfs.github.com/spec/v1"):
        path.write_text(text)
        with pytest.raises(ValueError, match="not a safetensors file"):
            read(path)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "fifo")
        with pytest.raises(OSError, match="pipe"):
            read(tmp_path / "fifo")


@pytest.mark.parametrize("header", ["{", "[]", '{"version": "1"}', '{"version": 1}'])
def test_a_damaged_header_with_no_checksum(header, tmp_path):
    save_file({"weights/a": WEIGHTS}, tmp_path / "m", {ModelFile.FORMAT: header})
    with pytest.raises(ValueError, match="damaged"):
        ModelFile.read(tmp_path / "m")


def without_last(named):
    return dict(sorted(named.items())[:-1])


def with_first(named, change):
    return named | {min(named): change(named[min(named)])}


FAULTS = {
    "is missing": lambda f: replace(f, weights=without_last(f.weights)),
    "has shape": lambda f: replace(f, weights=with_first(f.weights, lambda x: x[None])),
    "unknown tensor": lambda f: replace(f, weights=f.weights | {"other": WEIGHTS}),
    "NaN": lambda f: replace(f, weights=with_first(f.weights, lambda x: x * torch.nan)),
    "architecture is unknown": lambda f: replace(f, architecture={"depth": 3}),
    "graph cannot be loaded": lambda f: replace(f, graphs=with_first(f.graphs, lambda x: x[:999])),
    "graph is missing": lambda f: replace(f, graphs=without_last(f.graphs) | {"other": b"0"}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_detector_names_the_file_and_its_fault(fault, tmp_path):
    FAULTS[fault](ModelFile.read(SHIPPED_MODEL)).write(tmp_path / "hands")
    with pytest.raises(ValueError, match=f"hands is not a handrot hand model.*{fault}"):
        Detector(tmp_path / "hands")
    FAULTS[fault](LandmarkFile.read(SHIPPED_LANDMARKS)).write(tmp_path / "points")
    with pytest.raises(ValueError, match=f"points is not a handrot landmark model.*{fault}"):
        Detector(landmarks=tmp_path / "points")


def test_faults_in_the_other_parts_of_a_hand_model():
    file = ModelFile.read(SHIPPED_MODEL)
    for message, changes in {
        "wrong inputs or outputs": {"graphs": file.graphs | {"pyramid": file.graphs["rotation"]}},
        "conv-svm.weights is missing": {"extras": without_last(file.extras)},
        "is missing": {"graphs": {}, "weights": without_last(file.weights)},
    }.items():
        with pytest.raises(ValueError, match=message):
            Detector(replace(file, **changes), landmarks=False)


def test_damage_to_the_shipped_model_is_noticed(tmp_path):
    data = bytearray(SHIPPED_MODEL.read_bytes())
    data[-100_000:-96_000] = bytes(4000)
    (path := tmp_path / "small.safetensors").write_bytes(data)
    with pytest.raises(ValueError, match="checksum does not match"):
        ModelFile.read(path)


@pytest.mark.parametrize("command", [["export", str(SHIPPED_MODEL)], ["train"]])
def test_safetensors_is_never_written_under_an_onnx_name(command, tmp_path, capsys):
    assert main([*command, str(tmp_path), "-o", str(tmp_path / "m.ONNX")]) == 1
    assert "handrot onnx" in capsys.readouterr().err and not any(tmp_path.iterdir())
