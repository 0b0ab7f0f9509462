"""The noise of films, detectors, renderers and printers, and the faults of sensors."""

import math

import numpy as np

from mixtura.training.damage.draws import (
    Pair,
    blurred,
    by_channel,
    chance,
    log_uniform,
    luma,
    smooth_field,
    white,
    with_random_spectrum,
)


def untouched(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """No noise at all."""
    return Pair(scene, scene)


def white_noise(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """Independent Gaussian noise, which is often cut off at black and white."""
    sigma = log_uniform(rng, 0.008, 0.28) if chance(rng, 0.92) else log_uniform(rng, 0.003, 0.008)
    noisy = scene + sigma * white(rng, scene.shape)
    return Pair(noisy.clip(0, 1) if chance(rng, 0.4) else noisy, scene)


def grain(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """Grain of any size. The channels may share it, and it may vary with the light or the place."""
    noise = white(rng, scene.shape)
    if len(scene) > 1 and chance(rng, 0.6):
        shared = 1.0 if chance(rng, 0.4) else rng.random()
        noise = math.sqrt(1 - shared) * noise + math.sqrt(shared) * white(rng, scene[:1].shape)
    if chance(rng, 0.3):
        noise *= by_channel(rng, 0.4, 1.3, len(scene))
    size = log_uniform(rng, 0.35, 2) if chance(rng, 0.75) else 0.0
    if size:
        noise = blurred(noise, size) if chance(rng, 0.3) else with_random_spectrum(rng, noise, size)
    noise *= log_uniform(rng, 0.012, 0.22) / (1 + size) / noise.std()
    if chance(rng, 0.2):  # Film is grainiest in the middle tones, or in the shadows.
        noise *= 0.5 + 0.7 * np.exp(-(((luma(scene) - rng.random()) / rng.uniform(0.3, 0.7)) ** 2))
    if chance(rng, 0.15):
        noise *= np.exp(rng.uniform(0.2, 0.7) * smooth_field(rng, scene.shape[1:], 2))
    noisy = scene + noise
    return Pair(noisy.clip(0, 1) if chance(rng, 0.5) else noisy, scene)


def photons(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """Counted photons, with read noise. A photomultiplier gives each a pulse of random height."""
    peak = log_uniform(rng, 0.5, 60) if chance(rng, 0.62) else log_uniform(rng, 20, 2000)
    counts = rng.poisson(peak * scene.clip(0)).astype(np.float32)
    if chance(rng, 0.4):
        steadiness = log_uniform(rng, 1, 10)
        counts = rng.standard_gamma(steadiness * counts, dtype=np.float32) / steadiness
    if chance(rng, 0.65):
        counts += log_uniform(rng, 0.02, 1) * max(1, math.sqrt(peak) / 2) * white(rng, scene.shape)
    noise = counts / peak - scene
    if chance(rng, 0.15):  # A scanning amplifier smears each pulse along its line.
        noise += rng.uniform(0.05, 0.5) * (np.roll(noise, 1, 2) - noise)
    elif chance(rng, 0.1):  # A scintillator or an intensifier spreads it all round.
        noise = blurred(noise, rng.uniform(0.4, 1))
    if peak > 3 and chance(rng, 0.4):  # The converter's range, with black a little above zero.
        return Pair((scene + noise).clip(-log_uniform(rng, 0.001, 0.05), rng.uniform(1, 2)), scene)
    return Pair(scene + noise, scene)


def speckle(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """Noise in proportion to the light: a radar's, or a path tracer's with its fireflies."""
    light = scene.clip(0) ** 2.2 + 0.005 if chance(rng, 0.6) else scene
    shape = scene.shape if chance(rng, 0.3) else scene[:1].shape
    looks = log_uniform(rng, 1.5, 100)
    factor = rng.standard_gamma(looks, shape, np.float32) / looks
    if chance(rng, 0.5):
        rate = log_uniform(rng, 0.001, 0.03)
        height = log_uniform(rng, 1, 6)
        fireflies = (rng.random(shape) < rate) * rng.exponential(height, shape)
        factor = ((factor + fireflies) / (1 + rate * height)).astype(np.float32)
    if chance(rng, 0.25):
        factor = blurred(factor, rng.uniform(0.4, 1.2))
    if light is not scene and chance(rng, 0.5):
        return Pair((light * factor).clip(0, 1) ** (1 / 2.2), light.clip(0, 1) ** (1 / 2.2))
    return Pair(light * factor, light)


def halftone(rng: np.random.Generator, scene: np.ndarray) -> Pair:
    """A scan of a print that is made of dots, with each ink's screen at its own angle."""
    period = log_uniform(rng, 3, 9)
    tone = blurred(scene, period / 5)
    rows, columns = np.indices(scene.shape[1:], np.float32) * (2 * math.pi / period)
    first = math.pi / 4 if chance(rng, 0.4) else rng.uniform(0, math.pi)
    dots = np.empty_like(scene)
    for ink in range(len(scene)):
        cosine, sine = math.cos(first + ink * math.pi / 6), math.sin(first + ink * math.pi / 6)
        screen = np.cos(cosine * rows + sine * columns) + np.cos(cosine * columns - sine * rows)
        # By its rank, the screen inks just the share of the paper that the tone asks for.
        levels = np.quantile(screen[::3, ::3], np.linspace(0, 1, 33))
        dots[ink] = tone[ink] > np.interp(screen, levels, np.linspace(0, 1, 33))
    focus = period * rng.uniform(0.1, 0.25)
    scan = blurred(dots, focus) + log_uniform(rng, 0.002, 0.02) * white(rng, scene.shape)
    return Pair(scan, blurred(tone, focus))


def with_stripes(rng: np.random.Generator, pair: Pair) -> Pair:
    """An offset on each column, as a sensor's amplifiers leave."""
    channels = len(pair.clean) if chance(rng, 0.5) else 1
    offsets = white(rng, (channels, 1, pair.clean.shape[2]))
    strength = log_uniform(rng, 0.15, 1.5) * max(float((pair.damaged - pair.clean).std()), 0.01)
    return Pair(pair.damaged + strength * offsets, pair.clean)


def with_impulses(rng: np.random.Generator, pair: Pair) -> Pair:
    """Hot pixels and the tracks of cosmic rays, salt and pepper, or values at random."""
    shape = pair.clean.shape if chance(rng, 0.35) else pair.clean[:1].shape
    share = log_uniform(rng, 0.003, 0.1) if chance(rng, 0.7) else log_uniform(rng, 2e-4, 0.003)
    is_hit = rng.random(shape) < share
    values = rng.random(shape, np.float32)
    if chance(rng, 0.4):
        is_hit = rng.random(shape) < log_uniform(rng, 1e-4, 0.003)
        starts = is_hit & (rng.random(shape) < rng.uniform(-0.2, 0.3))
        slope = rng.uniform(-1, 1)
        for step in range(rng.integers(2, 8)):
            is_hit |= np.roll(starts, (round(slope * step), step), (1, 2))
        values = pair.damaged + log_uniform(rng, 0.3, 6) * (0.2 + values)
    elif chance(rng, 0.7):
        values = values.round()
    return Pair(np.where(is_hit, values, pair.damaged), pair.clean)
