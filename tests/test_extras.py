import subprocess
import sys

import pytest

BASE_INSTALL = """
import sys
sys.modules.update(dict.fromkeys("ai_edge_litert onnx psutil ray timm torchvision".split()))
from handrot.cli import COMMANDS, main
"""


def on_a_base_install(code):
    return subprocess.run(
        [sys.executable, "-c", BASE_INSTALL + code], capture_output=True, text=True
    )


def test_every_command_has_help():
    done = on_a_base_install(
        "import contextlib\nfor name in COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): main([name, '--help'])"
    )
    assert done.returncode == 0 and "usage: handrot train" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "words, extra", [("train {labels} -o {out}", "train"), ("export a b --output {out}", "export")]
)
def test_a_command_names_the_extra_that_it_needs(words, extra, tmp_path):
    (tmp_path / "a.png").touch()
    (labels := tmp_path / "labels.jsonl").write_text('{"image": "a.png", "hands": []}')
    arguments = [word.format(labels=labels, out=tmp_path / "model") for word in words.split()]
    done = on_a_base_install(f"sys.exit(main({arguments}))")
    assert done.returncode == 1 and f"'.[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr
