"""Karklin and Lewicki's model of how a patch's covariance varies (Nature, 2009).

A whitened patch x, given its code y, is N(0, expm(M)), where M = sum_k u_k b_k b_k' and u = y W.
Each unit of the code has a Laplace prior of scale 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import get_lapack_funcs

# The Lanczos steps that stand for expm(-M) x. Ten suit eigenvalues that span up to about 16.
_STEPS = 10
_MAX_ITERATIONS = 100
# MAP inference leaves a patch once this many steps have gained less than this many nats.
_WINDOW, _TOLERANCE = 5, 0.01
_SQUARINGS = 3
_LARGEST_EXPONENT = 60
_FILTERED_AT_ONCE = 12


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
        gains, (count, d) = codes @ self.weights, x.shape
        steps = min(_STEPS, d)
        vectors = np.empty((steps, count, d), x.dtype)
        projections = np.empty((steps, count, len(self.features)), x.dtype)
        small = np.zeros((count, steps, steps), x.dtype)
        size = length = np.sqrt(np.vecdot(x, x))
        for step in range(steps):
            vector = np.divide(x, length[:, None] + 1e-20, out=vectors[step])
            x = (np.matmul(vector, self.features.T, out=projections[step]) * gains) @ self.features
            if step:
                small[:, step, step - 1] = length
                x -= length[:, None] * vectors[step - 1]
            small[:, step, step] = along = np.vecdot(x, vector)
            x -= along[:, None] * vector
            length = np.sqrt(np.vecdot(x, x))

        values, axes = np.linalg.eigh(small)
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
        lengths, marks = np.full(len(x), 0.3, x.dtype), costs.copy()
        active = np.arange(len(x))
        for iteration in range(1, iterations + 1):
            steps = lengths[active, None] / self._curvatures
            moved = codes[active] - steps * slopes[active]
            trial = np.sign(moved) * np.maximum(np.abs(moved) - steps, 0)
            new_costs, new_slopes = self._cost(x[active], trial)
            better = new_costs <= costs[active]
            lengths[active[~better]] /= 4
            kept, change = active[better], trial[better] - codes[active[better]]
            bend = np.vecdot(change, new_slopes[better] - slopes[kept])
            distance = np.vecdot(change, change * self._curvatures)
            lengths[kept] = distance / np.maximum(bend, distance / 4 + 1e-20)
            codes[kept], slopes[kept] = trial[better], new_slopes[better]
            costs[kept] = new_costs[better]
            if iteration % _WINDOW == 0:
                active = active[marks[active] - costs[active] > _TOLERANCE]
                marks = costs.copy()
                if not len(active):
                    break
        return codes

    def contrast_codes(self, x: np.ndarray) -> np.ndarray:
        """The codes that explain only each row's overall variance."""
        codes = np.zeros((len(x), len(self.weights)), x.dtype)
        codes[:, 0] = np.log(np.square(x).mean(axis=1) + 1e-12) * x.shape[1] / self.weights[0].sum()
        return codes

    def wiener(self, x: np.ndarray, codes: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """C inverse(C + diag(noise)) x with C = expm(M), for x and `noise` of shape (n, d)."""
        d, size = x.shape[1], self._generators.shape[1]
        solve, solved = get_lapack_funcs("posv", (x,)), np.pad(x, ((0, 0), (0, size - d)))
        generators = self._generators.reshape(len(self.weights), -1)
        for start in range(0, len(x), _FILTERED_AT_ONCE):
            block = slice(start, start + _FILTERED_AT_ONCE)
            covariances = _exponentials((codes[block] @ generators).reshape(-1, size, size))
            _diagonals(covariances)[:, :d] += noise[block]
            for covariance, row in zip(covariances, solved[block], strict=True):
                _, solution, failed = solve(covariance.T, row, lower=True, overwrite_a=True)
                # Rounding can swamp only a noise that is too faint to matter.
                row[:] = 0 if failed else solution
        return x - noise * solved[:, :d]

    @cached_property
    def fisher(self) -> np.ndarray:
        """(J, J): tr(M_i M_j) / 2 for the units' own matrices: the curvature near M = 0."""
        return self.weights @ np.square(self.features @ self.features.T) @ self.weights.T / 2

    @cached_property
    def _curvatures(self) -> np.ndarray:
        return np.diag(self.fisher) + 1e-6

    @cached_property
    def _generators(self) -> np.ndarray:
        """Each unit's own matrix, padded with zeros to a size that multiplies quickly."""
        features = np.pad(self.features, ((0, 0), (0, -self.features.shape[1] % 16)))
        return (self.weights[:, None] * features.T) @ features

    def _cost(self, x: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A step that is far too long overflows, and is then refused like any other bad one.
        with np.errstate(over="ignore", invalid="ignore"):
            energy = self.energy(x, codes)
            return energy.values + np.abs(codes).sum(axis=1), energy.slopes() @ self.weights.T


def _diagonals(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def _exponentials(matrices: np.ndarray) -> np.ndarray:
    """expm of symmetric matrices, which are overwritten, by scaling and squaring.

    A Taylor polynomial of even degree is positive, so the result is a covariance whatever M is.
    """
    shifts = _diagonals(matrices).mean(axis=1, keepdims=True)
    _diagonals(matrices)[:] -= shifts
    # With A = M / 2^s, 24 (1 + A + A^2/2 + A^3/6 + A^4/24) = (A^2 + 2 A + 4)^2 + 8 A + 8.
    matrices *= 0.5**_SQUARINGS
    inner = matrices @ matrices
    inner += matrices
    inner += matrices
    _diagonals(inner)[:] += 4
    outer = inner @ inner
    matrices *= 8
    outer += matrices
    _diagonals(outer)[:] += 8
    outer *= np.exp(shifts[:, :, None] * 0.5**_SQUARINGS) / 24
    for _ in range(_SQUARINGS):
        outer, inner = np.matmul(outer, outer, out=inner), outer
    return outer
