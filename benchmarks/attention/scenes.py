"""Photographs with one small sign, whose glyph is the class: a ring, a plus, a cross or two bars.

Training scenes come from BSDS500's training pictures, and test scenes from its test pictures.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from benchmarks.common import data_folder

TILE = 250


@dataclass(frozen=True)
class Scenes:
    side: int = 224
    sign: int = 22
    #: The disc's colour, or None for a new one in each scene.
    colour: tuple[int, int, int] | None = (230, 20, 20)
    grey: bool = False

    def draw(self, labels, rng, split="train"):
        """A scene for each label. One wider than a photograph is a mosaic of crops."""
        photographs = _photographs(split)
        disc, glyphs = _stencils(self.sign)
        scenes = np.empty((len(labels), self.side, self.side, 3), np.uint8)
        for scene, label in zip(scenes, labels, strict=True):
            for top in range(0, self.side, TILE):
                for left in range(0, self.side, TILE):
                    tile = scene[top : top + TILE, left : left + TILE]
                    photograph = photographs[rng.integers(len(photographs))]
                    tile[:] = _crop(photograph, tile.shape[:2], rng)
            colour = np.array(self.colour or rng.integers(200, size=3))
            paint = colour + glyphs[label] * (255 - colour)
            ground = _crop(scene, disc.shape[:2], rng)
            ground[:] = ground + disc * (paint - ground)
        return scenes.mean(axis=3, dtype=np.float32).astype(np.uint8) if self.grey else scenes

    def labelled(self, count, split):
        rng = np.random.default_rng([0, split == "test"])
        labels = rng.integers(4, size=count)
        return self.draw(labels, rng, split), labels


TASKS = {
    "red": Scenes(),
    "small": Scenes(sign=14),
    "large": Scenes(sign=48),
    "any-colour": Scenes(colour=None),
    "grey": Scenes(side=128, sign=16, grey=True),
    "wide": Scenes(side=1000, sign=44),
}


@cache
def _photographs(split):
    paths = sorted((data_folder() / "bsds500" / split).glob("*.jpg"))[:100]
    return [np.asarray(Image.open(path).convert("RGB")) for path in paths]


def _crop(image, shape, rng):
    top, left = rng.integers(np.subtract(image.shape[:2], shape) + 1)
    return image[top : top + shape[0], left : left + shape[1]]


@cache
def _stencils(size):
    """How much of each pixel the disc covers, and how much each of the four glyphs does."""
    fine = 8
    y, x = np.abs(np.mgrid[-1 : 1 : size * fine * 1j, -1 : 1 : size * fine * 1j])
    radius = np.hypot(x, y)
    shapes = [
        radius < 1,
        (radius > 0.32) & (radius < 0.55),
        (np.minimum(x, y) < 0.135) & (radius < 0.69),
        (np.abs(x - y) < 0.19) & (radius < 0.69),
        (y > 0.135) & (y < 0.41) & (x < 0.57),
    ]
    disc, *glyphs = np.reshape(shapes, (5, size, fine, size, fine, 1)).mean(axis=(2, 4))
    return disc, glyphs
