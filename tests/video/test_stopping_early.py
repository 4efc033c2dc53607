import subprocess
import sys

import numpy as np

from video.clips import encode

# Another busy thread keeps the GIL from the decoder's, which then are still at work at the end.
PROGRAM = """
import sys, threading
from handrot.video import VideoReader
import av

def spin():
    while True:
        pass

av.logging.set_level(av.logging.ERROR)
threading.Thread(target=spin, daemon=True).start()
for _ in range(15):
    next(iter(VideoReader(sys.argv[1])))
"""


def test_leaving_a_video_unfinished_does_not_hang_with_pyavs_logging_on(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(10, 480, 64, 3), dtype=np.uint8)
    clip = encode(tmp_path / "clip.mp4", pictures, slices="30")
    subprocess.run([sys.executable, "-c", PROGRAM, clip], check=True, timeout=120)
