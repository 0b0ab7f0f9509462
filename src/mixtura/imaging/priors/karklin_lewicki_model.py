"""Karklin and Lewicki's model of how a patch's covariance varies (Nature, 2009).

A whitened patch x, given its code y, is N(0, expm(M)), where M = sum_k u_k b_k b_k' and u = y W.
Each unit of the code has a Laplace prior of scale 1.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from mixtura._kernels.patches.exponential import GROUP, exponential_wiener, packed_halves
from mixtura._kernels.patches.grid import AREA
from mixtura._kernels.vectors.product import pack
from mixtura._parallel import split_range
from mixtura.core.buffers import read_only

# The Lanczos steps that stand for expm(-M) x. Ten suit eigenvalues that span up to about 16.
_STEPS = 10
_MAX_ITERATIONS = 100
# MAP inference leaves a patch once this many steps have gained less than this many nats.
_WINDOW = 5
_TOLERANCE = 0.01
# So that exp(-M) stays finite in float32.
_LARGEST_EXPONENT = 60
_OWN_BASIS = np.eye(AREA, dtype=np.float32)
_PROBE = np.where(np.arange(AREA) ** 2 * 0.618 % 1 < 0.5, 1, -1).astype(np.float32)


class Accuracy(NamedTuple):
    """How nearly the Wiener filter is worked out."""

    #: It stops when its error, in deviations of the noise, is about this in each coefficient.
    error: float
    #: A polynomial of degree k stands for exp(t / 2) where |t| is below item k.
    radii: tuple[float, ...]


#: Their polynomials are within 2% and within 10%.
FINE = Accuracy(0.06, (0, 0.5, 1.35, 2.4, 3.6, 4.85, 6.2, 7.55, 8.9, 10.3, 12.5))
ROUGH = Accuracy(0.1, (0, 1.2, 2.6, 4.15, 5.8, 7.5, 9.25, 11, 12.8, 14.6, 16.4))


@dataclass(frozen=True)
class Energy:
    """-log p(x | y) less a constant, for n patches, and its gradient in M: (I - V' core V) / 2."""

    values: np.ndarray  # (n,)
    vectors: np.ndarray  # V, (n, steps, d)
    projections: np.ndarray  # V on the features, (n, steps, K)
    core: np.ndarray  # (n, steps, steps)

    @cached_property
    def _weighted(self) -> np.ndarray:
        return self.core @ self.projections

    def slopes(self) -> np.ndarray:
        """The gradients in u, (n, K)."""
        return (1 - np.einsum("nsk,nsk->nk", self._weighted, self.projections)) / 2

    def feature_slopes(self, gains: np.ndarray) -> np.ndarray:
        """The summed gradient in the features, (K, d), but for its part along each of them."""
        return -np.tensordot(self._weighted * gains[:, None], self.vectors, ((0, 1), (0, 1)))


@dataclass(frozen=True, eq=False)
class CovarianceModel:
    """`features` (K, d) are the unit vectors b, and `weights` (J, K) is W.

    Unit 0 of the code stands for contrast: its share of M is near a multiple of the identity.
    """

    features: np.ndarray
    weights: np.ndarray

    def energy(self, x: np.ndarray, codes: np.ndarray) -> Energy:
        """tr(M) / 2 + x' expm(-M) x / 2 for rows x (n, d), by Lanczos, which never forms M."""
        gains = codes @ self.weights
        count, d = x.shape
        steps = min(_STEPS, d)
        vectors = np.empty((steps, count, d), x.dtype)
        projections = np.empty((steps, count, len(self.features)), x.dtype)
        tridiagonal = np.zeros((count, steps, steps), x.dtype)
        size = length = np.sqrt(np.vecdot(x, x))
        for step in range(steps):
            vector = np.divide(x, length[:, None] + 1e-20, out=vectors[step])
            x = (np.matmul(vector, self.features.T, out=projections[step]) * gains) @ self.features
            if step:
                tridiagonal[:, step, step - 1] = length
                x -= length[:, None] * vectors[step - 1]
            tridiagonal[:, step, step] = along = np.vecdot(x, vector)
            x -= along[:, None] * vector
            length = np.sqrt(np.vecdot(x, x))

        values, axes = np.linalg.eigh(tridiagonal)
        values = np.maximum(values, -_LARGEST_EXPONENT)
        parts = size[:, None] * axes[:, 0]
        # The divided differences of exp(-t), in a form that neither cancels nor overflows.
        gaps = np.abs(values[:, :, None] - values[:, None]) + 1e-12
        differences = np.exp(-np.minimum(values[:, :, None], values[:, None]))
        differences *= -np.expm1(-gaps) / gaps
        scaled = axes * parts[:, None]
        total = (gains.sum(axis=1) + np.vecdot(parts**2, np.exp(-values))) / 2
        core = scaled @ differences @ scaled.mT
        return Energy(total, vectors.swapaxes(0, 1), projections.swapaxes(0, 1), core)

    def infer(
        self, x: np.ndarray, start: np.ndarray | None = None, iterations: int = _MAX_ITERATIONS
    ) -> np.ndarray:
        """The MAP codes (n, J), by proximal gradient steps of Barzilai and Borwein's length."""
        codes = self.contrast_codes(x) if start is None else start.copy()
        costs, slopes = self._cost(x, codes)
        lengths = np.full(len(x), 0.3, x.dtype)
        earlier_costs = costs.copy()
        active = np.arange(len(x))
        for iteration in range(1, iterations + 1):
            steps = lengths[active, None] / self._curvatures
            moved = codes[active] - steps * slopes[active]
            trial = np.sign(moved) * np.maximum(np.abs(moved) - steps, 0)
            new_costs, new_slopes = self._cost(x[active], trial)
            better = new_costs <= costs[active]
            lengths[active[~better]] /= 4
            kept = active[better]
            change = trial[better] - codes[kept]
            curvature = np.vecdot(change, new_slopes[better] - slopes[kept])
            distance = np.vecdot(change, change * self._curvatures)
            lengths[kept] = distance / np.maximum(curvature, distance / 4 + 1e-20)
            codes[kept] = trial[better]
            slopes[kept] = new_slopes[better]
            costs[kept] = new_costs[better]
            if iteration % _WINDOW == 0:
                active = active[earlier_costs[active] - costs[active] > _TOLERANCE]
                earlier_costs = costs.copy()
                if not len(active):
                    break
        return codes

    def contrast_codes(self, x: np.ndarray) -> np.ndarray:
        """The codes that explain only each row's overall variance."""
        codes = np.zeros((len(x), len(self.weights)), x.dtype)
        per_unit = self.weights[0].sum() / self.features.shape[1]
        codes[:, 0] = np.log(np.square(x).mean(axis=1) + 1e-12) / per_unit
        return codes

    def wiener(
        self,
        values: np.ndarray,
        codes: np.ndarray,
        sigmas: np.ndarray,
        scales: np.ndarray,
        accuracy: Accuracy = FINE,
        basis: np.ndarray = _OWN_BASIS,
    ) -> None:
        """Filter float32 rows (n, 64) in place. They are in units of their noise.

        Along the first d rows of the orthonormal `basis`, a row times ``sigma / scales`` is x plus
        the noise. Along the rest it is kept.
        """
        levels, generators = self._generators
        gains = np.exp(np.vecdot(codes, levels) / 2) / sigmas
        codes, gains, scales = (read_only(a, np.float32) for a in (codes, gains, scales))
        tables = _PROBE, *_polynomials(accuracy.radii), len(scales) * accuracy.error**2
        arguments = (
            codes,
            generators,
            pack(np.stack([basis.T, basis])),
            gains,
            scales,
            *tables,
            values,
        )
        split_range(exponential_wiener, len(values), *arguments, grain=8 * GROUP)

    @cached_property
    def fisher(self) -> np.ndarray:
        """(J, J): tr(M_i M_j) / 2 for the units' own matrices: the curvature near M = 0."""
        return self.weights @ np.square(self.features @ self.features.T) @ self.weights.T / 2

    @cached_property
    def _curvatures(self) -> np.ndarray:
        return np.diag(self.fisher) + 1e-6

    @cached_property
    def _generators(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean eigenvalue of each unit's own matrix, and the rest of each, packed."""
        d = self.features.shape[1]
        levels = self.weights.sum(axis=1) / d
        matrices = np.zeros((len(self.weights), AREA, AREA))
        matrices[:, :d, :d] = (self.weights[:, None] * self.features.T) @ self.features
        matrices[:, np.arange(d), np.arange(d)] -= levels[:, None]
        return levels, packed_halves(matrices)

    def _cost(self, x: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A step that is far too long overflows, and is then refused like any other bad one.
        with np.errstate(over="ignore", invalid="ignore"):
            energy = self.energy(x, codes)
            return energy.values + np.abs(codes).sum(axis=1), energy.slopes() @ self.weights.T


@cache
def _polynomials(radii: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The radii, and for each the terms that fit exp(t / 2) with the least relative error."""
    table = np.zeros((len(radii),) * 2, np.float32)
    nodes = np.polynomial.chebyshev.chebpts1(64)
    for degree, radius in enumerate(radii):
        t = radius * nodes
        table[degree, : degree + 1] = np.polyfit(t, np.exp(t / 2), degree, w=np.exp(-t / 2))[::-1]
    return np.array(radii, np.float32), table
