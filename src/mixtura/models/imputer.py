"""Filling in missing cells, as a scikit-learn transformer."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from mixtura._checks import Seed
from mixtura._progress import Progress
from mixtura.core.categories import UNSEEN, decoded
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import twice
from mixtura.models.applied import SIZES, AppliedMixture, density_in, density_state
from mixtura.models.intake.lazy import lazy_on_dask
from mixtura.models.latent.columns import Columns


class MixtureImputer(OneToOneFeatureMixin, TransformerMixin, AppliedMixture):
    """Replaces each missing cell by its mean, under a Gaussian mixture, given the rest of its row.

    The mixture is fitted on the incomplete rows themselves. NaN, null and masked cells are missing.

    Parameters
    ----------
    n_components : int or sequence of int, default=(1, 2, 4, 8, 16)
    covariance_type : str or sequence of str, default="full"
        Of several sizes or types, BIC chooses.
    reg_covar, max_iter, n_init, coreset_size, random_state, n_jobs, weight_type
        As for `GaussianMixture`.
    columns : dict or str, optional
        As for `LatentClassMixture`, which is fitted if any column is categorical or a count.

    Attributes
    ----------
    mixture_ : Mixture
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from mixtura import MixtureImputer
    >>> X = np.random.default_rng(0).normal(size=(200, 2)) @ [[1, 2], [0, 0.01]]
    >>> MixtureImputer(random_state=0).fit(X).transform([[1.5, np.nan]]).round(1)
    array([[1.5, 3. ]])
    """

    def __init__(
        self,
        n_components: int | Sequence[int] = SIZES,
        *,
        covariance_type: str | Sequence[str] = "full",
        reg_covar: str | ArrayLike = "auto",
        max_iter: int = 100,
        n_init: int = 1,
        coreset_size: int | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
        columns: Columns = None,
        weight_type: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.coreset_size = coreset_size
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.columns = columns
        self.weight_type = weight_type

    def fit(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Fit to whatever `GaussianMixture.fit` takes. `y` is ignored."""
        model = self._select(X, sample_weight, progress)
        self.mixture_ = model.mixture_
        self.n_iter_ = model.n_iter_
        self._take_schema(model.schema)
        return self

    def fit_transform(
        self,
        X: Data,
        y: object = None,
        sample_weight: Weights = None,
        *,
        progress: Progress | None = None,
    ) -> Any:
        """`fit`, and then `transform`. A column of weights is left out of the result."""
        X, sample_weight = twice(X, sample_weight, self.wanted_categories)
        return self.fit(X, y, sample_weight, progress=progress).transform(X)

    @lazy_on_dask
    def transform(self, X: Data) -> np.ndarray:
        """The model's columns of X, (n, d), with no cell missing and the others as they were.

        They are objects if any column holds words. An unseen word counts as missing.
        """
        return self._per_row(self._completed, X)

    def _completed(self, rows: np.ndarray) -> np.ndarray:
        schema = self.schema
        if schema.worded:
            rows = rows.copy()
            rows[:, schema.worded] = np.where(
                rows[:, schema.worded] == UNSEEN, np.nan, rows[:, schema.worded]
            )
        return decoded(self.mixture_.impute(rows, n_jobs=self.n_jobs), schema)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _densities(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        return density_state(self.mixture_), self.mixture_.arrays()

    def _restore_densities(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> int:
        self.mixture_ = density_in(meta, arrays)
        return self.mixture_.n_features

    def summary(self) -> dict[str, object]:
        return self.mixture_.summary() | super().summary()
