"""What the name of a video file or a stream looks like."""

import re

_SUFFIXES = (
    "264 265 3g2 3gp asf avi dv f4v flv h264 h265 hevc ivf m2t m2ts m2v m4v mjpeg mkv mov mp4 "
    "mpeg mpg mts mxf ogv qt ts vob webm wmv y4m"
)
VIDEO_SUFFIXES = frozenset(f".{name}" for name in _SUFFIXES.split())
STREAM_SCHEMES = ("http", "https", "rtmp", "rtmps", "rtp", "rtsp", "rtsps", "tcp", "udp")


def is_stream_url(source: object) -> bool:
    """Only text can be a URL. A `Path` is always a local file."""
    return isinstance(source, str) and source.startswith(tuple(f"{s}://" for s in STREAM_SCHEMES))


def without_login(url: str) -> str:
    """The URL as messages and results give it: with no `user:password@`."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)
