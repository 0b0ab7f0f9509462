"""The one way to checkpoint: a model file that also holds what its run needs to go on.

It opens as the model that the run had reached. The run's own values are in ``meta.checkpoint``, and
its arrays are under ``checkpoint/``.
"""

import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from mixtura._files import PathLike
from mixtura.formats.archive import Archive, prefixed, under
from mixtura.formats.kinds import read, reporting_damage

_PREFIX = "checkpoint/"


class Checkpoint:
    """The checkpoint of a run that makes a model of this `kind`. With no `path`, nothing is kept.

    A file that is anything else is refused, since it would be overwritten.

    Attributes
    ----------
    model : Archive or None
        What an earlier run left, if there was one.
    state, arrays : dict
        What that run passed to `write`.
    """

    def __init__(self, path: PathLike | None, kind: str) -> None:
        self.path = path
        self.model: Archive | None = None
        self.state: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        if path is None:
            return
        if not os.path.exists(path):
            if not os.path.isdir(os.path.dirname(os.path.abspath(path))):
                raise FileNotFoundError(f"the folder of the checkpoint {path} does not exist")
            return
        self.model = read(path)
        if self.model.kind != kind or not isinstance(self.model.meta.get("checkpoint"), dict):
            raise self._refusal(
                f"it is not a checkpoint of the kind {kind}, and would be overwritten"
            )
        self.state = self.model.meta["checkpoint"]
        self.arrays = under(self.model.arrays, _PREFIX)

    def require_same(
        self, ours: Mapping[str, Any], theirs: Mapping[str, Any], free: Collection[str] = ()
    ) -> None:
        """Raise unless the earlier run had our settings, but for those that are `free`."""
        for name, value in ours.items():
            if name not in free and not np.array_equal(value, theirs.get(name)):  # type: ignore[arg-type]
                raise self._refusal(f"it has {name}={theirs.get(name)!r}, not {value!r}")

    def require_data(self, fingerprint: object) -> None:
        """Raise unless the earlier run's state has this as its "data"."""
        if self.state.get("data") != fingerprint:
            raise self._refusal("it comes from other data")

    def reading(self) -> AbstractContextManager[None]:
        """A block in which an error means that the checkpoint is damaged."""
        return reporting_damage(f"the checkpoint {self.path}")

    def write(
        self, model: Archive, state: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> None:
        """Replace the file, atomically, by this model and the run's own values and arrays."""
        if self.path is not None:
            meta = {**model.meta, "checkpoint": state}
            together = {**model.arrays, **prefixed(arrays, _PREFIX)}
            replace(model, meta=meta, arrays=together).write(self.path)

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"cannot resume from {self.path}: {reason}. Delete it to start afresh")
