"""What keeps the covariances from collapsing when `reg_covar` is "auto"."""

from dataclasses import replace

import numpy as np

from mixtura.core.columns import probe
from mixtura.core.em.m_step import MStep, Shrinkage
from mixtura.core.start.sample import initial_mixture
from mixtura.models.intake.table import Table

# Covariances are shrunk when each has fewer complete rows than this for each column it spans.
_ENOUGH = 3


def unseen_widths(table: Table, n: float) -> np.ndarray:
    """The least variance of a column that is constant, or nearly so, and 0 for the others, (d,).

    A new row may differ there. One such row in the n that were seen, by as much as is typical of
    the other columns, would give this variance.
    """
    variances = table.columns[1]
    if not variances.any():
        return np.zeros_like(variances)
    typical = np.median(variances[variances > 0]) / n
    return np.where(variances > 0, variances * table.flat, typical)


def rounded_widths(table: Table, n: float) -> np.ndarray:
    """The least variance of a rounded column in a component of n rows, and 0 for the others, (d,).

    It is what one row at the far end of the column would give, up to the variance of the rounding.
    All of that would be most of a 0/1 column's variance, and would flatten any regression on it.
    """
    rows = probe(table.rows, table.weights)
    ranges = np.fmax.reduce(rows).astype(np.float64) - np.fmin.reduce(rows)
    return np.fmin(table.blur, ranges**2 / n)


def shrunk(m_step: MStep, table: Table, k: int, evidence: float) -> MStep:
    """The step, with a pull towards the clusters' average variances if the rows are few."""
    rows, weights = table.rows, table.weights
    span = 1 if m_step.diagonal else rows.shape[1]
    copies = 1 if m_step.covariance_type == "tied" else k
    usable = evidence if m_step.diagonal else evidence * table.complete_share
    lacking = 1 - usable / (_ENOUGH * span * copies)
    if lacking <= 0:
        return m_step
    plain = MStep("diag", m_step.floor, m_step.least)
    clusters = initial_mixture(rows, k, weights, rng=np.random.default_rng(0), m_step=plain)
    imagined = lacking * (span + 2) * copies / k
    target = clusters.weights @ clusters.covariances
    return replace(m_step, shrinkage=Shrinkage(target, imagined / evidence))
