"""The pictures of a file or a stream, through PyAV."""

import os
import weakref
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from handrot.parallel import usable_cores
from handrot.video._pyav import av
from handrot.video.damage import Damage
from handrot.video.display import Look, displayed
from handrot.video.names import is_stream_url, without_login
from handrot.video.opening import open_file, open_stream, reason, video_stream
from handrot.video.timing import Clock, plausible_fps

_MOST_THREADS = 8
_FORMATS_WITHOUT_SHOWING_TIMES = ("avi", "asf")


class Decoder:
    def __init__(self, source: str | os.PathLike) -> None:
        self._file: Path | None = None
        """Set if the video can be read a second time, which a stream or a pipe cannot."""
        self.name = os.fsdecode(source)
        if is_stream_url(source):
            url, self.name = self.name, without_login(self.name)
            self._start(open_stream(url, self.name))
        else:
            path = Path(self.name).absolute()
            Path(self.name).stat()
            self._file = path if path.is_file() else None
            self._start(open_file(path, self.name))
        stream = self._stream
        self.fps = plausible_fps(stream.average_rate, stream.guessed_rate)
        if stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        else:
            seconds = (self._container.duration or 0) / av.time_base
        self.frame_count = max(0, round(seconds * self.fps)) or None
        self.end_seconds: float | None = None

    def _start(self, container: av.container.InputContainer) -> None:
        # PyAV would keep the file open until a garbage collection, and Windows would not delete it.
        weakref.finalize(self, container.close).atexit = False
        self._container, self._stream = container, video_stream(container, self.name)
        self._damage = Damage(container, self._stream, self._file)
        # Otherwise HEVC drops, without an error, each frame that builds on a lost one.
        self._codec.options = {"flags": "+output_corrupt"}

    def pictures(self) -> Generator[tuple[np.ndarray, float], None, None]:
        try:
            with closing(self._timed_frames()) as frames:
                yield from displayed(frames)
        except av.FFmpegError as error:
            raise ValueError(f"cannot decode {self.name}: {reason(error)}") from None
        finally:
            self._container.close()
        self._damage.raise_if_any(self.name)

    @property
    def _codec(self) -> av.VideoCodecContext:
        return self._stream.codec_context

    def _timed_frames(self) -> Generator[tuple[av.VideoFrame, Look, float], None, None]:
        kind, tick = self._container.format, self._stream.time_base
        clock = Clock(self.fps, may_jump=bool(kind.flags & av.format.Flags.ts_discont.value))
        # A container may overrule the shape of pixel that the codec states.
        aspect = self._stream.sample_aspect_ratio
        overruled = aspect if aspect != self._codec.sample_aspect_ratio else None
        end = look = None
        for frame in dropwhile(_builds_on_nothing, self._frames()):
            codec = self._codec
            # Before a change of size, the codec is already some frames ahead.
            if look is None or (codec.width, codec.height) == (frame.width, frame.height):
                aspect = overruled or codec.sample_aspect_ratio
                look = Look(float(aspect or 1), codec.color_trc, codec.color_primaries)
            stamp = frame.dts if kind.name in _FORMATS_WITHOUT_SHOWING_TIMES else frame.pts
            seconds = clock.seconds(None if stamp is None else float(stamp * tick))
            self._damage.see_frame(frame, seconds)
            end = seconds + (float((frame.duration or 0) * tick) or 1 / self.fps)
            yield frame, look, seconds
        self.end_seconds = end

    def _frames(self) -> Iterator[av.VideoFrame]:
        """Threads lose sound frames along with a bad one, so a damaged file is redone on one."""
        done = 0
        if self._file:
            try:
                with closing(self._frames_on_threads()) as frames:
                    for frame in frames:
                        done += 1
                        yield frame
                return
            except av.FFmpegError:
                self._container.close()
                self._start(open_file(self._file, self.name))
        yield from islice(self._frames_past_errors(), done, None)

    def _frames_on_threads(self) -> Generator[av.VideoFrame, None, None]:
        codec = self._codec
        codec.thread_type, codec.thread_count = "FRAME", min(usable_cores(), _MOST_THREADS)
        try:
            for packet in self._packets():
                yield from codec.decode(packet)
        finally:
            # Freeing a codec holds the GIL and waits for its threads. Those need the GIL once any
            # library has turned on PyAV's logging, as torchvision does. This waits without it.
            codec.flush_buffers()

    def _frames_past_errors(self) -> Iterator[av.VideoFrame]:
        self._codec.thread_count = 1
        for packet in self._packets():
            try:
                yield from self._codec.decode(packet)
            except av.FFmpegError:
                self._damage.see_failure()

    def _packets(self) -> Iterator[av.Packet | None]:
        """The video's packets, and last None, which makes the codec give up what it holds."""
        try:
            for packet in self._container.demux():
                if packet.size:
                    self._damage.see_packet(packet)
                    if packet.stream_index == self._stream.index:
                        yield packet
        except av.FFmpegError as error:
            self._damage.see_break(reason(error))
        self._damage.see_end()
        yield None


def _builds_on_nothing(frame: av.VideoFrame) -> bool:
    """True of the first frames of a recording that starts between key frames."""
    return frame.is_corrupt and not frame.key_frame
