"""Simulated pictures, prepared just as restoring prepares a real one for a blind gate."""

from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.grid import SIDE
from mixtura.imaging.intensity import WILDEST, IntensityMap, sorted_sample
from mixtura.imaging.priors.network import SIGMA_RANGE
from mixtura.imaging.priors.survey import Survey, knot_weights, survey
from mixtura.training.damage.draws import chance, log_uniform
from mixtura.training.damage.simulation import simulate

# So many of the pictures are small ones, whose surveys deserve less trust.
_SMALL_SHARE = 0.15
# The standard deviation of a Gaussian, over its mean absolute value.
_SIGMA_PER_DEVIATION = 1.2533


class Example(NamedTuple):
    """A damaged and a clean picture (channels, height, width) on the priors' scale."""

    damaged: np.ndarray
    clean: np.ndarray
    survey: Survey

    @classmethod
    def draw(cls, rng: np.random.Generator, tiles: np.ndarray, least_side: int) -> "Example":
        """From one of the `tiles` of a `TileBank`."""
        tile = np.rot90(tiles[rng.integers(len(tiles))], int(rng.integers(4)), (1, 2))
        damaged, clean = simulate(rng, tile.astype(np.float32, order="C") + 0.5)
        if chance(rng, _SMALL_SHARE):
            side = round(log_uniform(rng, least_side, min(clean.shape[1:])))
            window = _random_square(rng, clean.shape, side)
            damaged, clean = damaged[window], clean[window]
        frame = np.moveaxis(damaged, 0, 2)
        intensity = IntensityMap.fit(sorted_sample(frame), 0.0)
        damaged, clean = (intensity.forward(p).clip(-WILDEST, WILDEST) for p in (damaged, clean))
        return cls(damaged, clean, survey(frame, intensity))

    def crop(self, rng: np.random.Generator, side: int) -> np.ndarray:
        """A random square of both pictures, (2, channels, side, side)."""
        window = _random_square(rng, self.clean.shape, side)
        return np.stack([self.damaged[window], self.clean[window]])

    def log_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The log of the true noise level at each knot, and the share of the blocks that are there.

        The level is the mean of those of the picture and of its half. So coarse grain counts as the
        stronger white noise that would hide as much.
        """
        channels, height, width = self.clean.shape
        shape = channels, height // SIDE, SIDE, width // SIDE, SIDE
        whole = np.s_[:, : shape[1] * SIDE, : shape[3] * SIDE]
        damaged, clean = (np.moveaxis(p[whole].reshape(shape), (1, 3), (0, 1)) for p in self[:2])
        damaged = damaged.reshape(-1, channels, SIDE, SIDE)
        errors = damaged - clean.reshape(damaged.shape)
        rows = errors[:, :, ::2] + errors[:, :, 1::2]
        halved = (rows[..., ::2] + rows[..., 1::2]) / 2
        levels = (
            _SIGMA_PER_DEVIATION * (abs(errors).mean((1, 2, 3)) + abs(halved).mean((1, 2, 3))) / 2
        )
        # A flat border says nothing of the noise beside it.
        is_flat = (damaged == damaged[:, :, :1, :1]).all((1, 2, 3))
        shares = knot_weights(damaged.mean((1, 2, 3))).T * np.where(is_flat, 1e-3, 1)
        means = shares @ levels / (shares.sum(1) + 1e-12)
        return np.log(means.clip(*SIGMA_RANGE)), shares.sum(1) / shares.sum()


def _random_square(
    rng: np.random.Generator, shape: tuple[int, ...], side: int
) -> tuple[slice, ...]:
    top, left = (rng.integers(length - side + 1) for length in shape[1:])
    return np.s_[:, top : top + side, left : left + side]
