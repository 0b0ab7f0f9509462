"""Bands of a block's cosine frequencies, and what a noise's spectrum puts in each."""

import functools
from dataclasses import dataclass

import numpy as np

from mixtura.imaging.cosine import cosine_basis

#: A spectrum is linear between its values at these distances from zero frequency. Nyquist's is 1.
KNOTS = np.array([0.08, 0.17, 0.3, 0.47, 0.68, 0.92, 1.2])

Shape = tuple[int, int]

_RINGS = 0.1, 0.19, 0.32, 0.45, 0.62, 0.81, 1.0
_GRID = 64
_KERNEL_SIDE = 21


def _hats(frequencies: np.ndarray) -> np.ndarray:
    """Each knot's share of the spectrum, on a square grid of frequencies."""
    radius = np.hypot(frequencies[:, None], frequencies)
    return np.stack([np.interp(radius, KNOTS, unit) for unit in np.eye(len(KNOTS))])


def kernel_of(spectrum: np.ndarray) -> np.ndarray:
    """The symmetric kernel that gives unit white noise this `spectrum`, one value a knot."""
    power = np.tensordot(spectrum, _hats(2 * np.fft.fftfreq(_KERNEL_SIDE)), 1)
    return np.fft.fftshift(np.fft.ifft2(np.sqrt(power)).real)


@dataclass(frozen=True)
class Bands:
    """Rings cut into sectors. The axes stand apart: shading and straight edges lie on them."""

    #: The 2-D cosine transform of a flattened block, one frequency a column.
    transform: np.ndarray
    #: (bands, frequencies): 1 where a frequency belongs to a band. The constant is in none.
    members: np.ndarray
    sizes: np.ndarray
    #: (bands, knots): the variance of a coefficient, for a unit of the spectrum at each knot.
    response: np.ndarray

    @staticmethod
    @functools.cache
    def of(shape: Shape) -> "Bands":
        down, across = (np.indices(shape).T / shape).T.reshape(2, -1)
        ring = np.digitize(np.hypot(down, across), _RINGS)
        sectors = [down == 0, across == 0, 3 * down < across, 3 * across < down]
        labels = np.where(down + across, 5 * ring + np.select(sectors, [0, 1, 2, 3], 4), -1)
        members = (labels == np.unique(labels)[1:, None]).astype(np.float32)
        sizes = members.sum(axis=1)
        # A short cosine responds to a range of frequencies, and not only to its own.
        frequencies = (np.arange(_GRID) + 0.5) / _GRID
        bases = [cosine_basis(side, np.float64) for side in shape]
        waves = np.exp(1j * np.pi * np.outer(np.arange(max(shape)), frequencies))
        rows, columns = (abs(basis @ waves[: len(basis)]) ** 2 / _GRID for basis in bases)
        response = (rows @ _hats(frequencies) @ columns.T).reshape(len(KNOTS), -1) @ members.T
        return Bands(np.kron(*bases).T.astype(np.float32), members, sizes, (response / sizes).T)

    @property
    def frequencies(self) -> np.ndarray:
        return self.response @ KNOTS

    def energies(self, blocks: np.ndarray) -> np.ndarray:
        """The sum of squared coefficients in each band, for mean-free blocks (n, height, width)."""
        return (blocks.reshape(-1, len(self.transform)) @ self.transform) ** 2 @ self.members.T
