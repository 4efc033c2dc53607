"""Each op beside its fastest peer, and beside what the hardware allows."""

import ctypes
import hashlib
import importlib.util
import statistics
import subprocess
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F

from handrot import ops
from handrot._opencv import cv2
from handrot.benchmark.inputs import random_boxes, random_directions
from handrot.benchmark.timing import format_seconds, time_together
from ops import vlfeat


def build_peer(config, name, *options):
    """The library built from peers/NAME.cpp for this CPU, or None if it does not compile."""
    source = Path(__file__).parent / "peers" / f"{name}.cpp"
    command = ["c++", "-std=c++17", "-O3", "-march=native", "-shared", "-fPIC", source, *options]
    digest = hashlib.sha256(source.read_bytes() + repr(options).encode()).hexdigest()[:12]
    library = config.cache.mkdir("peers") / f"{name}-{digest}.so"
    try:
        if not library.exists():
            subprocess.run([*command, "-o", library], check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    return ctypes.CDLL(library)


@pytest.fixture(scope="module")
def dlib(pytestconfig):
    return build_peer(pytestconfig, "dlib_hog", "-DNDEBUG", "-ldlib")


@pytest.fixture(scope="module")
def fma_peak(pytestconfig):
    width = {"base": 16, "avx2": 32, "avx512": 64}[ops.instruction_set()]
    return build_peer(pytestconfig, "fma_peak", f"-DVECTOR_BYTES={width}", "-ffp-contract=fast")


@pytest.fixture(params=[1, 2], ids=["one_thread", "two_threads"])
def sweep(request, threads, report):
    """`sweep("peer", cases, target)` races each `(label, ours, peer)` and sums up their ratios.

    It sets the thread count itself. Targets are for one thread.
    """
    torch.set_num_threads(request.param)
    cv2.setNumThreads(request.param)
    budget = request.config.getoption("--seconds", 0.5) / 4

    def run(name, cases, target=None):
        ratios, times, lines = {}, [], []
        for label, ours, peer in cases:
            seconds = time_together({"ours": ours, "peer": peer}, budget)
            ratios[label] = seconds["peer"] / seconds["ours"]
            times.append(seconds["ours"])
            lines.append(
                f"    {label}: {format_seconds(seconds['ours'])},"
                f" {ratios[label]:.1f}x ({format_seconds(seconds['peer'])})"
            )
        worst = min(ratios, key=ratios.get)
        summary = (
            f"{format_seconds(min(times))} to {format_seconds(max(times))},"
            f" median {statistics.median(ratios.values()):.1f}x {name},"
            f" worst {ratios[worst]:.1f}x ({worst})"
        )
        if target and request.param == 1:
            missed = sum(ratio < target for ratio in ratios.values())
            summary += (
                f" [target {target}x{f' MISSED in {missed} of {len(ratios)}' * bool(missed)}]"
            )
        report(
            "\n".join([summary, *lines] if request.config.getoption("verbose") > 0 else [summary])
        )

    return run


def memory_limit(*tensors):
    """A copy, between buffers that already exist, that moves as many bytes as the tensors hold."""
    source = torch.zeros(sum(tensor.nbytes for tensor in tensors) // 8)
    return {"copy speed": partial(torch.zeros_like(source).copy_, source)}


@cache
def photo(width, height):
    """Turned copies: an enlargement is too smooth, and rows that repeat too predictable."""
    tile = skimage.data.astronaut()
    rows = [
        np.hstack([np.rot90(tile, row + column) for column in range(width // 512 + 1)])
        for row in range(height // 512 + 1)
    ]
    return np.ascontiguousarray(np.vstack(rows)[:height, :width])


def picture(width, height, pixels):
    """The photo as (H, W, C) "grey" or "RGB" bytes, or as "float grey" or "float RGB"."""
    image = photo(width, height)
    if pixels.endswith("grey"):
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    return image / np.float32(255) if pixels.startswith("float") else image


@pytest.mark.parametrize(
    ("pixels", "cells", "target"),
    [
        pytest.param("grey", [8], 9, id="grey"),
        pytest.param("RGB", [8], 9, id="RGB"),
        pytest.param("float grey", [8], 9, id="float grey"),
        pytest.param("grey", [6, 4, 3], 4, id="small cells"),
    ],
)
def test_hog(sweep, dlib, pixels, cells, target):
    if not dlib:
        pytest.skip("needs dlib")

    def cases():
        for (width, height), cell in product([(640, 480), (1280, 720), (1920, 1080)], cells):
            image = picture(width, height, pixels)
            arguments = (ctypes.c_long(height), ctypes.c_long(width), image[0, 0].nbytes, cell)
            dlib.hog(ctypes.c_void_p(image.ctypes.data), *arguments)
            yield (
                f"{width}x{height}, cell {cell}",
                partial(ops.hog, torch.from_numpy(image).permute(2, 0, 1)[None], cell),
                partial(dlib.hog, None, *arguments),
            )

    sweep("dlib", cases(), target)


def test_hog_beside_vlfeat(race):
    image = picture(640, 480, "grey")[None, ..., 0]
    images = torch.from_numpy(image)[None]
    race(
        partial(ops.hog, images, 8),
        {"VLFeat": vlfeat.library() and partial(vlfeat.hog, image / np.float32(255), 8)},
        {"VLFeat": 25},
        memory_limit(images, ops.hog(images, 8)),
    )


@pytest.mark.parametrize(
    ("shape", "templates", "side", "layout", "target"),
    [
        ((31, 80, 107), 1, 6, "planar", 8),
        ((31, 80, 107), 8, 6, "planar", 1.5),
        ((31, 80, 107), 1, 6, "channels-last", None),
        ((31, 80, 107), 8, 6, "channels-last", None),
        ((31, 14, 18), 1, 6, "planar", None),
        ((64, 34, 42), 1, 3, "channels-last", None),
        ((64, 34, 42), 7, 3, "channels-last", None),
    ],
    ids=str,
)
def test_score_windows(race, fma_peak, threads, shape, templates, side, layout, target):
    features, bias = torch.rand(1, *shape), torch.rand(templates)
    weights = torch.randn(templates, shape[0], side, side)
    if layout == "channels-last":
        features = features.contiguous(memory_format=torch.channels_last)
    products = ops.score_windows(features, weights, bias).numel() * weights[0].numel()
    peak = (ctypes.c_long(products // threads), ctypes.c_float(0.5))
    race(
        partial(ops.score_windows, features, weights, bias),
        {"conv2d": partial(F.conv2d, features, weights, bias)},
        target and {"conv2d": target},
        {"peak FMA rate": fma_peak and partial(fma_peak.multiply_add, *peak)},
    )


@pytest.mark.parametrize("spacing", ["spread", "clustered"])
@pytest.mark.parametrize("count", [100, 2000, 20000])
def test_nms(race, count, spacing):
    boxes, scores = random_boxes(count, clustered=spacing == "clustered")
    peer = None
    if importlib.util.find_spec("torchvision"):
        from torchvision.ops import nms

        peer = partial(nms, boxes, scores, 0.5)
        assert torch.equal(ops.nms(boxes, scores, 0.5), peer())
    target = 8 if spacing == "spread" and count > 100 else 2
    race(
        partial(ops.nms, boxes, scores, 0.5),
        {"torchvision": peer},
        {"torchvision": target},
        memory_limit(boxes, scores),
    )


@pytest.mark.parametrize("spacing", ["spread", "clustered"])
@pytest.mark.parametrize("count", [2000, 20000])
def test_nms_rotated(race, count, spacing):
    boxes, scores = random_boxes(count, clustered=spacing == "clustered", rotated=True)
    rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in boxes.tolist()]
    race(
        partial(ops.nms_rotated, boxes, scores, 0.5),
        {"OpenCV": partial(cv2.dnn.NMSBoxesRotated, rectangles, scores.tolist(), 0, 0.5)},
        {"OpenCV": 30} if spacing == "spread" else None,
        memory_limit(boxes, scores),
    )


def derotate_by_grid_sample(features, direction):
    cos, sin = direction.unbind(1)
    zero = torch.zeros_like(cos)
    matrix = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(matrix, features.shape, align_corners=False)
    return F.grid_sample(features, grid, align_corners=False)


FEATURE_MAPS = [
    (32, 16, 13, 13),
    (32, 64, 13, 13),
    (128, 256, 13, 13),
    (48, 80, 14, 14),
    (16, 17, 20, 20),
    (12, 192, 28, 28),
    (8, 35, 32, 32),
    (6, 48, 56, 56),
    (4, 16, 64, 64),
    (2, 128, 64, 64),
]
IMAGES = [(4, 1, 128, 128), (1, 3, 128, 128), (2, 2, 200, 300), (4, 3, 224, 224), (1, 4, 512, 512)]
IMAGES += [(1, 1, 1024, 1024)]
SMALL_JOBS = [(1, 16, 13, 13), (2, 64, 13, 13), (32, 64, 7, 7), (8, 8, 32, 32)]


@pytest.mark.parametrize("passes", ["forward", "with backward"])
@pytest.mark.parametrize(
    ("shapes", "dtypes", "target"),
    [
        pytest.param(FEATURE_MAPS, [torch.float32], 10, id="maps"),
        pytest.param(IMAGES, [torch.float32], 6, id="images"),
        pytest.param(SMALL_JOBS, [torch.float32], None, id="small jobs"),
        pytest.param(
            [(32, 64, 13, 13), (1, 3, 128, 128)],
            [torch.float64, torch.bfloat16],
            None,
            id="other dtypes",
        ),
    ],
)
def test_derotate(sweep, shapes, dtypes, target, passes):
    def run(derotate, inputs, grad):
        upright = derotate(*inputs)
        return upright if passes == "forward" else torch.autograd.grad(upright, inputs, grad)

    def cases():
        for shape, dtype, layout in product(shapes, dtypes, ["planar", "channels-last"]):
            features = torch.rand(shape).to(dtype)
            if layout == "channels-last":
                if shape[1] == 1:
                    continue
                features = features.contiguous(memory_format=torch.channels_last)
            inputs = [features, random_directions(shape[0]).to(dtype)]
            grad = features.clone()
            for tensor in inputs:
                tensor.requires_grad_(passes != "forward")
            yield (
                f"{'x'.join(map(str, shape))} {str(dtype).removeprefix('torch.')}, {layout}",
                partial(run, ops.derotate, inputs, grad),
                partial(run, derotate_by_grid_sample, inputs, grad),
            )

    sweep("grid_sample", cases(), target)


def patch_by_opencv(image, box, size):
    """Samples the box at full resolution and then averages, unless the patch enlarges it."""
    x, y, side, _, degrees = box
    turned = max(side, size)
    matrix = cv2.getRotationMatrix2D((x, y), degrees, turned / side)
    matrix[:, 2] += (turned / 2 - x, turned / 2 - y)
    warp = partial(cv2.warpAffine, image, matrix, (turned, turned))
    if side <= size:
        return warp
    return lambda: cv2.resize(warp(), (size, size), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    ("pixels", "sides", "place"),
    [
        pytest.param("RGB", [40, 100], "inside", id="enlarging"),
        pytest.param("RGB", [130, 160, 208, 256, 300, 400, 800, 2000], "inside", id="shrinking"),
        pytest.param("RGB", [100, 160, 400], "across the edge", id="across the edge"),
        pytest.param("grey", [100, 160, 400], "inside", id="grey"),
        pytest.param("float RGB", [100, 160, 400], "inside", id="float RGB"),
    ],
)
def test_upright_patches(sweep, pixels, sides, place):
    image = picture(4000, 3000, pixels)
    tensor = torch.from_numpy(image).permute(2, 0, 1)

    def cases():
        for side, size in product(sides, [104, 128]):
            box = (2000 if place == "inside" else side / 3, 1500, side, side, 30)
            yield (
                f"{side} to {size}",
                partial(ops.upright_patches, tensor, torch.tensor([box]).float(), size),
                patch_by_opencv(image, box, size),
            )

    sweep("OpenCV", cases(), 3)


def scaled_job(name, scale):
    if name == "hog":
        image = torch.from_numpy(photo(1920, 1080 * scale)[..., 1].copy())
        return partial(ops.hog, image[None, None], 8)
    if name == "score_windows":
        return partial(
            ops.score_windows, torch.rand(1, 31, 80 * scale, 107), torch.rand(1, 31, 6, 6)
        )
    if name == "derotate":
        count = 256 * scale
        return partial(ops.derotate, torch.rand(count, 256, 13, 13), random_directions(count))
    boxes = random_boxes(20000 * scale, rotated=name != "nms", extent=1000 * scale**0.5)
    return partial(getattr(ops, name), *boxes, 0.5)


@pytest.mark.parametrize("name", ["hog", "score_windows", "nms", "nms_rotated", "derotate"])
def test_ten_times_the_job(race, name):
    race(scaled_job(name, 1), {"itself on ten times the job": scaled_job(name, 10)})
