"""ImageNet networks, cut into three stages that end at strides 8, 16 and 32."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from handrot.networks.layers import conv_layers, named

TIMM_NAMES = {
    "small": "mobilenetv4_conv_small.e2400_r224_in1k",
    "large": "convnext_tiny.fb_in22k",
}


class Trunk(NamedTuple):
    stages: tuple[nn.Sequential, nn.Sequential, nn.Sequential]
    channels: tuple[int, int, int]


def build_trunk(kind: str, pretrained: bool = False) -> Trunk:
    """`pretrained` downloads ImageNet weights. It, and the large trunk, need timm."""
    if kind not in TIMM_NAMES:
        raise ValueError(f"the trunk is 'small' or 'large', got {kind!r}")
    if kind == "large":
        return timm_trunk(kind, pretrained)
    trunk = _mobilenet_v4()
    if pretrained:
        for ours, theirs in zip(trunk.stages, timm_trunk(kind, True).stages, strict=True):
            ours.load_state_dict(theirs.state_dict())
    return trunk


def timm_trunk(kind: str, pretrained: bool) -> Trunk:
    import timm

    net = timm.create_model(TIMM_NAMES[kind], pretrained=pretrained)
    part = net.get_submodule
    if kind == "small":
        first = nn.Sequential(*map(part, ("conv_stem", "bn1", "blocks.0", "blocks.1")))
        later = [nn.Sequential(*part(name).children()) for name in ("blocks.2", "blocks.3")]
        return Trunk((first, later[0], later[1]), (64, 96, 128))
    first = nn.Sequential(*map(part, ("stem", "stages.0", "stages.1")))
    second = nn.Sequential(OrderedDict(part("stages.2").named_children()))
    return Trunk((first, second, nn.Sequential(part("stages.3.downsample"))), (192, 384, 768))


class InvertedBottleneck(nn.Sequential):
    """MobileNetV4's block. A kernel size of 0 leaves that depthwise convolution out."""

    def __init__(
        self, inputs: int, outputs: int, first_kernel: int, mid_kernel: int, width: int, stride: int
    ) -> None:
        super().__init__()
        linear, rectified = "conv bn", "conv bn act"
        if first_kernel:
            self.dw_start = named(linear, conv_layers(inputs, inputs, first_kernel, 1, inputs))
        self.pw_exp = named(rectified, conv_layers(inputs, width))
        if mid_kernel:
            self.dw_mid = named(rectified, conv_layers(width, width, mid_kernel, stride, width))
        self.pw_proj = named(linear, conv_layers(width, outputs))
        self.residual = inputs == outputs and stride == 1

    def forward(self, features: Tensor) -> Tensor:
        change = super().forward(features)
        return features + change if self.residual else change


def _bottlenecks(
    inputs: int, outputs: int, blocks: Sequence[tuple[int, int, int]]
) -> nn.Sequential:
    """A stage whose first block halves the map. A block is (first kernel, mid kernel, width)."""
    return nn.Sequential(
        InvertedBottleneck(inputs, outputs, *blocks[0], stride=2),
        *(InvertedBottleneck(outputs, outputs, *block, stride=1) for block in blocks[1:]),
    )


def _halving_pair(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        named("conv bn1 act", conv_layers(inputs, width, 3, 2)),
        named("conv bn1 act", conv_layers(width, outputs)),
    )


def _mobilenet_v4() -> Trunk:
    """MobileNetV4-Conv-S (Qin et al. 2024), under timm's parameter names."""
    stem = zip(("0", "1", "act"), conv_layers(3, 32, 3, 2), strict=True)
    pairs = [("2", _halving_pair(32, 32, 32)), ("3", _halving_pair(32, 96, 64))]
    first = nn.Sequential(OrderedDict([*stem, *pairs]))
    second = _bottlenecks(64, 96, [(5, 5, 192), *[(0, 3, 192)] * 4, (3, 0, 384)])
    third = _bottlenecks(
        96, 128, [(3, 3, 576), (5, 5, 512), (0, 5, 512), (0, 5, 384), (0, 3, 512), (0, 3, 512)]
    )
    return Trunk((first, second, third), (64, 96, 128))
