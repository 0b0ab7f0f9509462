"""`Backend`, on the Numba kernels."""

from dataclasses import dataclass

import numpy as np

from mixtura.core.cpu import convolution, e_step, posterior
from mixtura.core.cpu.classifier import GroupedClassifier
from mixtura.core.cpu.grouped import GroupedStep
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments


@dataclass(frozen=True)
class CpuBackend:
    """See `mixtura.core.backend.Backend`. No result depends on `n_jobs`."""

    n_jobs: int | None = None

    grouped_classifier = GroupedClassifier
    half_distances = staticmethod(posterior.half_distances)
    assigned_moments = staticmethod(e_step.assigned_moments)
    convolve = staticmethod(convolution.convolve)

    def serial(self) -> "CpuBackend":
        return CpuBackend(1)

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
