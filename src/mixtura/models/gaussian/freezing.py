"""The `frozen` parameter: what it names, and where the values come from."""

from collections.abc import Collection, Mapping, Set
from typing import Any

import numpy as np

from mixtura.core import covariance
from mixtura.core.families.frozen import Frozen

#: Names of parameters, each with its components or with all of them.
Freezing = str | Collection[str] | Mapping[str, Collection[int]] | None

_SOURCES = {"weights": "weights_init", "means": "means_init", "covariances": "precisions_init"}


def masks(frozen: Freezing, k: int) -> dict[str, np.ndarray]:
    """For each parameter that is frozen in any of the k components, in which, (K,)."""
    names = [frozen] if isinstance(frozen, str) else () if frozen is None else frozen
    if not isinstance(names, Collection) or not all(name in tuple(_SOURCES) for name in names):
        raise ValueError(
            f"frozen must name some of {tuple(_SOURCES)}, as in 'means' or {{'means': [0]}}, "
            f"not {frozen!r}"
        )
    found = {}
    for name in names:
        listed: Any = frozen[name] if isinstance(frozen, Mapping) else range(k)
        chosen = np.atleast_1d(sorted(listed) if isinstance(listed, Set) else listed)
        if chosen.size:
            if chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= k:
                raise ValueError(f"frozen[{name!r}] must list components from 0 to {k - 1}")
            found[name] = np.isin(np.arange(k), chosen)
    return found


def require_values(held: Collection[str], model: object) -> None:
    """Raise unless the model has a start for each of these parameters."""
    for name in held:
        if getattr(model, _SOURCES[name]) is None:
            raise ValueError(f"frozen {name} need {_SOURCES[name]}, or warm_start after a fit")


def frozen_at(
    held: Mapping[str, np.ndarray], source: Mapping[str, Any], covariance_type: str, d: int
) -> Frozen:
    """The parameters that `held` masks, at their values in a start or in an earlier fit."""
    values = {name: source[name] for name in held}
    if "covariances" in held:
        values["covariances"] = covariance.stacked(values["covariances"], covariance_type, d)
    return Frozen(**{name: (mask, values[name]) for name, mask in held.items()})


def n_frozen(held: Mapping[str, np.ndarray], kind: str, d: int) -> int:
    """How many fewer free parameters there are."""
    counts = {name: int(mask.sum()) for name, mask in held.items()}
    weights = min(counts["weights"], len(held["weights"]) - 1) if "weights" in held else 0
    spreads = (
        covariance.n_parameters(kind, counts["covariances"], d) if "covariances" in held else 0
    )
    return weights + d * counts.get("means", 0) + spreads
