"""A random camera: photon noise on a mosaic, as the camera's own processing leaves it."""

import numpy as np
import scipy

from mixtura.training.damage.draws import (
    Pair,
    blurred,
    by_channel,
    chance,
    log_uniform,
    luma,
    white,
    with_random_spectrum,
)

_BILINEAR = np.array([0.5, 1, 0.5], np.float32)


def camera_shot(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """A photograph of a colour `scene`, from a phone's raw converter or a camera's own engine.

    Only the noise goes through the mosaic. So the clean picture has no artefacts of demosaicing,
    which no denoiser is asked to keep.
    """
    is_processed = chance(rng, 0.5)
    scene = _exposed(rng, scene, 0.5 if is_processed else 0.12)
    # A camera records colour less finely than brightness. A gate that was asked for finer colour
    # would learn to invent it.
    scene = _with_soft_colour(
        scene, log_uniform(rng, 0.7, 3) if is_processed else rng.uniform(0, 1.5)
    )
    gamma = rng.uniform(1.8, 2.6)
    contrast = min(rng.uniform(0, 0.7 if is_processed else 1.3), 1) if chance(rng, 0.5) else 0.0
    # This keeps the tone curve's slope finite at black. So does a strong S-curve after it.
    toe = log_uniform(rng, 0.03 * 0.05**contrast, 0.2)
    light = (scene + toe) ** gamma - toe**gamma

    # Back to what the sensor saw: weaker colours, and more green than red and blue.
    correction = _colour_correction(rng)
    balance = by_channel(rng, 1.3, 2.5, 3)
    balance[1] = 1
    raw = np.tensordot(np.linalg.inv(correction), light, 1) / balance

    gain = log_uniform(rng, 6e-5, 6e-3) if is_processed else log_uniform(rng, 1e-4, 2e-2)
    read_variance = gain**2 * log_uniform(rng, 0.3, 12)
    noise = np.sqrt(gain * raw.clip(0) + read_variance) * white(rng, raw[:1].shape)
    if chance(rng, 0.25 if is_processed else 0.6):
        # A converter may cut the sensor's values off at black, which raises the shadows.
        noise = np.maximum(noise, -raw)
    noise = np.tensordot(correction, _demosaiced(rng, noise * balance, raw * balance), 1)

    grey = luma(noise)
    colour = noise - grey
    if is_processed:
        grey = _sharpened(rng, with_random_spectrum(rng, grey, rng.uniform(0, 0.9)))
        colour = with_random_spectrum(rng, colour, log_uniform(rng, 0.5, 4))
        noise = (grey + rng.uniform(0.5, 1.4) * colour) * _left_by_smoothing(rng, scene)
    elif chance(rng, 0.7):
        grey = with_random_spectrum(rng, grey, rng.uniform(0, 0.3))
        colour = with_random_spectrum(rng, colour, rng.uniform(0, 0.6))
        noise = grey + log_uniform(rng, 0.7, 1.4) * colour
    shot = ((light + noise).clip(0) + toe**gamma) ** (1 / gamma) - toe
    return Pair(_toned(shot.clip(0, 1), contrast), _toned(scene, contrast))


def _exposed(rng: np.random.Generator, scene: np.ndarray, dimmest: float) -> np.ndarray:
    """Dimmed, and at times with vivid colours or deep shadows, whose noise reaches black."""
    if chance(rng, 0.25):
        scene = luma(scene) + rng.uniform(1.2, 2.5) * (scene - luma(scene))
    if chance(rng, 0.2):
        scene = scene - rng.uniform(0, 0.5) * float(scene.mean())
    return scene.clip(0, 1) * log_uniform(rng, dimmest, 1)


def _with_soft_colour(scene: np.ndarray, width: float) -> np.ndarray:
    grey = luma(scene)
    return (grey + blurred(scene - grey, width)).clip(0, 1)


def _colour_correction(rng: np.random.Generator) -> np.ndarray:
    """A matrix from a sensor's balanced colours to a picture's stronger ones. Grey stays grey."""
    saturation = rng.uniform(1.1, 2.1)
    leaks = rng.dirichlet((4, 9, 3), 3)
    # Each row leaks in its own way, but not so much that the matrix is hard to invert.
    leaks = (leaks + leaks.mean(axis=0)) / 2
    return (saturation * np.eye(3) + (1 - saturation) * leaks).astype(np.float32)


def _toned(picture: np.ndarray, contrast: float) -> np.ndarray:
    """Under an S-shaped tone curve."""
    return picture + contrast * picture * (1 - picture) * (2 * picture - 1)


def _demosaiced(rng: np.random.Generator, noise: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """The `noise` on a `signal`, sampled on a Bayer mosaic and interpolated by a random method.

    The methods span bilinear interpolation and Hamilton and Adams's: green is interpolated along
    the calmer direction and corrected by the other colours' curvature, and they follow green.
    """
    row, column = rng.integers(2, size=2)
    is_red, is_blue = np.zeros((2, *noise.shape[1:]), bool)
    is_red[row::2, column::2] = True
    is_blue[1 - row :: 2, 1 - column :: 2] = True

    def sampled(values: np.ndarray) -> np.ndarray:
        return np.where(is_red, values[0], np.where(is_blue, values[2], values[1]))

    def curvature(values: np.ndarray, axis: int) -> np.ndarray:
        return 2 * values - np.roll(values, 2, axis) - np.roll(values, -2, axis)

    mosaic, seen = sampled(noise), sampled(signal + noise)
    correction = 0 if chance(rng, 0.25) else rng.uniform(0.1, 0.3)
    guesses, roughness = [], []
    for axis in (0, 1):
        mean = (np.roll(mosaic, 1, axis) + np.roll(mosaic, -1, axis)) / 2
        guesses.append(mean + correction * curvature(mosaic, axis))
        slope = np.roll(seen, 1, axis) - np.roll(seen, -1, axis)
        roughness.append(abs(slope) + 4 * correction * abs(curvature(seen, axis)))
    if chance(rng, 0.4):
        guess = (guesses[0] + guesses[1]) / 2
    else:
        contrast = blurred((roughness[0] - roughness[1])[None], rng.uniform(0, 1.5))[0]
        guess = np.where(contrast < 0, guesses[0], guesses[1])
    green = np.where(is_red | is_blue, guess, mosaic)

    guide = green * (1 if chance(rng, 0.7) else max(0, rng.uniform(-0.7, 1)))
    others = np.stack([is_red, is_blue]) * (mosaic - guide)
    for axis in (1, 2):
        others = scipy.ndimage.convolve1d(others, _BILINEAR, axis, mode="mirror")
    return np.stack([others[0] + guide, green, others[1] + guide])


def _sharpened(rng: np.random.Generator, grey: np.ndarray) -> np.ndarray:
    """After an unsharp mask, and at times after coring, which flattens faint detail only."""
    detail = grey - blurred(grey, rng.uniform(0.8, 1.8))
    if chance(rng, 0.3):
        threshold = rng.uniform(0.3, 1.5) * detail.std()
        cored = detail - detail.clip(-threshold, threshold)
        return grey + rng.uniform(0.3, 1) * (cored - detail)
    return grey + rng.uniform(0, 1.2) * detail


def _left_by_smoothing(rng: np.random.Generator, scene: np.ndarray) -> np.ndarray | float:
    """The share of the noise that a camera's denoiser leaves: it spares edges and texture."""
    if chance(rng, 0.5):
        return 1.0
    grey = luma(scene)
    activity = blurred(abs(grey - blurred(grey, 1.5)), 1.5)
    return 1 - rng.uniform(0.1, 0.6) / (1 + activity / log_uniform(rng, 0.003, 0.03))
