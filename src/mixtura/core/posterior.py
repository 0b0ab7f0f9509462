"""What a mixture says of each row: its density, its components, and its missing cells."""

from functools import lru_cache

import numpy as np

from mixtura._kernels.em.densities import component_scores, posterior
from mixtura._memory import aligned
from mixtura._parallel import ordered_map, thread_count
from mixtura.core.buffers import frozen, row_blocks, working_type
from mixtura.core.gaussians import Gaussians
from mixtura.core.incomplete import Incomplete
from mixtura.core.scorer import Scorer, reject_unscored

# For up to this many rows, laying out the mixture and the threads would cost more than scoring.
_FEW_ROWS = 64


def _laid_out(mixture: Gaussians, dtype: np.dtype) -> Incomplete:
    return Incomplete(Scorer(mixture, dtype))


_recent = lru_cache(maxsize=8)(_laid_out)


def infer(mixture: Gaussians, X: np.ndarray, what: str, n_jobs: int | None = None) -> np.ndarray:
    """The rows' "densities" (n,), "labels" (n,), "shares" (n, K) or "completed" cells (n, d)."""
    dtype, count = working_type(X), mixture.n_components
    few = len(X) <= _FEW_ROWS
    incomplete = (_recent if few else _laid_out)(mixture, dtype)
    scorer = incomplete.scorer
    if what == "completed":
        result = np.array(X, dtype)
    else:
        shape = (len(X), count) if what == "shares" else (len(X),)
        result = np.empty(shape, np.intp if what == "labels" else dtype)

    def fill(rows: slice) -> None:
        block, out = frozen(X[rows], scorer.dtype), result[rows]
        if what == "completed":
            left = ~np.isfinite(block).all(1)
        else:
            found = complete_rows(scorer, block, count if what == "shares" else 0)
            out[:] = found[what]
            # Missing cells and overflows both show as a density that is not finite.
            left = ~np.isfinite(found["densities"])
        for batch in incomplete.batches(block, np.flatnonzero(left)) if left.any() else ():
            densities, values = incomplete.posterior(block[batch], what == "completed")
            reject_unscored(block[batch], densities)
            values = values.argmax(1) if what == "labels" else values
            with np.errstate(over="ignore"):
                out[batch] = densities if what == "densities" else values

    if few:
        thread_count(n_jobs)  # It checks the value.
        fill(slice(None))
    else:
        list(ordered_map(fill, row_blocks(len(X), scorer.work), n_jobs=n_jobs))
    return result


def complete_rows(scorer: Scorer, X: np.ndarray, n_shares: int) -> dict[str, np.ndarray]:
    """The kernel's results for frozen rows in the scorer's type, with K or 0 shares for each."""
    densities, labels = np.empty(len(X), X.dtype), np.empty(len(X), np.intp)
    shares = np.empty((len(X), n_shares), X.dtype)
    scores = aligned((1, scorer.mixture.n_components, scorer.height), X.dtype)
    posterior(X, scorer.model, scorer.strips(), scores, densities, labels, shares)
    return {"densities": densities, "labels": labels, "shares": shares}


def half_distances(scorer: Scorer, X: np.ndarray) -> np.ndarray:
    """Half the squared Mahalanobis distance of each complete row from each component, (K, n)."""
    X, count = frozen(X, scorer.dtype), scorer.mixture.n_components
    factors, biases, constants, anchors, far = scorer.model
    out = np.empty((count, -(-len(X) // scorer.height) * scorer.height), X.dtype)
    scores = aligned((1, count, scorer.height), X.dtype)
    model = factors, biases, np.zeros_like(constants), anchors, far
    component_scores(X, model, scorer.strips(), scores, out)
    return -out[:, : len(X)]


def component_densities(mixture: Gaussians, X: np.ndarray) -> np.ndarray:
    """Each component's own log-density at complete rows, (K, n)."""
    return mixture._log_peaks[:, None] - half_distances(Scorer(mixture, working_type(X)), X)
