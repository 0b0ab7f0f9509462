"""The degradations that the restoration benchmarks and the tuning share."""

import io

import numpy as np
from common import data_folder
from PIL import Image
from scipy import ndimage, signal

import mixtura as mx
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
    """A simulated photograph at high ISO, and the same camera's picture without the noise.

    Photon noise on a mosaic is demosaiced, colour-corrected and gamma-encoded, and then smoothed,
    with the chroma more than the luma.
    """
    bayer = mx.Bayer("RGGB")
    sampled = bayer.adjoint(np.ones(scene.shape[:2])) > 0
    saturation, softness, chroma_blur = rng.uniform((1.2, 0.4, 0.8), (1.7, 0.8, 2.0))
    correction = saturation * np.eye(3) + (1 - saturation) / 3
    raw = bayer.apply(scene**2.2 @ np.linalg.inv(correction))
    gain = np.exp(rng.uniform(np.log(1e-3), np.log(8e-3)))

    def develop(mosaic):
        picture = (np.clip(interpolate_mosaic(mosaic, sampled) @ correction, 0, 1) + 0.003) ** 0.45
        luma = picture.mean(axis=2, keepdims=True)
        chroma = ndimage.gaussian_filter(picture - luma, chroma_blur, axes=(0, 1))
        return to_bytes(ndimage.gaussian_filter(luma, softness, axes=(0, 1)) + chroma) / 255

    return develop(mx.PoissonGaussianNoise(gain, gain).sample(raw, rng)), develop(raw)
