"""``mixtura restore``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from mixtura.cli._console import UsageError
from mixtura.cli._output import check_picture_output


def restore(
    *paths: Path,
    sigma: float | Literal["auto"] | None = None,
    strength: float = 1.0,
    blur: str | None = None,
    mask: Path | None = None,
    scale: float | None = None,
    bayer: str | None = None,
    dejpeg: bool = False,
    preset: Literal["fast", "balanced", "best"] = "balanced",
    prior: Path | None = None,
    sheet: Path | None = None,
    format: str | None = None,
    floats: Annotated[bool | None, Parameter(name="--float", negative="--no-float")] = None,
    overwrite: bool = False,
    save_psf: Path | None = None,
    stack: Literal["frames", "volume", "video"] | None = None,
    adapt: bool = False,
    device: str = "cpu",
) -> int:
    """Restore images and videos: mixtura restore IN... OUT.

    With no option, whatever noise there is goes, and the artefacts of compression.
    --blur, --scale, --bayer, --mask and --sigma can be combined.

    Parameters
    ----------
    paths
        Files, folders or globs, and last the file or folder to write.
    sigma
        The noise's standard deviation in the image's own units (25 is strong in an 8-bit file), or
        "auto". The default is auto, but 0 for --mask or --bayer without --blur.
    strength
        Scales what denoising removes: 0.5 leaves half of the grain, and 2 smooths more.
    blur
        Undo this blur: an image, .npy or text file of the PSF, or gaussian:SIGMA, disc:RADIUS or
        motion:LENGTH,ANGLE. Or auto, to estimate it. A PSF of several pages is a volume's.
    mask
        Fill in the pixels that are not black in this image.
    scale
        Enlarge by this factor.
    bayer
        Demosaic from this pattern, such as RGGB.
    dejpeg
        Remove JPEG artefacts, whatever the noise.
    preset
        The trade between speed and quality.
    prior
        A prior from learn-prior, in place of the bundled ones.
    sheet
        Also write this picture of the first 12 images, before and after.
    format
        The suffix for the files in an output folder, such as png. By default each keeps its own,
        and a camera's raw file becomes a TIFF.
    floats
        Write unrounded floats, in the image's own units, to a TIFF or FITS file. By default that
        is done if the input's type would clip or round away much of the result. --no-float never.
    overwrite
        Replace pictures that exist, even the inputs.
    save_psf
        With --blur auto and one picture, write its PSF to this .npy, .png or .tif file.
    stack
        What a file's pages are. By default, an ImageJ or OME file's axes say: slices are a volume,
        or else times are a video. Any other pages are frames, which are restored one by one.
    adapt
        When denoising, also learn from each picture itself. It helps where patterns repeat.
    device
        Where the prior runs: cpu, or cuda for a GPU.
    """
    from mixtura.cli._batch import restore_batch
    from mixtura.imaging.companions import is_psf_bottom_up, read_mask
    from mixtura.imaging.noise.kinds import GaussianNoise
    from mixtura.imaging.operators.blur import Blur, is_deep
    from mixtura.imaging.operators.measured import mended
    from mixtura.imaging.operators.sampling import Bayer, Downsample
    from mixtura.imaging.priors.step import open_device, open_prior
    from mixtura.imaging.recipe import Recipe
    from mixtura.imaging.solver.strength import check_strength
    from mixtura.io.images.batch import plan_outputs
    from mixtura.io.images.reader import FORMATS, VIDEO_SUFFIXES
    from mixtura.io.images.writer import format_of

    if len(paths) < 2:
        raise UsageError("give the image to restore and where to write it: mixtura restore IN OUT")
    if dejpeg and any(option is not None for option in (sigma, blur, mask, scale, bayer)):
        raise UsageError("--dejpeg cannot be combined with another kind of damage")
    if adapt and (dejpeg or blur or scale or bayer or stack == "video"):
        raise UsageError("--adapt is for noise alone, on single pictures")
    if strength != 1 and (blur or scale or bayer or (mask and sigma is None)):
        raise UsageError("--strength is for denoising alone: with other damage, give --sigma")
    if finds_blur := blur == "auto":
        if scale or bayer:
            raise UsageError("--blur auto cannot be combined with --scale or --bayer")
    elif save_psf:
        raise UsageError("--save-psf needs --blur auto")
    if sigma is None:
        sigma = 0.0 if (mask or bayer) and not blur else "auto"
    suffix = format and f".{format.lstrip('.')}"
    if suffix is not None and suffix.lower() not in (written := (*FORMATS, *VIDEO_SUFFIXES)):
        known = ", ".join(sorted(name[1:] for name in written))
        raise UsageError(f"--format must be one of {known}, not {format!r}")
    with _blaming("--sigma"):
        level = None if sigma == "auto" else float(GaussianNoise(sigma).sigma)
    with _blaming("--strength"):
        check_strength(strength)
    with _blaming("--device"):
        gpu = open_device(device, {"--adapt": adapt, "--dejpeg": dejpeg})
    with _blaming("--scale"):
        reduction = None if scale is None else Downsample(scale)
    with _blaming("--bayer"):
        mosaic = None if bayer is None else Bayer(bayer)
    # What is wrong inside a file is bad input, and not a wrong option.
    psf = deep_psf = None
    if blur is not None and not finds_blur:
        with nullcontext() if os.path.exists(blur) else _blaming("--blur"):
            if stack == "volume" or (stack is None and is_deep(blur)):
                from mixtura.imaging.stacks.deconvolution import volume_psf

                deep_psf, stack = volume_psf(blur), "volume"
            else:
                psf = mended(Blur(blur))
    if psf or finds_blur or mask or scale or bayer or dejpeg:
        if stack not in (None, "frames"):
            given = "--sigma and a PSF for --blur" if stack == "volume" else "--sigma"
            raise UsageError(f"the only damage that a {stack} can be given is {given}")
        stack = "frames"
    *inputs, output = paths
    targets, errors = plan_outputs(inputs, output, suffix)
    if sheet:
        with _blaming("--sheet"):
            format_of(sheet)
        if sheet.resolve() in {target.resolve() for target in targets.values()}:
            raise UsageError(f"{sheet} cannot be both a result and the --sheet")
    if save_psf:
        _check_psf_file(save_psf, list(targets.values()), sheet)
    for extra in filter(None, (sheet, save_psf)):
        # The output folder is made only with its first picture.
        if extra.parent != output or output.exists():
            check_picture_output(extra, overwrite)
    recipe = Recipe(
        blur=psf,
        reduction=reduction,
        mosaic=mosaic,
        mask=None if mask is None else read_mask(mask),
        sigma=level,
        jpeg=dejpeg,
        preset=preset,
        prior=open_prior(prior),
        floats=floats,
        finds_blur=finds_blur,
        psf_file=save_psf,
        stack=stack,
        adapt=adapt,
        strength=strength,
        gpu=gpu,
        deep_psf=deep_psf,
        psf_bottom_up=is_psf_bottom_up(blur) if blur and not finds_blur else None,
    )
    return restore_batch(recipe, targets, errors, output, sheet, overwrite)


@contextmanager
def _blaming(flag: str) -> Iterator[None]:
    """Report the library's complaint about a value as a wrong use of `flag`."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from error


def _check_psf_file(path: Path, results: list[Path], sheet: Path | None) -> None:
    if path.suffix.lower() not in (".npy", ".png", ".tif", ".tiff"):
        raise UsageError(f"--save-psf writes a .npy, .png or .tif file, not {path}")
    if len(results) > 1:
        raise UsageError("--save-psf takes one picture, since each has its own PSF")
    if path.resolve() in {other.resolve() for other in (*results, sheet) if other}:
        raise UsageError(f"{path} cannot be both a result and the PSF")
