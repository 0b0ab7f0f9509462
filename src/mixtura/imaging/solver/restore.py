"""`restore`: the one entry to the solver, which every task function takes."""

import warnings
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mixtura._files import PathLike
from mixtura._parallel import ordered_map, serial_blas
from mixtura._progress import Progress, silent
from mixtura.core.held import not_on_gpu
from mixtura.imaging.intensity import sample_grid
from mixtura.imaging.layout import Layout, cast, checked_image, checked_type
from mixtura.imaging.operators.base import Composition, Identity, Operator
from mixtura.imaging.operators.probing import simplest
from mixtura.imaging.operators.sampling import Mask
from mixtura.imaging.priors.passes import Prior
from mixtura.imaging.priors.presets import check_preset
from mixtura.imaging.priors.step import open_prior
from mixtura.imaging.solver.driver import Solver
from mixtura.imaging.solver.frame import missing_values, restore_frame
from mixtura.imaging.solver.frame_noise import NoiseLike, frame_noise, frame_noises
from mixtura.imaging.solver.strength import at_strength
from mixtura.imaging.solver.terms.base import DataTerm
from mixtura.imaging.tiling import frames_at_once

# Rounding alone gives an integer image a sigma of 0.29.
# That is a tenth of a picture whose values spread by only this much.
_LEAST_INTEGER_SPREAD = 2.9


def restore(
    observed: ArrayLike | DataTerm,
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
    observed : array of shape (H, W), (H, W, C), (N, H, W) or (N, H, W, C); or DataTerm
        Integers or floats, in any units. NaN, infinite and masked values are missing. With an
        operator of your own it may also be a vector of measurements. A `DataTerm` describes one
        frame's whole observation, so it takes no operator or noise, and gives float64 by default.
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
    if not isinstance(observed, DataTerm):
        return restore_array(
            observed, None, operator, noise, preset, prior, channel_axis, dtype, progress
        )
    if operator is not None or noise is not None:
        raise ValueError("a DataTerm holds its own operator and noise: leave them out")
    if len(observed.shape) not in (2, 3):
        raise ValueError(f"a scene is (H, W) or (H, W, C), and this term's is {observed.shape}")
    solver = Solver(open_prior(prior), preset, progress or silent)
    with serial_blas():
        return solver.solve(observed, checked_type(dtype, np.dtype(float)))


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
    gpu: str | None = None,
) -> np.ndarray:
    """`restore`, with a `mask` that may be in the layout of `observed`, and `denoise`'s options."""
    if operator is not None and not isinstance(operator, Operator):
        raise ValueError(f"operator must be an Operator or None, not {type(operator).__name__}")
    check_preset(preset)
    array, prior, tell = checked_image(observed), open_prior(prior), progress or silent
    wanted = checked_type(dtype, array.dtype)
    vector = array.ndim == 1 and operator is not None and operator.problem_kind == "general"
    layout = Layout(array.shape, None) if vector else Layout.of(array.shape, channel_axis)
    frames = layout.split(array)
    masks = [
        [Mask(part) for part in layout.share(values)]
        for values in (mask, np.ma.getmask(observed) if np.ma.is_masked(observed) else None)
        if values is not None
    ]
    noises = frame_noises(layout, noise)
    outer, inner = _without_masks(operator or Identity(), frames[0].shape)
    learned = prior.own_mixture if prior else None
    if gpu and learned:
        raise not_on_gpu("a prior that was learned from noisy pictures")

    # An operator may keep state, and its scenes may be far larger than the frames.
    is_lean = layout.is_stack and inner.is_identity and not (adapt or learned or gpu)
    at_once = frames_at_once(frames[0].shape) if is_lean else 1
    reports: list[list[tuple[str, int, int | None]]] = [[] for _ in frames]

    def restored(index: int) -> tuple[np.ndarray | None, np.ndarray]:
        def report(stage: str, done: int, total: int | None) -> None:
            stage = f"frame {index + 1} of {len(frames)}: {stage}"
            if at_once == 1:
                tell(stage, done, total)
            else:  # It waits for the caller's thread.
                reports[index].append((stage, done, total))

        frame = frames[index]
        missing = missing_values(frame, [*outer, *(shared[index] for shared in masks)])
        own = frame_noise(frame, missing, inner, noises[index], prior)
        solver = Solver(
            prior, preset, report if layout.is_stack else tell, strength=strength, gpu=gpu
        )
        is_noisy = not own.is_signal_independent or np.any(own.sigma)
        if (adapt or learned) and inner.is_identity and is_noisy:
            # Late, since few calls need it.
            from mixtura.imaging.solver.adaptation import denoise_adapted

            scene = denoise_adapted(frame, missing, own, None if adapt else learned, solver, wanted)
        elif wanted == frame.dtype:
            scene = restore_frame(frame, missing, inner, own, solver)
        else:
            floats = frame.astype(np.result_type(frame.dtype, wanted, np.float32))
            scene = cast(restore_frame(floats, missing, inner, own, solver), wanted)
        return missing, at_strength(frame, missing, scene, solver)

    def scenes() -> Iterator[np.ndarray]:
        results = ordered_map(restored, range(len(frames)), at_once=at_once)
        for index, (missing, scene) in enumerate(results):
            warn_of_rounding(frames[index], missing, scene)
            for arguments in reports[index]:
                tell(*arguments)
            yield scene

    with serial_blas():
        return layout.join(scenes(), len(frames))


def _without_masks(operator: Operator, shape: tuple[int, ...]) -> tuple[list[Operator], Operator]:
    """The masks in front of an operator, which become weights of zero, and the rest."""
    factors = list(operator.as_factors())
    masks = []
    while factors and factors[0].missing_in(shape) is not None:
        masks.append(factors.pop(0))
    if not factors:
        return masks, Identity()
    return masks, simplest(Composition(*factors) if len(factors) > 1 else factors[0], shape)


def warn_of_rounding(frame: np.ndarray, missing: np.ndarray | None, scene: np.ndarray) -> None:
    """Warn if noise was removed from so few levels that the result lies between them."""
    if scene.dtype.kind == "f" or frame.ndim == 1:
        return
    grid = sample_grid(frame.shape)
    before = _spread(frame[grid], None if missing is None else missing[grid])
    after = _spread(scene[sample_grid(scene.shape)], None) if before < _LEAST_INTEGER_SPREAD else 0
    if after / 0.9 < before < _LEAST_INTEGER_SPREAD:
        warnings.warn(
            f"the values span so few levels that rounding to {scene.dtype} loses much of the "
            "result: pass dtype=float, or --float to the command",
            stacklevel=6,
        )


def _spread(sample: np.ndarray, missing: np.ndarray | None) -> float:
    """The greatest standard deviation of any channel's known values."""
    sample = np.atleast_3d(sample)
    known = np.full(sample.shape, True) if missing is None else ~np.atleast_3d(missing)
    by_channel = (sample[..., c][known[..., c]] for c in range(sample.shape[2]))
    return max((values.std() for values in by_channel if values.size), default=np.inf)
