"""What only Windows has: drives, hidden files, files that cannot be replaced, and its shells."""

import ctypes
import io
import json
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from handrot.batch.sources import find_sources
from handrot.cli import main
from handrot.files import below_shared_folder, walk, write_atomically
from handrot.images import write_image
from handrot.video import VideoReader, VideoWriter

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

BLACK = np.zeros((32, 32, 3), np.uint8)
NAMES = ["photos [1]/a.jpg", "photos [1]/手.jpg"]
DETECT = ["detect", "--model", "fast", "--no-landmarks"]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        write_image(name, BLACK)


def test_paths_on_several_drives_keep_the_drives_apart():
    paths = [Path("C:/a/1.jpg"), Path("D:/a/1.jpg"), Path("//host/share/a/1.jpg")]
    names = below_shared_folder(paths, [path.parent for path in paths])
    assert names == [Path("C/a/1.jpg"), Path("D/a/1.jpg"), Path("host/share/a/1.jpg")]
    assert below_shared_folder(paths[:1], [Path("c:/A"), Path("C:/a/b")]) == [Path("1.jpg")]


def test_a_file_in_another_letter_case_is_the_same_file():
    sources = find_sources(["PHOTOS [1]\\A.JPG", "photos [1]"], [], print)
    assert [source.relative for source in sources] == ["A.JPG", "手.jpg"]


def test_a_walk_leaves_out_what_is_marked_hidden():
    write_image("$RECYCLE.BIN/deleted.jpg", BLACK)
    assert ctypes.windll.kernel32.SetFileAttributesW("$RECYCLE.BIN", stat.FILE_ATTRIBUTE_HIDDEN)
    assert list(walk(".")) == [f"./{name}" for name in NAMES]


def test_an_open_file_is_waited_for_and_then_named():
    path = Path(NAMES[0])
    with path.open("rb") as reader:
        with pytest.raises(PermissionError, match=r"open in another program.*a\.jpg"):
            write_atomically(path, b"new")
        assert len(list(path.parent.iterdir())) == len(NAMES)
        threading.Timer(0.2, reader.close).start()
        write_atomically(path, b"new")
    assert path.read_bytes() == b"new"


def test_a_video_that_is_dropped_unread_can_be_deleted():
    with VideoWriter("手.mp4", 25) as writer:
        writer.write(BLACK)
    assert VideoReader("手.mp4").frame_count == 1
    Path("手.mp4").unlink()


def test_wildcards_are_expanded_and_coco_gets_forward_slashes():
    assert main([*DETECT, "photos [1]\\*.jpg", "-o", "out.jsonl"]) == 0
    assert main(["convert", "out.jsonl", "--to", "coco", "-o", "coco.json"]) == 0
    images = json.loads(Path("coco.json").read_text())["images"]
    assert [image["file_name"] for image in images] == NAMES
    assert main([*DETECT, "*.png"]) == 1


def test_a_name_outside_the_code_page_is_printed(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["demo", "--output", "手.png", "--no-landmarks"]) == 0
    assert rb"Saved \u624b.png" in sys.stdout.buffer.getvalue()


def test_results_can_go_to_the_null_device():
    assert main([*DETECT, NAMES[0], "-o", os.devnull]) == 0


def test_a_reader_that_leaves_ends_the_run_quietly():
    command = [sys.executable, "-m", "handrot", *DETECT, NAMES[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
