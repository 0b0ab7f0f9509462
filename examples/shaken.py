"""Sharpen a photograph that camera shake has blurred, without knowing how the camera moved."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_image

import mixtura as mx

# A stand-in for your own file: a photograph by danielbuechele (CC BY 2.0), shaken along a curve.
clean = load_sample_image("china.jpg")[50:320, 60:340] / 255
time = np.linspace(0, 1, 200)
path, _, _ = np.histogram2d(7 + 4 * np.sin(4 * time), 2 + 11 * time, 15, [(0, 15), (0, 15)])
shaken = mx.GaussianNoise(0.005).sample(mx.Blur(path).apply(clean), random_state=0)

# mx.deblur(shaken, "auto") does both steps. The PSF is worth a look: a thin path is a good sign.
psf = mx.estimate_blur(shaken)
sharp = mx.deblur(shaken, psf)

figure, row = plt.subplots(1, 3, figsize=(9, 3.9), width_ratios=[3, 1, 3], layout="constrained")
panels = {"shaken": shaken, "estimated shake": psf / psf.max(), "restored": sharp}
for axes, (title, picture) in zip(row, panels.items(), strict=True):
    axes.imshow(picture.clip(0, 1), cmap="gray")
    axes.set_title(title)
    axes.axis("off")
figure.savefig("shaken.jpg", dpi=80)
