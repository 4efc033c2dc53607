"""`race` times handrot beside its peers in one run; the ratios are printed at the end."""

import pytest
import torch

from handrot import ops
from handrot.benchmark.timing import format_seconds, time_together

REPORT = pytest.StashKey[list]()
MISSING = pytest.StashKey[set]()


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, default=1, help="threads for torch, OpenCV and handrot")
    parser.addoption("--seconds", type=float, default=0.5, help="time to spend on each race")


def pytest_configure(config):
    config.stash[REPORT], config.stash[MISSING] = [], set()


@pytest.fixture(autouse=True)
def threads(request):
    """The thread count of this run, already applied to torch and OpenCV."""
    from handrot._opencv import cv2

    count = request.config.getoption("--threads", 1)
    torch.set_num_threads(count)
    cv2.setNumThreads(count)
    return count


@pytest.fixture
def report(request):
    """Adds a line of text to the summary."""
    return lambda line: request.config.stash[REPORT].append(f"{request.node.name}: {line}")


@pytest.fixture
def race(request, benchmark, report):
    """`race(ours, {"peer": function}, targets={"peer": 2})` returns seconds a call, by name.

    A peer is a function without arguments, its seconds if it was timed elsewhere, or None if it is
    not installed. `limits` are functions that show the least time the hardware needs for the job.
    `per` divides every time, for functions that run through several inputs.
    """

    def run(ours, peers=None, targets=None, limits=None, per=1, least_rounds=3):
        peers, targets, limits = peers or {}, targets or {}, limits or {}
        missing = {name for name, peer in peers.items() if peer is None}
        request.config.stash[MISSING] |= missing
        contenders = {"handrot": ours, **peers, **limits}
        timed = {name: function for name, function in contenders.items() if callable(function)}
        budget = request.config.getoption("--seconds", 0.5)
        seconds = {name: t / per for name, t in time_together(timed, budget, least_rounds).items()}
        seconds |= {name: peer for name, peer in peers.items() if isinstance(peer, float)}
        benchmark.extra_info["seconds"] = seconds
        rounds = max(1, min(200, int(budget / 10 / (seconds["handrot"] * per))))
        benchmark.pedantic(ours, rounds=rounds)

        parts = [format_seconds(seconds["handrot"])]
        for name in (name for name in peers if name not in missing):
            ratio = seconds[name] / seconds["handrot"]
            parts.append(f"{ratio:.1f}x {name} ({format_seconds(seconds[name])})")
            if name in targets:
                parts[-1] += (
                    f" [target {targets[name]}x{'' if ratio >= targets[name] else ' MISSED'}]"
                )
        parts += [
            f"{seconds[name] / seconds['handrot']:.0%} of {name}"
            for name in limits
            if name in seconds
        ]
        report(", ".join(parts))
        return seconds

    return run


def pytest_terminal_summary(terminalreporter, config):
    if not config.stash[REPORT]:
        return
    threads = config.getoption("--threads", 1)
    terminalreporter.section(
        f"handrot beside its peers: {ops.instruction_set()}, {threads} thread(s)"
    )
    for line in config.stash[REPORT]:
        terminalreporter.write_line(line.removeprefix("test_"))
    if config.stash[MISSING]:
        terminalreporter.write_line("Not installed: " + ", ".join(sorted(config.stash[MISSING])))
