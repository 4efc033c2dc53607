"""The ops as torch sees them: checks, compilation and every mode of autograd."""

import warnings

import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from handrot import ops
from ops.inputs import directions, rotated_boxes, upright_boxes


def sample_arguments(name, device):
    maps = torch.rand(2, 3, 9, 8).contiguous(memory_format=torch.channels_last)
    arguments = {
        "hog": (maps, 3),
        "score_windows": (maps, torch.rand(2, 3, 3, 2), torch.rand(2)),
        "nms": (upright_boxes(20, 30), torch.rand(20), 0.3),
        "nms_rotated": (rotated_boxes(20, 30), torch.rand(20), 0.3, 5),
        "nms_padded": (upright_boxes(20, 30)[None], torch.rand(1, 20), 0.3, 5),
        "box_iou_rotated": (rotated_boxes(4, 30), rotated_boxes(3, 30)),
        "derotate": (maps, directions(2)),
        "upright_patches": (maps[0], rotated_boxes(2, 8), 5),
    }[name]
    return tuple(x.to(device) if torch.is_tensor(x) else x for x in arguments)


DIFFERENTIABLE = ("score_windows", "derotate")
UNDIFFERENTIABLE = ("hog", "box_iou_rotated", "upright_patches")
NAMES = (*DIFFERENTIABLE, *UNDIFFERENTIABLE, "nms", "nms_rotated", "nms_padded")
both_interfaces = pytest.mark.parametrize("module", [ops, torch.ops.handrot], ids=["ops", "raw"])


def trainable(name, arguments):
    wanted = name in DIFFERENTIABLE
    return tuple(x.requires_grad_(wanted) if torch.is_tensor(x) else x for x in arguments)


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device, name):
    arguments = trainable(name, sample_arguments(name, device))
    torch.library.opcheck(getattr(torch.ops.handrot, name), arguments)


@pytest.mark.parametrize("name", NAMES)
def test_compiles_to_one_graph(device, name):
    arguments = trainable(name, sample_arguments(name, device))
    op = getattr(ops, name)
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=True)(*arguments)
    eager = op(*arguments)
    assert_close(compiled, eager)
    if name in DIFFERENTIABLE:
        assert_close(*(torch.autograd.grad(x.sum(), arguments) for x in (compiled, eager)))


@both_interfaces
@pytest.mark.parametrize("name", DIFFERENTIABLE + UNDIFFERENTIABLE)
def test_forward_mode_raises(device, module, name):
    first, *rest = sample_arguments(name, device)
    op = getattr(module, name)
    with pytest.raises(RuntimeError):
        torch.func.jvp(lambda x: op(x, *rest), (first,), (first.clone(),))
    with forward_ad.dual_level(), torch.no_grad(), pytest.raises(NotImplementedError):
        op(forward_ad.make_dual(first, first.clone()), *rest)


@both_interfaces
@pytest.mark.parametrize("name", UNDIFFERENTIABLE)
def test_a_missing_gradient_raises(device, module, name):
    first, *rest = sample_arguments(name, device)
    op = getattr(module, name)
    with pytest.raises(RuntimeError):
        torch.func.grad(lambda x: op(x, *rest).sum())(first)
    result = op(first.requires_grad_(), *rest)
    with pytest.raises(NotImplementedError, match=f"{name} has no gradient"):
        result.sum().backward()


@both_interfaces
def test_derotate_refuses_a_second_derivative(device, module):
    arguments = trainable("derotate", sample_arguments("derotate", device))
    grads = torch.autograd.grad(module.derotate(*arguments).sum(), arguments, create_graph=True)
    for grad in grads:
        with pytest.raises(NotImplementedError, match="no second derivative"):
            grad.sum().backward()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_reverse_mode_transforms(device, name):
    first, second, *rest = sample_arguments(name, device)

    def loss(second, first):
        return getattr(ops, name)(first, second, *rest).square().sum()

    leaf = second.clone().requires_grad_()
    (expected,) = torch.autograd.grad(loss(leaf, first), leaf)
    assert_close(torch.func.grad(loss)(second, first), expected)
    each = torch.vmap(torch.func.grad(loss), (None, 0))(second, torch.stack([first, 2 * first]))
    assert_close(each, torch.stack([expected, torch.func.grad(loss)(second, 2 * first)]))
    for module in (ops, torch.ops.handrot):
        mapped = torch.vmap(lambda x, op=getattr(module, name): op(first, x, *rest))(leaf[None])  # noqa: B008
        assert_close(torch.autograd.grad(mapped.square().sum(), leaf)[0], expected)


@pytest.mark.parametrize("name", NAMES)
def test_lazily_negated_input(device, name):
    first, *rest = sample_arguments(name, device)
    op = getattr(ops, name)
    assert_close(op(torch._neg_view(-first), *rest), op(first, *rest))


@pytest.mark.parametrize("name", NAMES)
def test_modes_and_the_profiler_see_the_op(name):
    arguments, seen = sample_arguments(name, "cpu"), []

    def record(self, op, types, given=(), options=None):
        seen.append(str(op))
        return op(*given, **(options or {}))

    for base, hook in [(TorchFunctionMode, "function"), (TorchDispatchMode, "dispatch")]:
        with type("Recorder", (base,), {f"__torch_{hook}__": record})():
            getattr(ops, name)(*arguments)
        assert any(op.startswith(f"handrot.{name}") for op in seen)
        seen.clear()
    with torch.autograd.profiler.profile() as profile:
        getattr(ops, name)(*arguments)
    assert f"handrot::{name}" in {event.name for event in profile.function_events}


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript tracer")
@pytest.mark.parametrize("name", NAMES)
def test_the_torchscript_tracer_sees_the_op(name):
    arguments = sample_arguments(name, "cpu")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(lambda x: getattr(ops, name)(x, *arguments[1:]), arguments[:1])
    assert f"handrot::{name}" in str(traced.graph)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_plain_calls_skip_the_dispatcher(monkeypatch, mode):
    monkeypatch.delattr(torch._C, "_AutoDispatchBelowAutograd")
    with mode():
        assert ops.upright_patches(*sample_arguments("upright_patches", "cpu")).shape[0] == 2
