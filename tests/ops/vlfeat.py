"""VLFeat's own HOG, where its library is installed (Debian: libvlfeat-dev)."""

import ctypes
import ctypes.util
from ctypes import c_int, c_size_t, c_void_p
from functools import cache

import numpy as np


@cache
def library():
    path = ctypes.util.find_library("vl")
    if path is None:
        return None
    try:
        vl = ctypes.CDLL(path)
    except OSError:  # Under an emulator, the library found is the host's.
        return None
    vl.vl_hog_new.argtypes = [c_int, c_size_t, c_int]
    vl.vl_hog_new.restype = c_void_p
    vl.vl_hog_put_image.argtypes = [c_void_p, c_void_p, *[c_size_t] * 4]
    vl.vl_hog_extract.argtypes = [c_void_p, c_void_p]
    vl.vl_hog_delete.argtypes = [c_void_p]
    return vl


def hog(image, cell, variant="uoctti"):
    """Of one (C, H, W) array in 0..1."""
    vl = library()
    image = np.ascontiguousarray(image, np.float32)
    channels, height, width = image.shape
    cells = [(extent + cell // 2) // cell for extent in (height, width)]
    features = np.empty((31 if variant == "uoctti" else 36, *cells), np.float32)
    state = vl.vl_hog_new(variant == "uoctti", 9, False)
    vl.vl_hog_put_image(state, image.ctypes.data, width, height, channels, cell)
    vl.vl_hog_extract(state, features.ctypes.data)
    vl.vl_hog_delete(state)
    return features
