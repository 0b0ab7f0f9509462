"""What a captioner sees: a backbone's layers, reduced to their leading principal components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd

from mixtura._progress import Progress
from mixtura.attention.backbone import GRIDS, Backbone
from mixtura.attention.pictures import Item, as_rgb

#: The numbers that describe one position of a layer, and the whole image.
LOCAL_WIDTH, WHOLE_WIDTH = 128, 256
#: The centre's row and column, the height and the width of each position, as fractions.
CELLS = np.array(
    [
        ((row + 0.5) / grid, (column + 0.5) / grid, 1 / grid, 1 / grid)
        for grid in GRIDS
        for row in range(grid)
        for column in range(grid)
    ]
)
_PARTS = {"fine": LOCAL_WIDTH, "coarse": LOCAL_WIDTH, "whole": WHOLE_WIDTH}
_FITTING_IMAGES = 1024
_BATCH = 8


@dataclass(frozen=True)
class Features:
    """float16 arrays: `local` is (n, positions, LOCAL_WIDTH), and `whole` (n, WHOLE_WIDTH)."""

    local: np.ndarray
    whole: np.ndarray
    #: The images' heights and widths.
    shapes: np.ndarray

    def tensors(
        self, rows: np.ndarray | slice, device: torch.device
    ) -> tuple[torch.Tensor, torch.Tensor]:
        local, whole = torch.from_numpy(self.local[rows]), torch.from_numpy(self.whole[rows])
        return local.to(device).float(), whole.to(device).float()


@dataclass(frozen=True)
class Projection:
    """A mean and a basis for each layer, and for the last layer's average."""

    arrays: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        for part, width in _PARTS.items():
            mean, basis = self.arrays[f"{part}/mean"], self.arrays[f"{part}/basis"]
            finite = np.isfinite(mean).all() and np.isfinite(basis).all()
            if mean.ndim != 1 or basis.shape != (len(mean), width) or not finite:
                raise ValueError(f"its projection {part} is malformed")

    @classmethod
    def fit(cls, layers: Sequence[np.ndarray]) -> "Projection":
        arrays: dict[str, np.ndarray] = {}
        for (part, width), values in zip(_PARTS.items(), _parts(layers), strict=True):
            rows = values.reshape(-1, values.shape[-1])
            mean = rows.mean(axis=0)
            _, strengths, axes = randomized_svd(rows - mean, width, n_iter=2, random_state=0)
            kept = strengths > 1e-4 * np.linalg.norm(rows) / np.sqrt(width)
            # Half-way to white: the first components do not drown the rest, nor does noise them.
            gains = np.sqrt(len(rows) * kept.sum() / (strengths[kept] * strengths[kept].sum()))
            basis = np.zeros((len(mean), width), np.float32)
            basis[:, : kept.sum()] = axes[kept].T * gains
            arrays |= {f"{part}/mean": mean, f"{part}/basis": basis}
        return cls(arrays)

    def __call__(self, layers: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        reduced = []
        for part, values in zip(_PARTS, _parts(layers), strict=True):
            # PyTorch's threads run the backbone; NumPy's would fight them for the cores.
            centred = torch.from_numpy(values - self.arrays[f"{part}/mean"]).float()
            basis = torch.tensor(self.arrays[f"{part}/basis"], dtype=torch.float32)
            reduced.append((centred @ basis).clamp(-100, 100).half().numpy())
        return np.concatenate(reduced[:-1], axis=1), reduced[-1]


def encode(
    items: Sequence[Item], backbone: Backbone, projection: Projection | None, progress: Progress
) -> tuple[Features, Projection]:
    """The images' features. Without a `projection`, one is fitted to a sample of them."""
    count = len(items)
    local = np.empty((count, len(CELLS), LOCAL_WIDTH), np.float16)
    whole = np.empty((count, WHOLE_WIDTH), np.float16)
    shapes = np.empty((count, 2), np.int64)
    order = np.random.default_rng(0).permutation(count)
    waiting: list[list[np.ndarray]] = []
    stored = 0
    for start in range(0, count, _BATCH):
        rows = order[start : start + _BATCH]
        pictures = [as_rgb(items[row]) for row in rows]
        shapes[rows] = [picture.shape[:2] for picture in pictures]
        waiting.append(backbone(pictures))
        done = start + len(rows)
        progress("extracting features", done, count)
        if projection is not None or done >= min(count, _FITTING_IMAGES):
            layers = [np.concatenate(layer) for layer in zip(*waiting, strict=True)]
            projection = projection or Projection.fit(layers)
            local[order[stored:done]], whole[order[stored:done]] = projection(layers)
            waiting, stored = [], done
    assert projection is not None
    return Features(local, whole, shapes), projection


def _parts(layers: Sequence[np.ndarray]) -> list[np.ndarray]:
    fine, coarse = (layer.astype(np.float32) for layer in layers)
    return [fine, coarse, coarse.mean(axis=1)]
