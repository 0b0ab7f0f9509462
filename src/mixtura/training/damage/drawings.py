"""Drawings at two sizes. Their small version is seldom a bicubic reduction of the large."""

import string

import numpy as np
from PIL import Image, ImageDraw

from mixtura.training.damage.draws import chance, log_uniform, pick
from mixtura.training.damage.scenes import font

# Shapes are drawn this many times finer than the small picture, so their edges can be smoothed.
_FINENESS = 8
_LETTERS = list(string.ascii_letters + string.digits + 8 * " ")


def drawing_pair(rng: np.random.Generator, side: int, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """A drawing (3, side, side) with values from 0 to 1, and the same `factor` times as large."""
    large = (side * factor,) * 2
    if chance(rng, 0.3):  # Pixel art, whose squares are meant.
        small = _drawn(rng, side, 1)
        return _planes(small), _planes(small.resize(large, Image.Resampling.NEAREST))
    fine = _drawn(rng, side, _FINENESS)
    methods = {Image.Resampling.BOX: 5, Image.Resampling.NEAREST: 2, Image.Resampling.BICUBIC: 1}
    small = fine.resize((side, side), pick(rng, methods))
    return _planes(small), _planes(fine.resize(large, Image.Resampling.BOX))


def _drawn(rng: np.random.Generator, side: int, fineness: int) -> Image.Image:
    """Outlined shapes, lines and words in a few flat colours, with hard edges."""
    palette = [tuple(colour) for colour in rng.integers(256, size=(rng.integers(2, 9), 3)).tolist()]
    palette += [(0, 0, 0), (255, 255, 255)]

    def ink() -> tuple[int, ...]:
        return palette[rng.integers(len(palette))]

    canvas = Image.new("RGB", (side * fineness,) * 2, ink())
    pen = ImageDraw.Draw(canvas)
    pen.fontmode = "1"
    for _ in range(int(log_uniform(rng, 4, 30))):
        x, y = (rng.uniform(-4, side, 2) * fineness).tolist()
        dx, dy = (log_uniform(rng, 2, side) * fineness for _ in range(2))
        width = round(log_uniform(rng, 0.7, 2.5) * fineness)
        outline = ink() if chance(rng, 0.6) else None
        kind = rng.integers(6)
        if kind == 0:
            pen.line((x, y, x + dx * rng.choice([-1, 1]), y + dy), ink(), width)
        elif kind == 1:
            pen.rectangle((x, y, x + dx, y + dy), ink(), outline, width)
        elif kind == 2:
            circle = x, y, (dx + dy) / 4
            pen.regular_polygon(
                circle, int(rng.integers(3, 7)), rng.uniform(0, 360), ink(), outline
            )
        elif kind == 3:
            words = "".join(rng.choice(_LETTERS, 8))
            pen.text((x - dx / 2, y), words, ink(), font(int(rng.integers(8, 20)) * fineness))
        else:
            pen.ellipse((x, y, x + dx, y + dy), ink(), outline, width)
    return canvas


def _planes(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture, np.float32).transpose(2, 0, 1) / 255
