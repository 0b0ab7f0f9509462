"""How `DeepGaussianMixture` drives EM: the start, the rounds, and when to stop."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from mixtura._progress import Progress
from mixtura.core.deep.em import DeepEM
from mixtura.core.deep.growth import widened
from mixtura.core.deep.mixture import DeepMixture
from mixtura.core.deep.start import STARTS, Starts
from mixtura.core.deep.symmetry import Symmetries
from mixtura.core.deep.whitening import Whitening
from mixtura.models.base import Estimator
from mixtura.models.deep import options
from mixtura.models.deep.data import Data
from mixtura.models.deep.guards import Floors, clearly_positive, flat_fit, one_gaussian

_BATCH_ROUNDS = 100
# The most cells that the flat fit behind a start reads, which bounds its time and its copies.
_FLAT_CELLS = 1 << 23
# While it is not known how long a stream is, the step is halved after this many batches.
_HALVING_STEPS = 50
# The weights wait for this share of a stochastic fit. Until then a node that lost rows by
# chance would lose weight, and so more rows.
_WEIGHTS_WAIT = 0.3


@dataclass
class State:
    """All that a fit has reached. Its rounds go on from here as if they had never stopped."""

    model: DeepMixture
    whitening: Whitening
    ridge: np.ndarray
    seed: int
    objectives: list[float] = field(default_factory=list)
    held_out: list[float] = field(default_factory=list)
    #: The model that scored best on the held-out rows.
    best: DeepMixture | None = None
    #: Each row's latest path, for a table in memory.
    paths: np.ndarray | None = None
    #: The batches in one pass; 0 until a stream has been read to its end.
    steps: int = 0


class Fitting:
    """One call of `fit`, with the parameters of `estimator`, which it leaves alone."""

    def __init__(self, estimator: Estimator, data: Data, progress: Progress) -> None:
        self.estimator = estimator
        self.data = data
        self.progress = progress
        self.widths = options.widths(estimator)
        count, d = data.rows.shape
        if sum(self.widths) * (d + 1) ** 2 > options.MAX_CELLS:
            raise ValueError(
                f"layers={self.widths} on {d} columns would hold over {options.MAX_CELLS:,} "
                "numbers: use narrower layers or fewer columns"
            )
        self.symmetries = options.symmetries(estimator, d)
        streamed = data.source is not None
        self.n_rows = math.inf if streamed else count
        self.m_step = "stochastic" if streamed else options.m_step(estimator, count, d)
        self.batch_size = options.batch_size(estimator, d)
        self.search = options.search(estimator, self.widths, draw=estimator.assignment == "drawn")
        self.floors = Floors.of(estimator, data.table)

    def start(self, seed: int, earlier: tuple[DeepMixture, Whitening] | None) -> State:
        """The state before the first round: afresh, or from an `earlier` fit."""
        estimator = self.estimator
        data = self.data
        if earlier is not None:
            return self._resumed(*earlier, seed)

        self.progress("Seeding", 0, None)
        rng = np.random.default_rng(seed)
        dtype = data.rows.dtype
        whitening = Whitening.of(data.rows, data.weights, self.floors.least)
        ridge = whitening.ridge(self.floors.ridge, dtype)
        size = max(2 * self.batch_size, 2 * max(self.widths), 16_384)
        order = rng.permutation(len(data.rows))
        starts_on = partial(
            Starts,
            DeepEM(self.search, self.m_step, ridge, blur=whitening.blur(self.floors.noise)),
            options.free_widths(estimator),
            options.factorised(estimator, self.n_rows),
            rng=rng,
            flat_fit=partial(flat_fit, whitening, self.floors, rng, estimator.n_jobs),
        )

        def best(names: list[str], count: int) -> tuple[str, DeepMixture]:
            sample = order[:count]
            starts = starts_on(whitening.rows(data.rows[sample], dtype), data.weights[sample])
            return starts.best(names * estimator.n_init)

        name = estimator.init_params
        model = None
        if name == "auto":
            name, model = best(list(STARTS if len(self.widths) > 1 else STARTS[:2]), size)
        if name == "clusters" and len(order) > size:
            # A sample misses the rare clusters and far rows that the flat fit would find.
            model = best([name], max(size, _FLAT_CELLS // data.rows.shape[1]))[1]
        model = model or best([name], size)[1]
        if symmetries := self._whitened_symmetries(whitening):
            model = symmetries.spread(model)
        return State(model, whitening, ridge, seed)

    def _resumed(self, model: DeepMixture, whitening: Whitening, seed: int) -> State:
        first, *others = self.widths
        d = self.data.rows.shape[1]
        if (model.widths[1:], model.n_features) != (tuple(others), d) or first < model.widths[0]:
            raise ValueError(
                "layers or the number of columns has changed, and only the first layer may grow: "
                "fit with warm_start=False"
            )
        if first > model.widths[0]:
            symmetries = self._whitened_symmetries(whitening)
            model = widened(model, first, symmetries, np.random.default_rng(seed))
        return State(model, whitening, whitening.ridge(self.floors.ridge, model.dtype), seed)

    def rounds(self, state: State) -> Iterator[None]:
        """Advance `state`, pausing after each round."""
        symmetries = self._whitened_symmetries(state.whitening)
        blur = state.whitening.blur(self.floors.noise)
        em = DeepEM(self.search, self.m_step, state.ridge, symmetries, blur)
        rows = state.whitening.rows(self.data.rows, state.model.dtype)
        if self.data.source is None and self.m_step == "stochastic":
            state.steps = max(1, round(len(rows) / self.batch_size))
        while len(state.objectives) < self.limit(state) and not self.converged(state):
            began = time.perf_counter()
            rng = np.random.default_rng([len(state.objectives) + 1, state.seed])
            advance = self._stochastic_round if self.m_step == "stochastic" else self._batch_round
            state.objectives.append(advance(em, state, rows, rng) + state.whitening.log_det)
            if self.data.held_out is not None:
                self._validate(state, *self.data.held_out)
            if self.estimator.verbose:
                self._print(state, time.perf_counter() - began)
            yield

    def converged(self, state: State) -> bool:
        """Whether the last rounds have all failed to gain `tol` on those before them."""
        if self.m_step == "stochastic" and (self.data.on_trial or not state.held_out):
            return False  # Most of its last gain comes only as the step shrinks.
        scores = state.held_out or state.objectives
        patience = self.estimator.n_iter_no_change
        if len(scores) <= patience:
            return False
        return max(scores[-patience:]) < max(scores[:-patience]) + self.estimator.tol

    def _whitened_symmetries(self, whitening: Whitening) -> Symmetries | None:
        return None if self.symmetries is None else Symmetries.of(self.symmetries, whitening)

    def fallback(self, state: State) -> DeepMixture | None:
        """One Gaussian, unless the model clearly beats it on the held-out rows.

        That Gaussian has seen those rows, so a model that passes is ahead with a margin.
        """
        model = state.best or state.model
        plain = one_gaussian(self.estimator, self.data.table, model, state.whitening)
        if self.data.held_out is None:
            return plain
        X, weights = self.data.held_out
        rows = state.whitening.rows(X, model.dtype)
        one_path = DeepMixture((plain.maps[0][:1],), (np.ones(1),))
        gains = self._scores(model, rows) - self.search.log_density(one_path, rows)
        return None if clearly_positive(gains, weights) else plain

    def limit(self, state: State) -> int:
        """The most rounds that there will be."""
        if self.m_step != "stochastic":
            return self.estimator.max_iter or _BATCH_ROUNDS
        if self.data.source is not None and not self.data.source.rereadable:
            return 1
        return options.passes(self.estimator, state.steps or 1)

    def _batch_round(
        self, em: DeepEM, state: State, rows: np.ndarray, rng: np.random.Generator
    ) -> float:
        state.paths, scores = em.search.choose(state.model, rows, rng, state.paths)
        objective = np.average(scores, weights=self.data.weights) + em.penalty(state.model)
        state.model = em.maximize(state.model, rows, self.data.weights, state.paths, rng=rng)
        return float(objective)

    def _stochastic_round(
        self, em: DeepEM, state: State, rows: np.ndarray, rng: np.random.Generator
    ) -> float:
        total = weight = 0.0
        batches = self._batches(state, rows, rng)
        for step, (batch, weights, members) in enumerate(batches):
            warm = members is not None and state.objectives and state.paths is not None
            start = state.paths[members] if warm else None  # type: ignore[index]
            paths, scores = em.search.choose(state.model, batch, rng, start)
            if members is not None:
                if state.paths is None:
                    state.paths = np.zeros((len(rows), len(self.widths)), np.intp)
                state.paths[members] = paths
            total = total + scores @ weights
            weight = weight + weights.sum()
            rate, weight_rate = self._rates(state, step, len(batch))
            state.model = em.maximize(state.model, batch, weights, paths, rate, weight_rate, rng)
        state.steps = step + 1
        return float(total / weight + em.penalty(state.model))

    def _batches(
        self, state: State, rows: np.ndarray, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        if self.data.source is None:
            for members in np.array_split(rng.permutation(len(rows)), state.steps):
                yield rows[members], self.data.weights[members], members
        else:
            for batch, weights in self.data.batches(self.batch_size):
                yield state.whitening.rows(batch, rows.dtype), weights, None

    def _rates(self, state: State, step: int, size: int) -> tuple[float, float]:
        """How far the nodes and the weights move. Both fall to 0 by the last step."""
        rate = self.estimator.learning_rate
        if self.data.source is not None:
            rate *= size / self.batch_size  # The last batch of a pass may be short.
        if not state.steps:
            rate /= 1 + step / _HALVING_STEPS
            return rate, rate * (step >= _HALVING_STEPS or self.limit(state) == 1)
        done = (len(state.objectives) + min(step / state.steps, 1)) / self.limit(state)
        rate *= 1 - done
        return rate, rate * (done >= _WEIGHTS_WAIT)

    def _validate(self, state: State, X: np.ndarray, weights: np.ndarray) -> None:
        scores = self._scores(state.model, state.whitening.rows(X, state.model.dtype))
        mean = float(np.average(scores, weights=weights)) + state.whitening.log_det
        if mean >= max(state.held_out, default=-math.inf):
            state.best = state.model
        state.held_out.append(mean)

    def _scores(self, model: DeepMixture, rows: np.ndarray) -> np.ndarray:
        exact = self.search.kind == "exact"
        return (self.search.log_density if exact else self.search.lower_bound)(model, rows)

    def _print(self, state: State, seconds: float) -> None:
        held_out = f", held out {state.held_out[-1]:.4f}" if state.held_out else ""
        line = f"Round {len(state.objectives)}: objective {state.objectives[-1]:.4f}{held_out}"
        print(f"{line} ({seconds:.1f} s)", flush=True)
