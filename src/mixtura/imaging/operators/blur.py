"""Convolution with a point spread function, with nothing assumed beyond the image's borders."""

import copy
import math
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mixtura._files import PathLike
from mixtura._parallel import ordered_map
from mixtura.imaging.operators.base import Operator, real_array
from mixtura.imaging.operators.canvas import Canvas, check_channels

MAX_SIDE = 1025
_SUBPIXELS = 8
_TABLES = ".npy", ".txt", ".csv"
_NAMES = "gaussian:SIGMA, disc:RADIUS or motion:LENGTH[,ANGLE]"


class Blur(Operator):
    """True convolution with a point spread function (PSF), where it fits wholly in the scene.

    A scene of (H, W) and a PSF of (h, w) give an observation of (H - h + 1, W - w + 1). So
    `restore` returns the larger scene, and `crop` cuts it to the part that lies under the
    observation. The PSF's centre is ``psf[h // 2, w // 2]``, as in ``scipy.ndimage.convolve``.

    Parameters
    ----------
    psf : array of shape (h, w) or (h, w, C), path or str
        It is scaled to sum to one, and a 2-D one serves every channel. A path is an image, a
        ``.npy`` file or a text table. ``"gaussian:1.5"``, ``"disc:3"`` and ``"motion:15,30"`` name
        the kernels of the three class methods.

    Attributes
    ----------
    psf : ndarray
        The normalised PSF, read-only.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> mx.Blur(np.ones((3, 5))).apply(np.ones((10, 10))).shape
    (8, 6)
    """

    problem_kind = "deblur"
    keeps_constants = True
    #: On a copy from `prepared_for`, the transforms that every solve needs.
    kept_canvases: "list[Canvas] | None" = None
    _seen: tuple[np.ndarray, dict[tuple[int, ...], np.ndarray]] | None = None

    def __init__(self, psf: ArrayLike | PathLike) -> None:
        self.psf = _normalised(load_psf(psf) if isinstance(psf, str | os.PathLike) else psf)

    def __repr__(self) -> str:
        return f"Blur(<{' x '.join(map(str, self.psf.shape))} PSF>)"

    @classmethod
    def gaussian(cls, sigma: float) -> "Blur":
        """A Gaussian of standard deviation `sigma` pixels, cut off at three of them."""
        profile = np.exp(-0.5 * (_offsets("sigma", sigma, 3 * sigma) / sigma) ** 2)
        return cls(np.outer(profile, profile))

    @classmethod
    def disc(cls, radius: float) -> "Blur":
        """The even disc of a lens out of focus, with `radius` in pixels."""
        centres = _offsets("radius", radius, radius - 0.5)
        within = (np.arange(_SUBPIXELS) + 0.5) / _SUBPIXELS - 0.5
        squares = [(centres + shift) ** 2 for shift in within]
        limit = max(radius, 0.5) ** 2
        return cls(sum(np.add.outer(a, b) <= limit for a in squares for b in squares))

    @classmethod
    def motion(cls, length: float, angle: float = 0.0) -> "Blur":
        """A straight streak of `length` pixels, `angle` degrees anticlockwise from horizontal."""
        if not math.isfinite(angle):
            raise ValueError(f"a blur's angle must be finite, not {angle}")
        across = _offsets("length", length, length / 2)
        up = -across[:, None]
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        along = np.clip((length + 1) / 2 - abs(across * cos + up * sin), 0, 1)
        psf = (along * np.clip(1 - abs(up * cos - across * sin), 0, 1)).round(12)
        return cls(psf[np.ix_(psf.any(axis=1), psf.any(axis=0))])

    def apply(self, scene: np.ndarray) -> np.ndarray:
        """Blur a scene of shape (H, W) or (H, W, C)."""
        scene = real_array(scene)
        if min(np.subtract(scene.shape[:2], self.psf.shape[:2])) < 0:
            raise ValueError(f"the PSF, {self.psf.shape}, is larger than the scene, {scene.shape}")
        canvas = Canvas(self.psf, scene.shape, scene.dtype)
        return canvas.blurred(canvas.forward(scene))

    def adjoint(self, observed: np.ndarray) -> np.ndarray:
        """Spread each observed pixel back over the scene that it came from."""
        observed = real_array(observed)
        height, width = np.add(observed.shape[:2], self.psf.shape[:2]) - 1
        canvas = Canvas(self.psf, (height, width, *observed.shape[2:]), observed.dtype)
        return canvas.inverse(canvas.transposed * canvas.forward(observed))[canvas.scene]

    def crop(self, scene: np.ndarray) -> np.ndarray:
        """The part of a scene that lies under the observation, pixel for pixel."""
        (top, bottom), (left, right) = self._borders(2)
        return scene[top : scene.shape[0] - bottom, left : scene.shape[1] - right]

    def treats_channels_alike(self) -> bool:
        return self.psf.ndim == 2

    def point_spread(self) -> np.ndarray:
        return self.psf

    def _borders(self, ndim: int) -> list[tuple[int, int]]:
        return [((side - 1) // 2, side // 2) for side in self.psf.shape[:2]] + [(0, 0)] * (ndim - 2)

    def rough_inverse(self, observed: np.ndarray) -> np.ndarray:
        return np.pad(observed, self._borders(observed.ndim), mode="edge")

    def _canvases(self, shape: tuple[int, ...], dtype: np.dtype) -> "list[Canvas]":
        check_channels(self.psf, shape)
        return [Canvas(psf, shape[:2], dtype) for psf in np.moveaxis(np.atleast_3d(self.psf), 2, 0)]

    def prepared_for(self, shape: tuple[int, ...]) -> "Blur":
        # A copy holds them, so that their memory goes when the solver is done.
        other = copy.copy(self)
        other.kept_canvases = self._canvases(shape, np.dtype(np.float32))
        return other

    def _spectra_of(self, observed: np.ndarray) -> dict[tuple[int, ...], np.ndarray]:
        """Its channels' spectra so far. Only the solver, which alters no array, has them kept."""
        if not self.kept_canvases:
            return {}
        if self._seen is None or self._seen[0] is not observed:
            self._seen = observed, {}
        return self._seen[1]

    def solve_weighted(
        self, observed: np.ndarray, weights: np.ndarray | None, guess: np.ndarray, penalty: float
    ) -> np.ndarray:
        canvases = self.kept_canvases or self._canvases(guess.shape, guess.dtype)
        spectra = self._spectra_of(observed) if weights is None else {}

        def solve(channel: tuple[int, ...]) -> np.ndarray:
            at: tuple[slice | int, ...] = (slice(None), slice(None), *channel)
            weight = None if weights is None else np.broadcast_to(weights, observed.shape)[at]
            canvas = canvases[channel[0] if self.psf.ndim == 3 else 0]
            if weights is not None or not canvas.has_narrow_margin:
                return canvas.solve(observed[at], weight, guess[at], penalty)
            if channel not in spectra:
                spectra[channel] = canvas.forward(observed[at])
            return canvas.solve_in_margin(spectra[channel], guess[at], penalty)

        # Threads gain more from a channel each than from sharing every transform.
        planes = list(ordered_map(solve, np.ndindex(guess.shape[2:])))
        return np.stack(planes, axis=-1, dtype=guess.dtype).reshape(guess.shape)


def blur_of(operator: Operator) -> Blur | None:
    """The convolution that an operator says it is, if any."""
    psf = operator.point_spread()
    return None if psf is None else Blur(psf)


def _offsets(name: str, value: float, reach: float) -> np.ndarray:
    if not value > 0:
        raise ValueError(f"a blur's {name} must be positive, not {value}")
    if reach > MAX_SIDE // 2:
        raise ValueError(f"a {name} of {value:g} makes a PSF of over {MAX_SIDE} pixels a side")
    return np.arange(-math.ceil(reach), math.ceil(reach) + 1.0)


def _normalised(values: ArrayLike) -> np.ndarray:
    psf = np.asarray(values)
    if psf.ndim not in (2, 3) or psf.size == 0 or psf.dtype.kind not in "buif":
        raise ValueError(f"a PSF must be a 2-D array of numbers, not {psf.dtype} of {psf.shape}")
    if max(psf.shape) > MAX_SIDE:
        raise ValueError(f"a PSF may have {MAX_SIDE} pixels a side, and this one is {psf.shape}")
    psf = psf.astype(np.float64)
    if not np.isfinite(psf).all():
        raise ValueError("the PSF holds NaN or infinity")
    if psf.ndim == 3 and (psf == psf[..., :1]).all():
        psf = psf[..., 0]
    total = psf.sum(axis=(0, 1))
    if np.any(total <= 1e-9 * abs(psf).sum(axis=(0, 1))):
        raise ValueError("the PSF must have a positive sum")
    psf = psf / total
    psf.flags.writeable = False
    return psf


def is_deep(psf: object, channels: bool = True) -> bool:
    """Whether a PSF, or its file, has several slices. An array's last axis may be `channels`."""
    if isinstance(psf, str | os.PathLike):
        if not os.path.isfile(psf):
            return False
        if Path(psf).suffix.lower() not in _TABLES:
            return len(load_psf(psf, whole=True)) > 1
        psf = load_psf(psf)
    array = np.asarray(0 if isinstance(psf, Blur) else psf)
    return array.ndim == 3 and (array.shape[2] > 4 or not channels)


def load_psf(source: PathLike, whole: bool = False) -> np.ndarray:
    """The PSF that a name or a file stands for: its first page, or the `whole` stack of them."""
    path = Path(source)
    name, colon, arguments = os.fspath(source).lower().partition(":")
    makers = {"gaussian": Blur.gaussian, "disc": Blur.disc, "motion": Blur.motion}
    name = "disc" if name == "disk" else name
    if not path.exists() and (name in makers or (colon and not path.suffix[1:].isalpha())):
        try:
            make, numbers = makers[name], [float(number) for number in arguments.split(",")]
        except (KeyError, ValueError):
            numbers = []
        if not 1 <= len(numbers) <= (2 if name == "motion" else 1):
            raise ValueError(f"a PSF is a file, {_NAMES}, not {os.fspath(source)!r}")
        return make(*numbers).psf  # type: ignore[operator]
    suffix = path.suffix.lower()
    if suffix not in _TABLES:
        from mixtura.io.images.reader import read_image

        pages = [page.pixels for page in read_image(path).pages]
        return np.stack(pages) if whole else pages[0]
    try:
        if suffix == ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        rows = path.read_text(encoding="utf-8-sig").replace(",", " ").splitlines()
        return np.loadtxt(rows, ndmin=2)
    except (EOFError, ValueError) as error:
        raise ValueError(f"cannot read the PSF {path}: it is not a table of numbers") from error
