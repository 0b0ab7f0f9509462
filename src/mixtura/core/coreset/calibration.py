"""Adjusting a sample's weights so that each cell's mass, mean and covariance near the true ones.

This is the calibration of survey sampling (Deville and Särndal, 1992), with a ridge because a
cell often has more moments than sampled rows.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from mixtura.core import covariance
from mixtura.core.moments import Moments

_RIDGE = 1.0
_ITERATIONS = 12
_MAX_CHANGE = 4.0
_MIN_ROWS = 3


def calibrated(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    own: np.ndarray,
    exact: Moments,
    floor: float,
) -> np.ndarray:
    """New `weights` for sampled rows, whose weights were `own` before they were drawn."""
    d, result = rows.shape[1], weights.copy()
    ends = np.bincount(labels, minlength=len(exact.counts)).cumsum()
    for j, members in enumerate(np.split(np.argsort(labels, kind="stable"), ends[:-1])):
        if np.count_nonzero(weights[members] > own[members]) < _MIN_ROWS:
            continue
        spread = exact.scatters[j] / exact.counts[j]
        widened = spread + np.diag(floor + 1e-9 * spread.diagonal())
        whitener = covariance.inverse_roots(covariance.roots(widened[None]))[0]
        # With a 1 appended, the products of a whitened row hold its mass and both its moments.
        z = np.ones((len(members), d + 1))
        z[:, :d] = (rows[members] - exact.means[j]) @ whitener.T
        target = np.eye(d + 1)
        target[:d, :d] = whitener @ spread @ whitener.T
        mass = exact.counts[j]
        result[members] = mass * _closest(z, weights[members] / mass, own[members] / mass, target)
    return np.where(weights > own, result, weights)


def _closest(z: np.ndarray, weights: np.ndarray, own: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Weights w near `weights` for which sum w z z' is near `target`, by least squares."""
    # A weight may move by about its sampling error, which is none if the row was certain.
    freedom = np.sqrt(weights * (weights - own))
    ridge = _RIDGE * np.mean((freedom * (z * z).sum(1)) ** 2)

    def moments(w: np.ndarray) -> np.ndarray:
        return (z.T * w) @ z

    def pulls(error: np.ndarray) -> np.ndarray:
        return freedom * np.einsum("ij,ij->i", z @ error, z)

    normal = LinearOperator(
        (len(z), len(z)), lambda u: pulls(moments(freedom * u)) + ridge * u, dtype=np.float64
    )
    step = cg(normal, pulls(target - moments(weights)), rtol=1e-2, maxiter=_ITERATIONS)[0]
    lowest = np.maximum(own, weights / _MAX_CHANGE)
    return np.clip(weights + freedom * step, lowest, weights * _MAX_CHANGE)
