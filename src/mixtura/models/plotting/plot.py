"""`plot`: a picture of what a mixture's components are."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mixtura._extras import require
from mixtura._progress import Progress, silent
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.schema import Roles, Schema
from mixtura.io.tables.chunks import Chunk, Data
from mixtura.io.tables.sources import as_source
from mixtura.models.flat.base import FlatMixture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 20_000


def plot(model: Any, X: Data = None, *, columns: Sequence[int | str] | None = None) -> "Figure":
    """Draw what the components are: a chart of their profile, and ellipses over the rows.

    A model of one column gets a histogram with the components' curves. One that `select_mixture`
    chose also gets the candidates' scores. It needs the ``plot`` extra.

    Parameters
    ----------
    model
        A fitted flat mixture of any kind, its `mixture_`, or what `select_mixture` returns.
    X : optional
        Rows to draw beneath the components, as for `predict`. Up to 20,000 are chosen at random.
    columns : list of str or int, optional
        The Gaussian columns for the ellipses, by name or by position from 0. The default is the
        two that separate the components best.

    Returns
    -------
    matplotlib.figure.Figure
        One of pyplot's, so that a notebook or ``pyplot.show()`` shows it.
    """
    require("matplotlib", extra="plot", purpose="mixtura.plot")
    from matplotlib import pyplot

    from mixtura.models.plotting.panels import Drawing

    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, FlatMixture | FiniteMixture):
        raise ValueError(f"plot takes a fitted flat mixture, not a {type(model).__name__}")
    mixture = model.density_ if isinstance(model, FlatMixture) else model
    schema = getattr(model, "schema", None) or Schema.of(None, mixture.n_features)
    shown = [_position(column, schema.features) for column in columns or ()]
    rows = None
    if X is not None:
        rows = uniform_sample(as_source(X, roles=Roles(schema.features)).chunks(), silent)
    drawing = Drawing(mixture, schema, shown, rows, getattr(model, "selection", None))
    return drawing.on(pyplot.figure)


def uniform_sample(chunks: Iterable[Chunk], progress: Progress) -> np.ndarray | None:
    """Some of the rows, in one pass: those with the smallest random keys."""
    rng, done = np.random.default_rng(0), 0
    rows, keys = None, np.empty(0)
    for more, _ in chunks:
        rows = more if rows is None else np.concatenate([rows, more])
        keys = np.concatenate([keys, rng.random(len(more))])
        kept = np.argpartition(keys, min(_MOST_ROWS, len(keys) - 1))[:_MOST_ROWS]
        rows, keys, done = rows[kept], keys[kept], done + len(more)
        progress("Reading rows", done, None)
    return rows


def _position(column: int | str, features: Schema) -> int:
    if isinstance(column, str):
        return features.find([column])[0]
    if not 0 <= column < len(features):
        raise ValueError(f"there is no column {column} among the model's {len(features)}")
    return column
