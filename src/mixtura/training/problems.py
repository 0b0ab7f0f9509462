"""Clean crops, damaged at random, as the data terms that the solver would be given."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from mixtura.imaging.noise.kinds import GaussianNoise
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Bayer
from mixtura.imaging.priors.schedules import AnySchedule, JpegSchedule, Schedule
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.solver.terms.jpeg import JpegTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.io.images.jpeg import read_jpeg


@dataclass(frozen=True)
class Problem:
    """A data term, and the scene (H, W, C) that it should lead to, on its scale."""

    term: DataTerm
    scene: np.ndarray
    #: True where an error counts.
    judged: np.ndarray | bool = True
    #: Into the channels in which the data step's derivative is symmetric, if not the scene's own.
    to_stored: np.ndarray | None = None
    #: A finite difference's step, as a share of the noise level: well above the data step's error.
    nudge: float = 0.3


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _observed(
    scene: np.ndarray,
    operator: Operator,
    sigma: float,
    rng: np.random.Generator,
    missing: np.ndarray | None = None,
) -> tuple[DataTerm, np.ndarray]:
    noise = GaussianNoise(sigma)
    observed = noise.sample(operator.apply(scene), rng)
    # A crop keeps the scale of the picture that it came from.
    term = OperatorTerm(observed, missing, operator, noise, "balanced", span=1.0)
    return term, term.intensity.forward(scene)


def shake(rng: np.random.Generator, length: float) -> np.ndarray:
    """The trace of a hand that wanders and pauses, `length` pixels across."""
    heading = ndimage.gaussian_filter1d(rng.normal(size=(2, 1000)), rng.uniform(30, 75))
    pace = ndimage.gaussian_filter1d(rng.normal(size=1000), 40)
    path = np.cumsum(heading * np.exp(rng.uniform(0, 1.5) * pace / pace.std()), axis=1)
    path = (path - path.min(1, keepdims=True)) * length / np.ptp(path, axis=1).max()
    edges = (np.arange(-2, math.ceil(side) + 3) for side in path.max(1))
    counts = np.histogram2d(path[0], path[1], list(edges))[0]
    return ndimage.gaussian_filter(counts, rng.uniform(0.3, 0.8))


def _blurred(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    blur = (
        lambda: Blur(shake(rng, rng.uniform(3, 24))),
        lambda: Blur.gaussian(_between(rng, 0.5, 3.5)),
        lambda: Blur.disc(_between(rng, 1, 9)),
        lambda: Blur.motion(_between(rng, 3, 24), rng.choice([0, rng.uniform(0, 180)])),
    )[rng.choice(4, p=(0.55, 0.17, 0.14, 0.14))]()
    judged = np.zeros(scene.shape, bool)
    blur.crop(judged)[...] = True
    return Problem(*_observed(scene, blur, 0.01 * math.exp(rng.normal()), rng), judged)


def _holed(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    """Half have scattered holes. The rest have blots, or scratches, of any width."""
    field, share = rng.normal(size=scene.shape[:2]), rng.triangular(0.02, 0.5, 0.95)
    if rng.random() < 0.5:
        widths = _between(rng, 0.7, 12) * np.exp(0.7 * rng.normal(size=2))
        field, share = ndimage.gaussian_filter(field, widths), share / 2
        field = abs(field - field.mean()) if rng.random() < 0.5 else field
    missing = np.broadcast_to((field < np.quantile(field, share))[..., None], scene.shape)
    sigma = _between(rng, 0.005, 0.15) if rng.random() < 0.3 else 0.0
    return Problem(*_observed(scene, Identity(), sigma, rng, missing))


def _mosaicked(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    """The scene is halved. A sensor may resolve more than its pixels hold, which makes moire."""
    side, kind = len(scene) // 2, rng.integers(3)
    cells = scene.reshape(side, 2, side, 2, 3)
    scene = (scene[:side, :side], cells.mean((1, 3)), cells[:, 0, :, 0])[kind]
    pattern = str(rng.choice(["RGGB", "BGGR", "GRBG", "GBRG"]))
    sigma = _between(rng, 0.003, 0.12) if rng.random() < 0.5 else 0.0
    return Problem(*_observed(scene, Bayer(pattern), sigma, rng))


def _compressed(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    contrast, file = rng.uniform(160, 255), io.BytesIO()
    pixels = np.rint(scene * contrast + 128).clip(0, 255)
    quality = int(_between(rng, 5, 100))
    subsampling = int(rng.choice(3, p=(0.2, 0.1, 0.7))) if scene.shape[2] > 1 else 0
    picture = Image.fromarray(pixels.squeeze().astype(np.uint8))
    picture.save(file, "JPEG", quality=quality, subsampling=subsampling)
    term = JpegTerm(read_jpeg(file.getvalue()), np.array([[0, contrast]]), "balanced")
    scale = term.intensity.scale
    clean = ((pixels - 128) / scale).astype(np.float32)
    # This step is exact, but has kinks. Differences across them would lead the training astray.
    return Problem(term, clean, to_stored=term.to_stored / scale, nudge=0.005)


class Damage(NamedTuple):
    """What makes a task's problem from a crop (side, side, C) that is centred on zero."""

    make: Callable[[np.ndarray, np.random.Generator], Problem]
    side: int
    #: How many such problems are the work of one tile.
    per_tile: float
    #: Its share of the usual learning rate. A gate of many passes does better with small steps.
    pace: float = 1.0


_DEBLUR = Schedule(5, 0.025, 0.026, 4.3, 0.45, 0.5, 0.65, least_sigma=0.002)
#: What a new gate is trained with. It makes up for their having fewer turns than the solver's own.
SCHEDULES: dict[str, AnySchedule] = {
    "deblur": _DEBLUR,
    "inpaint": Schedule(12, 0.15, 0.025, 1.0, 0.5, 0.7, 0.3),
    "demosaic": Schedule(6, 0.09, 0.011, 0.7, 0.35, 0.55, 0.5),
    "jpeg": JpegSchedule(5, 1.15, 0.5, 0.35, 0.35, 0.3, 0.45),
    "deblur-best": replace(_DEBLUR, sketches=5, closing=3),
}
DAMAGES = {
    "deblur": Damage(_blurred, 96, 1.8),
    "inpaint": Damage(_holed, 64, 4),
    "demosaic": Damage(_mosaicked, 128, 4),
    "jpeg": Damage(_compressed, 64, 4),
    "deblur-best": Damage(_blurred, 128, 1, pace=0.4),
}
