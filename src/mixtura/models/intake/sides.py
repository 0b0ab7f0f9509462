"""Columns that go with the rows but are not features: known labels, or measurement errors.

They travel as the last columns of each row, so coresets, files and clusters carry them unawares.
"""

from collections.abc import Mapping
from typing import Any

#: Values for each row, as an array, a frame or a Dask collection; or the names of their columns.
Side = Any
#: Those that are given, by their role: "label" or "error".
Sides = Mapping[str, Side]


def side_names(side: Side) -> tuple[str, ...]:
    """The columns that `side` names, if it is names."""
    if isinstance(side, str):
        return (side,)
    listing = isinstance(side, list | tuple) or (
        getattr(side, "ndim", None) == 1 and not hasattr(side, "index") and side.dtype.kind in "OU"
    )
    return tuple(side) if listing and all(isinstance(name, str) for name in side) else ()


def side_values(sides: Sides | None) -> Sides:
    """Those that are values, and so are not among the table's columns."""
    return {role: side for role, side in (sides or {}).items() if not side_names(side)}
