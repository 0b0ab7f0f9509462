"""A flat mixture's state, to and from the contents of a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mixtura._archive import Archive
from mixtura._checks import finite_array, saved_seed
from mixtura.core.em.fit import Fit
from mixtura.core.kinds.extended import Extended, extended
from mixtura.core.mixture import Mixture
from mixtura.core.schema import Schema
from mixtura.models.gaussian.freezing import masks

if TYPE_CHECKING:
    from mixtura.models.stream import CoresetStream

#: A criterion, and the columns of a table of scores.
Selection = tuple[str, dict[str, list[Any]]]

CRITERIA = ("bic", "aic", "icl", "held-out")
#: The columns that a table of scores may have, and their types.
SCORES: dict[str, type] = {
    "n_components": int,
    "covariance_type": str,
    "log_likelihood": float,
    "n_parameters": int,
    **dict.fromkeys(CRITERIA, float),
    "converged": bool,
}
_STARTS = ("weights_init", "means_init", "precisions_init")


@dataclass(frozen=True)
class Saved:
    """All of a fitted model. A file lacks its client, and a `random_state` that is not a seed."""

    parameters: dict[str, Any]
    fit: Fit
    schema: Schema
    weight: float
    selection: Selection | None
    stream: "CoresetStream | None"

    def archive(self, kind: str, version: int) -> Archive:
        """The contents of a file."""
        parameters, fit = dict(self.parameters), self.fit
        arrays = fit.mixture._arrays() | {"lower_bounds": np.array(fit.lower_bounds, np.float64)}
        for name in _STARTS:
            if (values := parameters.pop(name, None)) is not None:
                arrays[name] = finite_array(values, name)
        del parameters["client"]
        if (frozen := parameters.get("frozen")) is not None:
            held = masks(frozen, fit.mixture.n_components)
            if isinstance(frozen, Mapping):
                parameters["frozen"] = {name: np.flatnonzero(held[name]).tolist() for name in held}
            elif not isinstance(frozen, str):
                parameters["frozen"] = list(held)
        parameters["random_state"] = saved_seed(parameters["random_state"])
        meta = {
            "parameters": {name: np.asarray(value).tolist() for name, value in parameters.items()},
            "covariance_type": fit.mixture.covariance_type,
            **self.schema.state(),
            "converged": fit.converged,
            "n_recovered": fit.recovered,
            "weight": self.weight,
        }
        if self.selection is not None:
            meta["selection"] = {"criterion": self.selection[0], "scores": self.selection[1]}
        if self.stream is not None:
            meta["stream"], held = self.stream._state()
            arrays |= {f"stream/{name}": array for name, array in held.items()}
        return Archive(kind, version, meta, arrays)

    @classmethod
    def of(cls, archive: Archive, kinds: Sequence[type[Extended]]) -> Self:
        """What a file holds, with all but the parameters checked. It may be one of the `kinds`."""
        meta, arrays = archive.meta, archive.arrays
        starts = {name: arrays[name] for name in _STARTS if name in arrays}
        mixture = Mixture._from_arrays(arrays, meta["covariance_type"])
        mixture = extended(mixture, arrays, kinds)
        if not 0 < (weight := float(meta["weight"])) < np.inf:
            raise ValueError("its total weight is not a positive number")
        bounds = [float(bound) for bound in arrays["lower_bounds"]]
        return cls(
            meta["parameters"] | starts,
            Fit(mixture, bounds, bool(meta["converged"]), int(meta["n_recovered"])),
            Schema.from_state(meta, mixture.n_features),
            weight,
            _selection(**meta["selection"]) if "selection" in meta else None,
            _stream(meta["stream"], arrays) if "stream" in meta else None,
        )


def _selection(criterion: str, scores: dict[str, list[Any]]) -> Selection:
    needed = [
        name for name in SCORES if name == criterion or name in scores or name not in CRITERIA
    ]
    columns = {name: list(map(SCORES[name], scores[name])) for name in needed}
    if criterion not in CRITERIA or len({len(column) for column in columns.values()}) > 1:
        raise ValueError("its table of scores is malformed")
    return criterion, columns


def _stream(meta: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> "CoresetStream":
    from mixtura.models.stream import CoresetStream

    held = {name[7:]: array for name, array in arrays.items() if name.startswith("stream/")}
    return CoresetStream._from_state(meta, held)
