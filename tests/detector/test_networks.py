import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

from hand_checks import assert_found, assert_same
from handrot import Detector, ops
from handrot.cli import main
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.images import as_tensor, write_image
from handrot.networks import (
    SHIPPED_LANDMARKS,
    SHIPPED_MODEL,
    HandModel,
    LandmarkFile,
    LandmarkNet,
    ModelFile,
)
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.engine import TorchEngine
from handrot.networks.export import export_landmarks
from handrot.networks.export.layers import trace_layers
from handrot.networks.export.quantisation import Encoding, round_weights
from handrot.networks.landmarks import LandmarkOutputs, patch_boxes, read_heat_maps
from handrot.networks.layers import fold_red_blue
from handrot.networks.native_engine import NativeEngine
from handrot.networks.onnx_engine import OnnxEngine
from handrot.networks.proposer import flatten_levels
from handrot.networks.trunks import build_trunk, timm_trunk
from handrot.ops import kernels
from handrot.pipeline.propose import score_levels, window_weights


@pytest.fixture(scope="module")
def shipped():
    return ModelFile.read(SHIPPED_MODEL)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def test_the_small_trunk_equals_timms():
    pytest.importorskip("timm")
    ours = torch.nn.Sequential(*build_trunk("small").stages).double()
    theirs = torch.nn.Sequential(*timm_trunk("small", False).stages).double()
    ours.load_state_dict(theirs.state_dict())
    images = torch.rand(2, 3, 64, 96, dtype=torch.float64)
    torch.testing.assert_close(ours(images), theirs(images))


def test_a_new_model_has_the_shipped_architecture(shipped):
    new = HandModel().to_file()
    assert new.architecture == shipped.architecture
    assert {name: value.shape for name, value in new.weights.items()} == {
        name: value.shape for name, value in shipped.weights.items()
    }


def test_native_window_scores_equal_the_modules(shipped, scene):
    model, pixels = HandModel.load(shipped), as_tensor(scene[:256, :320])[None]
    levels = score_levels(TorchEngine(model), window_weights(shipped), pixels)
    expected = model.proposer(pixels / 255)
    torch.testing.assert_close(flatten_levels(levels), expected, atol=1e-4, rtol=1e-4)


def test_the_export_follows_the_float_networks(shipped, scene):
    exact, quantised = TorchEngine(HandModel.load(shipped)), cpu_engine(shipped, 1)
    pixels = as_tensor(scene)[None]
    patches = pixels[..., 60:372:3, :312:3]
    features = exact.estimate_rotation(patches)[0]
    for expected, actual in [
        *zip(exact.pyramid(pixels), quantised.pyramid(pixels), strict=True),
        *zip(exact.estimate_rotation(patches), quantised.estimate_rotation(patches), strict=True),
        (exact.detect(features), quantised.detect(features)),
    ]:
        assert (actual - expected).norm() < 0.2 * expected.norm()


@pytest.mark.skipif(kernels.Network is None, reason="the native engine needs AVX2")
@pytest.mark.parametrize("threads", [1, 3])
def test_both_engines_give_the_same_bytes(shipped, scene, threads):
    noise = torch.randint(2, (1, 3, 224, 288), generator=torch.Generator().manual_seed(0)) * 255
    pixels = torch.cat([as_tensor(scene[100:324, :288])[None], noise.byte()])
    patches, points = (
        pixels[..., :104, 50:154].repeat(2, 1, 1, 1),
        LandmarkFile.read(SHIPPED_LANDMARKS),
    )

    def outputs(engine):
        hands = engine(shipped, threads)
        features, direction = hands.estimate_rotation(patches)
        heat, whole = engine(points, threads).landmarks(pixels[..., :128, :128])
        return [*hands.pyramid(pixels), features, heat], [direction, hands.detect(features), whole]

    (maps, heads), (expected_maps, expected_heads) = map(outputs, (NativeEngine, OnnxEngine))
    torch.testing.assert_close(maps, expected_maps, rtol=0, atol=0)
    torch.testing.assert_close(heads, expected_heads, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def landmark_patches(scene):
    boxes = torch.cat(
        [torch.tensor(DEMO_HANDS) + torch.tensor([0, 0, 0, 0, turn]) for turn in (-20, 0, 20)]
    )
    return ops.upright_patches(as_tensor(scene), patch_boxes(boxes.float()), 128)


@pytest.fixture(scope="module")
def fresh_export(landmark_patches):
    return export_landmarks(LandmarkNet.load(), landmark_patches)


@torch.no_grad()
def test_8_bits_hardly_move_the_landmarks(landmark_patches, fresh_export):
    """The trunk has faint channels with large gains, which one scale for a tensor would drown."""

    def points(outputs):
        return LandmarkOutputs.of(read_heat_maps(*outputs)).points

    exact = points(LandmarkNet.load()(landmark_patches / 255))
    for file in (LandmarkFile.read(SHIPPED_LANDMARKS), fresh_export):
        rounded = points(cpu_engine(file, 1).landmarks(landmark_patches))
        assert (rounded - exact).norm(dim=2).mean() < 0.003


@torch.no_grad()
@pytest.mark.parametrize("seed", range(8))
def test_weights_are_rounded_where_the_inputs_hardly_vary(seed):
    """As in a network that has had few steps. The moments carry float32's errors."""
    torch.manual_seed(seed)
    (layer,) = trace_layers(torch.nn.Sequential(torch.nn.Conv2d(288, 16, 1)), "forward").layers
    rows = torch.nn.functional.pad(200 + torch.randn(1, 1000, 288), [0, 1], value=1.0).double()
    moments = rows.mT @ rows * (1 + 3e-7 * torch.randn(289, 289))
    weights, biases, units = round_weights(layer, Encoding(1.0, 0, torch.ones(288)), moments)
    pixel = torch.full((288,), 200.0)
    exact = layer.weight.flatten(1) @ pixel + layer.bias
    assert ((weights.flatten(1).float() @ pixel + biases) * units - exact).abs().max() < 0.01


def test_the_export_leaves_out_idle_channels(landmark_patches, fresh_export):
    network, patches, file = LandmarkNet.load(), landmark_patches, fresh_export
    assert len(file.graphs["landmarks"]) < 0.8 * sum(p.numel() for p in network.parameters())
    for actual, expected in zip(
        cpu_engine(file, 1).landmarks(patches), network(patches / 255), strict=True
    ):
        assert (actual - expected).norm() < 0.1 * expected.norm()


def test_the_engine_folds_red_and_blue_as_the_modules_do(shipped, scene):
    plain = replace(shipped, architecture=shipped.architecture | {"fold_red_blue": False})
    pixels = as_tensor(scene[128:256, 96:224])[None]
    expected = cpu_engine(plain, 1).pyramid(fold_red_blue(pixels))
    torch.testing.assert_close(cpu_engine(shipped, 1).pyramid(pixels.flip(1)), expected)


def test_no_sum_can_saturate_without_vnni(shipped):
    checked = 0
    for data in shipped.graphs.values():
        graph = onnx.load_from_string(data).graph
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            is_depthwise = any(a.name == "group" and a.i > 1 for a in node.attribute)
            if node.op_type == "QLinearConv" and not is_depthwise:
                weights = onnx.numpy_helper.to_array(constants[node.input[3]]).astype(int)
                assert 2 * 255 * np.abs(weights).max() <= 32767
                checked += 1
    assert checked > 50


def test_export_command(shipped, scene, tmp_path):
    for seed in range(6):
        write_image(tmp_path / f"{seed}.png", np.rot90(draw_scene(seed=seed), seed))
    output = tmp_path / "model.safetensors"
    assert main(["export", str(SHIPPED_MODEL), str(tmp_path), "--output", str(output)]) == 0
    assert_found(Detector(output, preset="fast").detect(scene), DEMO_HANDS, degrees=10)
    assert ModelFile.read(output).extras.keys() == shipped.extras.keys()


def test_a_model_without_an_export_runs_in_torch(shipped, scene):
    hands = Detector(HandModel.load(shipped).to_file(), preset="fast").detect(scene)
    assert_found(hands, DEMO_HANDS, degrees=10)


def test_a_saved_model_opens_whole(shipped, detector, scene, tmp_path):
    shipped.write(path := tmp_path / "copy")
    torch.testing.assert_close(load_file(path), load_file(SHIPPED_MODEL), rtol=0, atol=0)
    assert ModelFile.read(path).architecture == shipped.architecture
    assert_same(Detector(path).detect(scene), detector.detect(scene))


def test_files_that_are_no_model(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_bytes(SHIPPED_MODEL.read_bytes()[:100_000])
    with pytest.raises(ValueError, match="damaged"):
        Detector(path)
    save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(ValueError, match="not a handrot hand model"):
        Detector(path)
    save_file({"weight": torch.zeros(1)}, path, {ModelFile.FORMAT: json.dumps({"version": 99})})
    with pytest.raises(ValueError, match="upgrade handrot"):
        Detector(path)
