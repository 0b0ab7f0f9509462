"""Learn the shapes of clean blocks that the noise estimator uses, from open/train.

python benchmarks/learn_block_shapes.py > src/mixtura/imaging/noise/shapes.json
"""

import json

import damage
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.cluster.vq import kmeans2
from scipy.special import softmax

from mixtura.imaging.noise.bands import Bands
from mixtura.imaging.noise.blocks import LARGE, STRIP

SHAPES = {LARGE: 10, STRIP: 5}
CONTRASTS = np.exp(np.arange(-5, 8, 0.5))
# Of 255 squared. Added noise hides the pictures' own, which would otherwise become a shape.
ADDED, ASSUMED = 1.0, 1.3


def blocks(shape, rng):
    """Of brightness and of a colour difference, at several magnifications, and also transposed."""
    for index, path in enumerate(damage.files("open/train")[::2]):
        image = 255 * damage.resized(damage.load(path, "RGB"), (1, 0.6, 1, 2)[index % 4])
        plane = image.mean(axis=2) if index % 5 else (image[..., 0] - image[..., 2]) / 2
        for turned in (plane, plane.T):
            windows = sliding_window_view(turned, shape)
            some = windows[tuple(rng.integers(windows.shape[:2], size=(200, 2)).T)]
            yield some + rng.normal(0, ADDED**0.5, some.shape)


def learn(shape, count):
    """EM for a mixture of shapes times contrasts. Each shape has a mean logarithm of zero."""
    bands = Bands.of(shape)
    sizes = bands.sizes
    energies = bands.energies(np.concatenate(list(blocks(shape, np.random.default_rng(0)))))
    energies = energies[energies.sum(axis=1) > 3 * ADDED * sizes.sum()]

    def centred(logs):
        return logs - (logs @ sizes / sizes.sum())[:, None]

    points = centred(np.log(energies / sizes + 0.5)) * sizes**0.5
    shapes = np.exp(kmeans2(points, count, minit="++", seed=0)[0] / sizes**0.5)
    weights = np.ones(count * len(CONTRASTS))
    for _ in range(30):
        clean = (shapes[:, None] * CONTRASTS[:, None]).reshape(len(weights), -1)
        variances = clean + ASSUMED
        constants = np.log(weights + 1e-9) - 0.5 * np.log(variances) @ sizes
        posterior = softmax(energies @ (-0.5 / variances).T + constants, axis=1)
        weights, shares = posterior.sum(axis=0), clean / variances
        seen, due = posterior.T @ energies / variances * shares, weights[:, None] * sizes * shares
        seen, due = (part.reshape(count, len(CONTRASTS), -1).sum(axis=1) for part in (seen, due))
        shapes *= seen / due
    return centred(np.log(shapes)).round(2).tolist()


if __name__ == "__main__":
    print(json.dumps({str(shape): learn(shape, count) for shape, count in SHAPES.items()}))
