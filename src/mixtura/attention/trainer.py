"""The one training loop, for classes and for captions."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import torch
from torch import nn

from mixtura._progress import Progress
from mixtura.attention.estimators import ESTIMATORS, Rollouts, scale_penalty
from mixtura.formats.archive import under

_WARM_UP_STEPS = 50
_MAX_GRADIENT_NORM = 5.0
_WEIGHT_DECAY = 0.05
#: With exploration, the temperature and the penalty start here and fade out over half the run.
_TEMPERATURE = 2.0
_SCALE_PENALTY = 0.1
_MEASURES = 3
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")


class Check(TypedDict):
    """An entry of the history. The measures are means over the steps since the last one."""

    step: int
    epoch: float
    seconds: float
    bound: float
    effective_sample_size: float
    gradient_norm: float
    validation_error: float | None


@dataclass(frozen=True)
class Task:
    """What is learnt from."""

    n_examples: int
    #: Called with the examples' indices, a generator and the temperature.
    rollouts: Callable[[np.ndarray, np.random.Generator, float], Rollouts]
    validation_error: Callable[[], float] | None


@dataclass(frozen=True)
class TrainingPlan:
    """How it is learnt. The fields mean what the estimators' parameters of those names do."""

    method: str
    control_variates: bool
    exploration: bool
    learning_rate: float
    batch_size: int
    max_epochs: int
    max_time: float | None
    check_every: int
    n_iter_no_change: int | None
    seed: int


class Trainer:
    """Runs a plan. A step's randomness depends only on the seed and the step's number, so a
    resumed run ends exactly where an unbroken one would."""

    def __init__(self, network: nn.Module, task: Task, plan: TrainingPlan) -> None:
        self.history: list[Check] = []
        self.step = 0
        self.steps_per_epoch = math.ceil(task.n_examples / plan.batch_size)
        self._network, self._task, self._plan = network, task, plan
        self._total = plan.max_epochs * self.steps_per_epoch
        self._trained = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self._optimizer = torch.optim.AdamW(
            self._trained.values(), betas=(0.9, 0.99), weight_decay=_WEIGHT_DECAY, fused=True
        )
        self._best: dict[str, np.ndarray] = {}
        self._sums = np.zeros(_MEASURES)
        self._seconds = 0.0

    @property
    def finished(self) -> bool:
        patience = self._plan.n_iter_no_change
        stale = patience is not None and self._checks_since_best() >= patience
        return stale or self.step >= self._total

    def run(self, progress: Progress, on_check: Callable[[], None]) -> None:
        """Train until the plan is finished or its time is up."""
        plan, start, before = self._plan, time.monotonic(), self._seconds
        order = None
        while not self.finished:
            epoch, batch = divmod(self.step, self.steps_per_epoch)
            if order is None or batch == 0:
                order = np.random.default_rng([plan.seed, 1, epoch]).permutation(
                    self._task.n_examples
                )
            self._update(order[batch * plan.batch_size : (batch + 1) * plan.batch_size])
            self._seconds = before + time.monotonic() - start
            if self.step % plan.check_every == 0 or self.step == self._total:
                self._check()
                on_check()
            progress("training", self.step, self._total)
            if plan.max_time is not None and time.monotonic() - start >= plan.max_time:
                return

    def best_weights(self) -> dict[str, np.ndarray]:
        """Those with the lowest validation error; without one, the latest."""
        return self._best or weights_of(self._network)

    def state(self) -> tuple[dict[str, object], dict[str, np.ndarray]]:
        """What `resume` needs besides the best weights and the history."""
        arrays = {f"latest/{name}": array for name, array in weights_of(self._network).items()}
        for name, parameter in self._trained.items():
            for key, value in self._optimizer.state.get(parameter, {}).items():
                arrays[f"{key}/{name}"] = value.numpy(force=True)
        return {"step": self.step, "seconds": self._seconds, "sums": self._sums}, arrays

    def resume(
        self,
        meta: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        history: list[Check],
        best: dict[str, np.ndarray],
    ) -> None:
        """Carry on from a `state`, and the `best` weights until then."""
        self.step, self._seconds = int(meta["step"]), float(meta["seconds"])
        self._sums = np.array(meta["sums"], float).reshape(_MEASURES)
        self.history = list(history)
        if self.history and self._task.validation_error is not None:
            self._best = best
        set_weights(self._network, under(arrays, "latest/"))
        for name, parameter in self._trained.items():
            if f"step/{name}" in arrays:
                shapes = ((), parameter.shape, parameter.shape)
                self._optimizer.state[parameter] = {
                    key: torch.tensor(arrays[f"{key}/{name}"].reshape(shape)).to(parameter)
                    for key, shape in zip(_ADAM_STATE, shapes, strict=True)
                }

    def _update(self, examples: np.ndarray) -> None:
        plan, done = self._plan, self.step / self._total
        exploring = max(0.0, 1 - 2 * done) if plan.exploration else 0.0
        rng = np.random.default_rng([plan.seed, 2, self.step])
        with torch.enable_grad(), _training(self._network):
            rollouts = self._task.rollouts(examples, rng, 1 + (_TEMPERATURE - 1) * exploring)
            loss = rollouts.side_loss - ESTIMATORS[plan.method](rollouts, plan.control_variates)
            if exploring:
                loss = loss + _SCALE_PENALTY * exploring * scale_penalty(rollouts)
            self._optimizer.zero_grad()
            loss.backward()
        norm = float(nn.utils.clip_grad_norm_(self._trained.values(), _MAX_GRADIENT_NORM))
        if not math.isfinite(norm):
            raise ValueError(f"training diverged at step {self.step:,}: lower learning_rate")
        self.step += 1
        warm_up = min(1.0, self.step / min(_WARM_UP_STEPS, self._total / 10))
        self._optimizer.param_groups[0]["lr"] = plan.learning_rate * warm_up * (1 - done)
        self._optimizer.step()
        bound, size = rollouts.bound().mean(), rollouts.effective_sample_size().mean()
        self._sums += (float(bound), float(size), norm)

    def _check(self) -> None:
        steps = self.step - (self.history[-1]["step"] if self.history else 0)
        validate = self._task.validation_error
        bound, size, norm = (self._sums / steps).tolist()
        self.history.append(
            {
                "step": self.step,
                "epoch": self.step / self.steps_per_epoch,
                "seconds": self._seconds,
                "bound": bound,
                "effective_sample_size": size,
                "gradient_norm": norm,
                "validation_error": validate() if validate else None,
            }
        )
        self._sums = np.zeros(_MEASURES)
        if validate and self._checks_since_best(ties_count=True) == 0:
            self._best = weights_of(self._network)

    def _checks_since_best(self, ties_count: bool = False) -> int:
        """A tie replaces the best weights, being better trained, but does not renew patience."""
        if not self.history or self._task.validation_error is None:
            return 0
        errors = np.array([record["validation_error"] for record in self.history])
        if ties_count:
            return int(np.argmin(errors[::-1]))
        return len(errors) - 1 - int(np.argmin(errors))


@contextmanager
def _training(network: nn.Module) -> Iterator[None]:
    """Batches are normalised by their own statistics only in here, and never in a prediction."""
    network.train()
    try:
        yield
    finally:
        network.eval()


def weights_of(network: nn.Module) -> dict[str, np.ndarray]:
    """A copy of the network's weights, on the host."""
    return {name: value.numpy(force=True).copy() for name, value in network.state_dict().items()}


def check_weights(network: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Raise unless `weights` are finite and fit the network."""
    for name, value in network.state_dict().items():
        if weights[name].shape != value.shape or not np.isfinite(weights[name]).all():
            raise ValueError(f"its weights {name} have the wrong shape or are not finite")


def set_weights(network: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    check_weights(network, weights)
    network.load_state_dict({name: torch.tensor(weights[name]) for name in network.state_dict()})
