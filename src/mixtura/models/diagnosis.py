"""Warnings that name why a fit is degenerate."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from mixtura.core.columns import row_repeats
from mixtura.core.em.fit import Fit
from mixtura.core.expectation import Expectation
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.families.recovery import flat_columns
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.moments import Moments
from mixtura.core.schema import listed
from mixtura.models.intake.table import Table

# The variance left in a standardised column that others explain. float32 rounding leaves 1e-14.
_COLLINEAR = 1e-10
_IDENTICAL_SHARE = 0.2
# A column's unit is the offset of the nearest row in so many, and a far row is over so many units.
_NEAR = 20
# Unlike a warning filter, this belongs to one thread.
_SMOOTHED = ContextVar("smoothed", default=False)


@contextmanager
def smoothed(is_smoothed: bool) -> Iterator[None]:
    """Within the block, flat components are no cause to warn if the caller gives them a width."""
    token = _SMOOTHED.set(is_smoothed)
    try:
        yield
    finally:
        _SMOOTHED.reset(token)


def warn_about(fit: Fit, table: Table) -> None:
    """Warn of whatever a user should know about this fit."""
    if fit.expectation is None or fit.previous is None:
        return
    if not fit.converged:
        message = (
            "Best performing initialization did not converge. Raise max_iter or tol, or try "
            "another start."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    if fit.recovered and not _SMOOTHED.get():
        message = f"{fit.recovered} of the components collapsed during EM, and were re-seeded"
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    if table.strays and not _SMOOTHED.get():
        numbers = listed(str(row + 1) for row in sorted(table.strays))
        which = f"{len(table.strays)} of the rows" if table.stands_for else f"row {numbers}"
        message = (
            f"left {which} out of the fit: lone rows so far from all the others, such as typing "
            "errors, would each take a component"
        )
        warnings.warn(message, UserWarning, stacklevel=5)
    for message in _causes(fit.previous, fit.expectation, table):
        warnings.warn(message, UserWarning, stacklevel=5)


def _causes(mixture: FiniteMixture[Any], expectation: Expectation, table: Table) -> Iterator[str]:
    count = mixture.n_components
    rows = table.probe.rows
    repeats = table.probe.row_repeats
    if len(repeats) < count and table.n_rows > len(rows):
        repeats = row_repeats(
            table.rows if table.weights is None else table.rows[table.weights > 0]
        )
    if len(repeats) < count:
        yield (
            f"there are fewer distinct rows ({len(repeats)}) than components ({count}), so some "
            "components coincide"
        )
        return
    if isinstance(mixture.family, Elliptical) and not _SMOOTHED.get():
        yield from _flatness(mixture.family, expectation.statistics, table, rows, repeats)


def _flatness(
    family: Elliptical, moments: Moments, table: Table, rows: np.ndarray, repeats: np.ndarray
) -> Iterator[str]:
    """Why covariances are singular. `rows` are a few of the table's, with these `repeats`."""
    count, d = moments.means.shape
    kind = family.covariance_type
    constant = table.columns[1] == 0
    if constant.any():
        yield f"the values are constant in {table.name(constant)}: only reg_covar gives a width"
    matrices = {"full": count, "tied": 1}.get(kind, 0)
    if table.n_rows < 2 * d * matrices:
        yield (
            f"{table.n_rows} rows are too few for {kind} covariances of {d} columns with "
            f"n_components={count}: use covariance_type='diag', or a larger reg_covar"
        )
        return
    if matrices and (tied := collinear_columns(rows, by_near_rows=True)).any():
        yield f"{table.name(tied)} are collinear: only reg_covar gives them a width across that"
    if repeats.max() >= max(10, _IDENTICAL_SHARE * repeats.sum()):
        share = repeats.max() / repeats.sum()
        yield f"{share:.0%} of the rows are identical, and a component may collapse onto them"
    flat = flat_columns(moments, family.floor) & ~constant
    if family.least is not None:  # A component on one rounded value is as wide as the rounding.
        flat &= family.least == 0
    if kind != "tied" and family.reseeds and flat.any():
        yield (
            f"components {np.flatnonzero(flat.any(1)).tolist()} have collapsed in "
            f"{table.name(flat.any(0))}, onto identical values, lone rows or a cluster far "
            "narrower than reg_covar"
        )


def collinear_columns(rows: np.ndarray, by_near_rows: bool = False) -> np.ndarray:
    """The columns that take part in an exact linear relation, (d,).

    Beside a very far cluster, all else seems to lie on one line, unless judged `by_near_rows`.
    """
    columns = np.array(rows.T, np.float64, order="C")  # NumPy is slow along short rows.
    columns = columns.compress(~np.isnan(columns).any(0), axis=1)
    found = np.zeros(len(columns), bool)
    if columns.shape[1] < 2 * len(columns):
        return found
    varying = (columns != columns[:, :1]).any(1)
    if varying.sum() > 1:
        columns = _drawn_in(columns[varying]) if by_near_rows else columns[varying]
        values, vectors = np.linalg.eigh(np.corrcoef(columns))
        found[varying] = (np.abs(vectors[:, values < _COLLINEAR]) > 1e-3).any(1)
    return found


def _drawn_in(columns: np.ndarray) -> np.ndarray:
    """The rows' offsets from a typical one, the long ones shortened. That keeps any relation."""
    n = columns.shape[1]
    typical = np.argpartition(columns[0], n // 2)[n // 2]
    offsets = columns - columns[:, typical, None]
    sizes = np.abs(offsets)
    near = np.partition(sizes, n // _NEAR)[:, n // _NEAR]
    offsets /= np.where(near > 0, near, sizes.mean(1))[:, None]
    return offsets / np.maximum(np.abs(offsets).max(0) / _NEAR, 1)
