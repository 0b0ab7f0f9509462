"""Training a gate inside the solver, for the error that is left after all the turns of one task.

What a turn shows the prior is not white noise: it rings, or repeats the holes, or has blocks. A
gate that has learned this gets more from the same Gaussians, in fewer turns.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from mixtura.imaging.priors.filters import Components
from mixtura.imaging.priors.parts import Parts, TaskGate
from mixtura.imaging.priors.passes import grid_offset
from mixtura.imaging.priors.patch_prior import PatchPrior
from mixtura.imaging.priors.presets import SHARED_WEIGHTS, Design, Tuning, plain_task
from mixtura.imaging.priors.schedules import AnySchedule
from mixtura.imaging.priors.step import PriorStep
from mixtura.imaging.priors.twin.unrolled import unroll
from mixtura.imaging.solver.driver import alternate
from mixtura.training.optimise import Effort, Tensors, minimise, short_products, to_arrays
from mixtura.training.problems import DAMAGES, SCHEDULES, Problem
from mixtura.training.teacher import Teacher
from mixtura.training.tune import MATRICES, scaled_error

Step = Callable[[np.ndarray], np.ndarray]


class _Saved(Protocol):
    """What the forward pass leaves on PyTorch's context for the backward one."""

    cases: list[tuple[Step, Problem, np.ndarray, np.ndarray]]


class DataSteps(torch.autograd.Function):
    """The solver's own data steps, one for each scene of a batch, made differentiable.

    A proximal step has a symmetric derivative, so one more step, from a nudged guess, gives the
    gradient. No data term needs a twin in PyTorch.
    """

    @staticmethod
    def forward(
        ctx: _Saved, guesses: Tensor, steps: Sequence[Step], problems: Sequence[Problem]
    ) -> Tensor:
        cases = zip(steps, problems, guesses.numpy(force=True), strict=True)
        ctx.cases = [(step, problem, guess, step(guess)) for step, problem, guess in cases]
        return guesses.new_tensor(np.stack([case[-1] for case in ctx.cases]))

    @staticmethod
    def backward(ctx: _Saved, upstream: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        slopes = []
        for case, slope in zip(ctx.cases, upstream.numpy(force=True), strict=True):
            step, problem, guess, scene = case
            to_stored = np.eye(guess.shape[2]) if problem.to_stored is None else problem.to_stored
            metric = np.float32(to_stored.T @ to_stored)
            way = slope @ np.linalg.inv(metric)
            size = (
                problem.nudge * problem.term.levels[-1] / (float(np.sqrt(np.mean(way**2))) + 1e-20)
            )
            slopes.append((step(guess + size * way) - scene) @ metric / size)
        return upstream.new_tensor(np.stack(slopes)), None, None


class Batch:
    """Problems on a gate's schedule, as one data term whose scenes are tensors (n, H, W, C)."""

    def __init__(
        self, problems: Sequence[Problem], schedule: AnySchedule, device: torch.device
    ) -> None:
        self.terms = [problem.term.with_schedule(schedule) for problem in problems]
        self.problems = [replace(p, term=t) for p, t in zip(problems, self.terms, strict=True)]
        self.tensor = partial(torch.tensor, dtype=torch.float32, device=device)
        self.levels = list(zip(*(term.levels for term in self.terms), strict=True))
        self.carry, self.momentum = self.terms[0].carry, self.terms[0].momentum

    def first_guess(self) -> Tensor:
        return self.tensor(np.stack([term.first_guess() for term in self.terms]))

    def fit(self, guess: Tensor, level: Sequence[float]) -> Tensor:
        steps = [partial(term.fit, level=own) for term, own in zip(self.terms, level, strict=True)]
        return DataSteps.apply(guess, steps, self.problems)

    def finish(self, estimate: Tensor) -> Tensor:
        return DataSteps.apply(estimate, [term.finish for term in self.terms], self.problems)

    def solved(self, design: Design, weights: Tensors, sketch: PriorStep) -> Tensor:
        """The solver's result, with this schedule as its patch step after any of `sketch`."""

        def denoise(batch: object, noisy: Tensor, turn: int) -> Tensor:
            if turn < self.terms[0].sketches:
                frames = zip(noisy.numpy(force=True), self.levels[turn], strict=True)
                return self.tensor(np.stack([sketch.whole(*frame, turn) for frame in frames]))
            planes, sigmas = noisy.movedim(3, 1), self.tensor(self.levels[turn])
            shift = torch.tensor(grid_offset(turn, design.stride), device=noisy.device)
            with short_products(noisy.device):
                *_, last = unroll(design, weights, weights["centres"], planes, sigmas, shift)
            return last.estimate.movedim(1, 3)

        return alternate(self, denoise)  # type: ignore

    def loss(self, scenes: Tensor) -> Tensor:
        clean = self.tensor(np.stack([problem.scene for problem in self.problems]))
        judged = [np.broadcast_to(problem.judged, clean.shape[1:]) for problem in self.problems]
        shares = self.tensor(np.stack([each / each.sum() for each in judged]))
        errors = ((scenes - clean).square() * shares).sum((1, 2, 3))
        return scaled_error(errors, self.tensor(self.levels[-1]))


def tensors_of(tuning: Tuning, components: Components, device: torch.device) -> Tensors:
    """A schedule's weights, with the axes and centres that it restores with."""
    axes, centres = tuning.axes_and_centres(components)
    arrays = {**tuning.weights, "axes": axes, "centres": centres}
    return {name: torch.tensor(a, dtype=torch.float32).to(device) for name, a in arrays.items()}


def train_task_gate(teacher: Teacher, parts: Parts, task: str, effort: Effort) -> TaskGate:
    """A gate for `task`, from the prior's own or else its preset's. The mixture stays as it is."""
    start = parts.task_tuning(task)
    device = teacher.device
    schedule = parts.task_gates[task].schedule if task in parts.task_gates else SCHEDULES[task]
    prior = PatchPrior.from_parts(parts)
    weights = tensors_of(start, teacher.components, device)
    trained = {name: weights[name] for name in start.weights if name not in SHARED_WEIGHTS}
    damage, side, per_tile, pace = DAMAGES[task]
    count = round(effort.batch_size * per_tile)
    sketch = PriorStep(prior, "fast", (side, side, prior.channels), plain_task(task))

    def loss() -> Tensor:
        # A checkpoint keeps only PyTorch's random state.
        rng = np.random.default_rng(int(torch.randint(2**62, (), device=device)))
        crops = teacher.crops(count, side).movedim(1, 3).double().numpy(force=True)
        batch = Batch([damage(crop, rng) for crop in crops], schedule, device)
        return batch.loss(batch.solved(start.design, weights, sketch))

    matrices = [name for name in MATRICES if name in trained]
    own = replace(effort, rate=pace * effort.rate)
    minimise(loss, trained, matrices, own, f"tuning {task}", needs_host=True)
    return TaskGate(to_arrays(trained), schedule)
