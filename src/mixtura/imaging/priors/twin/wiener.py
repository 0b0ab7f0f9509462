"""The blend of the chosen Wiener filters, as an operation that PyTorch can differentiate."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from mixtura._kernels.patches.wiener import MAX_LOG_RATIO
from mixtura._kernels.patches.wiener_gradient import filter_gradients
from mixtura._parallel import split_range
from mixtura.imaging.priors.filters import FilterBank

# Choices in a block. Each block fetches a copy of its component's axes.
_BLOCK = 256


def blend_filters(chosen: Tensor, sigmas: Tensor, centres: Tensor, *inputs: Tensor) -> Tensor:
    """The estimates (n, size), from `inputs`: patches, shares, codes, axes, spectra, modes, boost.

    `chosen` is (n, blended) and `sigmas` is (n,); the kernel `apply_filters` has the formula.
    """
    blend = _Compiled.apply if chosen.device.type == "cpu" else blend_in_blocks
    return blend(chosen, sigmas, centres, *inputs)


class _Saved(Protocol):
    """What the forward pass leaves on PyTorch's context for the backward one."""

    arguments: tuple[np.ndarray, ...]
    modes: np.ndarray
    choices: tuple[int, ...]
    turning: bool


class _Compiled(torch.autograd.Function):
    """By the kernels, which on a CPU are several times faster than a chain of tensor operations."""

    @staticmethod
    def forward(ctx: _Saved, chosen: Tensor, *inputs: Tensor) -> Tensor:
        arrays = (tensor.detach().contiguous().numpy() for tensor in inputs)
        sigmas, centres, patches, shares, codes, axes, spectra, modes, boost = arrays
        bank = replace(FilterBank.packed(axes, centres, spectra, modes), boost=boost)
        ctx.arguments = bank.arguments(patches, sigmas, chosen.int().numpy(), shares, codes)
        ctx.modes, ctx.choices, ctx.turning = modes, shares.shape, inputs[5].requires_grad
        return torch.from_numpy(bank.apply(ctx.arguments)).sum(1)

    @staticmethod
    def backward(ctx: _Saved, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        count, code_size, size = ctx.modes.shape
        by_choice = [torch.empty(*ctx.choices, *each) for each in ((size,), (code_size,), ())]
        by_component = [torch.zeros(count if ctx.turning else 0, size, size)]
        by_component += [torch.zeros(count, *each, size) for each in ((), (code_size,), ())]
        outputs = (tuple(tensor.numpy() for tensor in group) for group in (by_choice, by_component))
        gradient = np.ascontiguousarray(upstream.numpy())
        split_range(filter_gradients, count, *ctx.arguments, ctx.modes, gradient, *outputs)
        (patches, codes, shares), (axes, *spectral, boost) = by_choice, by_component
        bank = axes if ctx.turning else None, *spectral
        return None, None, None, patches.sum(1), shares, codes.sum(1), *bank, boost.sum(0)


def _group(components: Tensor, count: int, size: int = _BLOCK) -> tuple[Tensor, Tensor]:
    """Lay the choices out in equal blocks of one component each, so that one product serves all.

    Returns each choice's place, and each block's component. The shapes depend on no values.
    """
    ordered, order = components.int().sort()
    firsts = torch.searchsorted(ordered, torch.arange(count + 1, device=order.device).int())
    blocks = (firsts.diff() + size - 1) // size
    ends = blocks.cumsum(0)
    moves = (ends - blocks) * size - firsts[:-1]
    places = torch.arange(len(order), device=order.device) + moves[ordered.long()]
    numbers = torch.arange(len(order) // size + count, device=order.device)
    owners = torch.searchsorted(ends, numbers, right=True).clamp(max=count - 1)
    return torch.empty_like(order).scatter_(0, order, places), owners[:, None].expand(-1, size)


def blend_in_blocks(chosen: Tensor, sigmas: Tensor, centres: Tensor, *inputs: Tensor) -> Tensor:
    """`blend_filters` in tensor operations alone, for any device."""
    patches, shares, codes, axes, spectra, modes, boost = inputs
    places, owners = _group(chosen.flatten(), len(axes))
    # Spare places take any patch, and their results go unread. Spreading them avoids contention.
    sources = torch.arange(owners.numel(), device=places.device) % len(patches)
    sources.scatter_(0, places, torch.arange(len(places), device=places.device) // chosen.shape[1])
    blocks, sigmas, codes = (
        tensor.index_select(0, sources).unflatten(0, owners.shape)
        for tensor in (patches, sigmas[:, None], codes)
    )
    axes, centres, spectra, modes = (
        tensor.index_select(0, owners[:, 0]) for tensor in (axes, centres, spectra, modes)
    )
    c = torch.addcdiv(blocks @ axes, centres[:, None], sigmas, value=-1)
    log_ratio = torch.baddbmm(spectra[:, None] - 2 * sigmas.log(), codes, modes)
    spread = torch.addcmul(log_ratio.clamp(max=MAX_LOG_RATIO).exp() + 1, c * c, boost)
    # What is removed is small, so a GPU's short mantissas do it no harm.
    removed = ((c / spread) @ axes.mT).flatten(0, 1).index_select(0, places)
    removed = (removed.unflatten(0, chosen.shape) * shares[..., None]).sum(1)
    return patches * shares.sum(1, keepdim=True) - removed
