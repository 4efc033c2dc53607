"""The detector over a Ray Data dataset. Needs the `ray` extra."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from handrot.detector import Detector
from handrot.extras import naming_extras
from handrot.fields import Field
from handrot.files import walk
from handrot.formats.results import hands_fields
from handrot.hands import FIELDS
from handrot.images import IMAGE_SUFFIXES, to_rgb
from handrot.networks import LandmarkFile, ModelFile
from handrot.pipeline.presets import PRESETS

with naming_extras():
    import pyarrow as pa
    import ray.data


def _arrow_type(field: Field) -> pa.DataType:
    kind = pa.from_numpy_dtype(np.float64 if field.kind.dtype is np.float32 else field.kind.dtype)
    for _ in field.shape:
        kind = pa.list_(kind)
    return kind


_NOT_FROM_DETECT = ("track_id", "seen", "doubtful")
_HAND = pa.struct(
    {name: _arrow_type(field) for name, field in FIELDS.items() if name not in _NOT_FROM_DETECT}
    | {"xyxy": pa.list_(pa.float64())}
)
# Stated, because a batch with no hands or no errors would otherwise get other types.
_ADDED = pa.schema(
    {"width": pa.int64(), "height": pa.int64(), "hands": pa.list_(_HAND), "error": pa.string()}
)
_IMAGE_COLUMNS = ("bytes", "image", "path", "item")


def read_folder(folder: str | os.PathLike) -> ray.data.Dataset:
    """A dataset with the `path` of each picture below a folder that every node can open.

    What cannot be listed or read gets a row too, which `detect_dataset` gives an `error`.
    """
    if not ray.is_initialized():  # Ray would start itself, and make its network calls
        raise RuntimeError("call ray.init() before read_folder")
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    unread: list[OSError] = []
    paths = list(walk(Path(folder).absolute(), IMAGE_SUFFIXES, on_error=unread.append))
    if not (paths := sorted(paths + [error.filename for error in unread])):
        raise FileNotFoundError(f"{folder} holds no pictures")
    # Arrow's strings are UTF-8, and a file's name need not be.
    names = (os.fsencode(path).decode(errors="backslashreplace") for path in paths)
    return ray.data.from_items([{"path": name} for name in names])


def detect_dataset(
    dataset: ray.data.Dataset,
    model: str | os.PathLike = "balanced",
    device: str = "cpu",
    *,
    column: str | None = None,
    actors: int | None = None,
    batch_size: int = 32,
    **options: Any,
) -> ray.data.Dataset:
    """Add `width`, `height`, `hands` and `error` to each row, lazily, with one Detector an actor.

    A row whose image cannot be read has null for the first three, and the cause in `error`.

    Args:
        model: As for `Detector`. A file is read here, so the workers need not have it.
        device: "cpu", or "cuda" for one GPU an actor.
        column: The column of encoded bytes, RGB arrays or paths. By default the first of "bytes",
            "image", "path" and "item". Unless it holds paths, it is left out of the result.
        actors: How many actors. By default, as many as the cluster has room for.
        options: Passed to `Detector`. `threads`, 1 by default, is also the CPUs of each actor.
    """
    if device not in ("cpu", "cuda"):
        raise ValueError(f"device is 'cpu' or 'cuda', as Ray assigns the GPUs; got {device!r}")
    options = {**options, "threads": options.get("threads") or 1}
    Detector(model, **options)  # a wrong option fails here, and not in each actor
    # Ray 2.50 frees a large constructor argument after the first start, and then restarts a lost
    # actor for ever. A reference lives as long as the dataset.
    portable = model if model in PRESETS else ray.put(ModelFile.read(model).to_bytes())
    if isinstance(options.get("landmarks"), str | os.PathLike):
        options["landmarks"] = LandmarkFile.read(options["landmarks"])
    if isinstance(options.get("landmarks"), LandmarkFile):
        options["landmarks"] = ray.put(options["landmarks"])
    return dataset.map_batches(
        _DetectorActor,
        fn_constructor_args=(portable, device, column, options),
        batch_format="pyarrow",
        batch_size=batch_size,
        compute=ray.data.ActorPoolStrategy(size=actors),
        num_cpus=options["threads"],
        num_gpus=int(device == "cuda"),
    )


class _DetectorActor:
    def __init__(
        self, model: str | ray.ObjectRef, device: str, column: str | None, options: dict[str, Any]
    ) -> None:
        source = model if isinstance(model, str) else ModelFile.from_bytes(ray.get(model))
        if isinstance(options.get("landmarks"), ray.ObjectRef):
            options = options | {"landmarks": ray.get(options["landmarks"])}
        self._detector = Detector(source, device, **options)
        self._candidates = _IMAGE_COLUMNS if column is None else (column,)

    def __call__(self, batch: pa.Table) -> pa.Table:
        names = batch.column_names
        column = next((name for name in self._candidates if name in names), None)
        if column is None:
            raise ValueError(f"no column {' or '.join(self._candidates)} among {names}")
        if taken := sorted(set(names) & set(_ADDED.names)):
            raise ValueError(f"the results would replace the columns {taken}; rename them first")
        images = batch[column].to_pylist()
        added = pa.Table.from_pylist([self._row(image) for image in images], _ADDED)
        if batch[column].type not in (pa.string(), pa.large_string()):
            batch = batch.drop_columns(column)
        columns = [*batch.columns, *added.columns]
        return pa.table(columns, names=[*batch.column_names, *added.column_names])

    def _row(self, image: str | bytes | np.ndarray | None) -> dict[str, Any]:
        if image is None:
            return {"error": "the image is null"}
        try:
            rgb = to_rgb(image)
        except (ValueError, OSError) as error:
            return {"error": str(error)}
        size = {"width": rgb.shape[1], "height": rgb.shape[0]}
        return size | hands_fields(self._detector.detect(rgb))
