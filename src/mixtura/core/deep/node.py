"""Fitting one node of a deep mixture to the rows whose paths pass through it.

With y the node's outputs (each ending in a 1) and R_s the folded noise side of a row's path, the
node's matrix is multiplied by the V that maximises

    mass log |det V| - (1/2) sum_rows w |R_s V y|^2 - (1/2) tr(K V ridge V'),

where K is the mean of R_s' R_s over all noise sides.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from mixtura.core.deep.mixture import DeepMixture, multiply, padded

#: Maps V to half the weighted sum of squared noise, and its gradient.
Energy = Callable[[np.ndarray], tuple[float, np.ndarray]]

_BLOCK_ROWS = 1024
_CURVATURE_ROWS = 8192


@dataclass(frozen=True)
class NodeRows:
    """A node's outputs, their weights, and their paths through the layers on its noise side."""

    outputs: np.ndarray
    weights: np.ndarray
    paths: np.ndarray

    def __getitem__(self, index: slice | np.ndarray) -> "NodeRows":
        return NodeRows(self.outputs[index], self.weights[index], self.paths[index])


def fit_first(
    matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray, ridge: np.ndarray, rate: float
) -> np.ndarray:
    """Layer 0's closed form: the Gaussian of the rows, blended with the old one at `rate`."""
    d = len(matrix) - 1
    mass = weights.sum(dtype=float)
    points = rows[:, :d].astype(float)
    mean = weights @ points / mass
    centred = (points - mean) * np.sqrt(weights)[:, None]
    covariance = (centred.T @ centred + ridge[:d, :d]) / mass
    if rate < 1:
        old = linalg.lapack.dtrtri(matrix[:d, :d].astype(float), lower=True)[0]
        shift = mean + old @ matrix[:d, d]
        covariance = rate * covariance + (1 - rate) * (old @ old.T + rate * np.outer(shift, shift))
        mean -= (1 - rate) * shift
    covariance[np.diag_indices(d)] *= 1 + 1e-12  # Rounding must not make it indefinite.
    out = np.eye(d + 1)
    out[:d, :d] = linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]
    out[:d, d] = -out[:d, :d] @ mean
    return out


def path_energy(noise_side: DeepMixture, rows: NodeRows) -> Energy:
    """The energy by sending every row along its path and back; the cost follows the rows."""
    size = noise_side.n_features + 1
    backward = [padded(layer, noise_side.dtype) for layer in noise_side.maps]

    def energy(matrix: np.ndarray) -> tuple[float, np.ndarray]:
        value = 0.0
        gradient = np.zeros((size, size))
        for block, squares, slopes in _slopes(noise_side, backward, rows, matrix):
            value += block.weights.astype(float) @ squares / 2
            gradient += (slopes * block.weights[:, None]).T @ block.outputs[:, :size]
        return value, gradient

    return energy


def folded_energy(noise_side: DeepMixture, rows: NodeRows) -> Energy:
    """The energy from one scatter matrix for each noise side; the cost follows their number.

    Equal paths must be adjacent. This is in float64, since the scatter is not centred.
    """
    size = noise_side.n_features + 1
    starts = np.flatnonzero(np.r_[True, np.diff(rows.paths, axis=0).any(axis=1)])
    scatters = np.empty((len(starts), size, size))
    for scatter, start, stop in zip(scatters, starts, [*starts[1:], None], strict=True):
        roots = np.sqrt(rows.weights[start:stop, None], dtype=float)
        scaled = rows.outputs[start:stop, :size] * roots
        np.matmul(scaled.T, scaled, out=scatter)
    folded = noise_side.fold(rows.paths[starts])[:, :-1]
    precisions = (folded.mT @ folded).reshape(-1, size)

    def energy(matrix: np.ndarray) -> tuple[float, np.ndarray]:
        gradient = precisions.T @ (matrix @ scatters).reshape(-1, size)
        return float(np.vdot(gradient, matrix)) / 2, gradient

    return energy


def improve(
    noise_side: DeepMixture,
    rows: NodeRows,
    energy: Energy,
    precision: np.ndarray,
    ridge: np.ndarray,
    iterations: int,
) -> np.ndarray:
    """A V that is no worse than the identity, by preconditioned L-BFGS. `precision` is K."""
    d = noise_side.n_features
    mass = rows.weights.sum(dtype=float)
    spaced = rows[:: -(-len(rows.weights) // _CURVATURE_ROWS)]
    steps = _Preconditioner(noise_side, spaced, precision, ridge / mass)
    identity = np.eye(d + 1)

    def loss(matrix: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = energy(matrix)
        pull = precision @ matrix @ ridge
        value = (value + np.vdot(pull, matrix) / 2) / mass - np.linalg.slogdet(matrix)[1]
        return value, steps.adjoint((gradient + pull) / mass - np.linalg.inv(matrix).T)

    first_value, first_gradient = loss(identity)
    # L-BFGS first tries a step of length 1, which this makes half a Newton step.
    length = np.linalg.norm(first_gradient) / 2

    def scaled_loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        moved = x.any()
        value, gradient = (
            loss(identity + steps(length * x)) if moved else (first_value, first_gradient)
        )
        return value, length * gradient

    options = {"maxiter": iterations, "maxls": 5, "gtol": 0, "ftol": 1e-12}
    start = np.zeros(d * (d + 1))
    result = optimize.minimize(scaled_loss, start, jac=True, method="L-BFGS-B", options=options)
    return identity + steps(length * result.x) if result.fun < first_value else identity


def _slopes(
    noise_side: DeepMixture, backward: list[np.ndarray], rows: NodeRows, matrix: np.ndarray
) -> Iterator[tuple[NodeRows, np.ndarray, np.ndarray]]:
    """Blocks of rows, with |R_s V y|^2 and R_s' R_s V y for each row."""
    d = noise_side.n_features
    transposed = padded(matrix.T, noise_side.dtype)
    for start in range(0, len(rows.weights), _BLOCK_ROWS):
        block = rows[start : start + _BLOCK_ROWS]
        slopes = noise_side.pull(block.outputs[:, : d + 1] @ transposed, block.paths, len(backward))
        slopes[:, d] = 0
        squares = np.vecdot(slopes, slopes)
        for nodes, matrices in zip(block.paths.T, backward, strict=True):
            slopes = multiply(slopes, nodes, matrices)
        yield block, squares, slopes[:, : d + 1]


class _Preconditioner:
    """A linear map from coordinates of roughly unit curvature to changes of V.

    In a basis that diagonalises both K and the outputs' covariance, entry (i, j) has a curvature
    near the mean of slope_i^2 y_j^2, and the determinant couples it to entry (j, i) alone.
    """

    def __init__(
        self, noise_side: DeepMixture, rows: NodeRows, precision: np.ndarray, ridge: np.ndarray
    ) -> None:
        d = noise_side.n_features
        dtype = noise_side.dtype
        shares = rows.weights / rows.weights.sum()
        mean = shares @ rows.outputs[:, :d]
        centred = (rows.outputs[:, :d] - mean) * np.sqrt(shares)[:, None]
        root = _square_root(precision[:d, :d])
        variances, axes = np.linalg.eigh(root @ (centred.T @ centred + ridge[:d, :d]) @ root)
        self.basis = np.eye(d + 1)
        self.basis[:d, :d] = (axes * np.maximum(variances, 1e-4) ** -0.25).T @ root
        self.basis[:d, d] = -self.basis[:d, :d] @ mean
        self.inverse = np.linalg.inv(self.basis)[:, :d]

        curvature = np.outer(
            np.diag(self.inverse.T @ precision @ self.inverse),
            np.diag(self.basis @ ridge @ self.basis.T),
        )
        backward = [padded(layer, dtype) for layer in noise_side.maps]
        rows = NodeRows(rows.outputs, shares, rows.paths)
        for block, _, slopes in _slopes(noise_side, backward, rows, np.eye(d + 1)):
            left = (slopes @ self.inverse.astype(dtype)) ** 2 * block.weights[:, None]
            curvature += left.T @ (block.outputs[:, : d + 1] @ self.basis.T.astype(dtype)) ** 2
        self.scale = np.maximum(curvature, 0.5) ** -0.5
        coupling = np.minimum(self.scale[:, :d] * self.scale[:, :d].T, 0.8)
        even = (1 + coupling) ** -0.5
        odd = (1 - coupling) ** -0.5
        self.same = (even + odd) / 2
        self.opposite = (even - odd) / 2

    def __call__(self, coordinates: np.ndarray) -> np.ndarray:
        change = self.scale * self._decouple(coordinates.reshape(self.scale.shape))
        return self.inverse @ change @ self.basis

    def adjoint(self, gradient: np.ndarray) -> np.ndarray:
        return self._decouple(self.scale * (self.inverse.T @ gradient @ self.basis.T)).ravel()

    def _decouple(self, entries: np.ndarray) -> np.ndarray:
        square = entries[:, :-1]
        return np.column_stack([self.same * square + self.opposite * square.T, entries[:, -1]])


def _square_root(matrix: np.ndarray) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(np.maximum(values, 1e-14 * values[-1])) @ axes.T
