"""``mixtura attention``."""

import csv
import inspect
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from mixtura._printable import printable
from mixtura.cli._console import UsageError, compile_notice, note, progress_bar
from mixtura.cli._flags import Count, Positive, Seed, Share
from mixtura.cli._output import check_output, check_picture_output

attention = App(help="Classify or caption images from a few glimpses.")

_PARAMETERS = {
    "cache": "cache_dir",
    "epochs": "max_epochs",
    "glimpses": "n_glimpses",
    "samples": "n_samples",
    "seed": "random_state",
}
_IMAGES_PER_BATCH = 256
_MAX_SHOWN = 50


@attention.command
def train(
    images: Path,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    captions: Path | None = None,
    backbone: str | None = None,
    validation: Path | None = None,
    validation_fraction: Share | None = None,
    epochs: Count | None = None,
    max_time: Positive | None = None,
    checkpoint: Path | None = None,
    method: Literal["wake-sleep", "variational"] | None = None,
    inference_network: Annotated[bool, Parameter(negative="--no-inference-network")] = True,
    control_variates: Annotated[bool, Parameter(negative="--no-control-variates")] = True,
    exploration: bool = False,
    samples: Count | None = None,
    glimpses: Count | None = None,
    glimpse_size: Count | None = None,
    view_size: Count | None = None,
    scales: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    image_size: Count | None = None,
    cache: Path | None = None,
    hidden_size: Count | None = None,
    batch_size: Count | None = None,
    learning_rate: Positive | None = None,
    device: str | None = None,
    seed: Seed = 0,
) -> None:
    """Train a classifier on a folder of classes or, with --captions, a captioner.

    Parameters
    ----------
    images
        A folder. For a classifier it has one subfolder for each class.
    output
        The model to write.
    captions
        A text file whose lines are an image's name, a tab or comma, and a caption.
    backbone
        For captions: a pretrained network's hub name or folder, such as microsoft/resnet-50.
    validation
        A folder like the first, to validate on.
    validation_fraction
        Without that folder, the share of the images to hold out (0.05).
    epochs
        The most passes over the data (10, or 8 for captions; more for a small set).
    max_time
        Stop training after this many seconds.
    checkpoint
        A file to keep the run in, and to resume from if it exists.
    method
        The gradient estimator (wake-sleep).
    inference_network
        Propose the training glimpses with a network that sees the label.
    control_variates
        Lower the gradient's variance.
    exploration
        Begin at a higher temperature, with a penalty for ignoring a scale.
    samples
        Roll-outs for each training example (5).
    glimpses
        For classes: windows read in one roll-out (3).
    glimpse_size
        For classes: a glimpse's side in pixels (14).
    view_size
        For classes: the side of the coarse view that chooses the glimpses (it follows the images).
    scales
        For classes: the windows' sides, as fractions of the image's shorter side.
    image_size
        For captions: the side of the backbone's input (224).
    cache
        For captions: a folder that keeps the backbone's features between runs.
    hidden_size
        The recurrent layer's width (128, or 256 for captions).
    batch_size
        Examples in a step (64).
    learning_rate
        The peak step size (0.003).
    device
        Where PyTorch trains, such as cuda (cpu).
    seed
        The random seed.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    import mixtura as mx

    if captions is not None and backbone is None:
        raise UsageError("a captioner needs --backbone, such as microsoft/resnet-50")
    kind = mx.AttentionClassifier if captions is None else mx.AttentionCaptioner
    if backbone is not None and os.path.isdir(backbone):
        # The model names its backbone, and must find it from any working folder.
        flags["backbone"] = os.path.abspath(backbone)
    options, spelt = {}, {}
    for flag, value in flags.items():
        name = _PARAMETERS.get(flag, flag)
        spelt[name] = "--" + flag.replace("_", "-")
        if name in inspect.signature(kind).parameters:
            options[name] = value
        elif flag not in ("images", "output", "captions", "validation"):
            needs = "needs" if captions is None else "does not go with"
            raise UsageError(f"{spelt[name]} {needs} --captions")
    model: Any = kind(verbose=True, **options)
    try:
        model.check_parameters()
    except ValueError as error:
        message = re.sub(r"\w+(?= must)", lambda word: spelt.get(word[0], word[0]), str(error))
        raise UsageError(message) from error
    from mixtura.io.images.reader import find_images

    check_output(output, [*find_images(images), *([captions] if captions else [])])
    if checkpoint is not None and checkpoint.resolve() == output.resolve():
        raise UsageError("the checkpoint and the output must be different files")
    held_out = (validation, captions) if validation and captions else validation
    with compile_notice(), progress_bar() as progress:
        model.fit(images, captions, validation_data=held_out, progress=progress)
    model.save(output)
    note(f"wrote {output}: " + "; ".join(f"{k} {v}" for k, v in model.summary().items()))


@attention.command
def predict(model: Path, *images: str, backbone: str | None = None, device: str = "cpu") -> None:
    """Print each image's class and its probability, or its caption, as CSV.

    Parameters
    ----------
    model
        A trained classifier or captioner.
    images
        Files, folders or globs.
    backbone
        Where the captioner's backbone is, if it has moved.
    device
        Where PyTorch runs, such as cuda.
    """
    estimator, files = _open(model, images, backbone, device)
    classes = getattr(estimator, "classes_", None)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    with compile_notice(), progress_bar() as progress:
        for start in range(0, len(files), _IMAGES_PER_BATCH):
            batch = files[start : start + _IMAGES_PER_BATCH]
            if classes is None:
                header, rows = ["caption"], [[_cell(text)] for text in estimator.predict(batch)]
            else:
                header = ["class", "probability"]
                rows = [
                    [_cell(classes[row.argmax()].item()), f"{row.max():.4f}"]
                    for row in estimator.predict_proba(batch)
                ]
            if start == 0:
                writer.writerow(["image", *header])
            writer.writerows([_cell(str(f)), *row] for f, row in zip(batch, rows, strict=True))
            progress("predicting", start + len(batch), len(files))


@attention.command
def show(
    model: Path,
    *images: str,
    output: Annotated[Path, Parameter(alias="-o")],
    overwrite: bool = False,
    backbone: str | None = None,
    device: str = "cpu",
) -> None:
    """Draw the glimpses on each image, word by word for a caption.

    Parameters
    ----------
    model
        A trained classifier or captioner.
    images
        Files, folders or globs; at most 50 images.
    output
        The picture to write.
    overwrite
        Replace that picture if it exists.
    backbone
        Where the captioner's backbone is, if it has moved.
    device
        Where PyTorch runs, such as cuda.
    """
    estimator, files = _open(model, images, backbone, device)
    from mixtura.attention import drawing
    from mixtura.attention.pictures import as_rgb
    from mixtura.io.images.page import ImageFile, Page
    from mixtura.io.images.writer import format_of, write_image

    if len(files) > _MAX_SHOWN:
        raise ValueError(f"a sheet shows at most {_MAX_SHOWN} images, not {len(files):,}")
    kind = format_of(output)
    check_output(output, [*files, model])
    check_picture_output(output, overwrite)
    groups = []
    with compile_notice():
        if hasattr(estimator, "classes_"):
            for file, row, windows in zip(
                files, *estimator.predict_with_glimpses(files), strict=True
            ):
                label = f"{estimator.classes_[row.argmax()]} ({row.max():.0%})"
                size = estimator.glimpse_size
                groups.append(drawing.class_tiles(as_rgb(file), windows, label, size))
        else:
            for file, text, windows in zip(
                files, *estimator.predict_with_glimpses(files, True), strict=True
            ):
                groups.append(drawing.caption_tiles(as_rgb(file), windows, text))
    write_image(output, ImageFile((Page(drawing.sheet(groups), "rgb"),), kind))
    note(f"wrote {output}")


def _open(
    model: Path, images: tuple[str, ...], backbone: str | None, device: str
) -> tuple[Any, list[Path]]:
    import mixtura as mx
    from mixtura.attention.base import AttentionEstimator
    from mixtura.io.images.reader import find_images

    if not images:
        raise UsageError("name the images, after the model")
    files = find_images(images)
    estimator = mx.load(model)
    if not isinstance(estimator, AttentionEstimator):
        raise ValueError(f"{model} holds a {type(estimator).__name__}, not an attention model")
    if backbone is not None:
        if not hasattr(estimator, "backbone"):
            raise ValueError(f"{model} is a classifier, which has no backbone")
        estimator.set_params(backbone=backbone)
    return estimator.set_params(device=device), files


def _cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.startswith(("=", "+", "-", "@")) + printable(value)
