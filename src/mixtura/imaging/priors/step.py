"""A prior's patch step, for frames of any size and any number of channels."""

import os

import numpy as np

from mixtura._files import PathLike
from mixtura.imaging.intensity import WILDEST
from mixtura.imaging.priors.blind import Reading
from mixtura.imaging.priors.passes import Prior, Sigma
from mixtura.imaging.priors.patch_prior import BUNDLED, PatchPrior
from mixtura.imaging.priors.presets import BLIND, check_preset
from mixtura.imaging.priors.survey import Survey
from mixtura.imaging.tiling import tiles

# Small tiles let the step skip most of an image that has a few holes.
_SPARSE_TILE_SIDE = 192


def open_prior(prior: Prior | PathLike | None) -> Prior | None:
    """The prior that a user means. None stays None, until the channels are known."""
    if isinstance(prior, str) and prior in BUNDLED:
        return PatchPrior.bundled(prior)
    if isinstance(prior, str | os.PathLike):
        from mixtura.formats.kinds import load

        model = load(prior)
        if not hasattr(model, "_denoiser"):
            raise ValueError(f"{os.fspath(prior)} holds a {type(model).__name__}, not a prior")
        return model
    if prior is not None and not hasattr(prior, "_denoiser"):
        raise ValueError(f"prior must be a prior, its path or None, not {type(prior).__name__}")
    return prior


def prior_for(prior: Prior | None, shape: tuple[int, ...]) -> Prior:
    """`prior`, or else the bundled one for frames of `shape`: the colour one for three channels."""
    channels = shape[2] if len(shape) == 3 else 1
    if prior is None:
        return PatchPrior.bundled("colour" if channels == 3 else "grey")
    if prior.channels not in (1, channels):
        raise ValueError(f"the prior is for {prior.channels} channels; the image has {channels}")
    return prior


def has_blind_gate(prior: Prior) -> bool:
    """Whether the prior has a blind gate, and has not been told to use another."""
    return isinstance(prior, PatchPrior) and prior.gate == "context" and BLIND in prior._tunings


def blind_reading(prior: Prior, found: Survey) -> Reading[np.ndarray]:
    """What the prior's blind gate makes of a picture's survey."""
    assert isinstance(prior, PatchPrior)
    return Reading.of(prior._tunings[BLIND].reader, found)


class PriorStep:
    """A denoiser that takes (H, W) or (H, W, C) on the priors' scale, `channels` at a time."""

    #: The name of the prior's gate for the task, if it has one.
    task_gate = ""

    def __init__(
        self, prior: Prior | None, preset: str, shape: tuple[int, ...], task: str = ""
    ) -> None:
        """The step for frames of `shape`."""
        prior = prior_for(prior, shape)
        check_preset(preset)
        self.channels = prior.channels
        if isinstance(prior, PatchPrior) and task == BLIND:
            self.denoiser = prior._blind_denoiser(preset)
        elif isinstance(prior, PatchPrior) and (name := prior._task_gate(task, preset)):
            self.task_gate, self.denoiser = name, prior._task_denoiser(name, preset)
        else:
            self.denoiser = prior._denoiser(preset)

    def whole(self, frame: np.ndarray, sigma: Sigma, turn: int | None = None) -> np.ndarray:
        """Denoise a frame in one piece: completely, or as step `turn` of an inverse problem."""
        planes = np.ascontiguousarray(np.atleast_3d(frame).transpose(2, 0, 1), np.float32)
        tame = planes
        if max(planes.max(), -planes.min()) > WILDEST:
            tame = planes.clip(-WILDEST, WILDEST)
        groups = np.split(tame, len(tame) // self.channels)
        parts = [self.denoiser.denoise(group, sigma, turn) for group in groups]
        result = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if not np.isfinite(result).all():
            raise ValueError("the prior gave NaN or infinity: its weights are damaged")
        if tame is not planes:  # Wild pixels come back as they were.
            result = np.where(tame == planes, result, planes)
        return result.transpose(1, 2, 0).reshape(frame.shape)

    def tiled(
        self, frame: np.ndarray, sigma: float, turn: int, needed: np.ndarray | None = None
    ) -> np.ndarray:
        """One iteration's step, tile by tile. Where it is not `needed`, it may be left out."""
        margin, period = self.denoiser.margin, self.denoiser.period
        chosen = tiles(frame.shape, margin, period)
        if needed is not None:
            small = tiles(frame.shape, margin, period, _SPARSE_TILE_SIDE)
            small = [tile for tile in small if needed[tile.kept].any()]
            chosen = min(chosen, small, key=lambda some: sum(frame[one.read].size for one in some))
        result = frame.copy()
        for tile in chosen:
            result[tile.kept] = self.whole(frame[tile.read], sigma, turn)[tile.inner]
        return result
