"""A file that lets the learning of a prior carry on from where it was stopped."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mixtura._files import PathLike
from mixtura.formats.archive import Archive
from mixtura.imaging.priors.patch_prior import PatchPrior

_SECONDS_APART = 60.0
_PREFIX = "checkpoint/"


class Checkpoint:
    """The prior that a run began its descents from, and the state of each descent so far.

    The file opens as that prior. With no `path`, nothing is kept.
    """

    def __init__(self, path: PathLike | None = None, run: Mapping[str, str] | None = None) -> None:
        """`run` holds all that decides the result, so that another run is not resumed in error."""
        self._path, self._run, self._written = path, dict(run or {}), time.monotonic()
        self._arrays: dict[str, np.ndarray] = {}
        self.prior: PatchPrior | None = None
        if path is None:
            return
        if not os.path.exists(path):
            os.stat(os.path.dirname(os.path.abspath(path)))
            return
        archive = Archive.read(path)
        earlier = archive.meta.get("checkpoint")
        if archive.kind != "PatchPrior" or not isinstance(earlier, dict):
            raise self._refusal("it is not the checkpoint of a prior")
        if changed := [name for name in self._run if earlier.get(name) != self._run[name]]:
            raise self._refusal(f"that run differed in {', '.join(changed)}")
        try:
            self.prior = PatchPrior.from_archive(archive)
        except (KeyError, TypeError, ValueError) as error:
            raise self._refusal("it is damaged") from error
        self._arrays = {k: a for k, a in archive.arrays.items() if k.startswith(_PREFIX)}

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(f"cannot resume from {self._path}: {reason}")

    def begin(self, prior: PatchPrior) -> None:
        """Keep the prior that the descents will start from."""
        self.prior = prior
        self._write()

    def recall(self, stage: str, blank: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """The state that was kept of a stage, if any. Its arrays are like those of `blank`."""
        start = f"{_PREFIX}{stage}/"
        found = {k.removeprefix(start): a for k, a in self._arrays.items() if k.startswith(start)}
        if not found:
            return None
        if any(name not in found or found[name].shape != a.shape for name, a in blank.items()):
            raise self._refusal("it is damaged, or comes from another release")
        return found

    def is_due(self, finished: bool) -> bool:
        """Whether a state should be kept now."""
        waited = time.monotonic() - self._written
        return self._path is not None and (finished or waited >= _SECONDS_APART)

    def keep(self, stage: str, state: Mapping[str, np.ndarray]) -> None:
        self._arrays |= {f"{_PREFIX}{stage}/{name}": array for name, array in state.items()}
        self._write()

    def _write(self) -> None:
        if self._path is not None and self.prior is not None:
            archive = self.prior.to_archive()
            meta = {**archive.meta, "checkpoint": self._run}
            replace(archive, meta=meta, arrays={**archive.arrays, **self._arrays}).write(self._path)
        self._written = time.monotonic()
