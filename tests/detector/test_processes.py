"""Each case runs in an interpreter of its own, so that a hang is a failure with a time limit."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest

from hand_checks import assert_same

WORKERS = """
import multiprocessing, os, sys
import torch
import handrot
from handrot.demo import draw_scene

def count(detector, scene):
    return len((detector or handrot.Detector("accurate", threads=2)).detect(scene))

class Counts(torch.utils.data.Dataset):
    def __init__(self, detector, scene):
        self.detector, self.scene = detector, scene
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return len(next(self.detector.detect_many([self.scene])))

if __name__ == "__main__":
    torch.set_num_threads(2)
    torch.rand(1 << 20).exp()
    detector, scene = handrot.Detector(), draw_scene()
    assert count(detector, scene) == 3
    methods = sorted(multiprocessing.get_all_start_methods())  # fork first, if there is one
    for method in methods:
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.starmap(count, [(detector, scene), (None, scene)]) == [3, 3]
    counts = Counts(detector, scene)
    loader = torch.utils.data.DataLoader(counts, num_workers=2, multiprocessing_context=methods[0])
    assert list(map(int, loader)) == [3, 3]
    if "fork" in methods:
        if os.fork() == 0:
            found = count(detector, scene)
            del detector, counts, loader
            sys.exit(found)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3
"""


@pytest.fixture(params=["", "base"], ids=["best engine", "ONNX Runtime"])
def engine(request, monkeypatch):
    monkeypatch.setenv("HANDROT_ISA", request.param)


def test_pickling(fast_detector, scene):
    copy = pickle.loads(pickle.dumps(fast_detector))
    assert repr(copy) == repr(fast_detector)
    assert_same(copy.detect(scene), fast_detector.detect(scene))


def test_child_processes_after_threaded_work(engine, tmp_path):
    (script := tmp_path / "workers.py").write_text(WORKERS)
    subprocess.run([sys.executable, script], check=True, timeout=300)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_detecting_opens_no_network_socket_and_no_heavy_library(engine, tmp_path):
    code = (
        "import sys, time, handrot, handrot.demo;"
        "assert len(handrot.Detector().detect(handrot.demo.draw_scene())) == 3;"
        "assert not {'scipy', 'matplotlib', 'timm', 'onnx', 'torch._dynamo'} & set(sys.modules);"
        "time.sleep(1)"
    )
    environment = {k: v for k, v in os.environ.items() if k not in ("ORT_DISABLE_TELEMETRY", "CI")}
    trace = tmp_path / "calls"
    command = ["strace", "-f", "--seccomp-bpf", "-e", "trace=%network", "-o", trace]
    subprocess.run([*command, sys.executable, "-c", code], check=True, env=environment, timeout=300)
    assert "+++ exited with 0" in trace.read_text()
    assert "AF_INET" not in trace.read_text()
