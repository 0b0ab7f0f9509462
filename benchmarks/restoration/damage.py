"""The degradations that the restoration benchmarks and the tuning share."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage, signal

import mixtura as mx
from benchmarks.common import data_folder
from mixtura.imaging.interpolation import interpolate_mosaic

LUMA = np.array([65.481, 128.553, 24.966]) / 255


def load(path, mode=None):
    """An image file on [0, 1]."""
    image = Image.open(path)
    return np.asarray(image.convert(mode) if mode else image) / 255


def files(folder):
    """The images of a folder of the benchmark data, sorted by name."""
    if folder == "cbsd68":
        ids = (data_folder() / "bsds500/cbsd68.txt").read_text().split()
        return sorted(data_folder() / "bsds500/val" / f"{name}.jpg" for name in ids)
    paths = (data_folder() / folder).iterdir()
    return sorted(path for path in paths if path.suffix in (".png", ".jpg", ".bmp"))


def psnr(clean, restored):
    """The PSNR on [0, 1], with the result clipped."""
    return -10 * np.log10(np.mean((np.clip(restored, 0, 1) - clean) ** 2))


def levin_kernel(index):
    return np.load(data_folder() / f"kernels/levin09_{index % 8 + 1}.npy")


def blurred(scene, psf, sigma, rng):
    """The valid convolution with noise on it, and the matching centre of the scene."""
    observed = signal.fftconvolve(scene, psf, mode="valid")
    return observed + sigma * rng.normal(size=observed.shape), mx.Blur(psf).crop(scene)


def to_bytes(image):
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)


def resized(image, factor):
    """Pillow's bicubic resampling of an 8-bit image, on [0, 1]."""
    size = round(image.shape[1] * factor), round(image.shape[0] * factor)
    return np.asarray(Image.fromarray(to_bytes(image)).resize(size, Image.BICUBIC)) / 255


def compressed(image, quality):
    """The JPEG file that Pillow writes."""
    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(file, "JPEG", quality=quality)
    return file.getvalue()


def camera_shot(scene, rng):
    """A random camera's 8-bit photograph at high ISO, and its picture without the noise.

    Photon noise on a mosaic is demosaiced, white-balanced, colour-corrected and given a tone curve.
    Flat areas are smoothed, and the chroma everywhere. Then it is sharpened and, by most cameras,
    compressed.
    """
    bayer = mx.Bayer("RGGB")
    sampled = bayer.adjoint(np.ones(scene.shape[:2])) > 0
    saturation, softness, chroma_blur = rng.uniform((1.2, 0.3, 0.6), (1.7, 0.7, 3.0))
    smoothing, sharpening, contrast = rng.uniform(0, (0.7, 1.0, 0.6))
    balance = rng.uniform((1.4, 1, 1.3), (2.2, 1, 2.2))
    correction = balance[:, None] * (saturation * np.eye(3) + (1 - saturation) / 3)
    exposure, gain = np.exp(rng.uniform(np.log((0.3, 3e-4)), np.log((1, 3e-3))))
    raw = bayer.apply((exposure * scene**2.2 + 0.002) @ np.linalg.inv(correction))

    def blur(image, sigma):
        return ndimage.gaussian_filter(image, sigma, axes=(0, 1))

    def develop(mosaic):
        linear = np.clip(interpolate_mosaic(mosaic, sampled) @ correction, 0, 1)
        picture = np.where(linear > 0.018, 1.099 * linear**0.45 - 0.099, 4.5 * linear)
        picture += contrast * picture * (1 - picture) * (1.5 * picture - 0.25)
        luma = (picture @ (LUMA / LUMA.sum()))[..., None]
        chroma, luma = blur(picture - luma, chroma_blur), blur(luma, softness)
        detail = luma - blur(luma, 1.2)
        luma -= smoothing * detail / (1 + blur(detail**2, 1.5) / gain)
        return to_bytes(luma + sharpening * (luma - blur(luma, 1)) + chroma)

    shot = develop(mx.PoissonGaussianNoise(gain, rng.uniform(1, 3) * gain).sample(raw, rng))
    if quality := int(rng.choice([0, 75, 80, 90, 95, 98])):
        file = io.BytesIO()
        Image.fromarray(shot).save(
            file, "JPEG", quality=quality, subsampling=int(rng.integers(1, 3))
        )
        shot = np.asarray(Image.open(file))
    return shot / 255, develop(raw) / 255
