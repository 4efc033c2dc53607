"""The ranges of the 8-bit engine, which the export rounds to and training imitates."""

ACTIVATION_LEVELS = 255
# Without VNNI, x86 adds two u8 x s8 products in 16 bits. Weights within 64 cannot overflow that,
# so every CPU computes the same sums. Depthwise kernels widen first.
_DENSE_WEIGHT_LIMIT = 64
_DEPTHWISE_WEIGHT_LIMIT = 127


def weight_limit(groups: int) -> int:
    """The largest magnitude of an integer weight, in a layer with so many groups."""
    return _DENSE_WEIGHT_LIMIT if groups == 1 else _DEPTHWISE_WEIGHT_LIMIT
