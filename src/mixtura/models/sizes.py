"""Fitting the candidates of a selection, from the smallest size up.

Sizes are searched until a few in a row have failed to win. A larger one then starts only from the
smaller fit of its type, unless that shows that it might win.
"""

import itertools
import math
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from mixtura._checks import generator
from mixtura._parallel import ordered_map, thread_count
from mixtura._progress import Progress, silent
from mixtura.core.em.fit import Fit
from mixtura.core.families import decomposition
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.models.flat.base import FlatMixture
from mixtura.models.flat.fitting import Fitting, suits_threads
from mixtura.models.flat.scores import criteria
from mixtura.models.intake.table import Table

# So many sizes above the best so far are searched. More would find a late winner more surely.
_SIZES_PAST_BEST = 2


class Outcome(NamedTuple):
    fit: Fit
    #: The rows that have each won a component.
    strays: np.ndarray


class _Candidate(NamedTuple):
    place: int
    model: FlatMixture
    rng: np.random.Generator

    @property
    def is_constrained(self) -> bool:
        return decomposition.parse(self.model.covariance_type)[1] is not None

    def fitting(self, table: Table, progress: Progress = silent) -> Fitting:
        # With a copy of the generator, a search that is thrown away changes no other.
        return self.model.fitting(table, deepcopy(self.rng), progress)

    def searched(self, fitting: Fitting, peers: list[FiniteMixture[Any]], *own: Any) -> Fit:
        """A fit that also starts from its `own` rivals, and from `peers`, which it may join."""
        # A constrained family lies between the plain types, whose optima are starts enough.
        enough = self.is_constrained and len(peers) > 2
        found = fitting.fresh([*peers, *own], enough)
        if not enough:
            peers.append(found.mixture)
        return found


def fits_by_size(
    models: Sequence[FlatMixture], table: Table, criterion: str
) -> Iterator[tuple[int, Outcome]]:
    """Each model's index and fit, the smallest first. No result depends on the threads."""
    candidates = [_Candidate(i, m, generator(m.random_state)) for i, m in enumerate(models)]
    candidates.sort(key=lambda each: (each.model.n_components, each.is_constrained))
    groups = itertools.groupby(candidates, key=lambda each: each.model.n_components)
    sizes = [list(same_size) for _, same_size in groups]
    smaller: dict[str, Fit] = {}
    best_score = math.inf
    n_wanted = _SIZES_PAST_BEST  # So many sizes are to be searched, unless a later one wins.

    def score(model: FlatMixture, fit: Fit) -> float:
        n = table.tally.evidence(model.weight_type)
        found = criteria(fit.lower_bound, model.count_parameters(fit.mixture), n)
        # AIC allows the most components, and so stands in for what is not known yet.
        return found.get("bic" if criterion == "icl" else criterion, found["aic"])

    with closing(_searched_ahead(sizes, table, lambda: n_wanted)) as ahead:
        for number, same_size in enumerate(sizes, 1):
            if number > n_wanted:
                ahead.close()
            ready = next(ahead, {})
            peers: list[FiniteMixture[Any]] = []
            for candidate in same_size:
                model = candidate.model
                fitting = candidate.fitting(table)
                last = smaller.get(model.covariance_type)
                found = ready.get(candidate.place)
                if found is None and last and number > n_wanted:
                    found = fitting.grown(last.mixture)
                    if score(model, found) < best_score:
                        found = candidate.searched(fitting, peers, found.mixture)
                elif found is None:
                    found = candidate.searched(fitting, peers, *([last.mixture] if last else []))
                elif last and found.lower_bound < last.lower_bound:
                    # It has missed what the smaller fit found.
                    found = candidate.searched(fitting, peers, found.mixture, last.mixture)
                if (own_score := score(model, found)) < best_score:
                    best_score = own_score
                    n_wanted = number + _SIZES_PAST_BEST
                smaller[model.covariance_type] = found
                yield candidate.place, Outcome(fitting.finish(found), fitting.strays(found))


def _searched_ahead(
    sizes: Sequence[Sequence[_Candidate]], table: Table, n_wanted: Callable[[], int]
) -> Generator[Mapping[int, Fit], None, None]:
    """Each size's fits by their places, searched side by side. A small table gets none.

    Its smaller fits are cheap starts for the larger ones. With many rows the search does as well
    without them, and so no size need wait for another.
    """
    largest = sizes[-1][0].model
    rows = table.described(largest.n_components, largest.n_jobs)
    if not suits_threads(rows, largest.n_components):
        return
    unwanted = threading.Event()

    def stop_if_unwanted(stage: str, done: int, total: int | None) -> None:
        if unwanted.is_set():
            raise CancelledError

    def search(number: int) -> dict[int, Fit]:
        peers: list[FiniteMixture[Any]] = []
        return {
            each.place: each.searched(each.fitting(table, stop_if_unwanted), peers)
            for each in sizes[number]
        }

    # Printed lines must come in order.
    threads = 1 if largest.verbose else thread_count(largest.n_jobs)
    # Threads that would stand idle search sizes that may never be wanted.
    spare = max(0, threads - _SIZES_PAST_BEST)
    done = 0
    try:
        while done < len(sizes):
            numbers = itertools.takewhile(lambda i: i < n_wanted() + spare, range(done, len(sizes)))
            for found in ordered_map(search, numbers, n_jobs=threads, at_once=threads):
                done += 1
                yield found
    finally:
        unwanted.set()
