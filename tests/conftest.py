import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The third-party data sets, which are not part of the repository."""
    folder = Path(os.environ.get("HANDROT_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no data at {folder}; set HANDROT_DATA")
    return folder
