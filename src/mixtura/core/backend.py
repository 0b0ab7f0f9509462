"""The one seam between the algorithms and the machine that scores Gaussians against rows.

EM, its start, the search, truncated EM and the coresets' pilot fits reach the kernels only through
a `Backend`. `core/cpu/` implements it with Numba, and `core/gpu/` with Triton.

Throughout, X is (n, d), `weights` is (n,) or None, and `log_weights` (K,) is what is added to each
component's log-density. Their exponentials need not sum to 1.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, Protocol

import numpy as np

from mixtura.core.buffers import NEGLIGIBLE, working_type
from mixtura.core.expectation import Expectation
from mixtura.core.gaussians import Gaussians
from mixtura.core.held import held
from mixtura.core.moments import Moments

#: What can be inferred of rows: (n,), (n,), (n, K), and X with its missing cells filled, (n, d).
Inference = Literal["log_density", "labels", "responsibilities", "imputed"]
#: What follows from a row's responsibilities, (n,): one less the largest, and their entropy.
Summary = Literal["uncertainty", "entropy"]


class GroupSums(Protocol):
    """The result of a `GroupedStep` for G groups, each with C candidates."""

    #: (G, C): the candidates, which the step may have put in another order.
    candidates: np.ndarray
    #: (G,)
    log_likelihoods: np.ndarray
    #: False if a row overflowed its type.
    finite: bool
    #: Each row's best component, (n,), and each candidate's summed responsibility, (G, C). They
    #: are filled only if the step was given `rows`.
    labels: np.ndarray
    masses: np.ndarray

    def moments(self) -> Moments:
        """Those of all the groups together."""


#: ``step(weights, ends, candidates, rows)``: an E-step in which the rows up to ``ends[g]`` meet
#: only ``candidates[g]``. `rows` is which rows of X to take, in order, or None for all.
GroupedStep = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None], GroupSums]

#: ``classify(X, ends)``: the likeliest component of each complete row, and half its squared
#: Mahalanobis distance from that one. The rows up to ``ends[g]`` meet only shortlist g.
GroupedClassifier = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

#: Some of the rows of X, as a slice or as their positions.
Selection = slice | np.ndarray


class Points(Protocol):
    """Complete, weighted rows, laid out for the two loops of k-means."""

    def plusplus(self, uniforms: np.ndarray) -> np.ndarray:
        """The rows that greedy k-means++ chooses with the random numbers `uniforms` (k, trials)."""

    def lloyd(
        self, centres: np.ndarray, max_iter: int, tol: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Rounds until one gains under the share `tol`: centres, labels and weighted cost."""


class Backend(Protocol):
    """Gaussian densities and moments, with no large n x K array unless that is the result."""

    @property
    def n_jobs(self) -> int | None:
        """The threads that work beside it may use."""

    def serial(self) -> "Backend":
        """The same for work that is too small to share out."""

    def takes_whole(self, X: np.ndarray) -> bool:
        """Whether X should go whole to `e_step` and `infer`, since blocks would have to be fetched.

        If so, `infer` also takes a `Summary`, and the responsibilities stay where they are.
        """

    def column_sums(self, X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Each column's first value, its mass, and its sum and squares about that value, (4, d)."""

    def distances_from(
        self, X: np.ndarray, centre: np.ndarray, scale: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of rows and their squared distances, with the columns divided by `scale`.

        That of a row with a missing cell is not finite.
        """

    def nearest(
        self, X: np.ndarray, centres: np.ndarray, scale: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each complete row's nearest centre, and its squared distance in the same units."""

    def points(self, X: np.ndarray, weights: np.ndarray) -> Points:
        """These rows for k-means. The weights are in their type, and at most 1."""

    def merged(self, centres: np.ndarray, masses: np.ndarray, merges: int) -> np.ndarray:
        """The centres that remain when so many of the cheapest pairs are merged, by Ward's rule."""

    def e_step(
        self,
        gaussians: Gaussians,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray | None,
    ) -> tuple[Moments, float]:
        """The moments under the responsibilities, and the log-likelihood. NaN cells are missing."""

    def paired_e_step(
        self,
        gaussians: Gaussians,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray,
        ends: np.ndarray,
    ) -> tuple[Moments, np.ndarray]:
        """The moments, and G log-likelihoods, if the complete rows up to ``ends[g]`` meet pair g.

        That is the components 2 g and 2 g + 1.
        """

    def grouped_e_step(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray
    ) -> GroupedStep:
        """An E-step on complete rows, each of which meets only components that are near it."""

    def infer(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, what: Inference
    ) -> np.ndarray:
        """One result for each row. NaN cells are missing."""

    def classify(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The labels and the log-densities of complete rows, in one pass."""

    def grouped_classifier(
        self, gaussians: Gaussians, log_weights: np.ndarray, shortlists: Sequence[np.ndarray]
    ) -> GroupedClassifier:
        """Labels in float32, for many calls. A shortlist holds the indices of some components."""

    def half_distances(self, gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
        """Half the squared Mahalanobis distance of complete rows from each component, (K, n)."""

    def assigned_moments(
        self,
        X: np.ndarray,
        components: np.ndarray,
        shares: np.ndarray,
        anchors: np.ndarray,
        diagonal: bool,
    ) -> Moments:
        """The moments when complete row i is in ``components[i]`` by ``shares[i]``, both (n, c).

        The sums are taken about `anchors` (K, d), which should lie near each component's rows.
        """

    def incomplete_scores(self, gaussians: Gaussians, X: np.ndarray) -> np.ndarray:
        """Over each row's observed cells: the log-peaks, and the `half_distances`, as (2, K, n)."""

    def incomplete_moments(
        self, gaussians: Gaussians, X: np.ndarray, responsibilities: np.ndarray, scales: np.ndarray
    ) -> Moments:
        """The expected moments of rows with gaps, under weighted `responsibilities` (n, K).

        A row's covariance is divided by its `scales` (n, K), and its weight is multiplied by them.
        """

    def convolve(
        self, gaussians: Gaussians, X: np.ndarray, errors: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Score each row's observed cells with its `errors` added to every covariance.

        With T that sum and e the row less the mean, return the log-densities (K, n), the lower
        triangle of -inverse(T), (K, d (d + 1) / 2, n), and inverse(T) e, (K, d, n). The last two
        are 0 at missing cells, where `errors`, (n, d) or (n, d, d), must be 0 too.
        """

    def student_e_step(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray | None,
        unfused: Callable[[Selection], Expectation],
    ) -> Expectation:
        """The `Student` family's E-step. Its own, `unfused`, is for rows that no kernel takes."""

    def student_infer(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: np.ndarray,
        what: Inference,
        unfused: Callable[[Selection, Inference], np.ndarray],
    ) -> np.ndarray:
        """`infer` for that family, in the same way."""


def backend_for(X: np.ndarray, n_jobs: int | None) -> Backend:
    """The backend of the device that X is held for, or else the CPU's."""
    rows = held(X)
    return cpu_backend(n_jobs) if rows is None else rows.backend(n_jobs)


def cpu_backend(n_jobs: int | None = None) -> Backend:
    """The Numba kernels, on `n_jobs` threads."""
    return _cpu_class()(n_jobs)


@functools.cache
def _cpu_class() -> Callable[[int | None], Backend]:
    # Imported here so that opening a model does not load the compiler.
    from mixtura.core.cpu.backend import CpuBackend

    return CpuBackend


def summarised(responsibilities: np.ndarray, what: str) -> np.ndarray:
    """A `Summary` of each row's responsibilities (n, K)."""
    if what == "uncertainty":
        return 1 - responsibilities.max(1)
    logs = np.log(np.maximum(responsibilities, np.finfo(responsibilities.dtype).tiny))
    return -np.vecdot(responsibilities, logs)


def label_moments(
    backend: Backend,
    X: np.ndarray,
    labels: np.ndarray,
    k: int,
    weights: np.ndarray | None = None,
    *,
    diagonal: bool = False,
) -> Moments:
    """The moments of complete rows X (n, d), each wholly in one of k components."""
    if len(labels) != len(X) or (len(X) and not 0 <= labels.min() <= labels.max() < k):
        raise ValueError(f"there must be a label from 0 to {k - 1} for each row")
    shares = np.ones(len(X)) if weights is None else weights
    # Any member will do as an anchor: it is near the others, wherever they all are.
    anchors = np.zeros((k, X.shape[1]))
    members = np.zeros(k, np.intp)
    rows = np.flatnonzero(shares)
    if len(rows):
        members[labels[rows]] = rows
        anchors[:] = X[members]
    return backend.assigned_moments(X, labels[:, None], shares[:, None], anchors, diagonal)


def soft_moments(
    backend: Backend,
    X: np.ndarray,
    responsibilities: np.ndarray,
    anchors: np.ndarray,
    diagonal: bool,
) -> Moments:
    """The moments of complete rows X (n, d) under weighted `responsibilities` (n, K).

    As in the fused E-step, a row is left out of the components to which it is negligible.
    """
    least = NEGLIGIBLE[working_type(X).itemsize] * responsibilities.max(1, keepdims=True)
    responsibilities = responsibilities * (responsibilities >= least)
    components = np.broadcast_to(np.arange(len(anchors)), responsibilities.shape)
    return backend.assigned_moments(X, components, responsibilities, anchors, diagonal)
