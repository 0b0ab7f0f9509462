"""Resampling windows of images, from a few rows of each, however large it is."""

import math

import numpy as np

from mixtura._kernels.jit import helper, kernel


@helper
def _taps(
    centre: float,
    extent: float,
    length: int,
    stride: int,
    offsets: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Along one axis, the source pixels of each output pixel. Those outside are left out."""
    size, taps = offsets.shape
    step = extent / size
    # A box one pixel wide interpolates linearly, which is what a magnified window needs.
    box = max(step, 1.0)
    exact = box <= taps - 1
    for i in range(size):
        low = centre + (i + 0.5 - size / 2) * step - box / 2
        count = 0
        for tap in range(taps):
            if exact:
                pixel = math.floor(low) + tap
                weight = (min(low + box, pixel + 1) - max(low, pixel)) / box
            else:
                pixel = math.floor(low + (tap + 0.5) * box / taps)
                weight = 1 / taps
            if weight > 0 and 0 <= pixel < length:
                offsets[i, count] = pixel * stride
                weights[i, count] = weight
                count += 1
        counts[i] = count


@kernel
def read_windows(
    pixels: np.ndarray,
    starts: np.ndarray,
    shapes: np.ndarray,
    windows: np.ndarray,
    taps: int,
    background: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out[n, m]``, (size, size, channels), with window `m` of image `n` less `background`.

    Image `n` has the shape ``shapes[n]`` and begins at ``pixels[starts[n]]``. A window is its
    centre's row and column, its height and its width, in pixels. Outside the image is background.
    Each output pixel averages at most `taps` source pixels along each axis.
    """
    size, channels = out.shape[3], out.shape[4]
    offsets = np.empty((2, size, taps), np.uint64)
    weights = np.empty((2, size, taps), np.float32)
    counts = np.empty((2, size), np.int64)
    longest = 0
    for n in range(out.shape[0]):
        longest = max(longest, shapes[n, 1] * channels)
    line = np.empty(longest, np.float32)
    ground = np.empty(longest, np.float32)
    for x in range(longest):
        ground[x] = background[x % channels]
    for n in range(out.shape[0]):
        height, width = shapes[n, 0], shapes[n, 1]
        for m in range(out.shape[1]):
            row, column = windows[n, m, 0], windows[n, m, 1]
            _taps(
                row, windows[n, m, 2], height, width * channels, offsets[0], weights[0], counts[0]
            )
            _taps(column, windows[n, m, 3], width, channels, offsets[1], weights[1], counts[1])
            # Rows are averaged first, over the columns that the window spans, since that
            # vectorises. Then each output pixel sums its columns of the result.
            first = max(0, math.floor(column - windows[n, m, 3] / 2) - 1) * channels
            last = min(width, math.ceil(column + windows[n, m, 3] / 2) + 1) * channels
            if first >= last:
                out[n, m] = 0
                continue
            span = line[first:last]
            for i in range(size):
                for x in range(len(span)):
                    span[x] = 0
                for a in range(counts[0, i]):
                    source = pixels[starts[n] + np.int64(offsets[0, i, a]) + first :]
                    weight = weights[0, i, a]
                    for x in range(len(span)):
                        span[x] += weight * (np.float32(source[x]) - ground[x])
                for j in range(size):
                    for c in range(channels):
                        total = np.float32(0)
                        for b in range(counts[1, j]):
                            total += weights[1, j, b] * line[offsets[1, j, b] + np.uint64(c)]
                        out[n, m, i, j, c] = total
