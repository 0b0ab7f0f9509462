"""``mixtura learn-prior``."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from mixtura.cli._console import compile_notice, note, progress_bar
from mixtura.cli._counts import parse_counts
from mixtura.cli._output import check_output

_MANY = Parameter(consume_multiple=True)


def learn_prior(
    *images: str,
    output: Annotated[Path, Parameter(alias="-o")],
    channels: Literal[1, 3] | None = None,
    components: Annotated[int | None, Parameter(alias="-k")] = None,
    layers: str | None = None,
    patches: int | None = None,
    scales: Annotated[list[float] | None, _MANY] = None,
    gate_steps: int | None = None,
    tune_steps: int | None = None,
    presets: Annotated[list[Literal["fast", "balanced", "best"]] | None, _MANY] = None,
    batch_size: int | None = None,
    start: str | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> None:
    """Learn a prior for restoration from clean images.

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
    batch_size
        Tiles of 128x128 pixels in a step (4).
    start
        Tune this prior further: a file, grey or colour.
    device
        Where PyTorch trains, such as cuda (cpu).
    seed
        The random seed (0).
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    del flags["images"]
    from mixtura.io.images.reader import find_images
    from mixtura.training.learn import learn_prior

    if not images:
        raise ValueError("name the images to learn from")
    check_output(output, find_images(images))
    renamed = {"components": "n_components", "patches": "n_patches", "seed": "random_state"}
    options = {renamed.get(name, name): value for name, value in flags.items() if name != "output"}
    if layers is not None:
        options["layers"] = parse_counts(layers, "--layers")
    with compile_notice(), progress_bar() as progress:
        prior = learn_prior(images, progress=progress, **options)
    prior._history[-1]["command"] = _command(images, flags)
    prior.save(output)
    note(
        f"wrote {output}: {len(prior.mixture.weights)} components, gates: {', '.join(prior.gates)}"
    )


def _command(images: tuple[str, ...], flags: dict[str, Any]) -> str:
    words = ["mixtura", "learn-prior", *images]
    for name, value in flags.items():
        values = value if isinstance(value, list) else [value]
        words += [f"--{name.replace('_', '-')}", *map(str, values)]
    return shlex.join(words)
