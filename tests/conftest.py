import os
from pathlib import Path

import pytest

import handrot
from handrot.demo import draw_scene


@pytest.fixture(scope="session")
def shared_data():
    """The third-party data sets, which are not part of the repository."""
    folder = Path(os.environ.get("HANDROT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data at {folder}; set HANDROT_DATA")
    return folder


@pytest.fixture(scope="session")
def detector():
    return handrot.Detector(threads=1)


@pytest.fixture(scope="session")
def fast_detector():
    return handrot.Detector("fast", threads=1)


@pytest.fixture(scope="session")
def scene():
    """The demo's picture, read-only so that no test changes it for the others."""
    rgb = draw_scene()
    rgb.flags.writeable = False
    return rgb
