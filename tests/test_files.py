import os
from pathlib import Path

import pytest

from handrot.files import walk
from links import needs_links


@pytest.fixture
def root(tmp_path):
    for name in (
        "b/2.JPG",
        "a.jpg",
        "b/notes.txt",
        ".hidden/3.jpg",
        "__MACOSX/4.jpg",
        "../x/5.jpg",
    ):
        (path := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return tmp_path / "root"


def test_a_walk_is_sorted_and_spelled_as_its_folder_is(root, monkeypatch):
    monkeypatch.chdir(root.parent)
    assert list(walk("root", {".jpg"})) == ["root/a.jpg", "root/b/2.JPG"]
    assert list(walk(root, {".jpg"})) == [str(root / "a.jpg"), str(root / "b/2.JPG")]


@needs_links
def test_a_walk_follows_links_once_and_reports_what_it_cannot_read(root):
    errors = []
    (root / "b/up").symlink_to("..")
    (root / "linked").symlink_to("../x")
    (root / "loop").symlink_to("loop")
    found = [Path(name).relative_to(root) for name in walk(root, {".jpg"}, on_error=errors.append)]
    assert list(map(Path.as_posix, found)) == ["a.jpg", "b/2.JPG", "linked/5.jpg"]
    assert [Path(error.filename).name for error in errors] == ["loop"]
    with pytest.warns(UserWarning, match="left out .*loop"):
        assert len(list(walk(root, {".jpg"}))) == 3


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
def test_a_walk_reports_wanted_entries_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    os.mkfifo(tmp_path / "unwanted")
    (tmp_path / "b.jpg").symlink_to(os.devnull)
    (tmp_path / "c.jpg").symlink_to("gone")
    (tmp_path / "d.jpg").touch()
    errors = []
    assert list(walk(tmp_path, {".jpg"}, on_error=errors.append)) == [str(tmp_path / "d.jpg")]
    assert [error.filename for error in errors] == [str(tmp_path / f"{n}.jpg") for n in "abc"]
    assert "pipe" in errors[0].strerror


@pytest.mark.parametrize("refused_by", ["listing", "skip"])
def test_a_walk_goes_on_after_a_folder_that_it_may_not_read(tmp_path, monkeypatch, refused_by):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.jpg").touch()

    # File modes would not stop a test that runs as root.
    def check(folder, by):
        if Path(folder).name == "b" and by == refused_by:
            raise PermissionError(13, "Permission denied", f"{folder}/inside")

    scandir, errors = os.scandir, []
    monkeypatch.setattr(os, "scandir", lambda folder: check(folder, "listing") or scandir(folder))
    found = walk(tmp_path, skip=lambda folder: check(folder, "skip"), on_error=errors.append)
    assert [Path(name).parent.name for name in found] == ["a", "c"]
    assert [(type(e), e.filename) for e in errors] == [(PermissionError, str(tmp_path / "b"))]
