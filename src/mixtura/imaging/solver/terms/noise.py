"""Restoring one frame that has only noise on it.

Each kind of noise is brought to one that the prior's own schedule removes. All of the work is done
tile by tile, so that the only arrays of the frame's size are the input and the result.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from mixtura._parallel import thread_count
from mixtura._progress import Progress
from mixtura.imaging.intensity import IntensityMap, sample_grid, sorted_sample
from mixtura.imaging.interpolation import smooth
from mixtura.imaging.layout import cast
from mixtura.imaging.noise.kinds import (
    ClippedNoise,
    CorrelatedNoise,
    GaussianNoise,
    Noise,
    PoissonGaussianNoise,
)
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.solver.splitting import alternate
from mixtura.imaging.solver.terms.operator import checked_variance
from mixtura.imaging.tiling import tiles

# On the priors' scale, noise this faint is not worth removing.
_NEGLIGIBLE = 1e-5
# Channels whose sigmas are within this ratio count as equally noisy.
_ALIKE = 1.15


@dataclass(frozen=True)
class ColouredSchedule:
    """Levels, as multiples of the noise's white equivalent, and the image step's tie."""

    turns: int
    first: float
    last: float
    tie: float


#: Tuned on the crops of benchmarks/tune_schedules.py.
COLOURED = ColouredSchedule(2, 0.9, 0.35, 0.25)


def denoise_frame(
    frame: np.ndarray, noise: Noise, step: PriorStep, progress: Progress
) -> np.ndarray:
    """A finite frame without its noise, in its own type."""
    result = np.empty(frame.shape, frame.dtype)
    noise = _built_in(noise, frame)
    if frame.ndim == 3 and step.channels == 1:
        # Unrelated channels may differ a hundredfold in range, so each gets its own map.
        for channel in range(frame.shape[2]):
            index = np.s_[:, :, channel]
            own = noise._part(frame.shape, index)
            result[index] = denoise_frame(frame[index], own, step, progress)
        return result
    base = noise._unclipped()
    photons = base if isinstance(base, PoissonGaussianNoise) else None
    values = sorted_sample(frame)
    if photons:
        values, base = photons._stabilise(values), GaussianNoise(1.0)
    sampled = base._part(frame.shape, sample_grid(frame.shape))
    intensity = IntensityMap.fit(values, math.sqrt(np.mean(np.square(sampled.sigma))))
    if np.max(base.sigma) < _NEGLIGIBLE * intensity.scale:
        return frame.copy()
    base = _as_coloured(base, frame.shape)
    passes = COLOURED.turns if isinstance(base, CorrelatedNoise) else 1
    pieces = tiles(frame.shape, passes * step.denoiser.margin, step.denoiser.period)
    for done, tile in enumerate(pieces, 1):
        piece = frame[tile.read]
        piece = intensity.forward(photons._stabilise(piece) if photons else piece)
        if isinstance(base, CorrelatedNoise):
            piece = _remove_coloured(piece, base, intensity.scale, step)
        else:
            piece = step.whole(piece, _sigma(base._part(frame.shape, tile.read), intensity.scale))
        piece = intensity.backward(piece[tile.inner])
        if photons:
            piece = photons._destabilise(piece)
        if isinstance(noise, ClippedNoise):
            piece = noise._part(frame.shape, tile.kept)._unbias(piece)
        result[tile.kept] = cast(piece, frame.dtype)
        progress("denoising", done, len(pieces))
    return result


def _built_in(noise: Noise, frame: np.ndarray) -> Noise:
    """`noise`, or for a user's own kind, a map of its sigma at the smoothed frame."""
    if isinstance(noise, ClippedNoise):
        return ClippedNoise(_built_in(noise.noise, frame), noise.low, noise.high)
    if isinstance(noise, GaussianNoise | PoissonGaussianNoise | CorrelatedNoise):
        return noise
    variance = checked_variance(noise, smooth(smooth(frame.astype(np.float64))))
    return GaussianNoise(np.sqrt(np.broadcast_to(variance, frame.shape)))


def _as_coloured(noise: Noise, shape: tuple[int, ...]) -> Noise:
    """Unequal channels are a case of coloured noise: a spectrum that is flat in each."""
    sigma = noise.sigma
    if np.ndim(sigma) != 1:
        return noise
    overall = math.sqrt(np.mean(sigma**2))
    if sigma.max() <= _ALIKE * sigma.min():
        return GaussianNoise(overall)
    return CorrelatedNoise(overall, sigma.reshape(1, 1, shape[2]))


def _sigma(noise: Noise, scale: float) -> float | np.ndarray:
    """A white noise's sigma on the priors' scale: a number, or a map that the channels share."""
    sigma = noise.sigma / scale
    if np.ndim(sigma) == 0:
        return float(sigma)
    shared = np.sqrt(np.mean(np.atleast_3d(sigma) ** 2, axis=2))
    return np.maximum(shared, _NEGLIGIBLE).astype(np.float32)


def _remove_coloured(
    frame: np.ndarray, noise: CorrelatedNoise, scale: float, step: PriorStep
) -> np.ndarray:
    """Alternate the prior with an image step that is diagonal in the noise's own cosine basis."""
    observed = np.atleast_3d(frame)
    mixing = noise._sources(frame.shape)[1].astype(np.float32)
    spectrum = (noise._spectrum(frame.shape) / scale**2).astype(np.float32, order="C")
    options = {"axes": (0, 1), "norm": "ortho", "workers": thread_count(), "overwrite_x": True}

    def image_step(guess: np.ndarray, level: float) -> np.ndarray:
        if guess is observed:
            return guess
        residual = scipy.fft.dctn((observed - guess) @ mixing, **options)
        residual /= 1 + spectrum * np.float32(COLOURED.tie / level**2)
        return guess + scipy.fft.idctn(residual, **options) @ mixing.T

    def patch_step(noisy: np.ndarray, level: float, turn: int) -> np.ndarray:
        return step.whole(noisy, level)

    shares = np.geomspace(COLOURED.first, COLOURED.last, COLOURED.turns)
    levels = (noise._white_equivalent(frame.shape) / scale * shares).tolist()
    return alternate(observed, levels, image_step, patch_step).reshape(frame.shape)
