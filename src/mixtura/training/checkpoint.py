"""The state of each gradient descent in a run that learns a prior, kept in its checkpoint."""

import time
from collections.abc import Mapping

import numpy as np

from mixtura._files import PathLike
from mixtura.formats.archive import prefixed, under
from mixtura.formats.checkpoint import Checkpoint
from mixtura.imaging.priors.patch_prior import PatchPrior

_SECONDS_APART = 60.0


class Descents:
    """The prior that a run began its descents from, and the state of each descent so far.

    The file opens as that prior. With no `path`, nothing is kept.
    """

    def __init__(self, path: PathLike | None = None, run: Mapping[str, str] | None = None) -> None:
        """`run` holds all that decides the result, so that another run is not resumed in error."""
        self._file = Checkpoint(path, "PatchPrior")
        self._run = dict(run or {})
        self._written = time.monotonic()
        self.prior: PatchPrior | None = None
        if self._file.model is not None:
            self._file.require_same(self._run, self._file.state)
            with self._file.reading():
                self.prior = PatchPrior.from_archive(self._file.model)

    def begin(self, prior: PatchPrior) -> None:
        """Keep the prior that the descents will start from."""
        self.prior = prior
        self._write()

    def recall(self, stage: str, blank: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """The state that was kept of a stage, if any. Its arrays are like those of `blank`."""
        found = under(self._file.arrays, f"{stage}/")
        if not found:
            return None
        with self._file.reading():
            if any(found[name].shape != array.shape for name, array in blank.items()):
                raise ValueError(f"the state of {stage} has the wrong shape")
        return found

    def is_due(self, finished: bool) -> bool:
        """Whether a state should be kept now."""
        waited = time.monotonic() - self._written
        return self._file.path is not None and (finished or waited >= _SECONDS_APART)

    def keep(self, stage: str, state: Mapping[str, np.ndarray]) -> None:
        """Write the file again, with this state of a stage."""
        self._file.arrays |= prefixed(state, f"{stage}/")
        self._write()

    def _write(self) -> None:
        if self._file.path is not None and self.prior is not None:
            self._file.write(self.prior.to_archive(), self._run, self._file.arrays)
        self._written = time.monotonic()
