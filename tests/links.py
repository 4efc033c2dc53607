"""Symbolic links, which Wine cannot make, and Windows only in developer mode."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest


def _can_make_links():
    with tempfile.TemporaryDirectory() as folder:
        with suppress(OSError):
            Path(folder, "link").symlink_to("target")
        return Path(folder, "link").is_symlink()


needs_links = pytest.mark.skipif(not _can_make_links(), reason="cannot make symbolic links")
