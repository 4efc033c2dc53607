"""Checks the structure of an MKV or WebM file, whose broken parts FFmpeg skips without an error.

The file is a tree of elements. Each is an id, a size and then its content.
"""

from pathlib import Path
from typing import BinaryIO

_SEGMENT, _CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"


def first_fault(path: Path) -> str | None:
    file_size = path.stat().st_size
    stated_end = None
    with path.open("rb") as file:
        while (start := file.tell()) < min(stated_end or file_size, file_size):
            name, size_bytes = _read_number(file), _read_number(file)
            if file.tell() >= file_size:
                break
            size = _size(size_bytes) if size_bytes else None
            end = file.tell() + (size or 0)
            is_parent = name in (_SEGMENT, _CLUSTER)
            is_valid = 0 < len(name) <= 4 and size_bytes and (is_parent or size is not None)
            if not is_valid or end > (stated_end or end):
                return f"a part cannot be read, {start / file_size:.0%} into the file"
            if name == _SEGMENT and size:
                stated_end = end
            if not is_parent:
                file.seek(end)
    # A live recording states no size, and may stop anywhere.
    if stated_end and file_size < stated_end:
        return f"it is truncated at {file_size:,} of {stated_end:,} bytes"
    return None


def _read_number(file: BinaryIO) -> bytes:
    """The zero bits that lead the first byte count the bytes after it. Empty if invalid."""
    first = file.read(1)
    return first + file.read(8 - first[0].bit_length()) if first.strip(b"\0") else b""


def _size(number: bytes) -> int | None:
    """None for a size that was unknown when it was written."""
    all_ones = (1 << 7 * len(number)) - 1
    size = int.from_bytes(number, "big") & all_ones
    return None if size == all_ones else size
