import pytest

from handrot.cli import main


def exported(tmp_path_factory, *options):
    """Tracing takes half a minute, so the tests share their exports."""
    path = tmp_path_factory.mktemp("portable") / "hands.onnx"
    assert main(["onnx", "--model", "fast", *options, "--output", str(path)]) == 0
    return path


@pytest.fixture(scope="session")
def fast_file(tmp_path_factory):
    return exported(tmp_path_factory)


@pytest.fixture(scope="session")
def web_file(tmp_path_factory):
    return exported(tmp_path_factory, "--web")
