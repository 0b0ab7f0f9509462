"""`DeepGaussianMixture` to and from a model file or a checkpoint."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mixtura._checks import finite_array
from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.whitening import Whitening
from mixtura.formats.archive import Archive
from mixtura.formats.checkpoint import Checkpoint
from mixtura.models.base import Contents
from mixtura.models.deep.fitting import State


def model_contents(state: State, converged: bool, m_step: str) -> Contents:
    """The model that a fit has reached, and the record of that fit."""
    meta = {"layers": len(state.model.maps), "converged": converged, "m_step": m_step}
    arrays = _model_arrays(state.best or state.model) | vars(state.whitening)
    arrays["objectives"] = np.array(state.objectives, float)
    arrays["held_out"] = np.array(state.held_out, float)
    return meta, arrays


def run_contents(state: State, fingerprint: list[Any]) -> Contents:
    """What a checkpoint holds besides. `fingerprint` identifies the data."""
    arrays = {"ridge": state.ridge}
    if state.best is not None:
        arrays |= _model_arrays(state.model)
    if state.paths is not None:
        arrays["paths"] = state.paths.astype(np.min_scalar_type(max(state.model.widths)))
    return {"seed": state.seed, "steps": state.steps, "data": fingerprint}, arrays


def fitted_state(archive: Archive) -> State:
    """The model in a file and the record of its fit, after checking their arrays."""
    arrays = archive.arrays
    centre = finite_array(arrays["centre"], "centre")
    basis = finite_array(arrays["basis"], "basis")
    d = len(centre)
    if not d or centre.shape != (d,) or basis.shape != (d, d) or not np.linalg.slogdet(basis)[0]:
        raise ValueError("its centre and basis do not make a whitening")
    model = _model(arrays, archive.meta["layers"], d)
    objectives, held_out = (list(map(float, arrays[name])) for name in ("objectives", "held_out"))
    return State(model, Whitening(centre, basis), np.empty(0), 0, objectives, held_out)


def resumed_state(checkpoint: Checkpoint, widths: tuple[int, ...], n_rows: int, d: int) -> State:
    """The state in a checkpoint, for a model of these widths on n rows of d columns."""
    assert checkpoint.model is not None
    arrays = checkpoint.arrays
    state = fitted_state(checkpoint.model)
    state.ridge = finite_array(arrays["ridge"], "ridge")
    state.seed = abs(int(checkpoint.state["seed"]))
    state.steps = abs(int(checkpoint.state["steps"]))
    if state.held_out:
        state.best = state.model
        state.model = _model(arrays, len(widths), d)
    if (
        not state.ridge.shape == state.whitening.basis.shape == (d, d)
        or state.model.widths != widths
    ):
        raise ValueError("its arrays do not match its layers")
    if "paths" in arrays:
        state.paths = paths = arrays["paths"].astype(np.intp)
        valid = paths.shape == (n_rows, len(widths))
        if not (valid and paths.min() >= 0 and (paths < widths).all()):
            raise ValueError("its paths do not match its layers")
    return state


def _model_arrays(model: DeepMixture) -> dict[str, np.ndarray]:
    d = model.n_features
    layers = [layer[:, :d] for layer in model.maps]
    layers[0] = layers[0][:, _lower(d)]
    arrays = {f"layer{j}": layer for j, layer in enumerate(layers)}
    return arrays | {f"weights{j}": table for j, table in enumerate(model.weights)}


def _model(arrays: Mapping[str, np.ndarray], depth: int, d: int) -> DeepMixture:
    # The kernels check no bounds, so every shape is checked here.
    maps = []
    dtype = arrays["layer0"].dtype
    for j in range(depth):
        stored = arrays[f"layer{j}"]
        shape = (d, d + 1) if j else (d * (d + 3) // 2,)
        if dtype not in (np.float32, np.float64) or stored.shape[1:] != shape or not len(stored):
            raise ValueError(f"layer {j} has the wrong shape or type")
        layer = np.tile(np.eye(d + 1, dtype=dtype), (len(stored), 1, 1))
        layer[:, :d][:, slice(None) if j else _lower(d)] = finite_array(stored, f"layer {j}")
        maps.append(layer)
    widths = tuple(map(len, maps))
    shapes = [(width,) for width in widths] if "weights1" in arrays else [widths]
    weights = tuple(finite_array(arrays[f"weights{j}"], "weights") for j in range(len(shapes)))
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
