import pytest

from handrot.cli import main


@pytest.fixture(scope="session")
def fast_file(tmp_path_factory):
    """Tracing takes half a minute, so the tests share this export."""
    path = tmp_path_factory.mktemp("portable") / "hands.onnx"
    assert main(["onnx", "--model", "fast", "--output", str(path)]) == 0
    return path
