"""`DeepGaussianMixture` to and from a model file. A checkpoint is a model file with more in it."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura._archive import Archive
from mixtura._checks import finite_array, saved_seed
from mixtura._loading import load
from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.whitening import Whitening
from mixtura.models.deep import options
from mixtura.models.deep.fitting import State
from mixtura.models.intake.rows import schema_of

if TYPE_CHECKING:
    from mixtura.models.deep.estimator import DeepGaussianMixture

VERSION = 3
# These may differ between a checkpoint and the fit that resumes it.
_FREE = ("max_iter", "tol", "n_iter_no_change", "random_state", "warm_start", "n_jobs", "verbose")


def to_archive(
    estimator: "DeepGaussianMixture",
    state: State,
    converged: bool,
    m_step: str,
    mark: list[Any] | None = None,
) -> Archive:
    """The model that a fit has reached. With a `mark` of its data, the fit can be resumed."""
    meta: dict[str, Any] = {
        "parameters": _parameters(estimator),
        "layers": len(state.model.maps),
        **schema_of(estimator).state(),
        "converged": converged,
        "m_step": m_step,
    }
    arrays = _model_arrays(state.best or state.model, "") | vars(state.whitening)
    if (symmetries := meta["parameters"].pop("symmetries")) is not None:
        arrays["symmetries"] = np.array(symmetries, float)
    arrays["objectives"] = np.array(state.objectives, float)
    arrays["held_out"] = np.array(state.held_out, float)
    if mark is not None:
        meta["checkpoint"] = {"seed": state.seed, "steps": state.steps, "data": mark}
        arrays["checkpoint/ridge"] = state.ridge
        if state.best is not None:
            arrays |= _model_arrays(state.model, "checkpoint/")
        if state.paths is not None:
            narrow = np.min_scalar_type(max(state.model.widths))
            arrays["checkpoint/paths"] = state.paths.astype(narrow)
    return Archive("DeepGaussianMixture", VERSION, meta, arrays)


def fitted_state(archive: Archive) -> State:
    """The model in a file and the record of its fit, after checking their arrays."""
    arrays = archive.arrays
    centre, basis = finite_array(arrays["centre"], "centre"), finite_array(arrays["basis"], "basis")
    d = len(centre)
    if not d or centre.shape != (d,) or basis.shape != (d, d) or not np.linalg.slogdet(basis)[0]:
        raise ValueError("its centre and basis do not make a whitening")
    model = _model(arrays, "", archive.meta["layers"], d)
    objectives, held_out = (list(map(float, arrays[name])) for name in ("objectives", "held_out"))
    return State(model, Whitening(centre, basis), np.empty(0), 0, objectives, held_out)


def read_checkpoint(estimator: "DeepGaussianMixture") -> Archive | None:
    """The estimator's checkpoint, if it has been written, and for these same parameters."""
    path = estimator.checkpoint
    if path is None:
        return None
    if not os.path.exists(path):
        if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
            raise FileNotFoundError(
                f"the folder of the checkpoint {os.fspath(path)} does not exist"
            )
        return None
    archive = Archive.read(path)
    resumable = archive.meta.get("checkpoint") if archive.kind == "DeepGaussianMixture" else None
    if not (isinstance(resumable, dict) and isinstance(resumable.get("seed"), int)):
        raise ValueError(f"{os.fspath(path)} is not a checkpoint, and would be overwritten")
    theirs = _parameters(load(path))
    for name, value in _parameters(estimator).items():
        if name not in _FREE and value != theirs[name]:
            raise ValueError(
                f"the checkpoint {os.fspath(path)} has {name}={theirs[name]!r}, not {value!r}: "
                "delete it to start afresh"
            )
    return archive


def seed_of(checkpoint: Archive) -> int:
    """The seed of the fit that wrote a checkpoint."""
    return checkpoint.meta["checkpoint"]["seed"]


def resume(
    estimator: "DeepGaussianMixture", archive: Archive, mark: list[Any], n_rows: int
) -> State:
    """The state in a checkpoint, which must come from data with the same `mark`."""
    arrays, name = archive.arrays, estimator.checkpoint
    state = fitted_state(archive)
    model, whitening = state.model, state.whitening
    try:
        meta = archive.meta["checkpoint"]
        same = meta["data"] == mark and model.n_features == estimator.n_features_in_
        state.ridge = finite_array(arrays["checkpoint/ridge"], "ridge")
        state.seed, state.steps = abs(int(meta["seed"])), abs(int(meta["steps"]))
        if state.held_out:
            state.best = model
            state.model = _model(arrays, "checkpoint/", len(model.maps), model.n_features)
        if state.ridge.shape != whitening.basis.shape or state.model.widths != options.widths(
            estimator
        ):
            raise ValueError("its arrays do not match its layers")
        if same and "checkpoint/paths" in arrays:
            state.paths = paths = arrays["checkpoint/paths"].astype(np.intp)
            valid = paths.shape == (n_rows, len(model.maps))
            if not (valid and paths.min() >= 0 and (paths < state.model.widths).all()):
                raise ValueError("its paths do not match its layers")
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the checkpoint {name} is damaged: {error}") from error
    if not same:
        raise ValueError(f"the checkpoint {name} comes from other data: delete it to start afresh")
    return state


def _parameters(estimator: "DeepGaussianMixture") -> dict[str, Any]:
    """The parameters as JSON has them, less those that belong to one process or machine."""
    parameters = estimator.get_params()
    del parameters["client"], parameters["checkpoint"]
    parameters["random_state"] = saved_seed(estimator.random_state)
    return {name: np.asarray(value).tolist() for name, value in parameters.items()}


def _model_arrays(model: DeepMixture, prefix: str) -> dict[str, np.ndarray]:
    d = model.n_features
    layers = [layer[:, :d] for layer in model.maps]
    layers[0] = layers[0][:, _lower(d)]
    arrays = {f"{prefix}layer{j}": layer for j, layer in enumerate(layers)}
    return arrays | {f"{prefix}weights{j}": table for j, table in enumerate(model.weights)}


def _model(arrays: Mapping[str, np.ndarray], prefix: str, depth: int, d: int) -> DeepMixture:
    # The kernels check no bounds, so every shape is checked here.
    maps, dtype = [], arrays[f"{prefix}layer0"].dtype
    for j in range(depth):
        stored = arrays[f"{prefix}layer{j}"]
        shape = (d, d + 1) if j else (d * (d + 3) // 2,)
        if dtype not in (np.float32, np.float64) or stored.shape[1:] != shape or not len(stored):
            raise ValueError(f"layer {j} has the wrong shape or type")
        layer = np.tile(np.eye(d + 1, dtype=dtype), (len(stored), 1, 1))
        layer[:, :d][:, slice(None) if j else _lower(d)] = finite_array(stored, f"layer {j}")
        maps.append(layer)
    widths = tuple(map(len, maps))
    shapes = [(width,) for width in widths] if f"{prefix}weights1" in arrays else [widths]
    weights = tuple(
        finite_array(arrays[f"{prefix}weights{j}"], "weights") for j in range(len(shapes))
    )
    for table, expected in zip(weights, shapes, strict=True):
        if table.shape != expected or table.min() <= 0 or abs(table.sum() - 1) > 1e-8:
            raise ValueError("its path weights are not a distribution over its paths")
    model = DeepMixture(tuple(maps), weights)
    with np.errstate(divide="ignore", invalid="ignore"):
        if not np.isfinite(np.concatenate(model.log_dets)).all():
            raise ValueError("one of its matrices is singular")
    return model


def _lower(d: int) -> np.ndarray:
    """Which entries of layer 0's [Q c] can be other than 0."""
    return np.column_stack([np.tri(d, dtype=bool), np.ones(d, bool)])
