"""A uniform background, which takes the rows that belong to no component.

The density is ``(1 - b) p(x) + b / volume`` (Banfield and Raftery, 1993). Once each row's chance
of being an inlier is known, the components' E-step is their usual one on rows weighted by it. So
this needs nothing of a family but its density.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mixtura._checks import finite_array
from mixtura.core.columns import Probe
from mixtura.core.rows.base import Rows

# Enough to take outliers from the first step, and too little to take a cluster.
_FIRST_WEIGHT = 0.1
# The background keeps this much, so that a new outlier can still fall to it.
_LEAST_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class Background:
    """Uniform in the box with the corners `bounds` (2, d), and as dense beyond it."""

    bounds: np.ndarray
    weight: float = _FIRST_WEIGHT

    @classmethod
    def around(cls, rows: Rows, least_variances: np.ndarray) -> Self:
        """In the rows' box. No side is narrower than a Gaussian of these variances, (d,).

        The box holds each rounded value's whole interval, or it would be denser than any component.
        """
        steps = Probe(rows.X, rows.weights).rounding_steps
        X = rows.positive().X
        low = np.fmin.reduce(X).astype(np.float64)
        high = np.fmax.reduce(X).astype(np.float64)
        margin = np.maximum(np.sqrt(2 * np.pi * least_variances) - (high - low), steps) / 2
        return cls(np.array([low - margin, high + margin]))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], d: int) -> Self | None:
        """The inverse of `arrays`, with checks. None if they hold no background."""
        if "background_weight" not in arrays:
            return None
        weight = finite_array(arrays["background_weight"], "background_weight")
        bounds = finite_array(arrays["background_bounds"], "background_bounds")
        if weight.shape != () or not 0 < weight < 1:
            raise ValueError("background_weight must be a number between 0 and 1")
        if bounds.shape != (2, d) or not (bounds[0] < bounds[1]).all():
            raise ValueError(f"background_bounds must be a box's corners, of the shape {(2, d)}")
        return cls(bounds, float(weight))

    def arrays(self) -> dict[str, np.ndarray]:
        """Its parameters, by the names of an estimator's attributes."""
        return {"background_weight": np.array(self.weight), "background_bounds": self.bounds}

    def with_weight(self, weight: float) -> Self:
        """With this share of the rows, kept just inside 0 and 1."""
        return replace(self, weight=float(np.clip(weight, _LEAST_WEIGHT, 1 - _LEAST_WEIGHT)))

    def divide(self, X: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-density and its chance of being an inlier.

        `inner` (n,) is its log-density under the components alone.
        """
        inner = inner + np.log1p(-self.weight)
        log_widths = np.log(self.bounds[1] - self.bounds[0])
        gaps = np.isnan(X)
        log_volumes = np.einsum("nd,d->n", ~gaps, log_widths) if gaps.any() else log_widths.sum()
        densities = np.logaddexp(inner, np.log(self.weight) - log_volumes)
        return densities, np.exp(inner - densities)

    def scatter(self, X: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> None:
        """Put uniform draws, labelled -1, in place of its share of the components' draws."""
        own = rng.random(len(X)) < self.weight
        draws = rng.uniform(self.bounds[0], self.bounds[1], X[own].shape)
        # The box reaches half a step beyond the counts, so that each is as likely.
        X[own] = draws if X.dtype.kind == "f" else np.rint(draws)
        labels[own] = -1
