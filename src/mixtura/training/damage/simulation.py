"""A picture's whole history: a scene, the instrument that recorded it, and its handling since."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixtura.training.damage import handling, noises, scenes
from mixtura.training.damage.camera import camera_shot
from mixtura.training.damage.draws import Pair, chance, log_uniform, luma, pick

Scene = Callable[[np.random.Generator, np.ndarray], np.ndarray]


def _crisp(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray:
    return scene


# What an instrument is pointed at, and how often.
_EVERYDAY: dict[Scene, float] = {
    _crisp: 43,
    scenes.harsh: 20,
    scenes.patterned: 10,
    scenes.with_lawn: 7,
    scenes.pixel_art: 2,
    scenes.softened: 12,
    scenes.shaken: 6,
    scenes.screenshot: 4,
    scenes.page_of_print: 2,
    scenes.blank: 2,
    scenes.glowing: 3,
    scenes.filaments: 2,
    scenes.stars: 2,
}
_THROUGH_A_LENS: dict[Scene, float] = {
    _crisp: 18,
    scenes.harsh: 3,
    scenes.patterned: 4,
    scenes.softened: 67,
    scenes.shaken: 4,
    scenes.blank: 3,
    scenes.stars: 1,
}
_TEXTURES: dict[Scene, float] = {scenes.patterned: 4, scenes.with_lawn: 4, scenes.harsh: 1}
_IN_A_LABORATORY: dict[Scene, float] = {
    _crisp: 25,
    scenes.harsh: 8,
    scenes.patterned: 3,
    scenes.softened: 15,
    scenes.glowing: 27,
    scenes.filaments: 13,
    scenes.stars: 10,
    scenes.blank: 2,
}


class Source(NamedTuple):
    """A way in which pictures are recorded."""

    record: Callable[[np.random.Generator, np.ndarray], Pair]
    subjects: dict[Scene, float]
    #: Its weight among the pictures of a grey prior, and of a colour one.
    grey_weight: float
    colour_weight: float
    #: The chance that its noise has gone through a lossy file.
    compression: float


SOURCES = {
    "clean": Source(noises.untouched, _EVERYDAY, 8, 14, 0),
    # Clean texture is the easiest thing to mistake for noise, so it is shown more than its share.
    "textured": Source(noises.untouched, _TEXTURES, 8, 8, 0),
    "compressed": Source(noises.untouched, _EVERYDAY, 9, 8, 1),
    "white": Source(noises.white_noise, _EVERYDAY, 27, 11, 0.1),
    "grain": Source(noises.grain, _EVERYDAY, 17, 14, 0.25),
    "camera": Source(camera_shot, _THROUGH_A_LENS, 7, 44, 0.5),
    "photons": Source(noises.photons, _IN_A_LABORATORY, 25, 10, 0.04),
    "speckle": Source(noises.speckle, _EVERYDAY, 4, 3.5, 0.1),
    "halftone": Source(noises.halftone, {scenes.softened: 1}, 2, 1, 0.3),
}
#: The sources whose pictures have no damage.
CLEAN = "clean", "textured"


def simulate(rng: np.random.Generator, tile: np.ndarray, source: str | None = None) -> Pair:
    """A damaged picture and its clean twin, from a clean `tile` (channels, height, width).

    They have the tile's channels, and from about 0.6 to 1 times its sides. `source` is one of the
    `SOURCES`, and is drawn at random by default.
    """
    is_colour = len(tile) == 3
    weights = {n: s.colour_weight if is_colour else s.grey_weight for n, s in SOURCES.items()}
    source = source or pick(rng, weights)
    pair = _recorded(rng, tile, source)
    if SOURCES[source].record is not noises.untouched and chance(rng, 0.12):
        pair = handling.annotated(rng, pair)
    if chance(rng, SOURCES[source].compression):
        # Cameras compress lightly. On a clean picture, only heavy compression counts as damage.
        loss = log_uniform(rng, 22, 90) if source == "compressed" else log_uniform(rng, 2, 35)
        pair = handling.compressed(rng, pair, round(100 - loss))
    elif source in CLEAN and chance(rng, 0.55):
        # Or the gate would take the mere traces of a good JPEG for proof of a camera's noise.
        saved = handling.compressed(rng, pair, int(rng.integers(88, 99))).damaged
        pair = Pair(saved, saved)
    if chance(rng, 0.07):
        pair = handling.rescaled(rng, pair)
    if source == "camera" or chance(rng, 0.6):
        pair = handling.rounded(pair)
    return Pair(*(picture.mT for picture in pair)) if chance(rng, 0.5) else pair


def _recorded(rng: np.random.Generator, tile: np.ndarray, source: str) -> Pair:
    """The picture as it left its instrument."""
    channels = len(tile)
    scene = scenes.photograph(rng, tile)
    if chance(rng, 0.08):
        cover, ink = scenes.marks(rng, scene.shape, int(rng.integers(2, 16)))
        scene = scene + cover * (ink - scene)
    scene = pick(rng, SOURCES[source].subjects)(rng, scene)

    # Grey instruments' pictures are often stored in colour, and colour cameras' in grey.
    if source == "camera":
        scene = np.broadcast_to(scene, (3, *scene.shape[1:]))
    elif chance(rng, 0.3 if source == "photons" else 0.14):
        scene = luma(scene)
    pair = SOURCES[source].record(rng, scene)
    if source not in CLEAN and chance(rng, 0.04):
        pair = noises.with_stripes(rng, pair)
    if source not in CLEAN and chance(rng, 0.06 if source in ("white", "photons") else 0.015):
        pair = noises.with_impulses(rng, pair)
    if len(scene) > channels:
        return Pair(luma(pair.damaged), luma(pair.clean))
    if len(scene) < channels and chance(rng, 0.5):
        return handling.false_coloured(rng, pair)
    if len(scene) < channels:
        return handling.annotated(rng, Pair(*(grey.repeat(3, 0) for grey in pair)))
    return pair
