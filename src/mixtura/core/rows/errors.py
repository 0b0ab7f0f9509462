"""Gaussian errors of measurement: each row's variances (n, d), or its covariance (n, d, d)."""

import math

import numpy as np

from mixtura.core import covariance

_CHECKED_CELLS = 1 << 18


def shaped_errors(cells: np.ndarray, d: int) -> np.ndarray:
    """Errors that came as a table's columns, as variances (n, d) or covariances (n, d, d)."""
    if cells.shape[1] not in (d, d * d):
        raise ValueError(
            f"errors must be {d} variances, or a {d} x {d} covariance, for each row, and not "
            f"{cells.shape[1]} values"
        )
    return cells if cells.shape[1] == d else cells.reshape(-1, d, d)


def observed_errors(X: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The errors with 0 wherever a cell is missing."""
    seen = ~np.isnan(X)
    if seen.all():
        return errors
    return np.where(seen if errors.ndim == 2 else seen[:, None] & seen[..., None], errors, 0)


def check_errors(X: np.ndarray, errors: np.ndarray) -> None:
    """Raise unless each row's errors are a covariance of its observed cells."""
    step = max(1, _CHECKED_CELLS // math.prod(errors.shape[1:]))
    for start in range(0, len(X), step):
        block = observed_errors(X[start : start + step], errors[start : start + step])
        variances = covariance.diagonals(block)
        wrong = ~((variances >= 0) & (variances < np.inf)).all(1)
        if block.ndim == 3 and not wrong.any():
            scales = np.sqrt(np.where(variances > 0, variances, 1))
            unit = np.nan_to_num(block / scales[:, None] / scales[..., None], nan=2)
            skew = np.abs(unit - unit.mT).max((1, 2)) > 1e-4
            wrong = skew | _indefinite(unit + 1e-4 * np.eye(X.shape[1]))
        if wrong.any():
            raise ValueError(
                f"the errors of row {start + wrong.argmax()} are not finite variances of at least "
                "0, or a symmetric, positive semi-definite matrix"
            )


def _indefinite(stack: np.ndarray) -> np.ndarray:
    try:
        np.linalg.cholesky(stack)  # Far quicker than the eigenvalues.
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(stack)[:, 0] <= 0
    return np.zeros(len(stack), bool)
