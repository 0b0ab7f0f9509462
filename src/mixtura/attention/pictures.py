"""Images as users bring them (an array, a list of arrays, or files) in one flat buffer."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from mixtura._files import PathLike
from mixtura._progress import Progress, silent
from mixtura.io.images.page import Page
from mixtura.io.images.reader import find_images, read_image

#: An image, or its file.
Item: TypeAlias = ArrayLike | PathLike
#: A stack, a list of images or files, or a folder.
Images: TypeAlias = np.ndarray | Iterable[Item] | PathLike

#: A file's shorter side is brought down to this. Glimpses at the default scales lose nothing.
FILE_SIDE = 224
_WHITE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


@dataclass(frozen=True)
class Pictures:
    """Images of any sizes and one channel count. `pixels` is uint8, or float32 with white at 1."""

    pixels: np.ndarray
    starts: np.ndarray
    shapes: np.ndarray
    #: The heights and widths before any shrinking.
    original_shapes: np.ndarray
    channels: int

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def white(self) -> int:
        return _WHITE.get(self.pixels.dtype, 1)

    def take(self, rows: np.ndarray | slice) -> "Pictures":
        """Some of the images, without copying a pixel."""
        return replace(
            self,
            starts=self.starts[rows],
            shapes=self.shapes[rows],
            original_shapes=self.original_shapes[rows],
        )

    def arrays(self) -> list[np.ndarray]:
        """A read-only view of each image, with no channel axis if it is grey."""
        tail = (self.channels,) * (self.channels > 1)
        return [
            self.pixels[start : start + height * width * self.channels].reshape(
                height, width, *tail
            )
            for start, (height, width) in zip(self.starts, self.shapes, strict=True)
        ]

    def digest(self) -> str:
        """Tells one data set from another, by a sample of its images."""
        sample = self.take(slice(None, None, max(1, len(self) // 64))).arrays()
        return hashlib.sha256(b"".join(image.tobytes() for image in sample)).hexdigest()


def is_path(value: object) -> TypeGuard[PathLike]:
    return isinstance(value, str | os.PathLike)


def image_items(X: Images) -> Sequence[Item]:
    """`X` as a non-empty sequence of arrays or paths."""
    if is_path(X):
        return find_images(X)
    items = np.asarray(X) if hasattr(X, "__array__") else list(X)  # type: ignore[arg-type]
    if isinstance(items, np.ndarray) and items.dtype.kind not in "OU" and items.ndim not in (3, 4):
        raise ValueError(
            f"images must have the shape (n, height, width) or (n, height, width, channels), "
            f"not {items.shape}; put a single image in a list"
        )
    if len(items) == 0:
        raise ValueError("there are no images")
    return items  # type: ignore[return-value]


def as_pictures(X: Images, channels: int | None = None, progress: Progress = silent) -> Pictures:
    """Gather images. A contiguous uint8 or float32 array, memory-mapped or not, is not copied."""
    items = image_items(X)
    if isinstance(items, np.ndarray) and items.dtype.kind not in "OU":
        _checked(items[0])
        stack = items if items.ndim == 4 else items[..., None]
        stack = _with_channels(_in_units(stack), channels or stack.shape[3])
        shapes = np.tile(stack.shape[1:3], (len(stack), 1))
        return _packed(np.ascontiguousarray(stack).reshape(-1), shapes, shapes, stack.shape[3])
    images, originals = [], []
    for done, item in enumerate(items, 1):
        image = _pixels_of(item)
        originals.append(image.shape[:2])
        images.append(_shrunk(image) if is_path(item) else image)
        progress("reading images", done, len(items))
    channels = channels or max(image.shape[2] for image in images)
    if any(image.dtype != np.uint8 for image in images):
        images = [image / np.float32(_WHITE.get(image.dtype, 1)) for image in images]
    flat = np.concatenate([_with_channels(image, channels).reshape(-1) for image in images])
    shapes = np.array([image.shape[:2] for image in images])
    return _packed(flat, shapes, np.array(originals), channels)


def as_rgb(item: Item) -> np.ndarray:
    """One array or file as uint8 of the shape (height, width, 3)."""
    if is_path(item):
        return _rendered(read_image(item).pages[0])
    image = _pixels_of(item)
    if image.shape[2] == 4:
        return _on_white(as_rgb(image[..., :3]), image[..., 3])
    image = _with_channels(image, 3)
    if image.dtype == np.uint8:
        return image
    if not (image.min() > -0.5 and image.max() < 1.5):
        raise ValueError("an image that is not uint8 or uint16 must have values from 0 to 1")
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8)


def files_by_class(folder: PathLike) -> tuple[list[Path], list[str]]:
    """The images below `folder`, each labelled with the name of the subfolder that it is in."""
    root = Path(folder)
    root.stat()
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder with one subfolder of images for each class")
    classes = sorted(p for p in root.iterdir() if p.is_dir() and not p.name.startswith((".", "__")))
    if not classes:
        raise ValueError(f"{root} has no subfolders: it needs one for each class")
    pairs = [(file, below.name) for below in classes for file in find_images(below)]
    return [file for file, _ in pairs], [label for _, label in pairs]


def _packed(flat: np.ndarray, shapes: np.ndarray, originals: np.ndarray, channels: int) -> Pictures:
    # One read-only type means one compilation of the sensor's kernel.
    flat.flags.writeable = False
    shapes = shapes.astype(np.int64)
    sizes = shapes.prod(axis=1) * channels
    return Pictures(flat, np.cumsum(sizes) - sizes, shapes, originals, channels)


def _pixels_of(item: Item) -> np.ndarray:
    if is_path(item):
        page = read_image(item).pages[0]
        plain = page.colour in ("grey", "rgb") and page.alpha is None
        item = page.pixels if plain else _rendered(page)
    image = _checked(np.asarray(item))
    return _in_units(image if image.ndim == 3 else image[..., None])


def _rendered(page: Page) -> np.ndarray:
    return page.rgb() if page.alpha is None else _on_white(page.rgb(), page.alpha)


def _on_white(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """What lies under transparent pixels is arbitrary, and often as black as the drawing."""
    opacity = (alpha[..., None] / np.float32(_WHITE.get(alpha.dtype, 1))).clip(0, 1)
    return np.rint(255 - (255 - rgb) * opacity).astype(np.uint8)


def _checked(image: np.ndarray) -> np.ndarray:
    if image.dtype.kind not in "biuf":
        raise ValueError(f"pixels must be real numbers, not {image.dtype}")
    if image.ndim not in (2, 3) or image.size == 0:
        raise ValueError(
            f"an image must be (height, width) or (height, width, channels), not {image.shape}"
        )
    if image.ndim == 3 and image.shape[2] > 4 >= image.shape[0]:
        raise ValueError(f"an image has the shape {image.shape}: put its channels last")
    return image


def _in_units(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype in (np.uint8, np.float32):
        return pixels
    return pixels.astype(np.float32) / _WHITE.get(pixels.dtype.newbyteorder("="), 1)


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    present = pixels.shape[-1]
    if present == channels:
        return pixels
    if (present, channels) == (1, 3):
        return pixels.repeat(3, axis=-1)
    if (present, channels) == (3, 1):
        grey = pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)
        return np.rint(grey).astype(np.uint8) if pixels.dtype == np.uint8 else grey
    raise ValueError(f"an image has {present} channels, and {channels} are expected")


def _shrunk(image: np.ndarray) -> np.ndarray:
    height, width, channels = image.shape
    factor = FILE_SIDE / min(height, width)
    if factor >= 1:
        return image
    size = (round(width * factor), round(height * factor))
    planes = [Image.fromarray(image[..., c]) for c in range(channels)]
    return np.dstack([np.asarray(plane.resize(size, Image.Resampling.BOX)) for plane in planes])
