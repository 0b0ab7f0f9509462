"""What weighted Gaussians say of each row: its density, its components, its missing cells."""

from copy import copy
from weakref import WeakKeyDictionary

import numpy as np

from mixtura._kernels.em.densities import component_scores, posterior
from mixtura._memory import aligned
from mixtura._parallel import ordered_map, thread_count
from mixtura.core.buffers import read_only, round_up, row_blocks, working_type
from mixtura.core.cpu.incomplete import Incomplete
from mixtura.core.cpu.scorer import Scorer
from mixtura.core.expectation import reject_unscored
from mixtura.core.gaussians import Gaussians

# For up to this many rows, laying out the Gaussians and the threads would cost more than scoring.
_FEW_ROWS = 64

# The last layout of Gaussians that are scored a few rows at a time. It is freed when they are.
_LAYOUTS: WeakKeyDictionary[Gaussians, tuple[tuple[str, bytes], Incomplete]] = WeakKeyDictionary()


def _kept_layout(gaussians: Gaussians, log_weights: np.ndarray, dtype: np.dtype) -> Incomplete:
    key = dtype.char, log_weights.tobytes()
    kept = _LAYOUTS.get(gaussians)
    if kept is None or kept[0] != key:
        scorer = Scorer(gaussians, log_weights, dtype)
        # A layout that referred to its own key would keep it alive.
        scorer.gaussians = copy(gaussians)
        kept = _LAYOUTS[gaussians] = key, Incomplete(scorer)
    return kept[1]


def infer(
    gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, what: str, n_jobs: int | None
) -> np.ndarray:
    """See `mixtura.core.backend.Backend.infer`."""
    dtype = working_type(X)
    n_shares = gaussians.n_components if what == "responsibilities" else 0
    few = len(X) <= _FEW_ROWS
    if few:
        incomplete = _kept_layout(gaussians, log_weights, dtype)
    else:
        incomplete = Incomplete(Scorer(gaussians, log_weights, dtype))
    scorer = incomplete.scorer
    if what == "imputed":
        result = np.array(X, dtype)
    else:
        shape = (len(X), n_shares) if n_shares else (len(X),)
        result = np.empty(shape, np.intp if what == "labels" else dtype)

    def fill(rows: slice) -> None:
        block = read_only(X[rows], scorer.dtype)
        out = result[rows]
        if what == "imputed":
            left = ~np.isfinite(block).all(1)
        else:
            found = complete_rows(scorer, block, n_shares)
            out[:] = found[what]
            # Missing cells and overflows both show as a density that is not finite.
            left = ~np.isfinite(found["log_density"])
        for batch in incomplete.batches(block, np.flatnonzero(left)) if left.any() else ():
            densities, values = incomplete.posterior(block[batch], what == "imputed")
            reject_unscored(block[batch], densities)
            values = values.argmax(1) if what == "labels" else values
            with np.errstate(over="ignore"):
                out[batch] = densities if what == "log_density" else values

    if few:
        thread_count(n_jobs)  # It checks the value.
        fill(slice(None))
    else:
        list(ordered_map(fill, row_blocks(len(X), scorer.work), n_jobs=n_jobs))
    return result


def complete_rows(scorer: Scorer, X: np.ndarray, n_shares: int) -> dict[str, np.ndarray]:
    """The kernel's results for read-only rows in the scorer's type, with K or 0 shares for each."""
    densities = np.empty(len(X), X.dtype)
    labels = np.empty(len(X), np.intp)
    shares = np.empty((len(X), n_shares), X.dtype)
    scores = aligned((1, scorer.gaussians.n_components, scorer.height), X.dtype)
    posterior(X, scorer.model, scorer.strips(), scores, densities, labels, shares)
    return {"log_density": densities, "labels": labels, "responsibilities": shares}


def classify(
    gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, n_jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and the log-densities of complete rows."""
    scorer = Scorer(gaussians, log_weights, working_type(X))

    def score(rows: slice) -> dict[str, np.ndarray]:
        return complete_rows(scorer, read_only(X[rows], scorer.dtype), 0)

    found = list(ordered_map(score, row_blocks(len(X), scorer.work), n_jobs=n_jobs))
    labels = np.concatenate([each["labels"] for each in found])
    return labels, np.concatenate([each["log_density"] for each in found])


def half_distances(gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
    """Half the squared Mahalanobis distance of each complete row from each component, (K, n)."""
    # With these weights every component's constant is 0, and its score is the distance alone.
    log_weights = -gaussians.each(gaussians.log_peaks)
    scorer = _kept_layout(gaussians, log_weights, working_type(X)).scorer
    distances = -_scores(scorer, X)
    if scorer.dtype == np.float64 or np.isfinite(distances).all():
        return distances
    return -_scores(Scorer(gaussians, log_weights, np.dtype(np.float64)), X)


def incomplete_scores(gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
    """See `mixtura.core.backend.Backend.incomplete_scores`."""
    incomplete = Incomplete.unweighted(gaussians)
    X = read_only(X, np.float64)
    scores = np.empty((2, gaussians.n_components, len(X)))
    for batch in incomplete.batches(X, np.arange(len(X))):
        scores[:, :, batch] = incomplete.scores(X[batch])
    return scores


def _scores(scorer: Scorer, X: np.ndarray) -> np.ndarray:
    X = read_only(X, scorer.dtype)
    count = scorer.gaussians.n_components
    out = np.empty((count, round_up(len(X), scorer.height)), X.dtype)
    scores = aligned((1, count, scorer.height), X.dtype)
    component_scores(X, scorer.model, scorer.strips(), scores, out)
    return out[:, : len(X)]
