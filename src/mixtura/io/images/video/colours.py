"""Between a video's frames and red, green and blue."""

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation

# Without the flags, FFmpeg's quick conversions darken a picture by about a level.
_EXACTLY = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
_RGB_MATRIX = 0


def bits_of(layout: av.VideoFormat) -> int:
    """The depth of a pixel format."""
    return max(component.bits for component in layout.components)


def is_grey(layout: av.VideoFormat) -> bool:
    """Whether a pixel format has no colour."""
    return len(layout.components) == 1 and not layout.has_palette


def as_pixels(frame: av.VideoFrame) -> np.ndarray:
    """A frame over the whole range of uint8, or of uint16 if it has more bits."""
    shallow, deep = ("gray", "gray16le") if is_grey(frame.format) else ("rgb24", "rgb48le")
    return frame.to_ndarray(
        format=shallow if bits_of(frame.format) <= 8 else deep,
        interpolation=_EXACTLY,
        src_color_range=frame.color_range,
        dst_color_range=ColorRange.JPEG,
    )


def as_frame(pixels: np.ndarray, layout: str, like: av.VideoFrame) -> av.VideoFrame:
    """The inverse of `as_pixels`, in a pixel format and with the colours of another frame."""
    names = ("gray", "gray16le") if pixels.ndim == 2 else ("rgb24", "rgb48le")
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), names[pixels.itemsize - 1])
    frame.color_primaries, frame.color_trc = like.color_primaries, like.color_trc
    is_new_to_yuv = like.colorspace == _RGB_MATRIX and not av.VideoFormat(layout).is_rgb
    if not is_new_to_yuv:
        frame.colorspace = like.colorspace
    return frame.reformat(
        format=layout,
        interpolation=_EXACTLY,
        src_color_range=ColorRange.JPEG,
        dst_color_range=like.color_range,
        dst_colorspace="ITU709" if is_new_to_yuv else None,
    )
