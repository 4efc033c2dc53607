"""Opens a file or a stream, so that a file reaches no network and a stream no file."""

import errno
import ssl
from pathlib import Path

from handrot.video._pyav import av
from handrot.video.names import STREAM_SCHEMES

TIMEOUT_SECONDS = 20.0


def open_file(path: Path, name: str) -> av.container.InputContainer:
    options = {"protocol_whitelist": "file"}
    if path.suffix.lower() == ".m3u8":  # if unfinished: from its start, and with no wait for more
        options |= {"live_start_index": "0", "m3u8_hold_counters": "2"}
    try:
        return av.open(f"file:{path}", container_options=options)
    except av.FFmpegError as error:
        if error.errno in (errno.EACCES, errno.EISDIR):
            raise OSError(error.errno, error.strerror, name) from None
        raise ValueError(f"{name} is not a video, or is damaged") from None


def open_stream(url: str, name: str) -> av.container.InputContainer:
    scheme = url.partition(":")[0]
    options = {"protocol_whitelist": ",".join((*STREAM_SCHEMES, "tls", "crypto", "httpproxy"))}
    if scheme == "rtsp":
        options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets, and with them frames
    if scheme.endswith("s"):
        options["tls_verify"] = "1"
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
    try:
        return av.open(url, container_options=options, timeout=TIMEOUT_SECONDS)
    except av.FFmpegError as error:
        raise OSError(f"cannot open {name}: {reason(error)}") from None


def video_stream(container: av.container.InputContainer, name: str) -> av.VideoStream:
    """The track that a player chooses. Cover art is not one."""
    cover = av.stream.Disposition.attached_pic
    for stream in (container.streams.best("video"), *container.streams.video):
        if isinstance(stream, av.VideoStream) and not stream.disposition & cover:
            if stream.codec_context is None:
                raise ValueError(f"{name} is in a video format that FFmpeg cannot decode")
            return stream
    raise ValueError(f"{name} is not a video: it has no picture track")


def reason(error: av.FFmpegError) -> str:
    """FFmpeg's words without the URL, which may hold a password."""
    if isinstance(error, av.ExitError):
        return f"no answer in {TIMEOUT_SECONDS:g} s"
    return str(error.strerror)
