"""What the classifier, the outlier detector and the imputer share: fitting, and model files."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mixtura._checks import Seed, check_count
from mixtura._progress import Progress, silent
from mixtura.core.coreset.value import Coreset
from mixtura.core.mixture import Mixture
from mixtura.core.product_mixture import ProductMixture, state_of
from mixtura.core.schema import Roles, Schema
from mixtura.formats.archive import Archive
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import as_source, is_source
from mixtura.models.base import Contents, Estimator
from mixtura.models.candidates import fit_suited
from mixtura.models.diagnosis import smoothed
from mixtura.models.intake.rows import checked_rows, chunks_for
from mixtura.models.intake.table import Table
from mixtura.models.latent.columns import Columns, named_categorical
from mixtura.models.selection import select

SIZES = (1, 2, 4, 8, 16)
_PASSED_ON = (
    *("columns", "reg_covar", "max_iter", "n_init", "coreset_size", "random_state", "n_jobs"),
    "weight_type",
)

Density = Mixture | ProductMixture


class AppliedMixture(Estimator):
    """An estimator that fits Gaussian or latent class mixtures, and keeps only their densities."""

    n_components: int | Sequence[int]
    covariance_type: str | Sequence[str]
    random_state: Seed
    n_jobs: int | None
    columns: Columns
    weight_type: str
    n_iter_: Any

    @property
    def wanted_categories(self) -> tuple[str, ...]:
        return named_categorical(self.columns)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "feature_names_in_"):  # The densities follow the estimator's columns.
            self._take_schema(self.schema)

    def _densities(self) -> Contents:
        """The fitted densities, for a model file."""
        raise NotImplementedError

    def _restore_densities(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        """The inverse of `_densities`. Return the number of columns."""
        raise NotImplementedError

    def _fitted(self) -> Contents:
        meta, arrays = self._densities()
        return meta | self.schema.state() | {"n_iter": self.n_iter_}, arrays

    def _restore(self, archive: Archive) -> None:
        width = self._restore_densities(archive.meta, archive.arrays)
        self._take_schema(Schema.from_state(archive.meta, width))
        self.n_iter_ = np.array(archive.meta["n_iter"], int)[()]

    def _select(
        self, X: Data, sample_weight: Weights, progress: Progress | None, **options: Any
    ) -> Any:
        """The best of the candidates, by BIC."""
        options = {
            name: getattr(self, name) for name in _PASSED_ON if hasattr(self, name)
        } | options
        if is_source(X) and not isinstance(X, Coreset):
            roles = Roles(categories=self.wanted_categories)
            X, sample_weight = as_source(X, sample_weight, roles=roles), None
        elif not isinstance(X, Coreset):
            reader = clone(self)
            rows = checked_rows(reader, X, sample_weight, reset=True, min_rows=2)
            X, sample_weight = Table(*rows, reader.schema), None
        sizes, kind = self._sizes(X), self.covariance_type
        with smoothed(hasattr(self, "smoothing")):
            if len(sizes) == 1 and isinstance(kind, str):
                return fit_suited(
                    X,
                    sizes[0],
                    kind,
                    sample_weight=sample_weight,
                    progress=progress,
                    applied=True,
                    **options,
                )
            found = select(X, sample_weight, sizes, kind, options, progress or silent, applied=True)
            return found.best_estimator_

    def _sizes(self, X: Data) -> list[int]:
        """The least size, and those that leave each component more distinct rows than columns.

        With fewer, a flat component wins on a likelihood that only the floor bounds.
        """
        given = np.array(self.n_components, object).ravel()
        sizes = sorted(check_count(size, "n_components") for size in given)
        if len(sizes) < 2 or not getattr(X, "rereadable", True):
            return sizes
        distinct: set[bytes] = set()
        chunks = [(X.rows, X.weights)] if isinstance(X, Table) else as_source(X).chunks()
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
        self.set_schema(schema)
        if hasattr(self, "mixture_"):
            self.mixture_: Density = self.mixture_.named(schema)

    def _per_row(self, function: Callable[[np.ndarray], np.ndarray], X: Data) -> np.ndarray:
        check_is_fitted(self)
        parts = [function(rows) for rows, _ in chunks_for(self, X)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def summary(self) -> dict[str, object]:
        names = getattr(self, "feature_names_in_", None)
        return {} if names is None else {"columns": ", ".join(names)}


def density_state(mixture: Density) -> dict[str, Any]:
    """What a model file's header holds of a density."""
    if isinstance(mixture, ProductMixture):
        return state_of(mixture.family)
    return {"covariance_type": mixture.covariance_type}


def density_in(meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Density:
    """The inverse of `density_state` and the density's `arrays`."""
    if "variables" in meta:
        return ProductMixture.from_arrays(arrays, meta)
    return Mixture.from_arrays(arrays, meta["covariance_type"])


def check_share(value: object, name: str, most: float) -> None:
    """Raise unless the parameter `name` is a number from 0 to `most`."""
    if not (isinstance(value, Real) and 0 <= float(value) <= most):
        raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
