"""Everything that a run needs to go on after a kill, in one safetensors file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from handrot.files import write_atomically

FORMAT = "handrot-checkpoint"
FORMAT_VERSION = 2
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
        header = {name: value for name, value in vars(self).items() if name != "tensors"}
        metadata = {FORMAT: json.dumps({"version": FORMAT_VERSION} | header)}
        write_atomically(path, save(self.tensors, metadata))

    @classmethod
    def read(cls, path: Path, settings: dict[str, Any]) -> "Checkpoint":
        """Refuses a checkpoint of a run with other settings."""
        try:
            with safe_open(str(path), "pt") as file:
                header = json.loads((file.metadata() or {})[FORMAT])
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError) as error:
            raise ValueError(f"{path} is not a handrot checkpoint, or is damaged") from error
        version = header.pop("version")
        if version < FORMAT_VERSION:
            raise ValueError(
                f"{path} has checkpoint version {version}, which this handrot cannot resume: "
                "finish the run with handrot 0.1.0, or pass --overwrite to start again"
            )
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} was written by a later handrot: upgrade to resume it")
        saved = {k: v for k, v in header["settings"].items() if k not in _RETIRED_SETTINGS}
        wanted = json.loads(json.dumps(settings))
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
