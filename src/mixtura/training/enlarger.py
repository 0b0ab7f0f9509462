"""Training the upscaling gates, on reduced photographs and on drawings."""

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mixtura.imaging.operators.sampling import Downsample
from mixtura.imaging.priors.enlarger import BLOCKS, GAIN_IN, GAIN_OUT, WIDTH, enlarger_shapes
from mixtura.imaging.priors.gates import Weights
from mixtura.training.damage.drawings import drawing_pair
from mixtura.training.damage.draws import chance, luma
from mixtura.training.optimise import Effort, Tensors, minimise, short_products, to_arrays

# The side of a reduced crop, and the crops in a step for each tile of the batch.
_SIDE, _CROPS_PER_TILE = 36, 2
# Of each step's crops one is a drawing. Its contrast is high, so at full weight it would prevail.
_DRAWING_WEIGHT = 0.15
# Drawing costs more than cropping, so each of so many is used again and again.
_DRAWINGS = 1500
# The share of the squared error that is counted in the brightness alone, where eyes see detail.
_LUMA_SHARE = 0.75
# The share of a colour gate's crops that are shown in grey.
_GREY = 0.08
# No crop gains from an error below this part of the range.
_FINEST_ERROR = 0.003
_RATE = 0.005


def enlarged(weights: Tensors, small: Tensor) -> Tensor:
    """What `Enlarger` makes of pictures (N, C, H, W), with gradients."""
    pixels = small.permute(0, 2, 3, 1)
    padded = functional.pad(small, (1, 1, 1, 1), "replicate").permute(0, 2, 3, 1)
    differences = padded.unfold(1, 3, 1).unfold(2, 3, 1) - pixels[..., None, None]
    with short_products(small.device):
        features = (GAIN_IN * differences).flatten(3) @ weights["embed"]
        blocks = (weights[name].unbind() for name in ("taps", "expand", "reduce"))
        for taps, expand, reduce in zip(*blocks, strict=True):
            kernels = taps.T.reshape(WIDTH, 1, 3, 3)
            mixed = functional.conv2d(features.permute(0, 3, 1, 2), kernels, None, 1, 1, 1, WIDTH)
            features = features + (mixed.permute(0, 2, 3, 1) @ expand).relu() @ reduce
        details = features @ weights["head"]
    squares = GAIN_OUT * details.float().unflatten(3, (small.shape[1], -1)) + pixels[..., None]
    factor = round(squares.shape[-1] ** 0.5)
    return functional.pixel_shuffle(squares.flatten(3).permute(0, 3, 1, 2), factor)


def train_enlargers(
    tiles: np.ndarray, start: Mapping[int, Weights], effort: Effort, seed: int, device: torch.device
) -> dict[int, Weights]:
    """Each factor's gate, from that of `start`, or else from the smaller factor's."""
    gates: dict[int, Weights] = {}
    smaller = None
    for factor in BLOCKS:
        first = start.get(factor) or _first_weights(tiles.shape[1], factor, smaller)
        weights = {
            name: torch.tensor(a, dtype=torch.float32).to(device) for name, a in first.items()
        }
        _train(weights, tiles, factor, replace(effort, rate=_RATE), seed)
        gates[factor] = smaller = to_arrays(weights)
    return gates


def _first_weights(channels: int, factor: int, smaller: Weights | None) -> Weights:
    shapes = enlarger_shapes(channels, factor)
    weights = {
        name: torch.randn(shape).numpy() / shape[-2] ** 0.5 for name, shape in shapes.items()
    }
    weights["head"][:] = 0
    weights["reduce"] *= 0.02 if smaller else 0.25
    for name in ("embed", "taps", "expand", "reduce") if smaller else ():
        assert smaller is not None
        weights[name][: len(smaller[name])] = smaller[name]
    return weights


def _train(weights: Tensors, tiles: np.ndarray, factor: int, effort: Effort, seed: int) -> None:
    device, channels = weights["head"].device, tiles.shape[1]
    side, count = _SIDE * factor, _CROPS_PER_TILE * effort.batch_size
    # The transpose of the matrix that reduces a line.
    spread = Downsample(factor).adjoint(np.eye(_SIDE, dtype=np.float32)[:, None])[:, 0]
    reduction = torch.from_numpy(spread / spread.sum(0))
    shares = torch.tensor([_DRAWING_WEIGHT] + [1.0] * (count - 1), device=device)
    brightness = torch.from_numpy(luma(np.eye(channels, dtype=np.float32))[0])

    @functools.cache
    def drawing(number: int) -> list[Tensor]:
        pair = drawing_pair(np.random.default_rng([seed, 3, number]), _SIDE, factor)
        return [torch.from_numpy(p if channels == 3 else luma(p)).half() for p in pair]

    def photograph(rng: np.random.Generator) -> list[Tensor]:
        top, left = rng.integers(tiles.shape[2] - side + 1, size=2)
        tile = torch.from_numpy(tiles[rng.integers(len(tiles))])
        large = tile[:, top : top + side, left : left + side].float()
        return [reduction.T @ large @ reduction, large]

    def inputs(step: int) -> list[Tensor]:
        rng = np.random.default_rng([seed, 4, factor, step])
        pairs = [drawing(int(rng.integers(_DRAWINGS)))]
        pairs += [photograph(rng) for _ in range(count - 1)]
        small, large = (torch.stack([p.float() for p in part]) for part in zip(*pairs, strict=True))
        for index in range(count):
            if chance(rng, _GREY):
                for batch in (small, large):
                    batch[index] = torch.tensordot(brightness, batch[index], 1)
        return [_turned(small, step), _turned(large, step), brightness]

    def loss(small: Tensor, large: Tensor, brightness: Tensor) -> Tensor:
        errors = (enlarged(weights, small) - large).flatten(2)
        in_luma = (brightness[:, None] * errors).sum(1).square().mean(1)
        squared = torch.lerp(errors.square().mean((1, 2)), in_luma, _LUMA_SHARE)
        return (shares * (squared + _FINEST_ERROR**2).sqrt()).mean() / GAIN_OUT

    stage = f"training the gate that enlarges by {factor}"
    minimise(loss, weights, ["embed", "expand", "reduce"], effort, stage, inputs=inputs)


def _turned(batch: Tensor, step: int) -> Tensor:
    """In each of the square's eight orientations in turn."""
    flipped = batch.flip([axis for axis in (2, 3) if step >> (axis - 2) & 1])
    return flipped.mT if step & 4 else flipped
