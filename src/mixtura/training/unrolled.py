"""A tuned schedule in PyTorch: the differentiable twin of `imaging.presets.Tuning`."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import conv2d, linear

from mixtura._kernels.patches.grid import AREA, MIN_WEIGHT, SIDE
from mixtura.imaging.priors.gates import CODE_SIZE
from mixtura.imaging.priors.passes import grid_offset
from mixtura.imaging.priors.patches import base_reach, grid_size
from mixtura.imaging.priors.presets import SHARED_WEIGHTS, Design, pass_noise
from mixtura.training.optimise import Tensors
from mixtura.training.teacher import Teacher, noise_level
from mixtura.training.wiener import blend_filters


@dataclass(frozen=True)
class Grid:
    """The pixel rows (m, 8) and columns (n, 8) of a grid of patches."""

    rows: Tensor
    columns: Tensor

    @classmethod
    def over(cls, images: Tensor, stride: int, dy: Tensor, dx: Tensor) -> "Grid":
        def lines(length: int, shift: Tensor) -> Tensor:
            starts = torch.arange(grid_size(length, stride), device=images.device) * stride - shift
            return starts.clamp(0, length - SIDE)[:, None] + torch.arange(
                SIDE, device=images.device
            )

        return cls(lines(images.shape[2], dy), lines(images.shape[3], dx))

    def _pixels(self, width: int) -> Tensor:
        return (self.rows[:, None, :, None] * width + self.columns[None, :, None, :]).flatten()

    def cut(self, images: Tensor) -> Tensor:
        """(batch, channels, height, width) to (batch, m, n, channels, AREA)."""
        values = images.flatten(2).gather(
            2, self._pixels(images.shape[3]).expand(*images.shape[:2], -1)
        )
        return values.unflatten(2, (len(self.rows), len(self.columns), AREA)).movedim(1, 3)

    def add_up(self, patches: Tensor, height: int, width: int) -> Tensor:
        """The adjoint of `cut`."""
        values = patches.movedim(3, 1).flatten(2)
        sums = values.new_zeros(*values.shape[:2], height * width)
        sums = sums.scatter_add(2, self._pixels(width).expand_as(values), values)
        return sums.unflatten(2, (height, width))


@dataclass(frozen=True)
class Stage:
    """What one pass did."""

    estimate: Tensor
    grid: Grid
    logits: Tensor  # (batch, m, n, components)
    sigmas: Tensor  # (batch,)


def _bases(patches: Tensor, reach: int) -> Tensor:
    means = patches.mean(4, keepdim=True)
    for axis in (1, 2):
        here = torch.arange(means.shape[axis], device=means.device)
        before, after = (here - reach).clamp(min=0), (here + reach).clamp(max=len(here) - 1)
        means = (means.index_select(axis, before) + means + means.index_select(axis, after)) / 3
    return means


def _gate(own: Tensors, values: Tensor, levels: Tensor, memory: Tensor | None) -> Tensor:
    energies = ((values @ own["filters"]).square() @ own["pools"].square()).log1p()
    hidden = energies @ own["embed"] + (own["embed_bias"] + levels * own["embed_level"])
    if memory is not None:
        hidden = hidden + memory
    blocks = (own[name].unbind() for name in ("taps", "expand", "expand_bias", "reduce"))
    for taps, expand, bias, reduce in zip(*blocks, strict=True):
        kernel = taps.T.reshape(-1, 1, 3, 3)
        mixed = conv2d(hidden.movedim(3, 1), kernel, padding=1, groups=len(kernel))
        hidden = hidden + linear(mixed.movedim(1, 3), expand.T, bias).relu() @ reduce
    return hidden


def unroll(
    teacher: Teacher, design: Design, weights: Tensors, noisy: Tensor, sigmas: Tensor, shift: Tensor
) -> Iterator[Stage]:
    """Denoise (batch, channels, height, width), with the grids moved by `shift` (dy, dx)."""
    each = {name: tensor.unbind() for name, tensor in weights.items() if name not in SHARED_WEIGHTS}
    estimate, hidden = noisy, None
    for index in range(design.passes):
        own = {**weights, **{name: tensors[index] for name, tensors in each.items()}}
        dy, dx = grid_offset(index, design.stride)
        grid = Grid.over(noisy, design.stride, shift[0] + dy, shift[1] + dx)
        patches = grid.cut(estimate)
        bases = _bases(patches, base_reach(design.stride))
        noise = (sigmas * pass_noise(index))[:, None, None, None]
        values = ((patches - bases) / noise[..., None]).flatten(3)

        hidden = _gate(own, values, noise_level(noise), hidden)
        outputs = linear(hidden, own["head"].T, own["head_bias"])
        codes, window, logits = outputs.split([CODE_SIZE, AREA, len(teacher.axes)], 3)
        best, chosen = logits.topk(min(design.blended, logits.shape[3]))

        rows = chosen, noise[..., 0].expand(values.shape[:3]), values, best.softmax(3), codes
        bank = own["spectra"], own["modes"], own["log_boost"].exp()
        filtered = blend_filters(teacher, *(tensor.flatten(0, 2) for tensor in rows), *bank)
        restored = torch.addcmul(bases, filtered.view(patches.shape), noise[..., None])

        window = window.sigmoid()[:, :, :, None] + MIN_WEIGHT
        average = grid.add_up(restored * window, *noisy.shape[2:])
        average = average / grid.add_up(window, *noisy.shape[2:])
        estimate = average + own["blend"] * (noisy - average)
        yield Stage(estimate, grid, logits, noise.flatten())
