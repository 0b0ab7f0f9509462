"""The likeliest component of each row, where each group of rows meets only its own shortlist."""

from collections.abc import Sequence

import numpy as np

from mixtura._kernels.em.densities import likeliest_listed
from mixtura._memory import aligned
from mixtura.core.buffers import read_only
from mixtura.core.cpu.scorer import Scorer
from mixtura.core.gaussians import Gaussians


class GroupedClassifier:
    """See `mixtura.core.backend.GroupedClassifier`. It runs on the thread that calls it."""

    def __init__(
        self, gaussians: Gaussians, log_weights: np.ndarray, shortlists: Sequence[np.ndarray]
    ) -> None:
        self.scorer = Scorer(gaussians, log_weights, np.dtype(np.float32))
        self.listed = np.concatenate(shortlists)
        self.starts = np.cumsum([0, *map(len, shortlists)])

    def __call__(self, X: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scorer = self.scorer
        if X.shape != (ends[-1], scorer.gaussians.n_features) or len(ends) != len(self.starts) - 1:
            raise ValueError("the rows do not match the components and the shortlists")
        labels = np.empty(len(X), np.intp)
        best_scores = np.empty(len(X))
        scores = aligned((1, scorer.gaussians.n_components, scorer.height), scorer.dtype)
        likeliest_listed(
            read_only(X, scorer.dtype),
            ends,
            self.listed,
            self.starts,
            scorer.model,
            scorer.strips(),
            scores,
            (labels, best_scores),
        )
        return labels, scorer.constants[labels] - best_scores
