"""A frozen pretrained convolutional network, and a disk cache of its features."""

import hashlib
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from mixtura._extras import require
from mixtura._files import PathLike, atomic_write

if TYPE_CHECKING:
    from transformers import PreTrainedModel

#: The network's last two resolutions are pooled to these grids, the finer first.
GRIDS = (5, 3)
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class Backbone:
    """Maps RGB pictures to one ``(n, grid * grid, channels)`` float16 array for each layer."""

    def __init__(
        self, name: PathLike, image_size: int, device: torch.device, cache_dir: PathLike | None
    ) -> None:
        self._name = os.fspath(name)
        self._size = image_size
        self._device = device
        network, settings = _open(self._name)
        self.fingerprint = _fingerprint(network)
        self._network = network.eval().to(device, torch.float32, memory_format=torch.channels_last)
        self._mean, self._std = (
            torch.tensor(settings.get(key) or usual, device=device).reshape(-1, 1, 1)
            for key, usual in _IMAGENET.items()
        )
        blank = np.zeros((image_size, image_size, 3), np.uint8)
        self._shapes = [layer.shape[1:] for layer in self._run([blank])]
        self._cache = None
        if cache_dir is not None:
            self._cache = Path(cache_dir) / f"{self.fingerprint[:16]}-{image_size}"
            self._cache.mkdir(parents=True, exist_ok=True)

    def __call__(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The features of uint8 pictures, each ``(height, width, 3)``."""
        found = [self._cached(picture) for picture in pictures]
        missing = [index for index, layers in enumerate(found) if not layers]
        if missing:
            computed = self._run([pictures[index] for index in missing])
            for row, index in enumerate(missing):
                found[index] = [layer[row] for layer in computed]
                self._store(pictures[index], found[index])
        return [np.stack(layer) for layer in zip(*found, strict=True)]

    @torch.no_grad()
    def _run(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        square = (self._size, self._size)
        resized = [
            np.asarray(Image.fromarray(p).resize(square, Image.Resampling.BICUBIC))
            for p in pictures
        ]
        batch = torch.from_numpy(np.stack(resized)).to(self._device).permute(0, 3, 1, 2)
        problem = f"the backbone {self._name} is not a convolutional network with two resolutions"
        try:
            states = self._network(
                pixel_values=(batch / 255 - self._mean) / self._std, output_hidden_states=True
            ).hidden_states
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"{problem} ({error})") from error
        deepest = {state.shape[-1]: state for state in states if state.ndim == 4}
        if len(deepest) < len(GRIDS):
            raise ValueError(problem)
        layers = list(deepest.values())[-len(GRIDS) :]
        limit = torch.finfo(torch.float16).max
        return [
            F.adaptive_avg_pool2d(layer, grid)
            .flatten(2)
            .mT.clamp(-limit, limit)
            .half()
            .numpy(force=True)
            for layer, grid in zip(layers, GRIDS, strict=True)
        ]

    def _entry(self, picture: np.ndarray) -> Path | None:
        if self._cache is None:
            return None
        digest = hashlib.sha256(repr(picture.shape).encode() + picture.tobytes())
        return self._cache / f"{digest.hexdigest()[:32]}.f16"

    def _cached(self, picture: np.ndarray) -> list[np.ndarray]:
        """The stored layers; none if the entry is absent or cut short."""
        entry = self._entry(picture)
        ends = np.cumsum([math.prod(shape) for shape in self._shapes])
        if entry is None or not entry.is_file() or entry.stat().st_size != 2 * ends[-1]:
            return []
        parts = np.split(np.fromfile(entry, "<f2"), ends[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _store(self, picture: np.ndarray, layers: list[np.ndarray]) -> None:
        if entry := self._entry(picture):
            with atomic_write(entry) as file:
                file.writelines(layer.astype("<f2").tobytes() for layer in layers)


def _open(name: str) -> tuple["PreTrainedModel", dict[str, Any]]:
    """The network and its preprocessing settings."""
    require("transformers", extra="torch", purpose="A caption backbone")
    from transformers import AutoModel
    from transformers.utils import cached_file

    if not os.path.isdir(name) and (os.path.isabs(name) or name.startswith(".")):
        raise FileNotFoundError(f"the backbone folder {name} does not exist")
    try:
        with _hushed():
            network, found = AutoModel.from_pretrained(
                name,
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
            )
    except (OSError, ValueError) as error:
        raise OSError(f"cannot load the backbone {name}: {error}") from error
    # transformers draws at random whatever it does not find. A count of batches is never read.
    lacking = [key for key in found["missing_keys"] if not key.endswith("num_batches_tracked")]
    if count := len(lacking) + len(found["mismatched_keys"]):
        raise ValueError(
            f"the weights of the backbone {name} do not match its config.json: "
            f"{count} of them are missing or have another shape"
        )
    # transformers' image processors need torchvision, and only two numbers a channel are wanted.
    try:
        settings = json.loads(Path(cached_file(name, "preprocessor_config.json")).read_bytes())
    except (OSError, TypeError):
        settings = {}
    return network, settings


@contextmanager
def _hushed() -> Iterator[None]:
    """Without this, each load draws a bar and reports the unused classification head."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def _fingerprint(network: torch.nn.Module) -> str:
    """A digest of the weights. It ignores their names and order, which releases may change."""
    digests = sorted(
        hashlib.sha256(weight.detach().float().contiguous().numpy().tobytes()).digest()
        for weight in network.parameters()
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()
