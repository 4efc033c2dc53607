"""How many threads a detection uses, without touching the setting of the program around it."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# torch.set_num_threads changes the whole process. OpenMP's own setting, which torch and the native
# ops follow, belongs to the calling thread.
# Windows finds a function only in the library that holds it, and not through one that links to it.
_OPENMP = "libiomp5md.dll" if sys.platform == "win32" else torch._C.__file__
_set_team_size = getattr(ctypes.PyDLL(_OPENMP), "omp_set_num_threads", lambda count: None)
_importing_process = os.getpid()


def usable_threads(wanted: int | None) -> int:
    """One in a forked child, where OpenMP would wait forever for the parent's workers."""
    if os.getpid() != _importing_process:
        return 1
    return wanted or torch.get_num_threads()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    _set_team_size(count)
    try:
        yield
    finally:
        _set_team_size(before)
