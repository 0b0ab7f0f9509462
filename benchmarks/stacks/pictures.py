"""Draw the picture of docs/stacks.md, from a simulated microscope.

python -m benchmarks.stacks.pictures docs/images/stacks.jpg
"""

import sys

import numpy as np
from scipy import signal

import mixtura as mx
from benchmarks.stacks import data as stack_data
from mixtura.io.images.sheet import draw_sheet
from mixtura.io.images.writer import write_image

PEAK = 30


def main(path):
    scene = PEAK * stack_data.filaments((60, 136, 136), 3, width=0.9)
    lines = (signal.windows.gaussian(side, sigma) for side, sigma in ((13, 2), (7, 1), (7, 1)))
    psf = np.einsum("i,j,k", *lines)
    blurred = signal.fftconvolve(scene, psf / psf.sum(), "valid")
    counts = np.random.default_rng(0).poisson(blurred).astype(np.float32)
    volumes = {
        "as recorded": counts,
        "--stack frames": mx.denoise(counts, channel_axis=None),
        "as a volume": mx.denoise(counts, channel_axis=None, stack="volume"),
        "--blur psf.tif": mx.deblur(counts, psf, channel_axis=None),
        "the specimen": scene[6:-6, 3:-3, 3:-3],
    }

    def panel(caption, plane):
        grey = np.rint(255 * np.clip(plane / (0.6 * PEAK), 0, 1)).astype(np.uint8)
        return caption, np.dstack([grey.repeat(2, axis=0).repeat(2, axis=1)] * 3)

    above = [panel(name, volume[24]) for name, volume in volumes.items()]
    aside = [panel("from the side", volume[:, 65]) for volume in volumes.values()]
    write_image(path, draw_sheet([above, aside]))


if __name__ == "__main__":
    main(sys.argv[1])
