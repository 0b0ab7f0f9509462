"""What the densities that are more than Gaussians have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from mixtura._checks import finite_array
from mixtura._parallel import ordered_map
from mixtura.core.buffers import working_type
from mixtura.core.mixture import Mixture
from mixtura.core.scorer import reject_unscored

# The scores of a block of rows stay in the cache.
_BLOCK_SCORES = 1 << 16


class Extended(Mixture, ABC):
    """Gaussians with the further parameters that `PARTS` names, in `parts`.

    Only EM and the estimators hold one: `condition`, `regress` and `save` see the Gaussians alone.
    """

    PARTS: ClassVar[tuple[str, ...]]
    parts: dict[str, np.ndarray]

    @classmethod
    def of(cls, gaussians: Mixture, parts: Mapping[str, ArrayLike]) -> Self:
        """From parts that may be of any shape and value, which are checked."""
        self = cls._joined(gaussians, {name: finite_array(parts[name], name) for name in cls.PARTS})
        for name, (shape, valid) in self._demands().items():
            if self.parts[name].shape != shape or not np.all(valid(self.parts[name])):
                raise ValueError(f"{name} is out of range, or lacks the shape {shape}")
        return self

    @classmethod
    def _joined(cls, gaussians: Mixture, parts: Mapping[str, ArrayLike]) -> Self:
        arrays = gaussians.weights, gaussians.means, gaussians.covariances
        self = object.__new__(cls)._set(*arrays, gaussians.covariance_type, gaussians._roots)
        self.parts = {name: np.asarray(values, np.float64) for name, values in parts.items()}
        return self

    @abstractmethod
    def _demands(self) -> dict[str, tuple[tuple[int, ...], Callable[[np.ndarray], Any]]]:
        """For each part that the density rests on, its shape and a test of its values."""

    @property
    def gaussians(self) -> Mixture:
        """Without the further parts."""
        return Mixture._like(self, self.weights, self.means, self._stack)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._joined, (self.gaussians, self.parts)

    def _like(self, weights: np.ndarray, means: np.ndarray, stack: np.ndarray) -> Self:
        return self._joined(super()._like(weights, means, stack), self.parts)

    def _arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        return super()._arrays(prefix) | {prefix + name: part for name, part in self.parts.items()}


def extended(
    gaussians: Mixture, parts: Mapping[str, ArrayLike], kinds: Sequence[type[Extended]]
) -> Mixture:
    """The density of whichever of the `kinds` has its first part among `parts`, if any has."""
    kind = next((kind for kind in kinds if kind.PARTS[0] in parts), None)
    return gaussians if kind is None else kind.of(gaussians, parts)


def positive(values: np.ndarray) -> np.ndarray:
    """A test for `_demands`."""
    return values > 0


def score_blocks(n: int, k: int) -> list[slice]:
    """Blocks of n rows whose scores under k components can be held at once."""
    height = max(256, _BLOCK_SCORES // k)
    return [slice(start, start + height) for start in range(0, max(n, 1), height)]


def normalised(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From weighted log-densities (K, n), which are used up: the rows' own, and their shares."""
    best = scores.max(0)
    with np.errstate(invalid="ignore"):
        scores -= best
    totals = np.exp(scores, out=scores).sum(0)
    scores /= totals
    return best + np.log(totals), scores


def infer_from(
    scorer: Callable[[np.ndarray], np.ndarray], k: int, X: np.ndarray, what: str, n_jobs: int | None
) -> np.ndarray:
    """The "densities", "labels" or "shares" of rows whose weighted log-densities `scorer` gives."""

    def infer(rows: slice) -> np.ndarray:
        densities, shares = normalised(scorer(X[rows]))
        reject_unscored(X[rows], densities)
        if what == "labels":
            return shares.argmax(0)
        return (densities if what == "densities" else shares.T).astype(working_type(X))

    return np.concatenate(list(ordered_map(infer, score_blocks(len(X), k), n_jobs=n_jobs)))


def weighted_rows(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have any weight, and their weights."""
    if weights is None:
        return X, np.ones(len(X))
    return (X, weights) if weights.all() else (X[weights > 0], weights[weights > 0])
