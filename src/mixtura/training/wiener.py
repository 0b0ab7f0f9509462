"""The blend of the chosen Wiener filters, as an operation that PyTorch can differentiate."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from mixtura._kernels.patches.wiener import MAX_LOG_RATIO
from mixtura._kernels.patches.wiener_gradient import filter_gradients
from mixtura._parallel import split_range
from mixtura.training.teacher import Teacher


def blend_filters(teacher: Teacher, chosen: Tensor, sigmas: Tensor, *inputs: Tensor) -> Tensor:
    """The estimates (n, size), from the `inputs` patches, shares, codes, spectra, modes and boost.

    `chosen` is (n, blended) and `sigmas` is (n,); `_kernels.wiener.apply_filters` has the formula.
    """
    if chosen.device.type == "cpu":
        return _Compiled.apply(teacher, chosen, sigmas, *inputs)
    return blend_in_blocks(teacher, chosen, sigmas, *inputs)


class _Saved(Protocol):
    """What the forward pass leaves on PyTorch's context for the backward one."""

    arguments: tuple[np.ndarray, ...]
    modes: np.ndarray
    choices: tuple[int, ...]


class _Compiled(torch.autograd.Function):
    """By the kernels, which on a CPU are several times faster than a chain of tensor operations."""

    @staticmethod
    def forward(ctx: _Saved, teacher: Teacher, chosen: Tensor, *inputs: Tensor) -> Tensor:
        arrays = (tensor.detach().contiguous().numpy() for tensor in inputs)
        sigmas, patches, shares, codes, spectra, modes, boost = arrays
        bank = replace(teacher.bank.tuned(spectra, modes), boost=boost)
        ctx.arguments = bank.arguments(patches, sigmas, chosen.int().numpy(), shares, codes)
        ctx.modes, ctx.choices = modes, shares.shape
        return torch.from_numpy(bank.apply(ctx.arguments)).sum(1)

    @staticmethod
    def backward(ctx: _Saved, upstream: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        count, code_size, size = ctx.modes.shape
        by_choice = [torch.empty(*ctx.choices, *each) for each in ((size,), (code_size,), ())]
        by_component = [torch.zeros(count, *each, size) for each in ((), (code_size,), ())]
        outputs = (tuple(tensor.numpy() for tensor in group) for group in (by_choice, by_component))
        gradient = np.ascontiguousarray(upstream.numpy())
        split_range(filter_gradients, count, *ctx.arguments, ctx.modes, gradient, *outputs)
        (patches, codes, shares), (spectra, modes, boost) = by_choice, by_component
        return None, None, None, patches.sum(1), shares, codes.sum(1), spectra, modes, boost.sum(0)


def _group(components: Tensor, count: int, size: int = 64) -> tuple[Tensor, Tensor]:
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


def blend_in_blocks(teacher: Teacher, chosen: Tensor, sigmas: Tensor, *inputs: Tensor) -> Tensor:
    """`blend_filters` in tensor operations alone, for any device."""
    patches, shares, codes, spectra, modes, boost = inputs
    places, owners = _group(chosen.flatten(), len(teacher.axes))
    # Spare places take any patch, and their results go unread. Spreading them avoids contention.
    sources = torch.arange(owners.numel(), device=places.device) % len(patches)
    sources.scatter_(0, places, torch.arange(len(places), device=places.device) // chosen.shape[1])
    patches, sigmas, codes = (
        tensor.index_select(0, sources).unflatten(0, owners.shape)
        for tensor in (patches, sigmas[:, None], codes)
    )
    axes, centres, spectra, modes = (
        tensor.index_select(0, owners[:, 0])
        for tensor in (teacher.axes, teacher.centres, spectra, modes)
    )
    centres = centres[:, None] / sigmas
    c = torch.baddbmm(centres, patches, axes, beta=-1)
    log_ratio = torch.baddbmm(spectra[:, None] - 2 * sigmas.log(), codes, modes)
    spread = torch.addcmul(log_ratio.clamp(max=MAX_LOG_RATIO).exp() + 1, c * c, boost)
    filtered = ((centres + c - c / spread) @ axes.mT).flatten(0, 1).index_select(0, places)
    return (filtered.unflatten(0, chosen.shape) * shares[..., None]).sum(1)
