"""What the two attention estimators share: their options, checkpoints and model files."""

import math
import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted
from torch import nn

from mixtura._checks import Seed, check_count, generator, is_count
from mixtura._files import PathLike
from mixtura._progress import Progress
from mixtura.attention.estimators import ESTIMATORS
from mixtura.attention.trainer import (
    Check,
    Task,
    Trainer,
    TrainingPlan,
    check_weights,
    set_weights,
    weights_of,
)
from mixtura.formats.archive import Archive, prefixed, under
from mixtura.formats.checkpoint import Checkpoint
from mixtura.models.base import Contents, Estimator
from mixtura.training.optimise import open_device

T = TypeVar("T")

_MIN_STEPS = 1500
_MIN_STEPS_BETWEEN_CHECKS = 100
#: A run may be resumed with other values of these.
_FREE = (
    *("max_epochs", "max_time", "n_iter_no_change", "check_every", "checkpoint"),
    *("device", "verbose", "n_rollouts", "beam_size", "cache_dir", "backbone"),
)
#: The least and the greatest value of each whole-number parameter.
RANGES: dict[str, tuple[int, float]] = {
    "hidden_size": (8, 4096),
    "n_samples": (1, 1024),
    "n_rollouts": (1, 1024),
    "batch_size": (1, math.inf),
    "max_epochs": (1, math.inf),
    "check_every": (1, math.inf),
    "n_iter_no_change": (1, math.inf),
}
_OPTIONAL = ("max_epochs", "check_every", "n_iter_no_change", "view_size")
_SEEDING = threading.Lock()


class AttentionEstimator(Estimator):
    """A subclass supplies the network and the task. Everything else about training is here."""

    _DEFAULT_EPOCHS: ClassVar[int]
    _RANGES: ClassVar[dict[str, tuple[int, float]]] = RANGES

    hidden_size: int
    method: str
    inference_network: bool
    control_variates: bool
    exploration: bool
    n_samples: int
    n_rollouts: int
    learning_rate: float
    batch_size: int
    max_epochs: int | None
    max_time: float | None
    validation_fraction: float
    check_every: int | None
    n_iter_no_change: int | None
    checkpoint: PathLike | None
    device: str
    random_state: Seed
    verbose: bool
    history_: list[Check]
    _network: Any

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "history_")

    def _build(self) -> nn.Module:
        """A fresh network that suits what `_restore_learnt`, or `fit`, has set."""
        raise NotImplementedError

    def _learnt(self) -> Contents:
        """What was learnt from the data, other than the network's weights."""
        raise NotImplementedError

    def _restore_learnt(self, archive: Archive) -> None:
        """The inverse of `_learnt`."""
        raise NotImplementedError

    def check_parameters(self) -> None:
        for name, (low, high) in self._RANGES.items():
            value = getattr(self, name)
            if value is None and name in _OPTIONAL:
                continue
            check_count(value, name, low, high)
        if self.method not in ESTIMATORS:
            raise ValueError(f"method must be 'wake-sleep' or 'variational', not {self.method!r}")
        if self.method == "wake-sleep" and self.n_samples < 2:
            raise ValueError("wake-sleep compares samples, so n_samples must be at least 2")
        if not (isinstance(self.learning_rate, Real) and 0 < self.learning_rate < math.inf):
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate!r}")
        if self.max_time is not None and not (
            isinstance(self.max_time, Real) and self.max_time > 0
        ):
            raise ValueError(
                f"max_time must be a positive number of seconds, not {self.max_time!r}"
            )
        fraction = self.validation_fraction
        if not (isinstance(fraction, Real) and 0 <= fraction < 1):
            raise ValueError(f"validation_fraction must be from 0 to below 1, not {fraction!r}")

    def _ready(self) -> torch.device:
        """Before a prediction: move the network to `device`, which may have been set since."""
        check_is_fitted(self)
        self.check_parameters()
        device = open_device(self.device)
        self._network.to(device)
        return device

    def _begin(self) -> tuple[int, Checkpoint]:
        """Before a fit: the run's seed, and its checkpoint, which may hold a run to resume."""
        self.check_parameters()
        open_device(self.device)
        checkpoint = Checkpoint(self.checkpoint, self.kind())
        if checkpoint.model is None:
            if is_count(self.random_state, 0, 2**32 - 1):  # The published runs drew it so.
                return int(np.random.RandomState(self.random_state).randint(2**31)), checkpoint
            return int(generator(self.random_state).integers(2**31)), checkpoint
        with checkpoint.reading():
            theirs = self._parameters_in(checkpoint.model)
            seed = check_count(checkpoint.state["seed"], "seed", least=0)
        checkpoint.require_same(self._saved_parameters(), theirs, _FREE)
        return seed, checkpoint

    def _split(self, groups: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows to train on and to validate on. Each group gives its share, rounded down."""
        order = np.random.default_rng([seed, 0]).permutation(len(groups))
        held = np.zeros(len(groups), bool)
        for group in np.unique(groups):
            rows = order[groups[order] == group]
            held[rows[: int(self.validation_fraction * len(rows))]] = True
        return np.flatnonzero(~held), np.flatnonzero(held)

    def _train(
        self, task: Task, seed: int, checkpoint: Checkpoint, digest: str, progress: Progress
    ) -> None:
        """Fit a new network. `digest` identifies the data, so that no other run is resumed."""
        with _SEEDING, torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self._network = self._build().to(open_device(self.device)).eval()
        trainer = Trainer(self._network, task, self._plan(task.n_examples, seed))
        digest += f"/{task.n_examples}/{task.validation_error is not None}"
        if saved := checkpoint.model:
            checkpoint.require_data(digest)
            with checkpoint.reading():
                best = under(saved.arrays, "weights/")
                trainer.resume(checkpoint.state, checkpoint.arrays, _history(saved.meta), best)

        def keep() -> None:
            if self.checkpoint is not None:
                run, arrays = trainer.state()
                model = self._archive_of(*self._contents(trainer.best_weights(), trainer.history))
                checkpoint.write(model, {**run, "seed": seed, "data": digest}, arrays)

        def on_check() -> None:
            keep()
            if self.verbose:
                print(_described(trainer.history[-1]), file=sys.stderr, flush=True)

        trainer.run(progress, on_check)
        if not trainer.finished:
            keep()
        set_weights(self._network, trainer.best_weights())
        self.history_ = trainer.history
        if not trainer.finished:
            epochs = trainer.step / trainer.steps_per_epoch
            message = f"max_time ended training after {epochs:.2f} epochs"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _plan(self, n_examples: int, seed: int) -> TrainingPlan:
        steps = math.ceil(n_examples / self.batch_size)
        return TrainingPlan(
            self.method,
            self.control_variates,
            self.exploration,
            self.learning_rate,
            self.batch_size,
            self.max_epochs or max(self._DEFAULT_EPOCHS, math.ceil(_MIN_STEPS / steps)),
            self.max_time,
            self.check_every or steps * math.ceil(_MIN_STEPS_BETWEEN_CHECKS / steps),
            self.n_iter_no_change,
            seed,
        )

    def _contents(self, weights: Mapping[str, np.ndarray], history: list[Check]) -> Contents:
        meta, arrays = self._learnt()
        return {"history": history, **meta}, arrays | prefixed(weights, "weights/")

    def _fitted(self) -> Contents:
        return self._contents(weights_of(self._network), self.history_)

    def _archive_of(self, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Archive:
        archive = super()._archive_of(meta, arrays)
        # The sizes that the weights have, whatever set_params has done since.
        archive.meta["parameters"].update(
            hidden_size=self._network.hidden, inference_network=self._network.proposal is not None
        )
        return archive

    def _restore(self, archive: Archive) -> None:
        self._restore_learnt(archive)
        weights = under(archive.arrays, "weights/")
        # No memory is taken until the file has shown that it holds weights of these sizes.
        with torch.device("meta"):
            network = self._build()
        check_weights(network, weights)
        self._network = network.to_empty(device="cpu").eval()
        set_weights(self._network, weights)
        self.history_ = _history(archive.meta)

    def summary(self) -> dict[str, object]:
        errors = [r["validation_error"] for r in self.history_ if r["validation_error"] is not None]
        return {
            "method": self.method,
            "weights": sum(weight.numel() for weight in self._network.parameters()),
            "epochs": round(self.history_[-1]["epoch"], 2) if self.history_ else 0,
            **({"validation error": round(min(errors), 4)} if errors else {}),
        }


def in_batches(count: int, size: int, function: Callable[[slice], T]) -> list[T]:
    """``function(rows)`` for consecutive slices, without gradients."""
    with torch.no_grad():
        return [function(slice(start, start + size)) for start in range(0, count, size)]


def _history(meta: Mapping[str, Any]) -> list[Check]:
    history = list(meta["history"])
    for record in history:
        _described(record)  # Fails unless the record has its numbers.
    return history


def _described(record: Check) -> str:
    error = record["validation_error"]
    return (
        f"epoch {record['epoch']:.4g}, step {record['step']:,d}: bound {record['bound']:.3f}, "
        f"effective sample size {record['effective_sample_size']:.2f}"
        + ("" if error is None else f", validation error {error:.4f}")
    )
