"""Checks on `DeepGaussianMixture`'s parameters, and what "auto" comes to for a given problem."""

import math
import os
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mixtura._checks import finite_array, is_count
from mixtura.core.deep.em import M_STEPS
from mixtura.core.deep.search import SEARCHES, Search
from mixtura.core.deep.start import STARTS
from mixtura.models.base import Estimator
from mixtura.models.options import check_common, check_floor, require_valid

#: The most paths that are ever visited one by one, or given a weight each.
MAX_EXACT_PATHS = 1 << 20
#: The most numbers in the layers' matrices, or in a folded mixture's covariances.
MAX_CELLS = 1 << 27
_MAX_LAYERS = 32
_AUTO_EXACT_PATHS = 10_000
_AUTO_DATA_SIDES = 256
_MAX_DATA_SIDES = 4096
_MIN_BATCH = 8192
_STOCHASTIC_STEPS = 300

_LEAST = {"n_restarts": 0, "n_init": 1, "n_iter_no_change": 1, "verbose": 0}
_CHOICES = {
    "path_weights": ("auto", "table", "factorised"),
    "assignment": ("drawn", "best"),
    "search": ("auto", *SEARCHES),
    "m_step": ("auto", *M_STEPS),
    "init_params": ("auto", *STARTS),
}


def check_parameters(model: Estimator) -> None:
    """Raise a ValueError that names the first parameter with a value that it cannot take."""
    check_common(model, _LEAST, _CHOICES)
    check_floor(model)
    require = partial(require_valid, model)

    def fraction(value: Any) -> bool:
        return isinstance(value, Real) and 0 < float(value) < 1

    layers = model.layers
    listed = isinstance(layers, list | tuple) or (isinstance(layers, np.ndarray) and layers.ndim)
    valid = listed and 0 < len(layers) <= _MAX_LAYERS and all(is_count(n, 1) for n in layers)
    require("layers", bool(valid), f"a sequence of 1 to {_MAX_LAYERS} positive integers")
    for name in ("max_iter", "batch_size"):
        value = getattr(model, name)
        require(name, value is None or is_count(value, 1), "None or an integer >= 1")
    require("learning_rate", fraction(model.learning_rate), "above 0 and below 1")
    share = model.validation_fraction
    valid = share is None or fraction(share) or (isinstance(share, str) and share == "auto")
    require("validation_fraction", valid, "'auto', None, or between 0 and 1")
    symmetries(model)
    require("checkpoint", isinstance(model.checkpoint, str | os.PathLike | None), "None or a path")
    require("client", model.client is None or hasattr(model.client, "submit"), "a Dask client")

    paths = math.prod(widths(model))
    require("layers", paths < 1 << 62, "widths whose product is below 2^62")
    limit = f"for {paths:,} paths (the limit is {MAX_EXACT_PATHS:,})"
    few = paths <= MAX_EXACT_PATHS
    require("path_weights", few or model.path_weights != "table", f"'factorised' {limit}")
    require("search", few or model.search != "exact", f"'ascent' {limit}")
    sides = paths // widths(model)[0]
    limit = f"for {sides:,} ways through the later layers (the limit is {_MAX_DATA_SIDES:,})"
    require("search", sides <= _MAX_DATA_SIDES or model.search != "shortlist", f"'ascent' {limit}")


def widths(model: Estimator) -> tuple[int, ...]:
    """`layers` as plain integers."""
    return tuple(map(int, model.layers))


def n_symmetries(model: Estimator) -> int:
    """How many nodes of the first layer share each matrix."""
    return 1 if model.symmetries is None else np.shape(model.symmetries)[0]


def free_widths(model: Estimator) -> tuple[int, ...]:
    """The number of matrices that each layer learns."""
    first, *others = widths(model)
    return first // n_symmetries(model), *others


def symmetries(model: Estimator, d: int | None = None) -> np.ndarray | None:
    """`symmetries` as float64 matrices, after checking them, and that they suit d columns."""
    if model.symmetries is None:
        return None
    maps = finite_array(model.symmetries, "symmetries")
    d = d or (maps.shape[-1] if maps.ndim else 1)
    if maps.shape[1:] != (d, d) or not maps.size:
        raise ValueError(f"symmetries must have the shape (G, {d}, {d}), not {maps.shape}")
    if not np.allclose(np.linalg.slogdet(maps)[1], 0, atol=1e-3):
        raise ValueError("symmetries must keep volumes: each needs a determinant of 1 or -1")
    if widths(model)[0] % len(maps):
        raise ValueError(
            f"the first layer's width, {widths(model)[0]}, must be a multiple of the number of "
            f"symmetries, {len(maps)}"
        )
    return maps


def search(model: Estimator, layers: tuple[int, ...], *, draw: bool) -> Search:
    """The E-step. Coordinate ascent often misses, so it is kept for models that need it."""
    kind = model.search
    paths = math.prod(layers)
    sides = math.prod(layers[1:])
    if kind == "auto" and sides <= _AUTO_DATA_SIDES:
        kind = "exact" if paths <= _AUTO_EXACT_PATHS else "shortlist"
    possible = {"exact": paths <= MAX_EXACT_PATHS, "shortlist": sides <= _MAX_DATA_SIDES}
    return Search(
        kind if possible.get(kind) else "ascent", draw, model.n_restarts, model.n_jobs, model.client
    )


def factorised(model: Estimator, n_rows: float) -> bool:
    """Whether the path weights are a product. A table needs some rows for each of its cells."""
    if model.path_weights != "auto":
        return model.path_weights == "factorised"
    return math.prod(widths(model)) > min(n_rows / 20, MAX_EXACT_PATHS / 16)


def batch_size(model: Estimator, d: int) -> int:
    """The rows of a stochastic step: several for each column, in each node of the widest layer."""
    return model.batch_size or max(_MIN_BATCH, 10 * d * max(free_widths(model)))


def m_step(model: Estimator, n_rows: int, d: int) -> str:
    """The M-step for rows in memory."""
    if model.m_step != "auto":
        return model.m_step
    if n_rows >= 4 * batch_size(model, d):
        return "stochastic"
    # A folded gradient costs about d^3 a path, and the other several d^2 a row.
    sides = min(math.prod(widths(model)[:-1]), n_rows)
    cheaper = sides * widths(model)[-1] * d <= 2 * n_rows
    return "folded" if cheaper and sides * d * d <= MAX_CELLS / 8 else "paths"


def passes(model: Estimator, steps_a_pass: int) -> int:
    """The passes of a stochastic fit."""
    return model.max_iter or min(100, math.ceil(_STOCHASTIC_STEPS / steps_a_pass))
