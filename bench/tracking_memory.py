"""Prints the peak memory of tracking a long video, in which a hand comes and goes.

usage: python bench/tracking_memory.py [FRAMES]
"""

import resource
import sys
from itertools import cycle, islice

import handrot
from handrot.demo import draw_scene

if __name__ == "__main__":
    total = int(sys.argv[1]) if sys.argv[1:] else 100_000
    clip = [draw_scene([(20 + n, 24, 18, 26, 4 * n)] * (n < 24), (64, 48)) for n in range(45)]
    newest = 0
    for hands in handrot.Detector("fast", threads=1).track(islice(cycle(clip), total)):
        newest = hands.track_id.max(initial=newest)
        if (hands.frame + 1) % (total // 10) == 0:
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(
                f"frame {hands.frame + 1}: {newest} tracks so far, {megabytes:.1f} MB", flush=True
            )
