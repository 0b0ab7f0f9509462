"""`Backend`, on the Numba kernels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mixtura._kernels.em.columns import add_columns
from mixtura._parallel import ordered_map
from mixtura.core.backend import Inference, Points, Selection
from mixtura.core.buffers import read_only, row_blocks, working_type
from mixtura.core.cpu import convolution, e_step, kmeans, posterior
from mixtura.core.cpu.classifier import GroupedClassifier
from mixtura.core.cpu.grouped import GroupedStep
from mixtura.core.expectation import Expectation
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments


@dataclass(frozen=True)
class CpuBackend:
    """See `mixtura.core.backend.Backend`. No result depends on `n_jobs`."""

    n_jobs: int | None = None

    grouped_classifier = GroupedClassifier
    half_distances = staticmethod(posterior.half_distances)
    assigned_moments = staticmethod(e_step.assigned_moments)
    merged = staticmethod(kmeans.merged)
    incomplete_scores = staticmethod(posterior.incomplete_scores)
    incomplete_moments = staticmethod(e_step.incomplete_moments)
    convolve = staticmethod(convolution.convolve)

    def serial(self) -> "CpuBackend":
        return CpuBackend(1)

    def takes_whole(self, X: np.ndarray) -> bool:
        return False

    def column_sums(self, X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        state = np.zeros((4, X.shape[1]))
        for rows in row_blocks(len(X), 0):
            block = np.empty(0) if weights is None else weights[rows]
            add_columns(read_only(X[rows], working_type(X)), read_only(block, np.float64), state)
        return state

    def distances_from(
        self, X: np.ndarray, centre: np.ndarray, scale: np.ndarray
    ) -> Iterator[tuple[slice, np.ndarray]]:
        def measured(block: slice) -> tuple[slice, np.ndarray]:
            return block, kmeans.nearest(X[block], centre[None], scale=scale, n_jobs=1)[1]

        return ordered_map(measured, row_blocks(len(X), 0), n_jobs=self.n_jobs)

    def nearest(
        self, X: np.ndarray, centres: np.ndarray, scale: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        return kmeans.nearest(X, centres, scale=scale, n_jobs=self.n_jobs)

    def points(self, X: np.ndarray, weights: np.ndarray) -> Points:
        return kmeans.Points(X, weights)

    def e_step(
        self,
        gaussians: Gaussians,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray | None,
    ) -> tuple[Moments, float]:
        if found := e_step.direct(gaussians, log_weights, X, weights):
            return found[0], float(found[1][0])
        return e_step.planned(gaussians, log_weights, X, weights, self.n_jobs)

    def paired_e_step(
        self,
        gaussians: Gaussians,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray,
        ends: np.ndarray,
    ) -> tuple[Moments, np.ndarray]:
        if found := e_step.direct(gaussians, log_weights, X, weights, ends):
            return found
        pairs = np.arange(2 * len(ends)).reshape(-1, 2)
        sums = self.grouped_e_step(gaussians, log_weights, X)(weights, ends, pairs, None)
        return sums.moments(), sums.log_likelihoods

    def grouped_e_step(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray
    ) -> GroupedStep:
        return GroupedStep(gaussians, log_weights, X, self.n_jobs)

    def infer(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray, what: str
    ) -> np.ndarray:
        return posterior.infer(gaussians, log_weights, X, what, self.n_jobs)

    def classify(
        self, gaussians: Gaussians, log_weights: np.ndarray, X: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return posterior.classify(gaussians, log_weights, X, self.n_jobs)

    def student_e_step(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: np.ndarray,
        weights: np.ndarray | None,
        unfused: Callable[[Selection], Expectation],
    ) -> Expectation:
        return unfused(slice(None))

    def student_infer(
        self,
        gaussians: Gaussians,
        freedom: np.ndarray,
        log_weights: np.ndarray,
        X: np.ndarray,
        what: Inference,
        unfused: Callable[[Selection, Inference], np.ndarray],
    ) -> np.ndarray:
        return unfused(slice(None), what)
