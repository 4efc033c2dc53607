"""The classic picture of HOG features: a star of strokes in each cell."""

import torch

from handrot.ops._checks import check_range
from handrot.ops._hog import variant_of


def hog_glyphs(features: torch.Tensor, glyph_size: int = 21) -> torch.Tensor:
    """Draw (..., 31 or 36, h, w) features or weights as (..., h * glyph_size, w * glyph_size).

    Each stroke lies along the edges that its orientation responds to and is as bright as their
    weight. Negative weights are left out: pass `-weights` to see them. Each picture spans 0..1.
    """
    check_range("glyph_size", glyph_size, 1, 1024)
    groups = 3 if variant_of(features) == "uoctti" else 4
    strength = features[..., : 9 * groups, :, :].float().unflatten(-3, (groups, 9)).sum(-4)
    strokes = _strokes(glyph_size).to(features.device)
    cells = torch.einsum("...oyx,oij->...yixj", strength.clamp(min=0), strokes)
    picture = cells.flatten(-4, -3).flatten(-2)
    if not picture.numel():
        return picture
    return picture / picture.amax((-2, -1), keepdim=True).clamp(min=torch.finfo().tiny)


def _strokes(size: int) -> torch.Tensor:
    """(9, size, size): a line through the centre, across each gradient direction."""
    x = torch.arange(size) - (size - 1) / 2
    y = x[:, None]
    angle = torch.deg2rad(20 * torch.arange(9.0))[:, None, None]
    distance = (x * angle.cos() + y * angle.sin()).abs()
    return (1 - distance).clamp(min=0) * (torch.hypot(x, y) <= size / 2)
