"""``mixtura learn-prior``."""

import math
import shlex
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from mixtura._files import shareable
from mixtura.cli._console import UsageError, compile_notice, note, progress_bar
from mixtura.cli._counts import parse_counts
from mixtura.cli._flags import Count, CountFromZero, Seed
from mixtura.cli._output import check_output

_MANY = Parameter(consume_multiple=True)
_Task = Literal["deblur", "inpaint", "demosaic", "jpeg", "deblur-balanced", "deblur-best"]


def learn_prior(
    *images: str,
    output: Annotated[Path, Parameter(alias="-o")],
    channels: Literal[1, 3] | None = None,
    components: Annotated[Count | None, Parameter(alias="-k")] = None,
    layers: str | None = None,
    patches: Count | None = None,
    scales: Annotated[list[float] | None, _MANY] = None,
    gate_steps: CountFromZero | None = None,
    tune_steps: CountFromZero | None = None,
    presets: Annotated[list[Literal["fast", "balanced", "best"]] | None, _MANY] = None,
    task_steps: CountFromZero | None = None,
    tasks: Annotated[list[_Task] | None, _MANY] = None,
    blind_steps: CountFromZero | None = None,
    upscale_steps: CountFromZero | None = None,
    batch_size: Count | None = None,
    start: str | None = None,
    device: str | None = None,
    checkpoint: Path | None = None,
    seed: Seed | None = None,
    noisy: bool = False,
) -> None:
    """Learn a prior for restoration from clean images, or with --noisy from noisy ones.

    Parameters
    ----------
    images
        Files, folders or globs.
    output
        The prior to write.
    channels
        1 for grey, 3 for colour. By default, that of the first image.
    components
        Components of the mixture (240 for grey, 64 for colour).
    layers
        Fit a deep mixture of these widths, such as 32,3,3, and fold it.
    patches
        Patches that EM sees (2000000).
    scales
        Use each image reduced by each of these factors (1).
    gate_steps
        Training steps for the iterated and noise-aware gates (1000).
    tune_steps
        Training steps for each preset's context gates (0).
    presets
        The presets to tune (all three).
    task_steps
        Training steps for each task's own gate, which needs the preset fast to be tuned (0).
    tasks
        The tasks to train gates for (all that suit the prior). One that is named for a preset
        needs that preset.
    blind_steps
        Training steps for the blind gate, which needs a preset to be tuned (0).
    upscale_steps
        Training steps for each of the gates that enlarge by 2 and by 4 (0).
    batch_size
        Tiles of 128x128 pixels in a step (4).
    start
        Tune this prior further: a file, grey or colour.
    device
        Where PyTorch trains, such as cuda (cpu).
    checkpoint
        A file that is rewritten every minute. The same command carries on from it.
    seed
        The random seed (0).
    noisy
        The images are noisy. Their noise is estimated, and no gate is trained.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    flags = {name: value for name, value in flags.items() if value is not False}
    del flags["images"]
    from mixtura.io.images.reader import find_images
    from mixtura.training.learn import _MAX_COMPONENTS, learn_prior

    if not images:
        raise UsageError("name the images to learn from")
    widths = None if layers is None else parse_counts(layers, "--layers")
    if (components or math.prod(widths or ())) > _MAX_COMPONENTS:
        raise UsageError(f"a prior has at most {_MAX_COMPONENTS} components: lower --components")
    if scales is not None and not all(0 < scale <= 1 for scale in scales):
        raise UsageError("--scales must be above 0 and at most 1")
    steps = gate_steps or tune_steps or task_steps or blind_steps or upscale_steps
    if noisy and (layers or scales or steps or checkpoint):
        raise UsageError("--noisy takes no --layers, --scales, --checkpoint or training steps")
    if start is not None and (components or layers) and not noisy:
        raise UsageError("--start fixes --components and --layers: leave them out")
    if checkpoint is not None and checkpoint.resolve() == output.resolve():
        raise UsageError("the checkpoint and the output must be different files")
    with warnings.catch_warnings(action="ignore"):  # Learning finds them again, and warns then.
        check_output(output, find_images(images))
    renamed = {"components": "n_components", "patches": "n_patches", "seed": "random_state"}
    options = {renamed.get(name, name): value for name, value in flags.items() if name != "output"}
    if options.pop("noisy", False):
        options["noise"] = "auto"
    if widths is not None:
        options["layers"] = widths
    with compile_notice(), progress_bar() as progress:
        try:
            prior = learn_prior(images, progress=progress, **options)
        except ValueError as error:
            if "tune_steps" not in str(error):  # Only the prior tells whether it has its gates.
                raise
            raise UsageError("with --start, give --tune-steps: all else is learned") from error
    *earlier, run = prior.parts.history
    parts = replace(prior.parts, history=earlier).recording(**run, command=_command(images, flags))
    prior.from_parts(parts).with_gate(prior.gate).save(output)
    own = f" and {parts.own.n_components} from the images" if parts.own else ""
    count, gates = len(parts.components.weights), ", ".join(prior.gates)
    note(f"wrote {output}: {count} components{own}, gates: {gates}")


def _command(images: tuple[str, ...], flags: dict[str, object]) -> str:
    words = ["mixtura", "learn-prior", *map(shareable, images)]
    for name, value in flags.items():
        values = value if isinstance(value, list) else [] if value is True else [value]
        spelled = shareable if name in ("output", "start", "checkpoint") else str
        words += [f"--{name.replace('_', '-')}", *(spelled(str(each)) for each in values)]
    return shlex.join(words)
