import torch

from handrot._opencv import cv2
from handrot.cli import main
from handrot.cli import train as command


def test_the_threads_option(drawn_labels, tmp_path, monkeypatch, capsys):
    before, seen = (torch.get_num_threads(), cv2.getNumThreads()), []
    monkeypatch.setattr(command, "train", lambda *_, **__: seen.append(torch.get_num_threads()))
    words = ["train", str(drawn_labels), "-o", str(tmp_path / "m"), "--no-validation", "--threads"]
    try:
        assert [main([*words, count]) for count in ("2", "1", "0")] == [0, 0, 1]
    finally:
        torch.set_num_threads(before[0])
        cv2.setNumThreads(before[1])
    assert seen == [2, 1] and "--threads" in capsys.readouterr().err
