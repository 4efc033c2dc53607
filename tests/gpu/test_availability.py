"""Asking for CUDA where it cannot work says what is missing."""

import sys
from types import SimpleNamespace

import pytest
import torch

import handrot
from handrot.cli import main
from handrot.ops._cuda import load_kernels


@pytest.fixture
def machine(monkeypatch):
    def pretend(built=True, driver=13000, torch_cuda="13.0", gpus=1):
        kernels = SimpleNamespace(driver_version=lambda: driver, toolkit_version=13000)
        monkeypatch.setitem(sys.modules, "handrot._cuda", kernels if built else None)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        load_kernels.cache_clear()

    yield pretend
    load_kernels.cache_clear()


@pytest.mark.parametrize(
    ("lack", "message"),
    [
        ({"built": False}, "built without its CUDA kernels"),
        ({"driver": 0, "gpus": 0}, "no NVIDIA driver is installed$"),
        ({"driver": 12080}, "driver supports CUDA 12, but .* CUDA 13"),
        ({"torch_cuda": None}, "torch .* was built without CUDA"),
        ({"driver": 0, "torch_cuda": None}, "no NVIDIA driver .* torch .* without CUDA"),
        ({"gpus": 0}, "no GPU"),
        ({}, "cuda:1: torch sees 1 GPU"),
    ],
)
def test_the_error_names_what_is_missing(machine, lack, message):
    machine(**lack)
    with pytest.raises(RuntimeError, match=message):
        handrot.Detector(device="cuda:1")


def test_the_command_line_says_it_in_one_line(machine, tmp_path, capsys):
    machine(driver=0)
    handrot.images.write_image(tmp_path / "a.png", torch.zeros(8, 8, 3).byte().numpy())
    assert main(["detect", str(tmp_path), "--device", "cuda"]) != 0
    assert capsys.readouterr().err.strip().endswith("no NVIDIA driver is installed")


def test_the_built_module_loads_with_or_without_a_driver():
    kernels = pytest.importorskip("handrot._cuda", reason="built without the CUDA kernels")
    assert kernels.toolkit_version >= 12000
    assert kernels.driver_version() > 0 or not torch.cuda.is_available()
