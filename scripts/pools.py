"""Pictures from clones of public repositories, as a pools.json names them."""

import subprocess
from fnmatch import fnmatch
from pathlib import Path

from tqdm import tqdm

from handrot import ImageError
from handrot.images import IMAGE_SUFFIXES, to_rgb


def pictures_of(pool, clones):
    """Each picture once: some sets repeat a file, and Roboflow's add altered copies."""
    folder = clones / pool["repository"].replace("/", "+")
    git = ["git", "-C", str(folder / "repo" if (folder / "repo").is_dir() else folder)]
    blobs = {}
    listing = subprocess.check_output([*git, "ls-tree", "-rz", pool["commit"]], text=True)
    for entry in filter(None, listing.split("\0")):
        _, _, blob, path = entry.split(None, 3)
        if fnmatch(path, pool["paths"]) and Path(path).suffix.lower() in IMAGE_SUFFIXES:
            original, is_copy, _ = Path(path).name.partition(".rf.")
            blobs.setdefault(original if is_copy else blob, blob)
    for blob in tqdm(list(blobs.values())[:: pool.get("every", 1)], pool["repository"]):
        try:
            yield to_rgb(subprocess.check_output([*git, "cat-file", "blob", blob]))
        except ImageError as error:
            tqdm.write(f"skipped {blob}: {error}")
