"""Whether an exported model is whole, since its engine never builds the torch networks."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from handrot.networks.engine import load_network
from handrot.networks.model_file import ModelFile
from handrot.tensor_files import table_of_contents


def check_tensors(file: ModelFile) -> None:
    """A file laid out like the shipped one is spared building a network, which is slow."""
    architecture, shapes = _layout(file.SHIPPED, file.FORMAT)
    own = {name: tuple(value.shape) for name, value in file.weights.items()}
    if file.architecture != architecture or own != shapes["weights"]:
        load_network(file)
    if known := {name: v for name, v in file.extras.items() if name in shapes["extras"]}:
        file.check_shapes(known, shapes["extras"])


@cache
def _layout(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The architecture of a file, and the shapes of the tensors in each section."""
    with path.open("rb") as file:
        length = file.read(8)
        table = table_of_contents(length + file.read(int.from_bytes(length, "little")))
    header = json.loads(table.pop("__metadata__")[kind])
    shapes: dict[str, dict[str, Any]] = {"weights": {}, "graphs": {}, "extras": {}}
    for key, entry in table.items():
        section, _, name = key.partition("/")
        shapes[section][name] = tuple(entry["shape"])
    return header["architecture"], shapes
