"""A prior's patch step, for frames of any size and any number of channels."""

import math
import os
import threading
from collections.abc import Mapping

import numpy as np

from mixtura._checks import check_device
from mixtura._files import PathLike
from mixtura.core.held import require_gpu
from mixtura.formats.kinds import load
from mixtura.imaging.intensity import WILDEST
from mixtura.imaging.priors.passes import Prior, Sigma
from mixtura.imaging.priors.patch_prior import BUNDLED, PatchPrior
from mixtura.imaging.risk import own_generator
from mixtura.imaging.tiling import tiles

# Small tiles let the step skip most of an image that has a few holes.
_SPARSE_TILE_SIDE = 192
# On a GPU, smaller tiles would spend their time on launches, and larger ones take more memory.
_GPU_TILE_SIDE = 1536
# Threads that start together would otherwise each load the prior and lay it out.
_LOADING = threading.RLock()


def open_prior(prior: Prior | PathLike | None) -> Prior | None:
    """The prior that a user means. None stays None, until the channels are known."""
    if isinstance(prior, str) and prior in BUNDLED:
        # The default is the colour prior wherever there is colour to restore.
        return None if prior == "colour" else PatchPrior.bundled(prior)
    if isinstance(prior, str | os.PathLike):
        model = load(prior)
        if not isinstance(model, Prior):
            raise ValueError(f"{os.fspath(prior)} holds a {type(model).__name__}, not a prior")
        return model
    if prior is not None and not isinstance(prior, Prior):
        raise ValueError(f"prior must be a prior, its path or None, not {type(prior).__name__}")
    return prior


def open_device(device: object, unserved: Mapping[str, object]) -> str | None:
    """The name of the GPU that a user means, or None for the CPU.

    `unserved` are the options that a GPU cannot serve, each with whether it is in use.
    """
    if (gpu := check_device(device)) is not None:
        require_gpu(gpu, unserved, kernels=False)
    return gpu


def channels_at_once(prior: Prior | None, shape: tuple[int, ...]) -> int:
    """Three if the frame and the prior, which by default suits it, are in colour. Otherwise one."""
    return 3 if shape[2:] == (3,) and (prior is None or prior.channels == 3) else 1


class PriorStep:
    """A denoiser that takes (H, W) or (H, W, C) on the priors' scale, `channels` at a time."""

    def __init__(
        self,
        prior: Prior | None,
        preset: str,
        shape: tuple[int, ...],
        task: str = "",
        gpu: str | None = None,
    ) -> None:
        """The step for frames of `shape`, on the CPU or on the GPU of this name."""
        self.channels = channels_at_once(prior, shape)
        with _LOADING:
            prior = prior or PatchPrior.bundled("colour" if self.channels == 3 else "grey")
            #: A colour prior is shown a lone channel as a grey picture, in so many copies.
            self.copies = prior.channels // self.channels
            # No gate for a task was trained on such copies, but that for upscaling.
            is_known = self.copies == 1 or task == "upscale"
            self.denoiser = prior.denoiser(preset, task if is_known else "")
        #: The side of the tiles that suit it, if not the usual.
        self.side = None if gpu is None else _GPU_TILE_SIDE
        if gpu is not None:
            from mixtura.imaging.priors.twin.denoiser import GpuDenoiser  # It loads PyTorch.

            self.denoiser = GpuDenoiser.of(self.denoiser, gpu)

    def _denoised(self, planes: np.ndarray, sigma: Sigma, turn: int | None) -> np.ndarray:
        if self.copies == 1:
            return self.denoiser.denoise(planes, sigma, turn)
        # The copies share their noise, so all of its variance lies in the brightness. The prior
        # expects as much in the colours, and loses over a decibel unless it is given that.
        stronger = sigma * math.sqrt(self.copies)  # type: ignore[operator]
        draws = own_generator(5).standard_normal((self.copies, *planes.shape[1:]), np.float32)
        noisy = planes + np.float32(stronger) * (draws - draws.mean(0))
        return self.denoiser.denoise(noisy, stronger, turn).mean(0, keepdims=True)

    def whole(self, frame: np.ndarray, sigma: Sigma, turn: int | None = None) -> np.ndarray:
        """Denoise a frame in one piece: completely, or as step `turn` of an inverse problem."""
        planes = np.ascontiguousarray(np.atleast_3d(frame).transpose(2, 0, 1), np.float32)
        tame = planes
        if max(planes.max(), -planes.min()) > WILDEST:
            tame = planes.clip(-WILDEST, WILDEST)
        groups = np.split(tame, len(tame) // self.channels)
        parts = [self._denoised(group, sigma, turn) for group in groups]
        result = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if not np.isfinite(result).all():
            raise ValueError("the prior gave NaN or infinity: its weights are damaged")
        if tame is not planes:  # Wild pixels come back as they were.
            result = np.where(tame == planes, result, planes)
        return result.transpose(1, 2, 0).reshape(frame.shape)

    def tiled(
        self, frame: np.ndarray, sigma: Sigma, turn: int, needed: np.ndarray | None = None
    ) -> np.ndarray:
        """One iteration's step, tile by tile. Where it is not `needed`, it may be left out."""
        margin, period = self.denoiser.margin, self.denoiser.period
        chosen = tiles(frame.shape, margin, period, self.side)
        if needed is not None:
            small = tiles(frame.shape, margin, period, _SPARSE_TILE_SIDE)
            small = [tile for tile in small if needed[tile.kept].any()]
            chosen = min(chosen, small, key=lambda some: sum(frame[one.read].size for one in some))
        result = frame.copy()
        for tile in chosen:
            own = sigma[tile.read] if isinstance(sigma, np.ndarray) else sigma
            result[tile.kept] = self.whole(frame[tile.read], own, turn)[tile.inner]
        return result
