"""The random numbers, fields and filters that the kinds of damage are made of."""

import math
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import scipy
from PIL import Image

from mixtura.training.tiles import LUMA

Option = TypeVar("Option")

_LUMA = LUMA.astype(np.float32)


class Pair(NamedTuple):
    """A damaged picture, and what restoring it should give."""

    damaged: np.ndarray
    clean: np.ndarray


def chance(rng: np.random.Generator, probability: float) -> bool:
    """True with this probability."""
    return rng.random() < probability


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A number that is as likely in any octave between `low` and `high`."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def pick(rng: np.random.Generator, weights: Mapping[Option, float]) -> Option:
    """One of the keys, with a probability in proportion to its weight."""
    shares = np.array(list(weights.values()), float)
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


def by_channel(rng: np.random.Generator, low: float, high: float, channels: int) -> np.ndarray:
    """A uniform number for each channel, shaped to multiply a picture."""
    return rng.uniform(low, high, (channels, 1, 1)).astype(np.float32)


def white(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Independent standard normal values."""
    return rng.standard_normal(shape, np.float32)


def luma(picture: np.ndarray) -> np.ndarray:
    """The brightness, as a picture of one channel."""
    return picture if len(picture) == 1 else np.tensordot(_LUMA, picture, 1)[None]


def blurred(picture: np.ndarray, width: float) -> np.ndarray:
    """Under a Gaussian whose standard deviation is `width` pixels."""
    return scipy.ndimage.gaussian_filter(picture, (0, width, width), truncate=3)


def resized(picture: np.ndarray, shape: tuple[int, ...], method: Image.Resampling) -> np.ndarray:
    """Resampled to `shape`, which is (height, width)."""
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in picture)
    return np.stack([np.asarray(plane.resize((shape[1], shape[0]), method)) for plane in planes])


def smooth_field(rng: np.random.Generator, shape: tuple[int, ...], cells: int) -> np.ndarray:
    """A picture of one channel that wanders about zero, `cells` times across `shape`."""
    return resized(white(rng, (1, cells, cells)), shape, Image.Resampling.BICUBIC)


def with_random_spectrum(rng: np.random.Generator, noise: np.ndarray, width: float) -> np.ndarray:
    """`noise` under a blur of about `width` pixels, whose shape is drawn at random.

    Its spectrum falls off as a Gaussian or as a power of the frequency, and is then bent by
    ripples along the radius and a tilt between the two axes.
    """
    down = scipy.fft.fftfreq(noise.shape[1]).astype(np.float32)[:, None]
    across = scipy.fft.rfftfreq(noise.shape[2]).astype(np.float32)
    radius = np.hypot(down, across)
    spread = (2 * math.pi * width * radius) ** 2
    is_gaussian = chance(rng, 0.5)
    log_gain = -spread / 2 if is_gaussian else -rng.uniform(0.4, 1.5) * np.log1p(spread)
    if chance(rng, 0.7):
        for ripple in (1, 2, 3):
            log_gain += rng.uniform(-0.35, 0.35) / ripple * np.cos(4.4 * ripple * radius)
        log_gain += rng.uniform(-1.2, 1.2) * (down**2 - across**2)
    return scipy.fft.irfft2(scipy.fft.rfft2(noise) * np.exp(log_gain), noise.shape[1:])
