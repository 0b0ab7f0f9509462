"""Training images as a bounded bank of square tiles, and patches drawn from it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from mixtura._files import PathLike
from mixtura._kernels.patches.grid import SIDE
from mixtura._progress import Progress, silent
from mixtura.imaging.intensity import WILDEST, IntensityMap, sorted_sample
from mixtura.imaging.layout import Layout
from mixtura.imaging.priors.patches import mean_free_basis
from mixtura.io.images.reader import find_images, read_image

Images = PathLike | np.ndarray | Iterable[PathLike | np.ndarray]

TILE_SIDE = 128
#: Of the tiles that damage is simulated on. A blind gate's survey needs more than a crop shows.
SCENE_SIDE = 256
#: Beyond this many values (512 MiB), the bank is a uniform sample of the tiles.
MAX_VALUES = 1 << 28
_BLANK_SHARE = 0.9
# The noise that is expected on a nearly blank image, as a share of its contrast.
_SPARSE_SIGMA = 0.1
LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class TileBank:
    """Tiles (n, channels, side, side) on the prior's scale."""

    tiles: np.ndarray
    n_images: int

    @classmethod
    def collect(
        cls,
        images: Images,
        channels: int | None,
        rng: np.random.Generator,
        scales: Sequence[float] = (1.0,),
        progress: Progress = silent,
        side: int = TILE_SIDE,
    ) -> "TileBank":
        """Read each image once, at each of the `scales`. `channels` defaults to the first's."""
        arrays = named_arrays(images)
        first = list(islice(arrays, 1))
        if channels is None:
            channels = 3 if first and first[0][1].shape[2:] in ((3,), (4,)) else 1
        shape = channels, side, side
        # Pages that are never written take no memory.
        bank = np.empty((MAX_VALUES // np.prod(shape), *shape), np.float16)
        seen = n_images = 0
        for n_images, (name, pixels) in enumerate(chain(first, arrays), 1):
            planes = _planes(name, pixels, channels)
            for tile in (tile for scale in scales for tile in _tiles(planes, scale, side)):
                slot = seen if seen < len(bank) else rng.integers(seen + 1)
                if slot < len(bank):
                    bank[slot] = tile
                seen += 1
            progress("reading images", n_images, None)
        if not seen:
            raise ValueError("there is nothing to learn from: no images, or only blank ones")
        return cls(bank[:seen], n_images)

    def patches(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Random patches, turned and flipped at random, as coefficients of `mean_free_basis`."""
        windows = sliding_window_view(self.tiles, (SIDE, SIDE), axis=(2, 3))
        top, left = rng.integers(windows.shape[2], size=(2, count))
        drawn = windows[rng.integers(len(windows), size=count), :, top, left].astype(np.float32)
        for index in range(8):
            turned = np.rot90(drawn[index::8], index, axes=(2, 3))
            drawn[index::8] = turned[..., ::-1] if index >= 4 else turned
        basis = mean_free_basis(drawn.shape[1]).astype(np.float32)
        return drawn.reshape(count, -1) @ basis.T


def named_arrays(images: Images) -> Iterator[tuple[str, np.ndarray]]:
    """Each image, with a name for errors."""
    single = isinstance(images, str | os.PathLike) or (
        isinstance(images, np.ndarray) and (images.ndim == 2 or images.shape[2:] in ((3,), (4,)))
    )
    items: Iterable[PathLike | np.ndarray] = [images] if single else images  # type: ignore
    for index, item in enumerate(items):
        if not isinstance(item, str | os.PathLike):
            yield f"image {index}", _channels_last(np.asarray(item))
            continue
        for path in find_images(item):
            for page in read_image(path).pages:
                yield str(path), page.pixels if page.colour in ("grey", "rgb") else page.rgb()


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim != 3:
        return pixels
    (frame,) = Layout.of(pixels.shape, -1).split(pixels)
    return frame


def _planes(name: str, pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be grey (H, W) or colour (H, W, 3), not {pixels.shape}")
    if min(pixels.shape[:2]) < SIDE:
        raise ValueError(f"{name} is smaller than one {SIDE}x{SIDE} patch")
    if not np.isfinite(pixels).all():
        raise ValueError(f"{name} has NaN or infinite pixels")
    pixels = pixels[..., :3]
    if pixels.shape[2] == 3 and channels == 1:
        pixels = (pixels @ LUMA)[..., None]
    scaled = _on_the_priors_scale(pixels)
    return np.broadcast_to(np.moveaxis(scaled, 2, 0), (channels, *pixels.shape[:2]))


def _on_the_priors_scale(pixels: np.ndarray) -> np.ndarray:
    """The image as the solver would show it to the prior, but centred: float16 is finest at 0."""
    values, sigma = sorted_sample(pixels), 0.0
    if np.mean(values == values[len(values) // 2]) > _BLANK_SHARE:
        # Marks on a blank ground have no range of their own: their noise will set the scale.
        sigma = _SPARSE_SIGMA * (float(pixels.max()) - float(pixels.min()))
    intensity = IntensityMap.fit(values, sigma)
    with np.errstate(over="ignore"):
        return intensity.forward(pixels).clip(-WILDEST, WILDEST) - 0.5


def _tiles(planes: np.ndarray, scale: float, side: int) -> Iterator[np.ndarray]:
    if scale != 1:
        size = [max(SIDE, round(length * scale)) for length in planes.shape[:0:-1]]
        resized = (Image.fromarray(p).resize(size, Image.Resampling.BICUBIC) for p in planes)
        planes = np.stack([np.asarray(plane) for plane in resized])
    growth = [(0, max(0, side - length)) for length in planes.shape[1:]]
    planes = np.pad(planes, [(0, 0), *growth], "symmetric")
    starts = (
        np.linspace(0, length - side, -(-length // side)).astype(int) for length in planes.shape[1:]
    )
    for top, left in product(*starts):
        tile = planes[:, top : top + side, left : left + side]
        if np.ptp(tile) > 0:
            yield tile
