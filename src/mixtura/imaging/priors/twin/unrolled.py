"""A tuned schedule in PyTorch: the differentiable twin of `priors.presets.Tuning`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, interpolate, linear

from mixtura._kernels.patches.context import CODE_SIZE, MIN_WEIGHT
from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura._kernels.patches.reduction import REDUCTION
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.coarse import can_reduce, fine_patches
from mixtura.imaging.priors.context import BLOCK_WEIGHTS
from mixtura.imaging.priors.network import SIGMA_RANGE, TYPICAL_SIGMA
from mixtura.imaging.priors.passes import grid_offset
from mixtura.imaging.priors.patches import base_reach, grid_size
from mixtura.imaging.priors.presets import SHARED_WEIGHTS, Design, pass_noise
from mixtura.imaging.priors.survey import KNOTS
from mixtura.imaging.priors.twin.wiener import blend_filters

Tensors = Mapping[str, Tensor]


def noise_level(sigmas: Tensor) -> Tensor:
    """The networks' noise input."""
    return (sigmas.clamp(*SIGMA_RANGE) / TYPICAL_SIGMA).log()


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


def _at_patches(values: Tensor, levels: Tensor) -> Tensor:
    """The channels' mean of `values` (batch, knots, C, any) at `levels` (batch, m, n, C, 1)."""
    levels = levels.detach().float().mT
    # `knot_weights`: a knot's weight rises over the span below it, and falls over that above.
    spans = pairwise(KNOTS.tolist())
    risen = [((levels - low) / (high - low)).clamp(0, 1) for low, high in spans]
    ramps = torch.cat([torch.ones_like(levels), *risen, torch.zeros_like(levels)], 3)
    weights = -ramps.diff(dim=3).flatten(3) / levels.shape[4]
    with torch.autocast(values.device.type, enabled=False):
        return weights @ values.flatten(1, 2)[:, None]


def _with_neighbours(features: Tensor, taps: Tensor) -> Tensor:
    kernel = taps.T.reshape(-1, 1, 3, 3)
    return conv2d(features.movedim(3, 1), kernel, padding=1, groups=len(kernel)).movedim(1, 3)


def _mixed(hidden: Tensor, grids: Sequence[Sequence[Sequence[Tensor]]]) -> Tensor:
    """The features after the blocks of each of the ever coarser `grids`, coarsest first."""
    if len(grids) > 1:
        coarse = avg_pool2d(hidden.movedim(3, 1), 2, ceil_mode=True).movedim(1, 3)
        change = interpolate((_mixed(coarse, grids[1:]) - coarse).movedim(3, 1), scale_factor=2)
        hidden = hidden + change.movedim(1, 3)[:, : hidden.shape[1], : hidden.shape[2]]
    for taps, expand, bias, reduce in grids[0]:
        hidden = hidden + linear(_with_neighbours(hidden, taps), expand.T, bias).relu_() @ reduce
    return hidden


def _gate(
    design: Design, own: Tensors, values: Tensor, levels: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """The features, and the head's outputs."""
    energies = ((values @ own["filters"]).square() @ own["pools"].square()).log1p()
    hidden = energies @ own["embed"]
    # In the type of the products, which may be a short one.
    hidden = hidden + (own["embed_bias"] + levels * own["embed_level"] + memory).to(hidden.dtype)
    blocks = list(zip(*(own[name].unbind() for name in BLOCK_WEIGHTS), strict=True))
    count = design.halvings + 1
    hidden = _mixed(hidden, [blocks[depth::count] for depth in range(count)])
    return hidden, linear(hidden, own["head"].T, own["head_bias"])


def _best(logits: Tensor, count: int) -> Tensor:
    """The places of the largest few. For so few, this is faster than `topk`."""
    places = [logits.argmax(-1, keepdim=True)]
    while len(places) < min(count, logits.shape[-1]):
        logits = logits.scatter(-1, places[-1], -torch.inf)
        places.append(logits.argmax(-1, keepdim=True))
    return torch.cat(places, -1)


def one_pass(
    design: Design, own: Tensors, patches: Tensor, noise: Tensor, memory: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The weighted changes to `patches`, their weights, the gate's features and its logits.

    The patches (batch, m, n, channels, AREA) are less their bases. `noise` is (batch, m, n, 1).
    """
    values = (patches / noise[..., None]).flatten(3)
    hidden, outputs = _gate(design, own, values, noise_level(noise), memory)
    sizes = [CODE_SIZE, design.signed, AREA, len(own["centres"])]
    codes, valves, window, logits = outputs.split(sizes, 3)
    if design.signed:
        signed = _with_neighbours(values @ own["signed"], own["signed_taps"])
        values = values - (signed * valves.sigmoid()) @ own["means"]
    chosen = _best(logits.detach(), design.blended)
    shares = logits.gather(3, chosen).float().softmax(3)

    rows = chosen, noise[..., 0], values.float(), shares, codes.float()
    chosen, levels, *inputs = (tensor.flatten(0, 2) for tensor in rows)
    bank = own["axes"], own["spectra"], own["modes"], own["log_boost"].exp()
    with torch.autocast(values.device.type, enabled=False):
        change = blend_filters(chosen, levels, own["centres"], *inputs, *bank) - inputs[0]
    window = window.float().sigmoid()[:, :, :, None] + MIN_WEIGHT
    return change.view(patches.shape) * (window * noise[..., None]), window, hidden, logits


def _noise_at(grid: Grid, bases: Tensor, sigmas: Tensor | Reading[Tensor]) -> Tensor:
    """Each patch's noise level, (batch, m, n, 1)."""
    if isinstance(sigmas, Reading):
        return _at_patches(sigmas.log_sigmas[:, :, None], bases.mean(3, keepdim=True)).exp()
    if sigmas.ndim == 3:
        return grid.cut(sigmas[:, None]).square().mean(4).sqrt()
    return sigmas[:, None, None, None].expand(*bases.shape[:3], 1)


def _reduced(images: Tensor) -> Tensor:
    return avg_pool2d(images, REDUCTION, ceil_mode=True)


def _at_coarse_patches(features: Tensor, grid: Grid) -> Tensor:
    for axis, lines in ((1, grid.rows), (2, grid.columns)):
        places = torch.arange(len(lines), device=features.device)
        features = features.index_select(axis, fine_patches(places, features.shape[axis]))
    return features


def unroll(
    design: Design,
    weights: Tensors,
    centres: Tensor,
    noisy: Tensor,
    sigmas: Tensor | Reading[Tensor],
    shift: Tensor,
) -> Iterator[Stage]:
    """Denoise (batch, channels, height, width), with the grids moved by `shift` (dy, dx).

    `weights` include the components' axes, even where those are the prior's. `sigmas` is (batch,)
    or (batch, height, width). A blind gate has a reading of each picture in its place.
    """
    each = {name: tensor.unbind() for name, tensor in weights.items() if name not in SHARED_WEIGHTS}
    estimate, hidden = noisy, noisy.new_zeros(())
    for index in range(design.passes):
        own = {**weights, **{name: tensors[index] for name, tensors in each.items()}}
        own["centres"] = centres
        is_coarse = index == design.passes - design.coarse
        if is_coarse and not can_reduce(noisy.shape):
            return
        planes = _reduced(estimate) if is_coarse else estimate
        dy, dx = grid_offset(index, design.stride)
        grid = Grid.over(planes, design.stride, shift[0] + dy, shift[1] + dx)
        patches = grid.cut(planes)
        bases = _bases(patches, base_reach(design.stride))
        if is_coarse:
            hidden = _at_coarse_patches(hidden, grid)
            if isinstance(sigmas, Tensor) and sigmas.ndim == 3:
                sigmas = _reduced(sigmas.square()).sqrt()
        elif index == 0 and isinstance(sigmas, Reading):
            hidden = _at_patches(sigmas.features, bases)
        noise = pass_noise(index) * _noise_at(grid, bases, sigmas)

        changes, window, hidden, logits = one_pass(design, own, patches - bases, noise, hidden)
        change = grid.add_up(changes, *planes.shape[2:]) / grid.add_up(window, *planes.shape[2:])
        if is_coarse:
            enlarged = interpolate(change, scale_factor=REDUCTION, mode="bilinear")
            change = enlarged[:, :, : noisy.shape[2], : noisy.shape[3]]
            estimate = estimate + (1 - own["blend"]) * change
        else:
            estimate = (estimate + change).lerp(noisy, own["blend"])
        yield Stage(estimate, grid, logits, noise[:, 0, 0, 0])
