"""`GaussianMixture` to and from the contents of a model file."""

from typing import Any

import numpy as np

from mixtura._archive import Archive
from mixtura._checks import finite_array, saved_seed
from mixtura.core.em.loop import Fit
from mixtura.core.mixture import Mixture
from mixtura.models.gaussian.options import check_parameters
from mixtura.models.intake.rows import set_features

_STARTS = ("weights_init", "means_init", "precisions_init")
#: The columns of a selection's table of scores, and their types.
SCORES = {
    "n_components": int,
    "covariance_type": str,
    "log_likelihood": float,
    "n_parameters": int,
    "bic": float,
    "aic": float,
    "converged": bool,
}


def to_archive(model: Any) -> Archive:
    """Everything but the client, and a `random_state` that is not a seed."""
    mixture, parameters = model.mixture_, model.get_params()
    arrays = mixture._arrays() | {"lower_bounds": np.array(model.lower_bounds_, np.float64)}
    for name in _STARTS:
        if (values := parameters.pop(name)) is not None:
            arrays[name] = finite_array(values, name)
    del parameters["client"]
    parameters["random_state"] = saved_seed(model.random_state)
    if not isinstance(model.reg_covar, str):
        parameters["reg_covar"] = np.asarray(model.reg_covar).tolist()
    meta = {
        "parameters": parameters,
        "covariance_type": mixture.covariance_type,
        "feature_names": getattr(model, "feature_names_in_", None),
        "converged": model.converged_,
        "n_recovered": model.n_recovered_,
        "weight": model._weight,
    }
    if model._selection is not None:
        meta["selection"] = {"criterion": model._criterion, "scores": model._selection}
    if model._stream is not None:
        meta["stream"], held = model._stream._state()
        arrays |= {f"stream/{name}": array for name, array in held.items()}
    return Archive("GaussianMixture", model._FORMAT_VERSION, meta, arrays)


def from_archive(cls: Any, archive: Archive) -> Any:
    """The fitted model, after checking all that the file says of it."""
    meta, arrays = archive.meta, archive.arrays
    starts = {name: arrays[name] for name in _STARTS if name in arrays}
    model = cls(**meta["parameters"], **starts)
    check_parameters(model)
    mixture = Mixture._from_arrays(arrays, meta["covariance_type"])
    names, weight = meta["feature_names"], float(meta["weight"])
    if names is not None and [type(name) for name in names] != [str] * mixture.n_features:
        raise ValueError("its column names do not match its columns")
    if not 0 < weight < np.inf:
        raise ValueError("its total weight is not a positive number")
    bounds = [float(bound) for bound in arrays["lower_bounds"]]
    set_features(model, mixture.n_features, names and list(names))
    model._adopt(Fit(mixture, bounds, bool(meta["converged"]), int(meta["n_recovered"])), weight)
    if "selection" in meta:
        scores, model._criterion = meta["selection"]["scores"], meta["selection"]["criterion"]
        model._selection = {name: list(map(kind, scores[name])) for name, kind in SCORES.items()}
        lengths = {len(column) for column in model._selection.values()}
        if model._criterion not in ("bic", "aic") or len(lengths) > 1:
            raise ValueError("its table of scores is malformed")
    if "stream" in meta:
        from mixtura.models.stream import CoresetStream

        held = {name[7:]: array for name, array in arrays.items() if name.startswith("stream/")}
        model._stream = CoresetStream._from_state(meta["stream"], held)
    return model
