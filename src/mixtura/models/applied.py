"""What the classifier, the outlier detector and the imputer share: fitting, and model files."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixtura._archive import Archive
from mixtura._checks import Seed, check_count, saved_seed
from mixtura._files import PathLike
from mixtura._progress import Progress
from mixtura.core.coreset.value import Coreset
from mixtura.core.mixture import Mixture
from mixtura.core.schema import Schema
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.diagnosis import smoothed
from mixtura.models.gaussian.estimator import GaussianMixture
from mixtura.models.intake.rows import checked_rows, chunks_for, schema_of, set_schema
from mixtura.models.selection import select_mixture

SIZES = (1, 2, 4, 8, 16)
_PASSED_ON = ("reg_covar", "max_iter", "n_init", "coreset_size", "random_state", "n_jobs")


class AppliedMixture(BaseEstimator):
    """An estimator that fits `GaussianMixture`s, and keeps only their densities."""

    _FORMAT_VERSION = 3
    _KIND: ClassVar[str]

    n_components: int | Sequence[int]
    covariance_type: str | Sequence[str]
    random_state: Seed
    n_jobs: int | None
    n_iter_: Any

    def save(self, path: PathLike) -> None:
        """Write a file that `mixtura.load` opens."""
        check_is_fitted(self)
        meta, arrays = self._fitted()
        parameters = {name: np.asarray(value) for name, value in self.get_params().items()}
        meta |= {
            "parameters": parameters | {"random_state": saved_seed(self.random_state)},
            **schema_of(self).state(),
            "n_iter": self.n_iter_,
        }
        Archive(self._KIND, self._FORMAT_VERSION, meta, arrays).write(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fitted(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        """The fit, for a model file."""
        raise NotImplementedError

    def _restore(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        """The inverse of `_fitted`. Return the number of columns."""
        raise NotImplementedError

    def _select(
        self, X: Data, sample_weight: Weights, progress: Progress | None, **options: Any
    ) -> GaussianMixture:
        """The best of the candidates, by BIC."""
        options |= {name: getattr(self, name) for name in _PASSED_ON if hasattr(self, name)}
        if is_source(X) and not isinstance(X, Coreset):
            X, sample_weight = as_source(X, sample_weight), None
        sizes = self._sizes(X, sample_weight)
        with smoothed(hasattr(self, "smoothing")):
            if len(sizes) == 1 and isinstance(kind := self.covariance_type, str):
                model = GaussianMixture(sizes[0], covariance_type=kind, **options)
                return model.fit(X, sample_weight=sample_weight, progress=progress)
            return select_mixture(
                X,
                sizes,
                self.covariance_type,
                sample_weight=sample_weight,
                progress=progress,
                **options,
            ).best_estimator_

    def _sizes(self, X: Data, sample_weight: Weights) -> list[int]:
        """The least size, and those that leave each component more distinct rows than columns.

        With fewer, a flat component wins on a likelihood that only the floor bounds.
        """
        given = np.array(self.n_components, object).ravel()
        sizes = sorted(check_count(size, "n_components") for size in given)
        if len(sizes) < 2 or not getattr(X, "rereadable", True):
            return sizes
        distinct: set[bytes] = set()
        if is_source(X):
            chunks = as_source(X, sample_weight).chunks()
        else:
            chunks = iter([checked_rows(clone(self), X, sample_weight, reset=True)])
        least = 1
        for rows, weights in chunks:
            least = 2 if self.covariance_type in ("diag", "spherical") else rows.shape[1] + 1
            for row in rows if weights is None else rows[weights > 0]:
                distinct.add(row.tobytes())
                if len(distinct) == sizes[-1] * least:
                    return sizes
        return [sizes[0], *(size for size in sizes[1:] if size * least <= len(distinct))]

    def _take_schema(self, schema: Schema) -> None:
        """Record the columns, here and in the fitted densities."""
        set_schema(self, schema)
        if hasattr(self, "mixture_"):
            self.mixture_: Mixture = self.mixture_._named(schema)

    def _per_row(self, function: Callable[[np.ndarray], np.ndarray], X: Data) -> np.ndarray:
        check_is_fitted(self)
        parts = [function(rows) for rows, _ in chunks_for(self, X)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        meta, given = archive.meta, archive.meta["parameters"]
        model = cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in given.items()})
        width = model._restore(meta, archive.arrays)
        model._take_schema(Schema.from_state(meta, width))
        model.n_iter_ = np.array(meta["n_iter"], int)[()]
        return model

    def _summary(self) -> dict[str, object]:
        names = getattr(self, "feature_names_in_", None)
        return {} if names is None else {"columns": ", ".join(names)}


def check_share(value: object, name: str, most: float) -> None:
    """Raise unless the parameter `name` is a number from 0 to `most`."""
    if not (isinstance(value, Real) and 0 <= float(value) <= most):
        raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
