"""Errors that name the extra to install."""

from collections.abc import Iterator
from contextlib import contextmanager

_EXTRA_OF_PACKAGE = {
    "ai_edge_litert": "knuckles",
    "onnx": "export",
    "onnx_ir": "export",
    "onnxscript": "export",
    "psutil": "train",
    "pyarrow": "ray",
    "ray": "ray",
    "timm": "train",
}


@contextmanager
def naming_extras(extra: str | None = None) -> Iterator[None]:
    """Reword the error for a missing optional package. `extra` is one that covers the whole job."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _EXTRA_OF_PACKAGE:
            raise
        name = extra or _EXTRA_OF_PACKAGE[package]
        raise ImportError(
            f"{package} is missing: install handrot's '{name}' extra, "
            f"with `pip install '.[{name}]'` in its checkout"
        ) from error
