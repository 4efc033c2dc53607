"""Tone mapping: HDR video (ITU-R BT.2100) as an ordinary screen shows it."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from handrot._opencv import cv2

_PQ, _HLG = HDR_TRANSFERS = (16, 18)
"""Their numbers in ITU-T H.273, and so in FFmpeg."""
_WHITE_NITS = 203  # of a white card, in ITU-R BT.2408
_HLG_PEAK_NITS = 1000
_KNEE = 0.6
_GAMMA = 2.4
_WHITE = 8192
"""White in the 16-bit linear light between the two tables, which leaves room for highlights."""
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_LUMINANCE = np.array([[0.2627, 0.678, 0.0593]])
_ROWS_IN_CACHE = 16


def tone_map(planes: Sequence[np.ndarray], transfer: int, is_wide_gamut: bool) -> np.ndarray:
    """(H, W, 3) uint8 from 10-bit red, green and blue planes."""
    rgb = np.empty((*planes[0].shape, 3), np.uint8)
    for top in range(0, len(rgb), _ROWS_IN_CACHE):
        rows = slice(top, top + _ROWS_IN_CACHE)
        light = _look_up(_light_table(transfer), cv2.merge([plane[rows] for plane in planes]))
        if transfer == _HLG:
            gain = _look_up(_hlg_gain_table(), cv2.transform(light, _LUMINANCE))
            light = cv2.multiply(light, cv2.merge([gain] * 3), scale=1 / _WHITE)
        if is_wide_gamut:
            light = cv2.transform(light, _BT2020_TO_BT709)
        rgb[rows] = _look_up(_screen_table(), light)
    return rgb


def _look_up(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    return table.take(places, mode="clip")


@cache
def _light_table(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, 1024)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = _HLG_PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, bright)
    return np.minimum(nits / _WHITE_NITS * _WHITE, 2**16 - 1).round().astype(np.uint16)


@cache
def _hlg_gain_table() -> np.ndarray:
    """HLG holds the light of the scene. A screen raises its luminance to the power 1.2."""
    luminance = np.arange(2**16) / _WHITE * _WHITE_NITS / _HLG_PEAK_NITS
    return (_WHITE * luminance**0.2).round().astype(np.uint16)


@cache
def _screen_table() -> np.ndarray:
    """Light up to the knee is kept, and all that is brighter is squeezed in above it."""
    light = np.arange(2**16) / _WHITE
    excess = np.maximum(light - _KNEE, 0) / (1 - _KNEE)
    shown = np.minimum(light, _KNEE) + (1 - _KNEE) * excess / (1 + excess)
    return (255 * shown ** (1 / _GAMMA)).round().astype(np.uint8)
