"""`learn_prior`: from images to a patch prior with its gates."""

import hashlib
import math
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from mixtura._checks import check_count, generator
from mixtura._extras import installed, require
from mixtura._files import PathLike, shareable
from mixtura._progress import Progress, silent
from mixtura.imaging.noise.kinds import Noise
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.priors.presets import PRESETS, check_preset
from mixtura.imaging.priors.step import open_prior
from mixtura.training.checkpoint import Descents
from mixtura.training.patch_mixture import fit_deep, fit_flat
from mixtura.training.tasks import checked_tasks
from mixtura.training.tiles import SCENE_SIDE, TILE_SIDE, Images, TileBank

# By channels.
_COMPONENTS = {1: 240, 3: 64}
_MAX_COMPONENTS = 4096


def learn_prior(
    images: Images,
    *,
    noise: Noise | float | Literal["auto"] | None = None,
    channels: int | None = None,
    n_components: int | None = None,
    layers: Sequence[int] | None = None,
    n_patches: int = 2_000_000,
    scales: Sequence[float] = (1.0,),
    gate_steps: int = 1000,
    tune_steps: int = 0,
    presets: Sequence[str] = PRESETS,
    task_steps: int = 0,
    tasks: Sequence[str] | None = None,
    blind_steps: int = 0,
    upscale_steps: int = 0,
    batch_size: int = 4,
    start: PatchPrior | PathLike | None = None,
    device: str = "cpu",
    checkpoint: PathLike | None = None,
    random_state: int | None = 0,
    progress: Progress | None = None,
) -> PatchPrior:
    """Learn a prior from clean images, or from noisy ones.

    EM fits a mixture to their patches; two gates are then taught its posterior; and, if asked, each
    preset's context gates are tuned for restoration error, and then a blind gate and a gate for
    each task. The gates need PyTorch. Without it the prior has only the exact gate, and a warning
    says so.

    Parameters
    ----------
    images : path, array, or an iterable of them
        Files, folders, globs, or arrays (H, W) or (H, W, 3) in any units. Each is read once, and
        at most 512 MiB of them is kept.
    noise : "auto", float or Noise, optional
        The noise on the images, or "auto" to estimate each one's. The result is then the bundled
        prior, or `start`, with a mixture of the images' own that denoising blends in. That takes
        seconds and no PyTorch, and no `layers`, `scales`, tuning or `checkpoint`.
    channels : {1, 3}, optional
        Grey or colour. By default, that of the first image.
    n_components : int, optional
        By default 240 for grey and 64 for colour. With `layers`, the paths to keep (all of them).
    layers : sequence of int, optional
        Fit a `DeepGaussianMixture` of these widths, and fold it.
    n_patches : int
        Patches that EM sees.
    scales : sequence of float
        Use each image reduced by each of these factors.
    gate_steps : int
        Training steps for each of the iterated and noise-aware gates; 0 leaves them out.
    tune_steps : int
        Training steps for the context gates of each of the `presets`; 0 leaves them out.
    presets : sequence of {"fast", "balanced", "best"}
    task_steps : int
        Training steps for a gate of each of the `tasks`; 0 leaves them out. They need the preset
        "fast" to be tuned. Tuning it drops those that `start` has.
    tasks : sequence of str, optional
        Among "deblur", "inpaint", "jpeg" and "deblur-best", and for colour "demosaic" and
        "deblur-balanced". By default, all that suit the prior. One that is named for a preset
        needs that preset, and is dropped when it or "deblur" is trained alone.
    blind_steps : int
        Training steps for the blind gate, which denoises when no noise is given. It learns from
        simulated damage, and needs a tuned preset. With 0, tuning drops the one that `start` has.
    upscale_steps : int
        Training steps for each of the gates that enlarge by 2 and by 4; 0 leaves them as they are.
    batch_size : int
        Tiles of 128x128 pixels in a step.
    start : PatchPrior, path, "grey" or "colour", optional
        Keep this prior's mixture and gates, and tune it further on `images`.
    device : str
        Where PyTorch trains, such as "cuda".
    checkpoint : path, optional
        A file that is rewritten every minute. The same call carries on from it.
    random_state : int or None
    progress : callable, optional
        Called as ``progress(stage, done, total)``.

    Examples
    --------
    >>> import numpy as np, mixtura as mx
    >>> stripes = np.sin(np.add.outer(np.arange(128), np.arange(128)) / 2)
    >>> mx.learn_prior([stripes], n_components=4, n_patches=2000, gate_steps=0)
    <PatchPrior: 4 components, 1 channel(s), exact gate>
    """
    progress = progress or silent
    presets = [presets] if isinstance(presets, str) else list(presets)
    check_count(gate_steps, "gate_steps", least=0)
    check_count(tune_steps, "tune_steps", least=0)
    check_count(task_steps, "task_steps", least=0)
    check_count(blind_steps, "blind_steps", least=0)
    check_count(upscale_steps, "upscale_steps", least=0)
    check_count(n_patches, "n_patches")
    check_count(batch_size, "batch_size")
    _check_shape(channels, n_components, layers, scales)
    for preset in presets:
        check_preset(preset)
    prior = PatchPrior.bundled("colour") if start == "colour" else open_prior(start)
    if not isinstance(prior, PatchPrior | None):
        raise ValueError(f"{start} holds a {type(prior).__name__}, not a patch prior")
    is_tuned = tune_steps or task_steps or blind_steps or upscale_steps
    if noise is not None:
        if layers or is_tuned or checkpoint or tuple(scales) != (1,):
            raise ValueError(
                "with noise, leave out layers, scales, checkpoint, tune_steps, task_steps, "
                "blind_steps and upscale_steps"
            )
        from mixtura.training.noisy import learn_from_noisy

        options = prior, channels, n_components, n_patches, generator(random_state), progress
        prior, count = learn_from_noisy(images, noise, *options)
        said = f"noise={noise!r}, random_state={random_state}"
        return _recording(prior, data=f"{count} noisy images{_origin(images)}", settings=said)
    if prior is not None:
        if n_components or layers or channels not in (None, prior.channels):
            raise ValueError("start fixes the channels, components and layers: leave them out")
        channels = prior.channels
        if "noise-aware" in prior.gates:
            gate_steps = 0
        if not (gate_steps or is_tuned):
            raise ValueError("with start, give tune_steps: nothing else is left to learn")
    retuned = presets if tune_steps else []
    if task_steps:  # Before the images are read, though their channels may not be known yet.
        checked_tasks(tasks, channels or 3, prior, retuned)
    if blind_steps and not (retuned or (prior and prior.parts.tunings)):
        raise ValueError("the blind gate starts from a tuned preset: tune one first")
    if is_tuned:
        require("torch", extra="torch", purpose="tuning a prior")
    elif gate_steps and not installed("torch"):
        warnings.warn(
            "PyTorch is not installed, so this prior has only the slower, exact gate; "
            "pip install 'mixtura[torch]' to learn the others",
            stacklevel=2,
        )
        gate_steps = 0
    has_gates = gate_steps or is_tuned
    if has_gates:
        from mixtura.training.optimise import open_device

        open_device(device)  # Before the slow part.

    rng = generator(random_state)
    side = SCENE_SIDE if blind_steps or upscale_steps else TILE_SIDE
    bank = TileBank.collect(images, channels, rng, scales, progress, side)
    tasks = checked_tasks(tasks, bank.tiles.shape[1], prior, retuned) if task_steps else []
    settings: dict[str, object] = {"scales": list(scales), "random_state": random_state}
    steps = {"gate_steps": gate_steps, "tune_steps": tune_steps, "batch_size": batch_size}
    # Left out when unused, so that a checkpoint made without them still matches.
    tasked = {"task_steps": task_steps, "tasks": tasks} if task_steps else {}
    tasked |= {"blind_steps": blind_steps} if blind_steps else {}
    tasked |= {"upscale_steps": upscale_steps} if upscale_steps else {}
    kept = Descents()
    if checkpoint is not None:
        run = settings | steps | tasked | {"n_components": n_components, "n_patches": n_patches}
        run["layers"] = list(layers or ())
        run |= {"images": _digest([bank.tiles]), "presets": presets, "device": device}
        run["start"] = prior and _digest(prior.to_archive().arrays.values())
        kept = Descents(checkpoint, {name: str(value) for name, value in run.items()})
    seed = int(rng.spawn(1)[0].integers(2**31))  # The same, whether or not EM is skipped.
    if prior is None:
        prior = kept.prior
        if prior is None:
            if layers:
                mixture = fit_deep(bank, tuple(layers), n_components, n_patches, rng, progress)
            else:
                count = n_components or _COMPONENTS[bank.tiles.shape[1]]
                mixture = fit_flat(bank, count, n_patches, rng, progress)
            prior = PatchPrior(mixture)
        settings |= {"layers": list(layers)} if layers else {}
        settings |= {"n_components": len(prior.parts.components.weights), "n_patches": n_patches}
    kept.begin(prior)
    if has_gates:
        from mixtura.training.gates import train_gates

        prior = train_gates(
            prior,
            bank,
            presets,
            tasks,
            device,
            seed,
            progress,
            kept,
            task_steps=task_steps,
            blind_steps=blind_steps,
            upscale_steps=upscale_steps,
            **steps,
        )
        settings |= steps | {"presets": retuned, "device": device} | tasked
    return _recording(
        prior,
        data=f"{bank.n_images} images{_origin(images)}",
        settings=", ".join(f"{name}={value}" for name, value in settings.items()),
    )


def _recording(prior: PatchPrior, **run: str) -> PatchPrior:
    return PatchPrior.from_parts(prior.parts.recording(**run)).with_gate(prior.gate)


def _check_shape(
    channels: int | None,
    n_components: int | None,
    layers: Sequence[int] | None,
    scales: Sequence[float],
) -> None:
    if channels not in (None, 1, 3):
        raise ValueError(f"channels must be 1 or 3, not {channels!r}")
    if n_components is not None:
        check_count(n_components, "n_components")
    if (n_components or math.prod(layers or ())) > _MAX_COMPONENTS:
        raise ValueError(f"a prior has at most {_MAX_COMPONENTS} components: lower n_components")
    if not len(scales) or not all(0 < scale <= 1 for scale in scales):
        raise ValueError(f"scales must be above 0 and at most 1, not {scales!r}")


def _digest(arrays: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _origin(images: Images) -> str:
    items = images if isinstance(images, list | tuple) else [images]
    names = [shareable(item) for item in items if isinstance(item, str | os.PathLike)]
    return f" from {', '.join(names[:3])}{', ...' * (len(names) > 3)}" if names else ""
