"""What people do to a picture afterwards: colour it, mark it, compress it and resize it."""

import io

import numpy as np
from PIL import Image

from mixtura.training.damage.draws import Pair, chance, log_uniform, resized
from mixtura.training.damage.scenes import marks

_RESAMPLING = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS


def false_coloured(rng: np.random.Generator, pair: Pair) -> Pair:
    """A grey picture through a lookup table: a tint, a glowing body's colours, or any path."""
    kind = rng.integers(3)
    if kind == 0:
        table = np.stack([np.zeros(3), rng.permutation([1, rng.random(), rng.random() ** 3])])
    elif kind == 1:
        table = np.tri(4, 3, -1)[:, rng.permutation(3)]
    else:
        table = rng.random((rng.integers(3, 7), 3))
    stops = np.cumsum(rng.uniform(0.6, 1.4, len(table)))
    stops = (stops - stops[0]) / np.ptp(stops)

    def shown(grey: np.ndarray) -> np.ndarray:
        return np.array([np.interp(grey[0], stops, values) for values in table.T], np.float32)

    return Pair(shown(pair.damaged), shown(pair.clean))


def annotated(rng: np.random.Generator, pair: Pair) -> Pair:
    """With marks drawn over the noise, or a flat border beside it. Both must survive."""
    cover, ink = marks(rng, pair.clean.shape, int(rng.integers(1, 8)))
    if chance(rng, 0.3):
        cover = cover * rng.integers(2)
        cover[:, : rng.integers(cover.shape[1] // 2)] = 1
        cover[:, :, : rng.integers(cover.shape[2] // 3)] = 1
    return Pair(*(picture + cover * (ink - picture) for picture in pair))


def compressed(rng: np.random.Generator, pair: Pair, quality: int) -> Pair:
    """Saved as JPEG or WebP, and perhaps cropped since, which moves the blocks."""
    pixels = np.rint(255 * pair.damaged.clip(0, 1)).astype(np.uint8)
    picture = Image.fromarray(pixels[0] if len(pixels) == 1 else np.moveaxis(pixels, 0, 2))
    file = io.BytesIO()
    if chance(rng, 0.75):
        subsampling = int(rng.choice(3, p=(0.25, 0.25, 0.5))) if len(pixels) > 1 else 0
        picture.save(file, "JPEG", quality=quality, subsampling=subsampling)
    else:
        picture.save(file, "WEBP", quality=quality, method=int(rng.integers(2, 5)))
    decoded = np.asarray(Image.open(file).convert(picture.mode), np.float32)
    damaged = np.moveaxis(np.atleast_3d(decoded), 2, 0) / 255
    top, left = rng.integers(8, size=2) if chance(rng, 0.4) else (0, 0)
    return Pair(damaged[:, top:, left:], pair.clean.clip(0, 1)[:, top:, left:])


def rescaled(rng: np.random.Generator, pair: Pair) -> Pair:
    """Enlarged or reduced, which gives its noise another grain."""
    factor = log_uniform(rng, 0.65, 2)
    method = _RESAMPLING[rng.integers(len(_RESAMPLING))]
    # Only as much is enlarged as fills a picture of the same size.
    height, width = (round(side / max(factor, 1)) for side in pair.clean.shape[1:])
    shape = round(height * factor), round(width * factor)
    return Pair(*(resized(picture[:, :height, :width], shape, method) for picture in pair))


def rounded(pair: Pair) -> Pair:
    """Stored in steps of one part in 255."""
    damaged = np.rint(255 * pair.damaged) / 255
    # A clean picture's own rounding is no damage.
    return Pair(damaged, damaged if np.array_equal(*pair) else pair.clean)
