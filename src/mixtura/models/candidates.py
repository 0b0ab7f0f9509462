"""Reading a table once, and finding the kind of mixture that it calls for."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mixtura._checks import generator
from mixtura._progress import Progress, silent
from mixtura.core.schema import Roles, listed
from mixtura.core.variables import Variables
from mixtura.io.tables.chunks import Data, Weights
from mixtura.io.tables.sources import as_source
from mixtura.models.flat.base import FlatMixture
from mixtura.models.gaussian.estimator import GaussianMixture
from mixtura.models.intake.sides import Side
from mixtura.models.intake.table import Table
from mixtura.models.latent.columns import Columns, variables_of
from mixtura.models.latent.estimator import LatentClassMixture


class Suited(NamedTuple):
    """A table, and the kinds of its columns, or None if they are all Gaussian.

    `make` takes a size and a covariance type, and gives an unfitted model with the table's schema.
    """

    table: Table
    variables: Variables | None
    make: Callable[[int, str], FlatMixture]


def read_suited(
    X: Data,
    sample_weight: Weights,
    largest: int,
    parameters: Mapping[str, Any],
    rng: np.random.Generator,
    progress: Progress,
    *,
    errors: Side = None,
    applied: bool = False,
) -> Suited:
    """Read X for mixtures of up to the `largest` size, with these `parameters`.

    With an option that only `GaussianMixture` has, every column is Gaussian. For a model that is
    `applied`, as an imputer's is, only `columns` makes any inflated, and no category is dropped.
    """
    options = dict(parameters)
    columns: Columns = options.pop("columns", None)
    reader: FlatMixture = GaussianMixture(largest, **options)
    reader.check_parameters()
    if reader.semi_supervised:
        raise ValueError("semi_supervised needs one label a row, which only fit takes, as y")
    defaults, shared = GaussianMixture().get_params(), LatentClassMixture().get_params()
    own = [n for n, value in options.items() if n not in shared and not _same(value, defaults[n])]
    own += ["errors"] * (errors is not None)
    latent = {name: value for name, value in options.items() if name in shared}
    if not own:
        reader = LatentClassMixture(largest, columns=columns, **latent)
        reader.check_parameters()
    elif columns not in (None, "gaussian"):
        raise ValueError(f"columns cannot be combined with {own[0]}")
    table = reader.read(X, None, sample_weight, errors, rng, progress, reset=True)
    if not applied and columns in (None, "gaussian"):
        table = _without_one_word_columns(table)
    table.check()
    variables = None if own else variables_of(table, columns, inflated=not applied)
    if variables is None or variables.all_gaussian:
        return Suited(table, None, partial(_made, GaussianMixture, options, table))
    latent["columns"] = variables
    return Suited(table, variables, partial(_made, LatentClassMixture, latent, table))


def fit_suited(
    X: Data,
    n_components: int,
    covariance_type: str,
    *,
    sample_weight: Weights = None,
    progress: Progress | None = None,
    applied: bool = False,
    **parameters: Any,
) -> FlatMixture:
    """A `GaussianMixture`, or a `LatentClassMixture` if the table calls for one."""
    GaussianMixture(n_components, covariance_type=covariance_type).check_parameters()
    rng = generator(parameters.get("random_state"))
    progress = progress or silent
    table, _, make = read_suited(
        X, sample_weight, n_components, parameters, rng, progress, applied=applied
    )
    model = make(n_components, covariance_type)
    model.fit_table(table, rng, progress)
    return with_own_columns(model, parameters)


def with_own_columns(model: FlatMixture, parameters: Mapping[str, Any]) -> FlatMixture:
    """A fitted model, with the caller's `columns` in place of the kinds that were found."""
    if isinstance(model, LatentClassMixture):
        model.columns = parameters.get("columns")
    return model


def _without_one_word_columns(table: Table) -> Table:
    """A column that repeats one word, such as a unit, does not call for another kind of model."""
    schema = table.schema
    assert schema is not None
    spare = [j for j in schema.worded if len(schema.columns[j].levels or ()) < 2]
    if not spare or not schema.named or len(spare) == len(schema.features):
        return table
    names = listed(f"{schema.columns[j].name!r} (one word)" for j in spare)
    warnings.warn(f"skipped columns that are not numeric: {names}", stacklevel=1)
    kept = [j for j in range(len(schema.features)) if j not in spare]
    unread = {j: replace(schema.columns[j], role="kept", levels=None) for j in spare}
    schema = schema.changed(unread).plus(())
    source = table.source and as_source(table.source, roles=Roles(schema))
    return replace(table, rows=table.alike(table.rows[:, kept]), schema=schema, source=source)


def _same(value: object, default: object) -> bool:
    return value is default or (isinstance(value, str | int | np.bool_) and value == default)


def _made(
    cls: Callable[..., FlatMixture], options: Mapping[str, Any], table: Table, size: int, kind: str
) -> FlatMixture:
    assert table.schema is not None
    model = cls(size, covariance_type=kind, **options)
    model.set_schema(table.schema)
    return model
