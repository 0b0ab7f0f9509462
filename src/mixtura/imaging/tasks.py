"""The six everyday tasks. Each describes its damage to the one solver."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mixtura._files import PathLike
from mixtura._progress import Progress
from mixtura.imaging.layout import Layout, checked_image, checked_type, is_lazy
from mixtura.imaging.operators.blur import Blur, is_deep
from mixtura.imaging.operators.measured import mended
from mixtura.imaging.operators.sampling import Bayer, Downsample
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.presets import check_preset
from mixtura.imaging.priors.step import open_device, open_prior
from mixtura.imaging.solver.frame_noise import NoiseLike, frame_noises
from mixtura.imaging.solver.restore import restore, restore_array
from mixtura.imaging.solver.strength import check_strength


def denoise(
    image: ArrayLike,
    sigma: NoiseLike = None,
    *,
    strength: float = 1.0,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    stack: str = "frames",
    adapt: bool = False,
    device: str = "cpu",
) -> np.ndarray:
    """Remove noise.

    Parameters
    ----------
    image : array of shape (H, W), (H, W, C), (N, H, W) or (N, H, W, C)
        Integers or floats, in any units. NaN, infinite and masked values are filled in. A Dask
        array gives a lazy one.
    sigma : float, array or Noise, optional
        The noise's standard deviation in the image's own units: overall, of each channel or of
        each pixel. Or any `Noise`. None finds whatever noise there is, and also removes the
        artefacts of compression.
    strength : float
        Scales what is removed, from 0 to 10. Below 1, that share of the noise goes, and the rest
        stays as grain. Above 1, detail as faint as ``strength - 1`` times the noise goes too.
    preset, prior, channel_axis, dtype, progress
        As for `restore`.
    stack : {"frames", "volume", "video"}
        What the first axis of a stack is: unrelated pictures, slices of one volume, or time.
    adapt : bool
        Also learn a mixture from each noisy picture itself, and use it wherever it does better.
        That helps with repeated patterns, and with pictures that are unlike photographs.
    device : str
        "cuda" runs the prior on a GPU, for pictures and stacks of frames. It needs PyTorch.

    Returns
    -------
    ndarray
        Of the image's shape, type and units.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> noisy = mx.GaussianNoise(20).sample(np.full((64, 64), 100), 0)
    >>> bool(mx.denoise(noisy).std() < 4)
    True
    """
    check_strength(strength)
    unserved = {"adapt": adapt, f"stack={stack!r}": stack != "frames", "Dask": is_lazy(image)}
    gpu = open_device(device, unserved)
    options = preset, prior, channel_axis, dtype, progress
    if stack != "frames" or is_lazy(image):
        from mixtura.imaging.stacks.running import restore_stack

        return restore_stack(denoise, image, None, sigma, stack, *options, adapt, strength)
    return restore_array(image, None, None, sigma, *options, adapt, strength, gpu)


def deblur(
    image: ArrayLike,
    psf: ArrayLike | PathLike | Blur,
    sigma: NoiseLike = None,
    *,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    stack: str = "frames",
) -> np.ndarray:
    """Undo a blur. The scene is taken to go on beyond the borders, so they do not ring.

    Parameters
    ----------
    image : array
        As for `denoise`.
    psf : array of shape (h, w), path, str or Blur
        The point spread function that the scene was convolved with, or anything else that `Blur`
        takes, such as ``"gaussian:1.5"``. It is scaled to sum to one, and its centre is
        ``psf[h // 2, w // 2]``. With a warning, a flat background is taken away, and a PSF that
        wraps around its corners is centred on ``psf[0, 0]``. A `Blur` is used as it is.
        With ``"auto"``, `estimate_blur` finds it in each frame; a sharp frame is left alone, or
        only denoised if `sigma` is given. A volume's PSF is (d, h, w), or a file of d pages.
    sigma : float, array or Noise, optional
        As for `denoise`.
    preset, prior, channel_axis, dtype, progress
        As for `restore`.
    stack : {"frames", "volume"}
        Whether the blur also runs along a stack's first axis. A stack (N, H, W) with a 3-D PSF
        is always a volume.

    Returns
    -------
    ndarray
        Of the image's shape, type and units.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> blurred = mx.Blur.disc(2).apply(np.tri(36))
    >>> mx.deblur(blurred, "disc:2", sigma=0.001).shape
    (32, 32)
    """
    is_grey_stack = channel_axis is None and np.ndim(image) == 3
    if stack == "frames" and is_grey_stack and is_deep(psf, channels=False):
        stack = "volume"
    if stack != "frames" or is_lazy(image):
        from mixtura.imaging.stacks.running import restore_stack

        return restore_stack(
            deblur, image, psf, sigma, stack, preset, prior, channel_axis, dtype, progress
        )
    if isinstance(psf, str) and psf == "auto":
        options = {"preset": preset, "prior": prior, "dtype": dtype, "progress": progress}
        return _deblur_blindly(image, sigma, channel_axis, options)
    blur = psf if isinstance(psf, Blur) else mended(Blur(psf))
    scene = restore_array(image, None, blur, sigma, preset, prior, channel_axis, dtype, progress)
    layout = replace(Layout.of(np.shape(image), channel_axis), shape=scene.shape)
    frames = layout.split(scene)
    return layout.join(map(blur.crop, frames), len(frames))


def _deblur_blindly(
    image: ArrayLike, sigma: NoiseLike, channel_axis: int | None, options: dict[str, Any]
) -> np.ndarray:
    from mixtura.imaging.blind.estimation import estimate_blur

    check_preset(options["preset"])  # Before the slow part.
    layout = Layout.of(checked_image(image).shape, channel_axis)
    frames = layout.split(np.asanyarray(image))

    def restored(frame: np.ndarray, noise: NoiseLike) -> np.ndarray:
        psf = estimate_blur(frame, channel_axis=2, progress=options["progress"])
        if psf.size == 1:
            return denoise(frame, 0 if noise is None else noise, channel_axis=2, **options)
        return deblur(frame, Blur(psf), noise, channel_axis=2, **options)

    return layout.join(map(restored, frames, frame_noises(layout, sigma)), len(frames))


def inpaint(
    image: ArrayLike,
    mask: ArrayLike,
    sigma: NoiseLike = 0,
    *,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
) -> np.ndarray:
    """Fill in missing pixels.

    Parameters
    ----------
    image : array
        As for `denoise`. What it holds under the mask is ignored.
    mask : array of shape (H, W), or of the image's shape
        True, or not zero, where a pixel is missing. A stack also takes (N, H, W).
    sigma : float, array, Noise or None
        As for `denoise`. With 0, the known pixels come back exactly.
    preset, prior, channel_axis, dtype, progress
        As for `restore`.

    Returns
    -------
    ndarray
        Of the image's shape, type and units.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> scratch = np.eye(16, dtype=bool)
    >>> int(mx.inpaint(np.where(scratch, 0, 200).astype(np.uint8), scratch).min())
    200
    """
    holes = np.asarray(mask)
    return restore_array(image, holes, None, sigma, preset, prior, channel_axis, dtype, progress)


def upscale(
    image: ArrayLike,
    factor: float,
    sigma: NoiseLike = 0,
    *,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
) -> np.ndarray:
    """Enlarge an image: estimate the scene that it is a reduction of.

    Parameters
    ----------
    image : array
        As for `denoise`.
    factor : float
        From 1 to 16.
    sigma : float, array, Noise or None
        The noise on `image`, as for `denoise`. None first removes grain and JPEG blocks.
    preset, prior, channel_axis, dtype, progress
        As for `restore`.

    Returns
    -------
    ndarray
        With ``round(factor * side)`` pixels a side, in the image's type and units.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> mx.upscale(np.tri(8, 12), 2).shape
    (16, 24)
    """
    reduction = Downsample(factor)
    return restore_array(
        image, None, reduction, sigma, preset, prior, channel_axis, dtype, progress
    )


def demosaic(
    raw: ArrayLike,
    pattern: str,
    sigma: NoiseLike = 0,
    *,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
) -> np.ndarray:
    """Recover full colour from a Bayer mosaic.

    Parameters
    ----------
    raw : array of shape (H, W), or a stack of shape (N, H, W)
    pattern : {"RGGB", "BGGR", "GRBG", "GBRG"}
        The colours of the top left 2 x 2 pixels, row by row.
    sigma : float, array, Noise or None
        The noise on `raw`, as for `denoise`.
    channel_axis : int or None
        Where the result has its channels; None is last.
    preset, prior, dtype, progress
        As for `restore`.

    Returns
    -------
    ndarray of shape (H, W, 3) or (N, H, W, 3)
        RGB, in the mosaic's type and units.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> raw = np.tile(np.uint8([[200, 100], [100, 50]]), (8, 8))
    >>> mx.demosaic(raw, "RGGB")[8, 8].tolist()
    [200, 100, 50]
    """
    shape = np.shape(raw)
    if len(shape) not in (2, 3) or (len(shape) == 3 and shape[2] <= 4):
        raise ValueError(f"a mosaic is (H, W) or a stack (N, H, W), and this one is {shape}")
    rgb = restore_array(raw, None, Bayer(pattern), sigma, preset, prior, None, dtype, progress)
    return rgb if channel_axis is None else np.ascontiguousarray(np.moveaxis(rgb, -1, channel_axis))


def dejpeg(
    source: PathLike | bytes,
    *,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
) -> np.ndarray:
    """Decode a JPEG file without its blocks and ringing.

    The result is the likeliest picture that would have been saved as this file, given the file's
    own quantisation tables and chroma subsampling.

    Parameters
    ----------
    source : path or bytes
        The file itself, baseline or progressive. Decoded pixels have lost the tables.
    channel_axis : int or None
        Where the result has its channels; None is last.
    preset, prior, dtype, progress
        As for `restore`.

    Returns
    -------
    ndarray of shape (H, W), (H, W, 3) or (H, W, 4)
        Grey, RGB or CMYK, by default as uint8, upright by the file's EXIF orientation.

    Examples
    --------
    >>> import io, mixtura as mx
    >>> from PIL import Image
    >>> file = io.BytesIO()
    >>> Image.radial_gradient("L").resize((48, 32)).save(file, "JPEG", quality=10)
    >>> mx.dejpeg(file.getvalue()).shape
    (32, 48)
    """
    from mixtura.imaging.solver.terms.jpeg import JpegTerm
    from mixtura.io.images.jpeg import open_jpeg
    from mixtura.io.images.page import to_stored, to_upright

    jpeg, page = open_jpeg(source)
    prior = open_prior(prior)
    decoded = to_stored(page.pixels, page.orientation)
    if prior is None or prior.channels == 1:
        jpeg = jpeg.without_blank_chroma()
    stored = np.empty_like(np.atleast_3d(decoded), checked_type(dtype, decoded.dtype))
    term = JpegTerm(jpeg, decoded, preset)
    stored[:] = restore(term, preset=preset, prior=prior, dtype=stored.dtype, progress=progress)
    upright = to_upright(stored.reshape(decoded.shape), page.orientation)
    if upright.ndim == 3 and channel_axis is not None:
        upright = np.moveaxis(upright, -1, channel_axis)
    return np.ascontiguousarray(upright)
