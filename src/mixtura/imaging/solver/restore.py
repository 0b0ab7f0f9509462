"""`restore`: the one entry to the solver, which every task function takes."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mixtura._files import PathLike
from mixtura._parallel import serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.mixture import Mixture
from mixtura.imaging.channels import as_grey
from mixtura.imaging.intensity import clipping_limits, sample_grid, sorted_sample
from mixtura.imaging.layout import Layout, cast, checked_image, checked_type
from mixtura.imaging.noise.clipped import (
    ClippedNoise,
    as_borne_out,
    clip_if_limited,
    with_highlights,
)
from mixtura.imaging.noise.compression import compression_sigma
from mixtura.imaging.noise.estimation import estimate_frames
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.operators.base import Composition, Identity, Operator
from mixtura.imaging.operators.blur import Blur
from mixtura.imaging.operators.sampling import Bayer, Mask
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.presets import check_preset
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import restore_frame
from mixtura.imaging.solver.strength import at_strength

NoiseLike = Noise | ArrayLike | None

# Rounding alone gives an integer image a sigma of 0.29.
_LEAST_INTEGER_SIGMA = 0.5
# That is a tenth of a picture whose values spread by only this much.
_LEAST_INTEGER_SPREAD = 2.9


def restore(
    observed: ArrayLike,
    operator: Operator | None = None,
    noise: NoiseLike = None,
    *,
    preset: str = "balanced",
    prior: Prior | PathLike | None = None,
    channel_axis: int | None = -1,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
) -> np.ndarray:
    """Recover the scene x from ``observed = operator.apply(x) + noise``, with a patch prior.

    Parameters
    ----------
    observed : array of shape (H, W), (H, W, C), (N, H, W) or (N, H, W, C)
        Integers or floats, in any units. NaN, infinite and masked values are missing. With an
        operator of your own it may also be a vector of measurements.
    operator : Operator, optional
        What happened to the scene; by default nothing. It acts on one frame, channels last.
    noise : Noise, float or array, optional
        A number, one a channel or one a pixel is the sigma of Gaussian noise, in the units of
        `observed`; it counts as clipped where values pile up at their extremes. None estimates the
        noise of each frame.
    preset : {"fast", "balanced", "best"}
    prior : PatchPrior or path, optional
        By default the bundled colour prior for three channels, and otherwise the grey one, which
        takes the channels one at a time.
    channel_axis : int or None
        The axis of the channels. None reads (N, H, W) as a stack. A 2-D array ignores it. The
        default, -1, also knows (C, H, W) and (N, C, H, W) with up to four channels.
    dtype : data-type, optional
        The result's type, by default that of `observed`. The units stay the same. A float keeps
        what rounding would take from a picture of few levels, such as low photon counts.
    progress : callable, optional
        Called as ``progress(stage, done, total)``.

    Returns
    -------
    ndarray
        The scene, in the shape that the operator takes, and the type and units of `observed`.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> scene = np.outer(np.hanning(40), np.hanning(40))
    >>> operator = mx.Mask(np.eye(36)) @ mx.Blur.disc(2)
    >>> noise = mx.GaussianNoise(0.01)
    >>> mx.restore(noise.sample(operator.apply(scene), 0), operator, noise).shape
    (40, 40)
    """
    return restore_array(
        observed, None, operator, noise, preset, prior, channel_axis, dtype, progress
    )


def restore_array(
    observed: ArrayLike,
    mask: ArrayLike | None,
    operator: Operator | None,
    noise: NoiseLike,
    preset: str,
    prior: Prior | PathLike | None,
    channel_axis: int | None,
    dtype: DTypeLike | None,
    progress: Progress | None,
    adapt: bool = False,
    strength: float = 1.0,
) -> np.ndarray:
    """`restore`, with a `mask` that may be in the layout of `observed`, and `denoise`'s options."""
    if operator is not None and not isinstance(operator, Operator):
        raise ValueError(f"operator must be an Operator or None, not {type(operator).__name__}")
    check_preset(preset)
    array, prior, tell = checked_image(observed), open_prior(prior), progress or silent
    wanted = checked_type(dtype, array.dtype)
    vector = array.ndim == 1 and operator is not None and operator._task == "general"
    layout = Layout(array.shape, None) if vector else Layout.of(array.shape, channel_axis)
    frames = layout.split(array)
    masks = [
        [Mask(part) for part in layout.share(values)]
        for values in (mask, np.ma.getmask(observed) if np.ma.is_masked(observed) else None)
        if values is not None
    ]
    noises = frame_noises(layout, noise)
    factors = list(operator._factors()) if operator else []
    outer = []
    while factors and isinstance(mask_in_front := factors[0], Mask):
        outer.append(mask_in_front)
        del factors[0]
    inner = Composition(*factors) if len(factors) > 1 else factors[0] if factors else Identity()
    learned = getattr(prior, "_own", None)

    def restored(index: int) -> np.ndarray:
        def report(stage: str, done: int, total: int | None) -> None:
            tell(f"frame {index + 1} of {len(frames)}: {stage}", done, total)

        frame = frames[index]
        missing = missing_values(frame, outer + [shared[index] for shared in masks])
        own = frame_noise(frame, missing, inner, noises[index])
        solver = Solver(prior, preset, report if layout.is_stack else tell, strength=strength)
        is_noisy = not own._is_steady or np.any(own.sigma)
        if (adapt or learned) and isinstance(inner, Identity) and is_noisy:
            scene = cast(_adapted(frame, missing, own, None if adapt else learned, solver), wanted)
        elif wanted == frame.dtype:
            scene = restore_frame(frame, missing, inner, own, solver)
        else:
            floats = frame.astype(np.result_type(frame.dtype, wanted, np.float32))
            scene = cast(restore_frame(floats, missing, inner, own, solver), wanted)
        scene = at_strength(frame, missing, scene, solver)
        warn_of_rounding(frame, missing, scene)
        return scene

    with serial_blas():
        return layout.join(map(restored, range(len(frames))), len(frames))


def _adapted(
    frame: np.ndarray, missing: np.ndarray | None, noise: Noise, own: Mixture | None, solver: Solver
) -> np.ndarray:
    from mixtura.imaging.adaptation import denoise_adapted
    from mixtura.imaging.stacks.frames import Frame

    return denoise_adapted(Frame.mended(frame, missing, noise, solver), own, solver).reshape(
        frame.shape
    )


def frame_noises(layout: Layout, noise: NoiseLike) -> Sequence[NoiseLike]:
    """Each frame's part of a user's `noise`."""
    if noise is None or isinstance(noise, Noise):
        return [noise] * len(layout.split(np.broadcast_to(0, layout.shape)))
    return layout.share(noise)


def warn_of_rounding(frame: np.ndarray, missing: np.ndarray | None, scene: np.ndarray) -> None:
    """Warn if noise was removed from so few levels that the result lies between them."""
    if scene.dtype.kind == "f" or frame.ndim == 1:
        return
    grid = sample_grid(frame.shape)
    known = np.ma.masked_array(frame[grid], False if missing is None else missing[grid])
    before, after = (np.ma.std(a, (0, 1)).max() for a in (known, scene[sample_grid(scene.shape)]))
    if after / 0.9 < before < _LEAST_INTEGER_SPREAD:
        warnings.warn(
            f"the values span so few levels that rounding to {scene.dtype} loses much of the "
            "result: pass dtype=float, or --float to the command",
            stacklevel=6,
        )


def missing_values(frame: np.ndarray, masks: list[Mask]) -> np.ndarray | None:
    """Where a frame has no value, or None if it has them all."""
    missing = None
    if frame.dtype.kind == "f" and not np.isfinite(frame).all():
        missing = ~np.isfinite(frame)
    for mask in masks:
        spread = mask._spread(frame.shape)
        missing = spread if missing is None else missing | spread
    if missing is None or not missing.any():
        return None
    if missing.all():
        raise ValueError("every pixel is missing: a mask is True, or not zero, only in the holes")
    return missing


def frame_noise(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: NoiseLike
) -> Noise:
    """The Noise that a user's `noise` means for one frame."""
    if isinstance(noise, Noise):
        return noise
    found = _unnamed_noise(frame, missing, operator, noise)
    if not isinstance(operator, Blur) or (not np.any(found.sigma) and found._is_steady):
        return found
    return with_highlights(found, frame if missing is None else frame[~missing])


def _estimated_noise(frame: np.ndarray, missing: np.ndarray | None, operator: Operator) -> Noise:
    if frame.ndim == 1:
        raise ValueError("the noise of a vector of measurements cannot be estimated: give it")
    known = frame if missing is None else np.where(missing, np.nan, frame)
    mosaic = isinstance(operator._factors()[0], Bayer) and min(frame.shape) > 1
    parts = [known[i::2, j::2] for i, j in np.ndindex(2, 2)] if mosaic else [known]
    found = estimate_frames(parts, marked=isinstance(operator, Identity))
    is_plain = type(found) is GaussianNoise and not np.ndim(found.sigma) and missing is None
    if is_plain and isinstance(operator, Blur):
        # Texture that survives the blur may have passed for noise.
        found = GaussianNoise(min(float(found.sigma), operator._most_noise(frame)))
    is_blurred = any(isinstance(factor, Blur) for factor in operator._factors())
    if is_blurred and (hidden := compression_sigma(known)):
        variance = found._unclipped()._white_variance(np.nan_to_num(known[::8, ::8]))
        return GaussianNoise(hidden) if hidden**2 > np.median(variance) else found
    return found


def _unnamed_noise(
    frame: np.ndarray, missing: np.ndarray | None, operator: Operator, noise: ArrayLike | None
) -> Noise:
    if noise is None or np.ndim(noise) == 0:
        frame, missing = as_grey(frame, missing)
    if noise is None:
        return _estimated_noise(frame, missing, operator)
    gaussian = GaussianNoise(noise)
    gaussian._aligned(frame.shape)
    largest = float(np.max(gaussian.sigma))
    if largest == 0:
        return gaussian
    known = frame if missing is None else frame[~missing]
    values = sorted_sample(known)
    span = values[-1] - values[0]
    faint = frame.dtype.kind != "f" and largest < _LEAST_INTEGER_SIGMA
    if faint or (len(values) > 16 and 0 < span < np.min(gaussian.sigma)):
        warnings.warn(
            f"sigma is in the image's own units, and {largest:g} is very "
            f"{'little' if faint else 'much'} for {frame.dtype} values from {values[0]:g} to "
            f"{values[-1]:g}",
            stacklevel=7,
        )
    found = clip_if_limited(gaussian, *clipping_limits(values, [known]))
    return as_borne_out(found, frame) if isinstance(found, ClippedNoise) else found
