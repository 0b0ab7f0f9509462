"""Small real photographs for the restoration tests, and the ways to score and compress them."""

import functools
import io

import numpy as np
from PIL import Image

from mixtura.cli.demo import _sample_photograph


@functools.cache
def photograph(height=64, width=64, colour=False):
    """Roofs, trees and sky on [0, 1], read-only. Halving the sample removes its JPEG blocks."""
    whole = Image.open(_sample_photograph()).reduce(2).convert("RGB" if colour else "L")
    top, left = min(30, whole.height - height), min(75, whole.width - width)
    image = np.asarray(whole)[top : top + height, left : left + width] / 255
    image.flags.writeable = False
    return image


def with_noise(image, sigma=20 / 255, seed=0):
    return image + sigma * np.random.default_rng(seed).standard_normal(image.shape)


def to_bytes(image):
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def psnr(estimate, clean, peak=1):
    error = np.mean((np.asarray(estimate, float) - clean) ** 2)
    return 10 * np.log10(peak**2 / max(error, 1e-20))


def as_jpeg(image, mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()
