"""Where the benchmarks find the third-party data sets."""

import os
from pathlib import Path

import pytest

DATA = Path(os.environ.get("HANDROT_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"no data at {DATA}; set HANDROT_DATA")
