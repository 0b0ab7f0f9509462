"""A video's frames as pages, of which only the latest few are in memory."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from mixtura._parallel import thread_count
from mixtura.io.images.lazy import LazyPages
from mixtura.io.images.page import ImageFile, Page, check_size, to_upright
from mixtura.io.images.video.colours import as_pixels

# A frame is asked for again once it is restored. By then the denoiser has read its neighbours, and
# some more for each thread unless they are large. So many are kept that it is not decoded twice.
_FRAMES_KEPT, _MORE_FOR_A_THREAD, _MOST_FURTHER_PIXELS = 16, 8, 1 << 25
# The EXIF orientation that the signs of a display matrix's a, b, c and d stand for.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
# In seconds: how far a whole file's packets may end before the length that it states.
_SLACK = 0.25


@contextmanager
def open_container(path: Path) -> Iterator[InputContainer]:
    """The file, as MP4 or Matroska alone: some other formats name further files to read."""
    allowed = {"format_whitelist": "mov,matroska"}
    with open(path, "rb") as file:
        try:
            container = av.open(file, "r", options=allowed)
        except (av.FFmpegError, OSError) as error:
            raise ValueError("it is damaged or cut short") from error
        with container:
            yield container


def main_stream(container: InputContainer) -> av.VideoStream:
    """The first stream of pictures that is not a cover or a row of thumbnails."""
    for stream in container.streams.video:
        if not stream.disposition & (Disposition.attached_pic | Disposition.timed_thumbnails):
            return stream
    raise ValueError("it holds no video, or is cut short")


def display_matrix(frame: av.VideoFrame) -> list[int] | None:
    """How a player turns or mirrors the frame, as FFmpeg's nine numbers."""
    found = frame.side_data.get("DISPLAYMATRIX")
    return None if found is None else np.frombuffer(bytes(found), np.int32).tolist()


class Clip:
    """A file's frames. It is decoded once at the start, so that damage shows before the work.

    `times` are each frame's start and length in the stream's units, and `first` is the first frame.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._check_packets()
        frames = self._decoded()
        if (first := next(frames, None)) is None:
            raise ValueError("it has no frames")
        if any(component.is_alpha for component in first.format.components):
            raise ValueError("a video with transparency is not supported")
        self.first = first
        self.times = [self._time_of(frame) for frame in itertools.chain([first], frames)]
        affordable = _MOST_FURTHER_PIXELS // (first.width * first.height)
        kept = _FRAMES_KEPT + min(_MORE_FOR_A_THREAD * thread_count(), affordable)
        self._latest: deque[av.VideoFrame] = deque(maxlen=kept)
        self._frames, self._next = self._decoded(), 0
        self._lock = threading.Lock()
        matrix = np.sign(display_matrix(first) or [0] * 9)
        self._orientation = _ORIENTATIONS.get(tuple(matrix[[0, 1, 3, 4]].tolist()), 1)

    def _check_packets(self) -> None:
        """Refuse a file that is too large or cut short, which needs no decoding."""
        with open_container(self.path) as container:
            stream, count, end = main_stream(container), 0, 0.0
            if stream.codec_context is None:
                raise ValueError("FFmpeg cannot decode its codec")
            check_size(stream.codec_context.height, stream.codec_context.width)
            for packet in container.demux():
                if packet.is_corrupt:
                    raise ValueError("it is damaged or cut short")
                if packet.pts is not None:
                    count += packet.stream is stream
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            # MP4 lists its frames. Matroska states only a length.
            is_short = end < (container.duration or 0) / av.time_base - _SLACK
            is_listed = count >= stream.frames > 0
            if is_short and not is_listed:
                raise ValueError("it is cut short")

    def _decoded(self) -> Generator[av.VideoFrame, None, None]:
        with open_container(self.path) as container:
            try:
                yield from container.decode(main_stream(container))
            except av.FFmpegError as error:
                raise ValueError("it is damaged") from error

    def _time_of(self, frame: av.VideoFrame) -> tuple[int, int]:
        if frame.is_corrupt or frame.pts is None:
            raise ValueError("it is damaged")
        if frame.interlaced_frame:
            raise ValueError("it is interlaced, so deinterlace it first")
        if (frame.width, frame.height) != (self.first.width, self.first.height):
            raise ValueError("its frames differ in size")
        return frame.pts, frame.duration

    def page(self, index: int) -> Page:
        """A frame. Going far back starts the decoder again, since seeking is not always exact."""
        with self._lock:
            if index < self._next - len(self._latest):
                self.close()
            while self._next <= index:
                self._latest.append(next(self._frames))
                self._next += 1
            pixels = to_upright(as_pixels(self._latest[index - self._next]), self._orientation)
        return Page(pixels, "grey" if pixels.ndim == 2 else "rgb", orientation=self._orientation)

    def close(self) -> None:
        """Let go of the file, until another frame is asked for."""
        self._frames.close()
        self._latest.clear()
        self._frames, self._next = self._decoded(), 0


@contextmanager
def open_video(
    path: Path, decoding: Callable[[], AbstractContextManager[None]]
) -> Iterator[ImageFile]:
    """The video, whose pages can be read within the block."""
    with decoding():
        clip = Clip(path)
    pages = LazyPages(len(clip.times), clip.page)
    try:
        yield ImageFile(pages, "VIDEO", left_out=("sound and timing",), clip=clip)
    finally:
        clip.close()
