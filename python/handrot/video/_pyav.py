"""PyAV, loaded after OpenCV: on Linux, the other order can hang OpenCV's windows."""

from collections.abc import Iterator, Sequence
from typing import Any

import handrot._opencv  # noqa: F401

# isort: split
import av
import av.filter

__all__ = ["FilterChain", "av"]


class FilterChain:
    """FFmpeg filters, each written as `name=options`, for frames like `first`."""

    def __init__(self, first: av.VideoFrame, filters: Sequence[str]) -> None:
        self._graph = av.filter.Graph()
        source = (
            f"buffer=video_size={first.width}x{first.height}:pix_fmt={first.format.name}"
            f":time_base=1/90000:colorspace={first.colorspace}:range={first.color_range}"
        )
        steps = (step.partition("=") for step in (source, *filters, "buffersink"))
        nodes = [self._graph.add(name, options or None) for name, _, options in steps]
        self._graph.link_nodes(*nodes).configure()
        self._source, self._sink = nodes[0], nodes[-1]

    def __call__(self, frame: av.VideoFrame | None) -> Iterator[Any]:
        """The frames that are ready after this one. None ends the input."""
        self._source.push(frame)
        while True:
            try:
                yield self._sink.pull()
            except (BlockingIOError, EOFError):
                return
