"""``mixtura demo``."""

import time
from importlib.util import find_spec
from pathlib import Path

from mixtura._printable import printable
from mixtura.cli._console import compile_notice
from mixtura.cli._flags import NonNegative
from mixtura.cli._output import check_picture_output

_CREDIT = "photograph by danielbuechele, CC BY 2.0"


def demo(
    output: Path = Path("mixtura-demo.png"), *, sigma: NonNegative = 25.0, overwrite: bool = False
) -> None:
    """Add noise to a sample photograph, restore it, and write a before/after sheet.

    Parameters
    ----------
    output
        The sheet to write.
    sigma
        The standard deviation of the noise, of 255. The solver is not told it.
    overwrite
        Replace the sheet if it exists.
    """
    import numpy as np

    from mixtura.imaging.layout import cast
    from mixtura.imaging.noise.kinds import GaussianNoise
    from mixtura.imaging.tasks import denoise
    from mixtura.io.images.reader import read_image
    from mixtura.io.images.sheet import draw_sheet
    from mixtura.io.images.writer import format_of, write_image

    format_of(output)
    check_picture_output(output, overwrite)
    clean = read_image(_sample_photograph()).pixels
    noisy = cast(GaussianNoise(sigma).sample(clean, random_state=0), clean.dtype)
    with compile_notice():
        denoise(noisy[:64, :64])  # Load the prior and the kernels before the clock starts.
        start = time.perf_counter()
        restored = denoise(noisy)
        seconds = time.perf_counter() - start

    def psnr(image: np.ndarray) -> float:
        return float(10 * np.log10(255**2 / max(np.mean((image - clean.astype(float)) ** 2), 1e-6)))

    before = f"noisy: {psnr(noisy):.2f} dB"
    after = f"restored in {seconds:.2f} s: {psnr(restored):.2f} dB"
    write_image(output, draw_sheet([[(f"{before} ({_CREDIT})", noisy), (after, restored)]]))
    print(before, after, f"wrote {printable(str(output))}", sep="\n")


def _sample_photograph() -> Path:
    """A picture that scikit-learn ships, found without the second that importing it takes."""
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise ImportError("the demo takes its photograph from scikit-learn, which is not installed")
    return Path(package.origin).parent / "datasets" / "images" / "china.jpg"
