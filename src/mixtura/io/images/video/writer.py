"""A copy of a video in which only the frames have changed."""

import itertools
from collections.abc import Iterator, Mapping
from typing import BinaryIO

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from mixtura._parallel import thread_count
from mixtura.io.images.metadata.update import holds_a_picture
from mixtura.io.images.page import Page, to_stored
from mixtura.io.images.video.colours import as_frame, bits_of, is_grey
from mixtura.io.images.video.reader import Clip, display_matrix, main_stream, open_container

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
# The encoder for each codec that is kept, and the containers that take it. All others become H.264.
_ENCODERS = {
    "hevc": ("libx265", ("mp4", "mov", "matroska")),
    "prores": ("prores_ks", ("mov", "matroska")),
    "ffv1": ("ffv1", ("matroska",)),
}
# The loss should be well under the noise that was removed. FFmpeg's own crf is 23 or 28.
_OPTIONS = {
    "libx264": {"crf": "14", "preset": "fast"},
    "libx265": {"crf": "14", "preset": "fast", "x265-params": "log-level=none"},
    "prores_ks": {"global_quality": str(2 * 118)},  # A quantiser of 2, in FFmpeg's units.
}
# What the last encoder said of its own stream.
_STALE = ("ENCODER", "DURATION", "BPS", "NUMBER_OF_", "_STATISTICS_")


def write_video(file: BinaryIO, suffix: str, clip: Clip, pages: Iterator[Page]) -> list[str]:
    """Encode `pages` as they come, in place of the clip's frames. Return names for what is lost."""
    kind = _CONTAINERS[suffix]
    # Without this, MP4 and MOV keep only the tags that they have a name for.
    options = {} if kind == "matroska" else {"movflags": "use_metadata_tags"}
    first = next(pages)
    with open_container(clip.path) as source, av.open(file, "w", kind, options=options) as target:
        old = main_stream(source)
        new = _new_stream(target, kind, old, clip.first, first)
        copies, lost = _copied_streams(source, target, first.painted)
        target.metadata.update(_tags(source.metadata))
        target.set_chapters(source.chapters())
        try:
            target.start_encoding()
        except av.FFmpegError as error:
            if isinstance(error, OSError | MemoryError):
                raise
            raise ValueError("that format cannot hold its streams: write a .mkv") from error
        lengths, packets = dict(clip.times), source.demux()
        layout = new.codec_context.pix_fmt
        assert layout is not None

        def encode(frame: av.VideoFrame | None) -> None:
            for packet in new.encode(frame):
                packet.duration = lengths.get(packet.pts or 0, 0)
                target.mux(packet)
                _copy_up_to_a_frame(packets, old, copies, target)

        for page, (start, _) in zip(itertools.chain([first], pages), clip.times, strict=True):
            frame = as_frame(to_stored(page.pixels, page.orientation), layout, clip.first)
            frame.pts, frame.time_base = start, old.time_base  # type: ignore[assignment]
            encode(frame)
        encode(None)
        while _copy_up_to_a_frame(packets, old, copies, target):
            pass
    return lost


def _copy_up_to_a_frame(
    packets: Iterator[av.Packet], old: Stream, copies: dict[int, Stream], target: OutputContainer
) -> bool:
    """Copy sound in step with the frames, or the muxer would hold it all. False at the end."""
    for packet in packets:
        if packet.stream is old:
            return True
        if packet.size and packet.stream_index in copies:
            packet.stream = copies[packet.stream_index]
            target.mux(packet)
    return False


def _new_stream(
    target: OutputContainer, kind: str, old: av.VideoStream, like: av.VideoFrame, first: Page
) -> av.VideoStream:
    encoder, containers = _ENCODERS.get(old.codec_context.name, ("", ()))
    encoder = encoder if kind in containers else "libx264"
    new = target.add_stream(encoder, old.guessed_rate, dict(_OPTIONS.get(encoder, {})))
    assert isinstance(new, av.VideoStream)
    codec = new.codec_context
    codec.width, codec.height = first.stored_size()
    codec.pix_fmt = layout = _pixel_format(encoder, like.format, codec.width, codec.height)
    sample = as_frame(first.pixels[:2, :2], layout, like)
    for name in ("color_primaries", "color_trc", "colorspace", "color_range"):
        setattr(codec, name, getattr(sample, name))
    assert old.time_base is not None
    new.time_base = codec.time_base = old.time_base
    codec.thread_count = thread_count()
    if old.sample_aspect_ratio:
        codec.sample_aspect_ratio = old.sample_aspect_ratio
    if encoder == "libx265" and kind != "matroska":
        codec.codec_tag = "hvc1"  # Apple's players take no other.
    new.set_display_matrix(display_matrix(like))
    new.metadata.update(_tags(old.metadata))
    new.disposition = old.disposition
    return new


def _pixel_format(encoder: str, old: av.VideoFormat, width: int, height: int) -> str:
    """The input's own if the encoder takes it at this size, or else one that loses nothing."""
    offered = {layout.name for layout in av.Codec(encoder, "w").video_formats or ()}
    bits = bits_of(old)
    whole = ("gray" if is_grey(old) else "yuv444p") + f"{bits}le" * (bits > 8)
    is_odd = width % 2 or height % 2
    for name in [whole] if is_odd and encoder != "ffv1" else [old.name, whole]:
        if name in offered:
            return name
    raise ValueError(f"its frames of {bits} bits cannot be encoded in that format: write a .tif")


def _copied_streams(
    source: InputContainer, target: OutputContainer, painted: bool
) -> tuple[dict[int, Stream], list[str]]:
    """The copy of each stream by its index, and names for those that are lost.

    Covers and thumbnails show the old pixels, and are not missed.
    """
    copies, lost = {}, []
    for stream in source.streams:
        is_preview = stream.disposition & (Disposition.attached_pic | Disposition.timed_thumbnails)
        if stream is main_stream(source) or is_preview:
            continue
        if stream.type == "data" and stream.name == "bin_data" and source.chapters():
            continue  # MP4's track of chapters, which the muxer makes again.
        is_font = stream.type == "attachment" and not painted
        if stream.type not in ("audio", "subtitle") and not is_font:
            lost.append(f"further {stream.type} streams")
            continue
        try:
            copy = copies[stream.index] = target.add_stream_from_template(stream)
        except ValueError as error:
            if stream.type == "audio":
                raise ValueError("that format cannot hold its sound: write a .mkv") from error
            lost.append(f"{stream.type}s")
        else:
            copy.metadata.update(_tags(stream.metadata))
            copy.disposition = stream.disposition
    return copies, lost


def _tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {
        name: text
        for name, text in tags.items()
        if not name.upper().startswith(_STALE)
        and not holds_a_picture(text.encode(errors="replace"))
    }
