"""Pascal VOC: one XML file an image."""

from __future__ import annotations

import math
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from handrot.formats.readers.directions import Turn
from handrot.formats.readers.labels import Label
from handrot.formats.readers.locate import check_stated_size
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, read_text, to_number


def is_voc(path: Path) -> bool:
    """Cameras and catalogues keep XML files beside images too."""
    return "<annotation" in read_text(path)


def read_voc(path: Path, image: Path) -> list[Label]:
    try:
        root = ElementTree.fromstring(read_text(path).strip())
    except ElementTree.ParseError as error:
        raise DatasetError(f"{path}: not valid XML: {error}") from error
    with located(path):
        if root.tag != "annotation":
            raise ValueError(f"expected Pascal VOC's <annotation>, got <{root.tag}>")
        check_stated_size(image, root.findtext("size/width"), root.findtext("size/height"))
    labels = []
    for number, thing in enumerate(root.findall("object"), 1):
        with located(f"{path}, object {number}"):
            difficult = thing.findtext("difficult", "").strip().lower() in ("1", "true")
            # VOC itself labels hands as parts of a person.
            labels += [_label(each, difficult) for each in (thing, *thing.findall("part"))]
    return labels


def _label(thing: Element, difficult: bool) -> Label:
    name = thing.findtext("name", "").strip() or "hand"
    if thing.find("robndbox") is not None:  # roLabelImg
        *box, radians = _numbers(thing, "robndbox", "cx cy w h angle")
        return Label.turned([*box, math.degrees(radians)], name, difficult, Turn.HANDLE)
    left, top, right, bottom = _numbers(thing, "bndbox", "xmin ymin xmax ymax")
    if rotation := thing.findtext("attributes/attribute[name='rotation']/value"):  # CVAT
        box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
        return Label.turned([*box, to_number(rotation)], name, difficult, Turn.HANDLE)
    return Label.upright([left, top, right, bottom], name, difficult)


def _numbers(thing: Element, parent: str, names: str) -> list[float]:
    texts = {name: thing.findtext(f"{parent}/{name}") for name in names.split()}
    if missing := [name for name, text in texts.items() if text is None]:
        raise ValueError(f"<{parent}> lacks <{missing[0]}>")
    return list(map(to_number, texts.values()))
