"""A tuned schedule in PyTorch: the differentiable twin of `priors.presets.Tuning`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, interpolate, linear

from mixtura._kernels.patches.context import CODE_SIZE, MIN_WEIGHT
from mixtura._kernels.patches.grid import AREA, SIDE
from mixtura.imaging.priors.blind import Reading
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
        dy, dx = grid_offset(index, design.stride)
        grid = Grid.over(noisy, design.stride, shift[0] + dy, shift[1] + dx)
        patches = grid.cut(estimate)
        bases = _bases(patches, base_reach(design.stride))
        if isinstance(sigmas, Reading):
            log_sigmas = _at_patches(sigmas.log_sigmas[:, :, None], bases.mean(3, keepdim=True))
            noise = pass_noise(index) * log_sigmas.exp()
            hidden = hidden if index else _at_patches(sigmas.features, bases)
        elif sigmas.ndim == 3:
            noise = pass_noise(index) * grid.cut(sigmas[:, None]).square().mean(4).sqrt()
        else:
            noise = pass_noise(index) * sigmas[:, None, None, None]
        values = ((patches - bases) / noise[..., None]).flatten(3)

        hidden, outputs = _gate(design, own, values, noise_level(noise), hidden)
        codes, valves, window, logits = outputs.split(
            [CODE_SIZE, design.signed, AREA, len(centres)], 3
        )
        if design.signed:
            signed = _with_neighbours(values @ own["signed"], own["signed_taps"])
            values = values - (signed * valves.sigmoid()) @ own["means"]
        chosen = _best(logits.detach(), design.blended)
        shares = logits.gather(3, chosen).float().softmax(3)

        rows = chosen, noise[..., 0].expand(values.shape[:3]), values, shares, codes.float()
        chosen, levels, *inputs = (tensor.flatten(0, 2) for tensor in rows)
        bank = own["axes"], own["spectra"], own["modes"], own["log_boost"].exp()
        change = blend_filters(chosen, levels, centres, *inputs, *bank) - inputs[0]

        window = window.float().sigmoid()[:, :, :, None] + MIN_WEIGHT
        change = change.view(patches.shape) * (window * noise[..., None])
        change = grid.add_up(change, *noisy.shape[2:])
        average = estimate + change / grid.add_up(window, *noisy.shape[2:])
        estimate = average + own["blend"] * (noisy - average)
        yield Stage(estimate, grid, logits, noise.flatten())
