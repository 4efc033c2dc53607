"""Builds cuda/ with the host's compiler, and sends the ops' CPU tensors through it."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from handrot.ops import _cuda, _dispatch

ROOT = Path(__file__).parents[2]
SHIM = Path(__file__).with_name("host")
COMPILER = os.environ.get("CXX", "c++")
FLAGS = ["-std=c++17", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno"]
FLAGS += os.environ.get("HANDROT_HOST_CUDA_FLAGS", "").split()


def build(library):
    includes = [SHIM / "include", ROOT / "cpp", sysconfig.get_path("include")]
    includes.append(pytest.importorskip("pybind11").get_include())
    sources = [ROOT / "cuda/bindings.cpp", *ROOT.glob("cuda/*.cu"), SHIM / "scheduler.cpp"]
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:

        def compile_one(source):
            options = ["-O0" if source.stem == "bindings" else "-O1", *(f"-I{i}" for i in includes)]
            target = Path(folder, source.stem + ".o")
            command = [COMPILER, *FLAGS, *options, "-c", "-x", "c++", source, "-o", target]
            subprocess.run(command, check=True)
            return target

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(compile_one, sources))
        linked = Path(folder, library.name)
        subprocess.run([COMPILER, *FLAGS, "-shared", *objects, "-o", linked], check=True)
        linked.replace(library)


@cache
def host_kernels():
    if sys.platform != "linux" or not shutil.which(COMPILER):
        pytest.skip("needs Linux and a C++ compiler")
    digest = hashlib.sha256(repr((COMPILER, FLAGS)).encode())
    for folder in (ROOT / "cuda", ROOT / "cpp/common", SHIM):
        for path in sorted(folder.rglob("*.*")):
            digest.update(path.read_bytes())
    name = "_cuda" + sysconfig.get_config_var("EXT_SUFFIX")
    library = ROOT / "build/cuda-on-host" / digest.hexdigest()[:16] / name
    if not library.exists():
        build(library)
    spec = importlib.util.spec_from_file_location("on_host._cuda", library)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def cuda_kernels_on_host():
    kernels = host_kernels()

    def enqueue(kernel, first, *arguments):
        if kernel == "grey_level":  # the SVM proposers run on the CPU beside a GPU too
            return _dispatch._cpu.grey_level(first, *arguments, 1)
        allocate = _cuda.scratch_beside(first)
        getattr(kernels, kernel)(0, 0, lambda size: allocate(size).fill_(255), first, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_dispatch, "_uses_cpu", lambda tensor: False)
        patch.setattr(_cuda, "_enqueue", enqueue)
        yield
