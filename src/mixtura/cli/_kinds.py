"""From the options of ``mixtura fit`` to a fitted model of the kind that they ask for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

import mixtura
from mixtura._progress import Progress
from mixtura.cli._console import UsageError
from mixtura.cli._flags import Count
from mixtura.cli._tables import split_names

if TYPE_CHECKING:
    from mixtura.core.coreset.value import Coreset
    from mixtura.io.tables.file_source import Table
    from mixtura.models.selection import MixtureSelection

_CLASSES = {
    "auto": "GaussianMixture",
    "gaussian": "GaussianMixture",
    "latent-class": "LatentClassMixture",
    "bayesian": "BayesianGaussianMixture",
    "student": "StudentMixture",
    "classifier": "MixtureClassifier",
    "outliers": "MixtureOutlierDetector",
    "imputer": "MixtureImputer",
}
_FLAGS = {
    "columns": "--types",
    "client": "--scheduler",
    "coreset_size": "--coreset",
    "refine_passes": "--passes",
    "n_init": "--restarts",
    "n_factors": "--factors",
    "semi_supervised": "--labels",
    "warm_start": "--start",
}
# What --start does not inherit, since it says how the earlier fit was run.
_RUN = (
    *("algorithm", "coreset_size", "frozen", "max_iter", "n_init", "n_jobs", "refine_passes"),
    *("semi_supervised", "tol", "verbose", "weight_type"),
    *("means_init", "precisions_init", "weights_init"),
)
_SIZES = list(range(1, 11))


@Parameter(name="*", group="Kinds of mixture")
@dataclass(frozen=True, kw_only=True)
class Kind:
    """Which model to fit.

    Parameters
    ----------
    kind
        auto is latent-class if the table has categories or yes/no answers, and else gaussian.
        bayesian empties the components that it does not need, and student has heavy tails. The last
        three are a mixture for each class, an outlier detector, and a model for mixtura impute.
    types
        Columns to take as gaussian, categorical, count or inflated, as in visits:count.
    background
        Add a uniform component for outliers, which predict labels -1.
    factors
        Make each covariance a matrix of this rank plus a diagonal one.
    labels
        The column of a classifier's classes; or else of each row's component, where it is known.
    errors
        The columns of known error variances, one for each feature and in their order.
    start
        Go on from this model, with its size, covariance type and floor.
    frozen
        What stays as it is in --start: weights, means or covariances, of all the components or of
        some, as in means:0,2. It can be repeated.
    """

    kind: Literal[
        "auto",
        "gaussian",
        "latent-class",
        "bayesian",
        "student",
        "classifier",
        "outliers",
        "imputer",
    ] = "auto"
    types: list[str] | None = None
    background: bool = False
    factors: Count | None = None
    labels: str | None = None
    errors: list[str] | None = None
    start: Path | None = None
    frozen: list[str] | None = None

    @property
    def sides(self) -> list[str]:
        """The numeric columns that are read with the features."""
        known = [self.labels] if self.labels and self.kind != "classifier" else []
        return [*known, *split_names(self.errors or [])]

    def with_standard_errors(self) -> "Kind":
        """These options, for a kind of model that has standard errors."""
        if self.kind == "latent-class" or self.types:
            raise UsageError("--standard-errors cannot be combined with a latent class mixture")
        return replace(self, kind="gaussian") if self.kind == "auto" else self

    def _settled(self, earlier: object) -> "Kind":
        """With the kind that other options imply, if it is left to the table."""
        if self.kind != "auto":
            return self
        if self.types or type(earlier).__name__ == _CLASSES["latent-class"]:
            return replace(self, kind="latent-class")
        gaussian = self.background or self.labels or self.errors or self.start
        return replace(self, kind="gaussian") if gaussian else self

    def fitter(
        self,
        sizes: list[int] | None,
        covariance: str | None,
        criterion: str,
        given: Mapping[str, Any],
    ) -> "Fitter":
        """Check the options, which `given` names as the library does, before any table is read."""
        options = dict(given)
        if self.factors:
            if covariance not in (None, "factor"):
                raise UsageError(f"--factors cannot be combined with --covariance {covariance}")
            covariance, options["n_factors"] = "factor", self.factors
        if self.frozen and not self.start:
            raise UsageError("--frozen needs --start, the model that has the values")
        if self.kind == "classifier" and not self.labels:
            raise UsageError("--kind classifier needs --labels, the column of classes")
        earlier = mixtura.load(self.start) if self.start else None
        if (settled := self._settled(earlier)) != self:
            return settled.fitter(sizes, covariance, criterion, given)
        if earlier is not None:
            if type(earlier).__name__ != _CLASSES[self.kind] or not hasattr(earlier, "warm_start"):
                raise UsageError(f"--kind {self.kind} cannot go on from a {type(earlier).__name__}")
            sizes, covariance = (
                sizes or [earlier.n_components],
                covariance or earlier.covariance_type,
            )
        chosen = {
            "columns": self.types and _types(self.types),
            "background": self.background,
            "semi_supervised": bool(self.labels) and self.kind != "classifier",
            "warm_start": earlier is not None,
            "frozen": self.frozen and _frozen(self.frozen, (sizes or [0])[0]),
        }
        options |= {name: value for name, value in chosen.items() if value}
        cls = getattr(mixtura, _CLASSES[self.kind])
        model = earlier or cls()
        model.set_params(**{n: value for n, value in cls().get_params().items() if n in _RUN})
        for name in [
            *options,
            *["errors"] * bool(self.errors and self.kind not in ("gaussian", "bayesian")),
        ]:
            if name not in model.get_params():
                flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
                raise UsageError(f"{flag} cannot be combined with --kind {self.kind}")
        return Fitter(self, model.set_params(**options), sizes, covariance, criterion)


@dataclass(frozen=True)
class Fitter:
    """A model with all its parameters but the size and the covariance type, which may be chosen."""

    kind: Kind
    model: Any
    sizes: list[int] | None
    covariance: str | None
    criterion: str

    def __post_init__(self) -> None:
        kind, applied = self.kind, not hasattr(self.model, "warm_start")
        alone: dict[str, object] = {
            "--labels": kind.labels,
            "--start": kind.start,
        }
        alone[f"--kind {kind.kind}"] = kind.kind in ("bayesian", "student")
        flags = [flag for flag, used in alone.items() if used]
        if self._chooses and flags and not applied:
            raise UsageError(f"{flags[0]} needs one size and covariance type, such as -k 3")
        if self.criterion != "bic" and applied:
            raise UsageError(f"--criterion cannot be combined with --kind {kind.kind}")

    @property
    def categories(self) -> tuple[str, ...] | None:
        """Whether the model takes columns of words. See `Roles.categories`."""
        return () if self.kind.kind == "auto" else self.model.wanted_categories

    @property
    def _chooses(self) -> bool:
        if self.sizes is None:
            return self.kind.kind != "bayesian"
        return len(self.sizes) > 1 or self.covariance == "all"

    def fit(
        self, data: "Table | Coreset", client: object, progress: Progress
    ) -> tuple[Any, "MixtureSelection | None"]:
        """The model, and the selection if there was a choice."""
        model, kind, sizes = self.model, self.kind, self.sizes or _SIZES
        if not hasattr(model, "warm_start"):
            given = {"n_components": self.sizes, "covariance_type": self.covariance}
            model.set_params(**{name: value for name, value in given.items() if value})
            return model.fit(data, kind.labels, progress=progress), None
        model.set_params(client=client)
        options = model.get_params()
        del options["n_components"], options["covariance_type"]
        if self._chooses:
            if kind.kind == "gaussian":
                options |= {"columns": "gaussian", "errors": self._errors}
            kinds = self.covariance or ("full" if self.sizes else "auto")
            found = mixtura.select_mixture(
                data, sizes, kinds, criterion=self.criterion, progress=progress, **options
            )
            return found.best_estimator_, found
        if kind.kind == "auto":
            from mixtura.models.candidates import fit_suited

            covariance = self.covariance or "full"
            return fit_suited(data, sizes[-1], covariance, progress=progress, **options), None
        model.set_params(n_components=sizes[-1], covariance_type=self.covariance or "full")
        return model.fit(data, kind.labels, errors=self._errors, progress=progress), None

    def standard_errors(self, model: Any, data: "Table | Coreset") -> dict[str, str]:
        """A line for each weight and each mean of the fitted model."""
        found, lines = model.standard_errors(data, self.kind.labels, errors=self._errors), {}
        names = getattr(
            model, "feature_names_in_", [f"x{j + 1}" for j in range(model.n_features_in_)]
        )
        for k, weight in enumerate(model.weights_):
            lines[f"component {k}, weight"] = f"{weight:.6g} +- {found.weights[k]:.2g}"
            for name, mean, error in zip(names, model.means_[k], found.means[k], strict=True):
                lines[f"component {k}, mean of {name}"] = f"{mean:.6g} +- {error:.2g}"
        return lines

    @property
    def _errors(self) -> list[str] | None:
        return split_names(self.kind.errors) if self.kind.errors else None


def _types(texts: list[str]) -> dict[str, str]:
    from mixtura.core.variables import KINDS

    types = {}
    for text in split_names(texts):
        name, _, kind = text.rpartition(":")
        if not name or kind not in KINDS:
            raise UsageError(
                f"--types takes COLUMN:TYPE, with one of {', '.join(KINDS)}, not {text!r}"
            )
        types[name] = kind
    return types


def _frozen(texts: list[str], k: int) -> dict[str, list[int]]:
    frozen = {}
    for text in texts:
        name, _, listed = text.partition(":")
        numbers = listed.split(",") if listed else [str(each) for each in range(k)]
        known = all(each.strip().isdecimal() and int(each) < k for each in numbers)
        if name not in ("weights", "means", "covariances") or not known:
            raise UsageError(
                f"--frozen takes weights, means or covariances, perhaps with components from 0 to "
                f"{k - 1} as in means:0,2, not {text!r}"
            )
        frozen[name] = list(map(int, numbers))
    return frozen
