"""Text files and the numbers in them, with errors that say where."""

from __future__ import annotations

import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import UnidentifiedImageError

from handrot.formats.sample import DatasetError

_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9],\d{3}")


def read_text(path: Path) -> str:
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), errors="replace")


def read_json(path: Path) -> Any:
    with located(path):
        return json.loads(read_text(path))


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place as errors name it."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line := line.strip():
            yield f"{path}, line {number}", line


@contextmanager
def located(place: str | Path) -> Iterator[None]:
    """Report what goes wrong while parsing as a DatasetError at `place`."""
    try:
        yield
    except DatasetError:
        raise
    except json.JSONDecodeError as error:
        line = "" if isinstance(place, str) else f", line {error.lineno}"
        raise DatasetError(
            f"{place}{line}: not valid JSON at column {error.colno}: {error.msg}"
        ) from error
    except KeyError as error:
        raise DatasetError(f"{place}: {error} is missing") from error
    except (ValueError, TypeError, IndexError, AttributeError, UnidentifiedImageError) as error:
        raise DatasetError(f"{place}: {error}") from error


def to_number(value: Any) -> float:
    if isinstance(value, str) and "," in value and _THOUSANDS_OR_DECIMALS.fullmatch(value):
        whole, rest = value.split(",")
        raise ValueError(f"{value!r} is ambiguous: write {whole}{rest} or {whole}.{rest}")
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"expected a number, got {value!r}")
    return number


def to_numbers(values: Iterable[Any], count: int | None = None) -> list[float]:
    numbers = [to_number(value) for value in values]
    if count is not None and len(numbers) != count:
        raise ValueError(f"expected {count} numbers, got {len(numbers)}")
    return numbers
