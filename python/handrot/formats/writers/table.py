"""CSV, with one row a hand."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np

from handrot.formats.results import Result
from handrot.hands import FIELDS

_COLUMNS = (
    *("image", "width", "height", "frame", "seconds", "track_id", "score"),
    *("cx", "cy", "w", "h", "angle", "knuckle_angle", "xmin", "ymin", "xmax", "ymax"),
)
_BOX = ("center", "size", "angle")
_UNDECODED = re.compile(r"[\udc80-\udcff]")


def write_csv(results: Sequence[Result], path: Path) -> None:
    """Fields with no column in `_COLUMNS` follow it, as `name` or `name_0`, `name_1`..."""
    present = {name for result in results for name in result.hands.per_hand()}
    further = [n for n in FIELDS if n in present and n not in (*_BOX, *_COLUMNS)]
    headings = {
        name: ["_".join([name, *map(str, index)]) for index in np.ndindex(FIELDS[name].shape)]
        for name in ("track_id", "score", "angle", "knuckle_angle", *further)
    }
    columns = [*_COLUMNS, *(heading for name in further for heading in headings[name])]
    headings |= {"center": ["cx", "cy"], "size": ["w", "h"], "xyxy": list(_COLUMNS[-4:])}
    # Excel reads UTF-8 only after a byte-order mark, which plain ASCII is better without.
    encoding = "ascii" if all(os.fspath(r.image).isascii() for r in results) else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, columns, None, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for result in results:
            record = result.to_record()
            record["image"] = _as_text(_as_unicode(record["image"]))
            for hand in record.pop("hands") or [{}]:
                cells = dict(record)
                for name, value in hand.items():
                    cells.update(zip(headings[name], np.array(value, object).flat, strict=True))
                writer.writerow(cells)


def _as_unicode(name: str) -> str:
    """A name that is not UTF-8 gets the %-escapes of a URL, which the dataset readers undo."""
    if not _UNDECODED.search(name):
        return name
    escaped = name.replace("%", "%25")
    return _UNDECODED.sub(lambda byte: quote(byte[0], errors="surrogateescape"), escaped)


def _as_text(name: str) -> str:
    """The same path, spelled so that no spreadsheet takes it for a formula, number or date."""
    plain_start = name[:1].isalnum() or name.startswith((".", "_"))
    is_text = Path(name).anchor or (plain_start and Path(name).suffix[1:2].isalpha())
    return name if is_text else f"./{name}"
