"""Checks that an installed handrot, as opposed to a checkout, is whole and works."""

import argparse
import importlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
import torch

import handrot
from handrot import ops
from handrot.demo import DEMO_HANDS, draw_scene


def check_detectors() -> None:
    for model in ("fast", "balanced", "accurate"):
        hands = handrot.Detector(model).detect(draw_scene())
        found = hands.center[hands.center[:, 0].argsort()]
        np.testing.assert_allclose(found, np.array(DEMO_HANDS)[:, :2], atol=25)


def check_ops() -> None:
    features = ops.hog(torch.rand(1, 1, 64, 64), 8).requires_grad_()
    weights = torch.rand(2, 31, 3, 3)
    upright = ops.derotate(features, torch.tensor([[0.0, 1.0]]))
    scores = ops.score_windows(upright, weights)
    expected = torch.conv2d(features.rot90(1, (2, 3)), weights)
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), features) for x in (scores, expected))
    )


def check_command() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = Path(sysconfig.get_path("scripts"), "handrot")
        subprocess.run([command, "demo"], cwd=folder, check=True)
        assert any(Path(folder).glob("*.png"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="the CUDA kernels must be there")
    if parser.parse_args().cuda:
        importlib.import_module("handrot._cuda")
    package = Path(handrot.__file__).parent
    assert package.parent.name == "site-packages", f"{package} is not an installed package"
    assert (package / "py.typed").exists()
    check_ops()
    check_detectors()
    check_command()
    print(
        f"OK: Python {sys.version.split()[0]}, torch {torch.__version__}, {ops.instruction_set()}"
    )


if __name__ == "__main__":
    main()
