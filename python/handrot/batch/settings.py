"""The settings that shape a run's results, which a resumed run must share."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

type Settings = dict[str, Any]
"""Plain values by the name of their option, such as "--threshold"."""


def fingerprint(path: str | os.PathLike) -> str:
    """Names a file by its content: a model may be moved, or trained on under the same name."""
    return f"sha256:{hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]}"


def differences(earlier: Settings, now: Settings) -> list[str]:
    now = json.loads(json.dumps(now))
    names = [name for name in {**earlier, **now} if earlier.get(name) != now.get(name)]
    if "command" in names:  # two commands have different options anyway
        names = ["command"]
    return [f"{name} was {_said(earlier.get(name))}, now {_said(now.get(name))}" for name in names]


def _said(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value is None else str(value)
