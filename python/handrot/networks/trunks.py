"""Pretrained networks, cut into three stages that end at strides 8, 16 and 32."""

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
        self,
        inputs: int,
        outputs: int,
        first_kernel: int,
        mid_kernel: int,
        width: int,
        stride: int,
        activation: type[nn.ReLU | nn.ReLU6] = nn.ReLU,
    ) -> None:
        super().__init__()
        linear, rectified = "conv bn", "conv bn act"
        if first_kernel:
            self.dw_start = named(linear, conv_layers(inputs, inputs, first_kernel, 1, inputs))
        self.pw_exp = named(rectified, conv_layers(inputs, width, activation=activation))
        if mid_kernel:
            layers = conv_layers(width, width, mid_kernel, stride, width, activation)
            self.dw_mid = named(rectified, layers)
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


def mediapipe_trunk() -> Trunk:
    """The convolutions of MediaPipe's full hand landmark network, in their order."""

    def block(inputs: int, outputs: int, kernel: int, width: int, stride: int = 1) -> nn.Module:
        return InvertedBottleneck(inputs, outputs, 0, kernel, width, stride, nn.ReLU6)

    def clipped(
        inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
    ) -> nn.Module:
        return nn.Sequential(*conv_layers(inputs, outputs, kernel, stride, groups, nn.ReLU6))

    first = nn.Sequential(
        # MediaPipe has 24 channels here, on which the CPU engine is four times slower than on 32.
        clipped(3, 32, 3, 2),
        clipped(32, 32, 3, 1, 32),
        nn.Sequential(*conv_layers(32, 16)[:2]),
        block(16, 24, 3, 64, 2),
        block(24, 24, 3, 144),
        block(24, 40, 5, 144, 2),
        block(40, 40, 5, 240),
    )
    second = nn.Sequential(
        block(40, 80, 3, 240, 2),
        *(block(80, 80, 3, 480) for _ in range(2)),
        block(80, 112, 5, 480),
        *(block(112, 112, 5, 672) for _ in range(2)),
    )
    third = nn.Sequential(
        block(112, 192, 5, 672, 2),
        *(block(192, 192, 5, 1152) for _ in range(3)),
        clipped(192, 1152),
        clipped(1152, 1152, 3, 1, 1152),
    )
    return Trunk((first, second, third), (40, 112, 1152))
