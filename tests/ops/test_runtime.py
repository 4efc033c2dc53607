"""Threads, processes, instruction sets and the reuse of output memory."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from handrot import ops
from handrot.ops import _memory
from handrot.threads import torch_threads
from ops.inputs import directions, rotated_boxes

INSTRUCTION_SETS = ["base", "avx2", "avx512"]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def jobs_worth_splitting():
    image, maps = torch.rand(3, 3, 250, 300), torch.rand(3, 31, 47, 60, requires_grad=True)
    weights, direction, boxes = torch.rand(5, 31, 6, 6), directions(3), rotated_boxes(300, 200)
    interleaved = maps.contiguous(memory_format=torch.channels_last)
    return [
        lambda: ops.hog(image, 4),
        lambda: ops.score_windows(maps[:1], weights),
        lambda: ops.score_windows(interleaved, weights),
        lambda: ops.score_windows(maps.mT, weights),
        lambda: torch.autograd.grad(ops.derotate(maps, direction), maps, maps)[0],
        lambda: ops.derotate(interleaved, direction),
        lambda: ops.derotate(image, direction),
        lambda: ops.upright_patches(image[0], boxes[:7], 150),
        lambda: ops.upright_patches((255 * image[0]).byte(), boxes[:7], 150),
        lambda: ops.box_iou_rotated(boxes, boxes),
    ]


def test_results_do_not_depend_on_the_thread_count(set_threads):
    jobs = jobs_worth_splitting()
    set_threads(1)
    expected = [job() for job in jobs]
    for count in (2, 5):
        set_threads(count)
        assert_close([job() for job in jobs], expected, atol=0, rtol=0)


def test_calls_from_several_threads():
    jobs = jobs_worth_splitting()
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda job: job(), jobs * 3))
    assert_close(results, [job() for job in jobs] * 3, atol=0, rtol=0)


def test_a_thread_limits_itself_and_no_other(set_threads):
    set_threads(3)
    with torch_threads(1), ThreadPoolExecutor(1) as pool:
        assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (1, 3)
    assert torch.get_num_threads() == 3


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_lost_workers(set_threads):
    set_threads(2)
    image = torch.rand(1, 1, 600, 600)
    ops.hog(image, 8)
    child = multiprocessing.get_context("fork").Process(target=ops.hog, args=(image, 8))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def run_python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )


@pytest.mark.skipif("HANDROT_ISA" in os.environ, reason="this run is for one instruction set")
@pytest.mark.parametrize("name", INSTRUCTION_SETS[: INSTRUCTION_SETS.index(ops.instruction_set())])
def test_narrower_instruction_sets(name):
    kernels = ("hog", "score_windows", "nms", "box_iou_rotated", "derotate", "upright_patches")
    kernels += ("fold_red_blue",)
    files = [Path(__file__).with_name(f"test_{kernel}.py") for kernel in kernels]
    files.append(f"{__file__}::test_the_variable_caps_the_instruction_set")
    run = run_python("-m", "pytest", "-qx", "-k", "not host and not gpu", *files, HANDROT_ISA=name)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_variable_caps_the_instruction_set():
    cap = os.environ.get("HANDROT_ISA") or "avx512"
    assert ops.instruction_set() in INSTRUCTION_SETS[: INSTRUCTION_SETS.index(cap) + 1]


def test_first_use_does_not_import_the_compiler():
    script = """
import sys, torch
from handrot import ops
maps, boxes = torch.rand(1, 3, 9, 9, requires_grad=True), torch.rand(2, 5)
ops.score_windows(ops.derotate(maps, boxes[:1, :2]), maps).sum().backward()
ops.hog(maps, 3), ops.upright_patches(maps[0], boxes, 3), ops.nms(boxes[:, :4], boxes[:, 4], 0.5)
assert "torch._dynamo" not in sys.modules
"""
    run = run_python("-c", script)
    assert run.returncode == 0, run.stderr


def test_large_outputs_are_recycled_only_when_nothing_holds_them():
    features, identity = torch.rand(8, 64, 48, 48), torch.tensor([1.0, 0]).expand(8, 2)
    first = ops.derotate(features, identity)
    address, view = first.data_ptr(), first[3].numpy()
    del first
    second = ops.derotate(-features, identity)
    assert second.data_ptr() != address and (view == features[3].numpy()).all()
    del view
    third = ops.derotate(features.requires_grad_(), identity)
    assert third.data_ptr() == address
    third.relu_().sum().backward()
    assert torch.equal(third, features) and torch.equal(second, -features)


def test_idle_memory_is_bounded():
    outputs = [
        _memory.recycled(torch.empty(size << 20, dtype=torch.uint8)) for size in (90, 100, 110, 300)
    ]
    outputs.clear()
    assert 0 < sum(block.size for block in _memory._idle) <= _memory.MOST_IDLE_BYTES
