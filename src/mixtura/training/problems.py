"""Clean crops, damaged at random, as the data terms that the solver would be given."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.photons import PoissonGaussianNoise
from mixtura.imaging.noise.whitening import REACH
from mixtura.imaging.operators.base import Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Bayer
from mixtura.imaging.priors.schedules import AnySchedule, JpegSchedule, Schedule
from mixtura.imaging.solver.blurred_frame import BlurredFrame
from mixtura.imaging.solver.frame_noise import frame_noise
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.solver.terms.jpeg import JpegTerm
from mixtura.imaging.solver.terms.operator import OperatorTerm
from mixtura.io.images.jpeg import read_jpeg
from mixtura.training.damage import handling, noises, scenes
from mixtura.training.damage.camera import camera_shot
from mixtura.training.damage.draws import Pair, chance, log_uniform, luma, pick
from mixtura.training.damage.simulation import Scene

# This share of the crops are clean photographs, with any noise white and of a known level.
_IS_IDEAL = 0.45
# The others' subjects and instruments, by weight, and the chances of what else befalls them.
_SUBJECTS: dict[Scene, float] = {
    lambda rng, scene: scene: 50,
    # Without much texture, a gate learns to take it for noise that was underestimated.
    scenes.harsh: 18,
    scenes.patterned: 10,
    scenes.softened: 8,
    scenes.screenshot: 7,
    scenes.page_of_print: 5,
    scenes.pixel_art: 2,
}
_INSTRUMENTS = {camera_shot: 4.0, noises.grain: 2.5, noises.white_noise: 3.5}
_IS_RECORDED, _IS_COMPRESSED, _PSF_IS_OFF = 0.5, 0.4, 0.15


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


def _observed(
    scene: np.ndarray,
    operator: Operator,
    noise: Noise,
    rng: np.random.Generator,
    missing: np.ndarray | None = None,
) -> tuple[DataTerm, np.ndarray]:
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
    """Some have white noise of a known level. The others are files that come with no sigma."""
    blur = (
        lambda: Blur(shake(rng, rng.uniform(3, 24))),
        lambda: Blur.gaussian(log_uniform(rng, 0.5, 3.5)),
        lambda: Blur.disc(log_uniform(rng, 1, 9)),
        lambda: Blur.motion(log_uniform(rng, 3, 24), rng.choice([0, rng.uniform(0, 180)])),
    )[rng.choice(4, p=(0.55, 0.17, 0.14, 0.14))]()
    judged = np.zeros(scene.shape, bool)
    blur.crop(judged)[...] = True
    if chance(rng, _IS_IDEAL):
        white = GaussianNoise(0.01 * math.exp(rng.normal()))
        return Problem(*_observed(scene, blur, white, rng), judged)
    scene = _subject(scene, rng)
    shot = _recorded(_roughly(blur, rng).apply(scene).clip(0, 1), rng)
    noise = frame_noise(shot, None, blur, None).underlying()
    frame = BlurredFrame(shot, None, blur, blur, noise, span=1.0)
    # Whitening widens the scene, and those of a batch must be of one size.
    frame = replace(frame, values=shot[REACH:-REACH, REACH:-REACH]).whitened() or frame
    term = frame.as_photograph("balanced", tuned=True)
    return Problem(term, term.intensity.forward(scene), judged)


def _subject(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of the simulator's scenes (H, W, C), on [0, 1], from a crop that is centred on zero."""
    planes = np.moveaxis(crop + 0.5, 2, 0).astype(np.float32)
    return np.moveaxis(pick(rng, _SUBJECTS)(rng, scenes.photograph(rng, planes)), 0, 2)


def _as_found(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The crop, or a picture such as people have, whose grain and blocks belong to it."""
    if chance(rng, _IS_IDEAL):
        return crop
    scene = _subject(crop, rng)
    return (_recorded(scene, rng) if chance(rng, _IS_RECORDED) else scene).astype(float) - 0.5


def _roughly(blur: Blur, rng: np.random.Generator) -> Blur:
    """The true blur. A PSF that was measured or estimated is often a little off."""
    if not chance(rng, _PSF_IS_OFF):
        return blur
    psf = ndimage.gaussian_filter(blur.psf, rng.uniform(0, 0.6))
    return Blur(psf * np.exp(rng.uniform(0, 0.3) * rng.normal(size=psf.shape)))


def _recorded(light: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An 8-bit file of `light` (H, W, C), from one of the simulator's instruments."""
    planes = np.moveaxis(light, 2, 0).astype(np.float32)
    colours = np.broadcast_to(planes, (3, *planes.shape[1:]))
    instrument = pick(rng, _INSTRUMENTS)
    damaged, clean = instrument(rng, colours if instrument is camera_shot else planes)
    # The simulator is made for denoising. Behind noise as strong as that, little can be sharpened.
    noise = luma(damaged - clean) if len(planes) == 1 else damaged - clean
    sigma = 0.01 * math.exp(0.8 * rng.normal())
    pair = Pair(planes + noise * (sigma / max(float(noise.std()), 1e-6)), planes)
    if chance(rng, _IS_COMPRESSED):
        shot = handling.compressed(rng, pair, round(100 - log_uniform(rng, 3, 35))).damaged
        # It may have been cropped at the top and the left, which are filled in again.
        pair.damaged[:, -shot.shape[1] :, -shot.shape[2] :] = shot
    return np.moveaxis(handling.rounded(pair).damaged.clip(0, 1), 0, 2)


def _holed(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    """Half have scattered holes. The rest have blots, or scratches, of any width."""
    scene = _as_found(scene, rng)
    field, share = rng.normal(size=scene.shape[:2]), rng.triangular(0.02, 0.5, 0.95)
    if rng.random() < 0.5:
        widths = log_uniform(rng, 0.7, 12) * np.exp(0.7 * rng.normal(size=2))
        field, share = ndimage.gaussian_filter(field, widths), share / 2
        field = abs(field - field.mean()) if rng.random() < 0.5 else field
    missing = np.broadcast_to((field < np.quantile(field, share))[..., None], scene.shape)
    # Where noise is to be removed too, the solver does not use this gate.
    return Problem(*_observed(scene, Identity(), GaussianNoise(0.0), rng, missing))


def _mosaicked(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    """The scene is halved. A sensor may resolve more than its pixels hold, which makes moire."""
    side, kind = len(scene) // 2, rng.integers(3)
    cells = scene.reshape(side, 2, side, 2, 3)
    scene = (scene[:side, :side], cells.mean((1, 3)), cells[:, 0, :, 0])[kind]
    bayer = Bayer(str(rng.choice(["RGGB", "BGGR", "GRBG", "GBRG"])))
    sigma = log_uniform(rng, 0.003, 0.12) if rng.random() < 0.5 else 0.0
    if chance(rng, _IS_IDEAL):
        return Problem(*_observed(scene, bayer, GaussianNoise(sigma), rng))
    # A sensor counts photons, and its values are in proportion to the light.
    light = _subject(scene, rng).astype(float) ** (2.2 if chance(rng, 0.5) else 1)
    noise = PoissonGaussianNoise(2 * sigma**2, sigma / 3) if sigma else GaussianNoise(0.0)
    return Problem(*_observed(light, bayer, noise, rng))


def _compressed(scene: np.ndarray, rng: np.random.Generator) -> Problem:
    scene = _as_found(scene, rng)
    contrast, file = rng.uniform(160, 255), io.BytesIO()
    pixels = np.rint(scene * contrast + 128).clip(0, 255)
    quality = int(log_uniform(rng, 5, 100))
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
    "deblur-balanced": replace(_DEBLUR, sketches=3),
    "deblur-best": replace(_DEBLUR, sketches=5, closing=3),
}
DAMAGES = {
    "deblur": Damage(_blurred, 96, 1.8),
    "inpaint": Damage(_holed, 64, 4),
    "demosaic": Damage(_mosaicked, 128, 4),
    "jpeg": Damage(_compressed, 64, 4),
    "deblur-balanced": Damage(_blurred, 112, 1, pace=0.4),
    "deblur-best": Damage(_blurred, 128, 1, pace=0.4),
}
