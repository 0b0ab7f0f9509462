"""Denoise a microscope's stack of a few photons a voxel, and undo its blur."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

import mixtura as mx

# Made-up membranes of round cells, as (z, y, x). For your own: tifffile.imread("cells.tif")
rng = np.random.default_rng(0)
z, y, x = np.ogrid[:20, :96, :96]
sample = np.full((20, 96, 96), 1.0)
for depth, row, column in rng.uniform([6, 5, 5], [14, 91, 91], (14, 3)):
    distance = np.sqrt((2 * (z - depth)) ** 2 + (y - row) ** 2 + (x - column) ** 2)
    sample += 25 * np.exp(-((distance - rng.uniform(7, 13)) ** 2))

# The PSF is a stack at the same voxel size, such as that of a bead, with its centre in the middle.
bead = np.zeros((9, 11, 11))
bead[4, 5, 5] = 1
psf = gaussian_filter(bead, (1.0, 1.3, 1.3))
recorded = rng.poisson(gaussian_filter(sample, (1.0, 1.3, 1.3))).astype(np.uint16)

# Floats keep the values between whole counts. Deblurring starts from the recorded stack too.
denoised = mx.denoise(recorded, channel_axis=None, stack="volume", dtype=np.float32)
sharp = mx.deblur(recorded, psf, channel_axis=None, dtype=np.float32)

panels = {"recorded": recorded, "denoised": denoised, "deblurred": sharp, "true": sample}
figure, row = plt.subplots(1, 4, figsize=(10, 2.8), layout="constrained")
for axes, (title, volume) in zip(row, panels.items(), strict=True):
    axes.imshow(volume[10], cmap="gray", vmin=0, vmax=30)
    axes.set_title(title)
    axes.axis("off")
figure.savefig("microscope.jpg", dpi=80)
