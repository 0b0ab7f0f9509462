"""The search on a table with too many columns for its rows to judge whole covariances by.

There, the start that overfits most has the best likelihood, and each trial costs d^3 for each
component. So the search runs along a few leading axes, and only its result gets all the columns.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from mixtura.core.backend import label_moments
from mixtura.core.columns import Probe
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.start import subspace
from mixtura.core.start.sample import Sample, mixture_of
from mixtura.core.start.search import SplitMergeSearch, column_scales
from mixtura.core.start.target import Clusters, Target

# A fit with no shrinkage asks for the plain likelihood. Up to so many columns, it is searched for.
_AFFORDABLE_COLUMNS = 64


def n_axes(sample: Sample, proposer: Gaussian) -> int | None:
    """As many as leave a row for each parameter of the covariances. None if that is nearly all."""
    n, d = sample.points.shape
    if proposer.diagonal or (proposer.shrinkage is None and d <= _AFFORDABLE_COLUMNS):
        return None
    matrices = 1 if proposer.covariance_type == "tied" else sample.k
    return subspace.n_axes(d, sample.k, math.isqrt(2 * n // matrices))


def search(
    sample: Sample,
    proposer: Gaussian,
    rounding: np.ndarray,
    count: int,
    rivals: Sequence[Clusters],
    row_share: float,
) -> Clusters:
    """The clusters that a search finds along `count` axes. `rivals` are more starts.

    `rounding` (d,) is the variance of each column's rounding.
    """
    choices = [sample.reduced(scale, count) for scale in column_scales(sample, rounding)]
    reduced = choices[0]
    if len(choices) > 1:
        reduced = max(
            choices, key=partial(_promise, sample, RoundedGaussian.of(proposer, rounding))
        )
    floor = Probe(reduced.points, None).floor(reduced.centre, reduced.scale**2)
    narrow = Gaussian(proposer.covariance_type, floor)
    starts = [
        mixture_of(reduced.around(rival.infer(sample.rows, "labels"), False), narrow)
        for rival in rivals
    ]
    judge = RoundedGaussian.of(narrow, np.zeros(len(reduced.scale)))
    clusters = SplitMergeSearch(reduced, judge, Target(narrow), row_share, False).run(starts)[1]
    return _lifted(sample, proposer, clusters.infer(reduced.rows, "labels"))


def _promise(sample: Sample, judge: Gaussian, reduced: Sample) -> float:
    """The log-likelihood of all the columns, and of the labels from k-means along these axes."""
    clusters = _lifted(sample, judge, reduced.clustered(1 / reduced.scale))
    return clusters.weights @ (clusters.log_weights + clusters.family.gaussians.log_peaks)


def _lifted(sample: Sample, family: Gaussian, labels: np.ndarray) -> Clusters:
    """The clusters in all the columns. Shrinkage, if there is any, keeps them from being flat."""
    if family.shrinkage:
        moments = label_moments(sample.backend, sample.points, labels, sample.k, sample.weights)
    else:
        moments = sample.around(labels, False)
    return mixture_of(moments, family)
