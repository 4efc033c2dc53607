from pathlib import Path

import pytest

from handrot.files import walk


def test_a_walk_is_sorted_follows_links_once_and_reports_what_it_cannot_read(tmp_path):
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
    root, errors = tmp_path / "root", []
    (root / "b/up").symlink_to("..")
    (root / "linked").symlink_to("../x")
    (root / "loop").symlink_to("loop")
    found = [Path(name).relative_to(root) for name in walk(root, {".jpg"}, on_error=errors.append)]
    assert list(map(str, found)) == ["a.jpg", "b/2.JPG", "linked/5.jpg"]
    assert [Path(error.filename).name for error in errors] == ["loop"]
    with pytest.raises(OSError, match="loop"):
        list(walk(root))
