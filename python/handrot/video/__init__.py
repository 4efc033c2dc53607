"""Frames from a video file, a stream or a camera, and frames into a video file."""

from handrot.video.names import VIDEO_SUFFIXES, is_stream_url, without_login
from handrot.video.reader import Frame, VideoReader
from handrot.video.writer import VideoWriter

__all__ = [
    "VIDEO_SUFFIXES",
    "Frame",
    "VideoReader",
    "VideoWriter",
    "is_stream_url",
    "without_login",
]
