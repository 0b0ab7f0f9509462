"""The coordinates in which a deep mixture is fitted, so that units and offsets do not matter."""

from dataclasses import dataclass

import numpy as np

from mixtura.core.deep.mixture import DeepMixture, homogeneous
from mixtura.core.mixture import Mixture

_BLOCK_ROWS = 4096
# In standard deviations. Further out, a square could overflow float32.
_FARTHEST = 1e9


@dataclass(frozen=True)
class Whitening:
    """x -> (x - centre) @ basis: principal components of unit variance, the largest first."""

    centre: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, weights: np.ndarray, floor: np.ndarray) -> "Whitening":
        """From the rows' covariance, with `floor` (d,) added to its diagonal."""
        shares = weights / weights.sum()
        blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(X), _BLOCK_ROWS)]
        centre = X[0] + sum(shares[b] @ (X[b] - X[0].astype(float)) for b in blocks)
        covariance = np.diag(floor)
        for block in blocks:
            centred = (X[block] - centre) * np.sqrt(shares[block, None])
            covariance += centred.T @ centred
        scale = np.sqrt(np.diag(covariance))
        scale[scale == 0] = 1
        variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
        basis = axes / scale[:, None] / np.sqrt(np.maximum(variances, 1e-13))
        return cls(centre, np.ascontiguousarray(basis[:, ::-1]))

    @property
    def log_det(self) -> float:
        """What a log-density of whitened rows needs added to be one of the data."""
        return float(np.linalg.slogdet(self.basis)[1])

    def ridge(self, floor: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The variances `floor` (d,) as a covariance of whitened rows."""
        return self.covariances(np.diag(floor), dtype)

    def covariances(self, matrices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Covariances as those of whitened rows, and never so small that rounding matters."""
        least = max(1e-12, 1e3 * float(np.finfo(dtype).eps) ** 2)
        return self.basis.T @ matrices @ self.basis + least * np.eye(len(self.basis))

    def blur(self, variances: np.ndarray) -> np.ndarray | None:
        """What turns standard noise into whitened noise of these variances, or None for none."""
        return np.sqrt(variances)[:, None] * self.basis if variances.any() else None

    def rows(self, X: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """X (n, d) as a `DeepMixture` takes it."""
        out = np.empty((len(X), homogeneous(X[:0], dtype).shape[1]), dtype)
        for start in range(0, len(X), _BLOCK_ROWS):
            points = (X[start : start + _BLOCK_ROWS] - self.centre) @ self.basis
            out[start : start + _BLOCK_ROWS] = homogeneous(
                points.clip(-_FARTHEST, _FARTHEST), dtype
            )
        return out

    def restore(self, points: np.ndarray) -> np.ndarray:
        """Whitened points (n, d) in the data's units."""
        return points @ np.linalg.inv(self.basis) + self.centre

    def flatten(self, model: DeepMixture, count: int) -> Mixture:
        """The `count` heaviest paths of a model of whitened rows, as Gaussians over the data."""
        paths, weights = model.heaviest(count)
        pushers = np.linalg.inv(model.fold(paths))[:, :-1]
        roots = np.linalg.inv(self.basis).T @ pushers[:, :, :-1]
        covariances = roots @ roots.mT * (1 + 1e-14 * np.eye(model.n_features))
        return Mixture(
            weights / weights.sum(), self.restore(pushers[:, :, -1]), covariances, "full"
        )
