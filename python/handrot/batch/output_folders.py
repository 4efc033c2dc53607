"""Where drawings and crops go, so that none takes the place of an input or of another."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from handrot.batch.sources import OUTPUT_MARK, Source, is_output_folder, location_of
from handrot.files import refuse_overwrite
from handrot.images import IMAGE_SUFFIXES, WRITABLE_SUFFIXES, write_image
from handrot.video import VIDEO_SUFFIXES


class OutputFolders:
    """Mirrors the inputs' folders and keeps their whole names: `a/1.jpg`, `a/1.jpg_0.png`."""

    def __init__(self, sources: Sequence[Source], draw: Path | None, crops: Path | None) -> None:
        self.draw, self.crops = draw, crops
        self._inputs: set[str] = set()
        self._names: dict[str, str] = {}
        if draw is None and crops is None:
            return
        for source in sources:
            if not source.is_live:
                self._inputs |= {source.location, location_of(os.path.realpath(source.location))}
        # Names that need no change claim theirs first. Some disks ignore letter case.
        taken: set[str] = set()
        for source in sorted(sources, key=lambda s: _drawing_name(s) != s.relative):
            name = wanted = Path(_drawing_name(source))
            for copy in itertools.count(2):
                if str(name).casefold() not in taken:
                    break
                name = wanted.with_stem(f"{wanted.stem}-{copy}")
            taken.add(str(name).casefold())
            self._names[source.location] = str(name)

    def check(self, sources: Iterable[Source], may_replace: bool) -> None:
        """Refuse, before any work is done, to write over inputs or earlier pictures."""
        if self.draw and self.crops and self.draw.resolve() == self.crops.resolve():
            raise ValueError("--draw and --crops need different folders")
        for source in sources:
            targets = [self.drawing_path(source)] if self.draw else []
            if self.crops:
                first = self._crop_stem(source)
                targets.append(Path(f"{first}_0.png") if source.kind == "image" else first)
            for target in targets:
                self._refuse_input(target)
            refuse_overwrite(targets, may_replace)

    def drawing_path(self, source: Source) -> Path:
        assert self.draw is not None
        return self.draw / self._names[source.location]

    def save_drawing(self, source: Source, rgb: np.ndarray) -> None:
        write_image(self.cleared(self.drawing_path(source)), rgb)

    def save_crops(self, image: Source, crops: Mapping[int, np.ndarray]) -> None:
        """Each by its hand's place in the result's line."""
        for index in itertools.count():
            path = Path(f"{self._crop_stem(image)}_{index}.png")
            if index in crops:
                write_image(self.cleared(path), crops[index])
            elif path.exists():  # from an earlier run that found more hands
                self.cleared(path)
            else:
                return

    def save_track_crops(self, video: Source, crops: Mapping[int, np.ndarray], frame: int) -> None:
        """Each by its hand's track id."""
        for track, crop in crops.items():
            path = self._crop_stem(video) / f"track_{track}" / f"{frame:06d}.png"
            write_image(self.cleared(path), crop)

    def clear_track_crops(self, video: Source) -> None:
        """An earlier run may have given the same id to another hand."""
        for track in self._crop_stem(video).glob("track_[0-9]*"):
            for path in list(track.glob(f"{'[0-9]' * 6}*.png")):
                self.cleared(path)
            with suppress(OSError):  # it holds something of the user's
                track.rmdir()

    def cleared(self, path: Path) -> Path:
        """Make way for a new file. If that cannot be written, an old one must not pass for it."""
        self._refuse_input(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    def _crop_stem(self, source: Source) -> Path:
        assert self.crops is not None
        return self.crops / (
            self._names[source.location] if source.kind == "image" else source.relative
        )

    def _refuse_input(self, path: Path) -> None:
        if location_of(path) in self._inputs:
            raise FileExistsError(f"{path} is one of the inputs; choose another folder")


def claim_folder(folder: Path, input_paths: Sequence[str]) -> None:
    """Mark an output folder that lies inside an input folder, so that later walks leave it out."""
    place = folder.resolve()
    looks_like_a_file = folder.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES
    if not place.is_dir() and (place.exists() or looks_like_a_file):
        raise NotADirectoryError(f"--draw and --crops take a folder, got {folder}")
    inputs = [Path(path).resolve() for path in input_paths if os.path.isdir(path)]  # noqa: PTH112
    if place in inputs:
        raise FileExistsError(f"{folder} is one of the inputs; choose another folder")
    if any(map(place.is_relative_to, inputs)) and not is_output_folder(place):
        if place.exists() and any(place.iterdir()):
            raise FileExistsError(f"{folder} holds some of the inputs; choose another folder")
        place.mkdir(parents=True, exist_ok=True)
        (place / OUTPUT_MARK).touch()


def _drawing_name(source: Source) -> str:
    suffix = Path(source.relative).suffix.lower()
    if source.kind == "image":
        return source.relative if suffix in WRITABLE_SUFFIXES else f"{source.relative}.jpg"
    return source.relative if suffix == ".mp4" else f"{source.relative}.mp4"
