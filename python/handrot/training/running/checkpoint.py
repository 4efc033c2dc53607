"""Everything that a run needs to go on after a kill, in one safetensors file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from handrot.files import write_atomically
from handrot.tensor_files import TensorFormat

FORMAT = TensorFormat("handrot-checkpoint", 2)
_HEADER = {"settings": dict, "history": list, "false_alarms": list}
# Version 2 files may hold this setting, which no longer exists.
_RETIRED_SETTINGS = ("swap_share",)


def section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


@dataclass
class Checkpoint:
    settings: dict[str, Any]
    """What must be the same for the run to go on."""
    tensors: dict[str, Tensor]
    history: list[dict[str, float]]
    false_alarms: list[list[float]]
    """Rows of example index, cx, cy, w, h, degrees."""

    def write(self, path: Path) -> None:
        header = {name: getattr(self, name) for name in _HEADER}
        write_atomically(path, FORMAT.to_bytes(header, self.tensors))

    @classmethod
    def read(
        cls, path: Path, settings: dict[str, Any], other_starts: tuple[str, ...] = ()
    ) -> "Checkpoint":
        """Refuses a checkpoint of a run with other settings. It may have one of `other_starts`."""
        header, tensors = FORMAT.from_bytes(FORMAT.read_bytes(path), str(path))
        version = header.pop("version")
        if version < FORMAT.version:
            raise ValueError(
                f"{path} has checkpoint version {version}, which this handrot cannot resume: "
                "finish the run with handrot 0.1.0, or pass --overwrite to start again"
            )
        if {name: type(value) for name, value in header.items()} != _HEADER:
            raise FORMAT.damaged(str(path), "its header cannot be read")
        saved = {k: v for k, v in header["settings"].items() if k not in _RETIRED_SETTINGS}
        wanted = json.loads(json.dumps(settings))
        if saved.get("the start") in other_starts:
            del saved["the start"]
        changes = [
            f"{name} was {value}, and is now {wanted.get(name)}"
            for name, value in saved.items()
            if wanted.get(name) != value
        ]
        if changes:
            raise ValueError(
                f"{path} belongs to an unfinished run with other settings ({'; '.join(changes)}): "
                "repeat that run's command to resume it, or pass --overwrite to start again"
            )
        return cls(tensors=tensors, **header)
