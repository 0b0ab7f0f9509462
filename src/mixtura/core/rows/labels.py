"""Known labels: a labelled row's responsibility is 1 for its own component and 0 for the rest."""

import numpy as np


def checked_labels(values: np.ndarray, k: int) -> np.ndarray:
    """The labels of k components as integers, with -1 for NaN."""
    labels = np.nan_to_num(values, nan=-1)
    wrong = labels[(labels != np.floor(labels)) | (labels < -1) | (labels >= k)]
    if len(wrong):
        raise ValueError(
            f"a label must be a component from 0 to {k - 1}, or -1 if it is not known, "
            f"not {wrong[0]:g}"
        )
    return labels.astype(np.intp)


def rule_out(scores: np.ndarray, labels: np.ndarray) -> None:
    """Set `scores` (K, n) to -inf for the components that a row's label excludes."""
    scores[(labels >= 0) & (labels != np.arange(len(scores))[:, None])] = -np.inf
