"""Models and checkpoints on disk: safetensors, with a JSON header and a checksum."""

import json
import math
import os
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from handrot.files import open_regular_file
from handrot.threads import torch_threads

# A checksum covers every byte of its file, with these zeros standing in its own place.
_BLANK = "crc32:00000000"


@dataclass(frozen=True)
class TensorFormat:
    """One kind of file. Those that handrot 0.1.0 wrote have no checksum."""

    name: str
    """The key of the header in the safetensors metadata."""
    version: int

    def to_bytes(self, header: dict[str, Any], tensors: dict[str, Tensor]) -> bytes:
        text = json.dumps({"checksum": _BLANK, "version": self.version} | header)
        data = save(tensors, {self.name: text})
        return data.replace(_BLANK.encode(), checksum(data).encode(), 1)

    def read_bytes(self, path: str | os.PathLike) -> bytes:
        """The first bytes rule out a video or an archive, however large it is."""
        with open_regular_file(path) as file:
            if file.read(9)[8:] != b"{":
                raise self.damaged(os.fspath(path), "it is not a safetensors file")
            file.seek(0)
            return file.read()

    def from_bytes(self, data: bytes, source: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """The header, with its `version`, and the tensors. `source` names the data in errors."""
        try:
            tensors = load(data)
        except (SafetensorError, KeyError) as error:
            raise self.damaged(source, error) from error
        metadata = table_of_contents(data).get("__metadata__") or {}
        if self.name not in metadata:
            names = (name for name in metadata if name.startswith("handrot-"))
            found = _in_words(next(names, "safetensors file"))
            raise ValueError(f"{source} is a {found}, and not a {_in_words(self.name)}")
        try:
            header = json.loads(metadata[self.name])
            is_later = header["version"] > self.version
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged(source, "its header cannot be read") from error
        stated = header.pop("checksum", None)
        if stated is not None and stated != checksum(data, str(stated)):
            raise self.damaged(source, "its checksum does not match")
        if is_later:
            raise ValueError(
                f"{source} has format version {header['version']}, and this handrot reads up to "
                f"{self.version}: upgrade handrot"
            )
        with torch_threads(1):  # more would hang in a forked child
            for name, tensor in tensors.items():
                if tensor.is_floating_point() and not _is_finite(tensor):
                    raise self.damaged(source, f"{name} holds NaN or infinite values")
        return header, tensors

    def damaged(self, source: str, cause: object) -> ValueError:
        detail = f"it has no {cause}" if isinstance(cause, KeyError) else cause
        return ValueError(f"{source} is not a {_in_words(self.name)}, or is damaged ({detail})")


def table_of_contents(data: bytes) -> dict[str, Any]:
    """safetensors gives the metadata of a path only. It stands in JSON after an 8-byte length."""
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


def checksum(data: bytes, stated: str | None = None) -> str:
    """`stated` is the checksum that the data already holds."""
    at = data.find(stated.encode()) if stated else -1
    view = memoryview(data)
    parts = [view] if at < 0 else [view[:at], _BLANK.encode(), view[at + len(_BLANK) :]]
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)  # type: ignore[arg-type]
    return f"crc32:{crc:08x}"


def _is_finite(tensor: Tensor) -> bool:
    # A sum is five times quicker, and settles nearly every case.
    return math.isfinite(tensor.sum(dtype=torch.float32)) or bool(tensor.isfinite().all())


def _in_words(name: str) -> str:
    return name.replace("-", " ").replace("hog detector", "HOG model")
