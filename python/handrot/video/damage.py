"""Tells a damaged video from a sound one, by what happens while it is read."""

from pathlib import Path

from handrot.video._pyav import av
from handrot.video.matroska import first_fault

# Other formats only estimate their length, or do not say how long the last frame lasts.
_FORMATS_WITH_EXACT_LENGTH = ("mov", "avi")
_LENGTH_SLACK_SECONDS = 0.5
_PACKETS_AROUND_A_JOIN = 3


class Damage:
    def __init__(
        self, container: av.container.InputContainer, video: av.VideoStream, file: Path | None
    ) -> None:
        self._format, self._file = container.format.name.partition(",")[0], file
        self._index, self._stated = video.index, _stated_seconds(self._format, video)
        self._bad_frames: list[float] = []
        self._faults: list[str] = []
        self._break: str | None = None
        self._has_begun = self._format in ("mov", "avi", "matroska")
        self._origin = float((video.start_time or 0) * (video.time_base or 0))
        self._reached = 0.0
        self._last_packet = self._origin
        self._incomplete_at: float | None = None
        self._packets_to_excuse = 0

    @property
    def _now(self) -> float:
        return max(0, self._last_packet - self._origin)

    def see_packet(self, packet: av.Packet) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        seconds = self._last_packet if stamp is None else float(stamp * packet.time_base)
        self._reached = max(
            self._reached, seconds + float((packet.duration or 0) * packet.time_base)
        )
        if packet.stream_index != self._index:
            if packet.is_corrupt and self._format != "mpegts":
                self._note_incomplete(packet)
            return
        self._last_packet = seconds
        self._has_begun |= packet.is_keyframe
        self._note_incomplete(packet)

    def _note_incomplete(self, packet: av.Packet) -> None:
        """A join of two transport streams looks like lost data, but a key frame follows it."""
        if packet.is_corrupt and not self._packets_to_excuse and self._has_begun:
            if self._incomplete_at is None:
                self._incomplete_at = self._now
                self._packets_to_excuse = _PACKETS_AROUND_A_JOIN * (self._format == "mpegts")
        elif self._packets_to_excuse:
            self._packets_to_excuse -= 1
            if packet.is_keyframe:
                self._incomplete_at, self._packets_to_excuse = None, 0

    def see_frame(self, frame: av.VideoFrame, seconds: float) -> None:
        if frame.is_corrupt:
            self._bad_frames.append(seconds)

    def see_failure(self) -> None:
        # A recording of a broadcast starts between key frames, with nothing to decode them from.
        if self._has_begun:
            self._bad_frames.append(self._now)

    def see_break(self, reason: str) -> None:
        self._break = f"breaks off after {self._now:.1f} s ({reason})"

    def see_end(self) -> None:
        is_short = self._reached < self._stated - _LENGTH_SLACK_SECONDS
        if self._format in _FORMATS_WITH_EXACT_LENGTH and is_short:
            self._faults.append(f"it is truncated at {self._reached:.1f} of {self._stated:.1f} s")
        if self._format == "matroska" and self._file and (fault := first_fault(self._file)):
            self._faults.append(fault)

    def raise_if_any(self, name: str) -> None:
        if self._break and not self._file:  # the connection is at fault, and not the video
            raise ValueError(f"{name} {self._break}")
        faults = self._faults or ([f"it {self._break}"] if self._break else [])
        if times := self._bad_frames:
            frames = "1 frame is" if len(times) == 1 else f"{len(times)} frames are"
            faults.append(f"{frames} lost or spoilt, from about {min(times):.1f} s")
        elif self._incomplete_at is not None:
            faults.append(f"data is missing at about {self._incomplete_at:.1f} s")
        if faults:
            raise ValueError(f"{name} is damaged: {', and '.join(faults)}")


def _stated_seconds(format_name: str, video: av.VideoStream) -> float:
    # FFmpeg shortens the duration of a cut AVI file to fit, but leaves its count of frames.
    ticks = video.frames if format_name == "avi" else video.duration
    return float((ticks or 0) * (video.time_base or 0))
