"""Ordered map-reduce over chunks, on threads or a Dask client.

Results come back in the order of the input, so a sum does not depend on the number of workers.
"""

import functools
import operator
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from numbers import Integral
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# A sum holds no more than this many results for each thread.
_IN_HAND = 4


class _State:
    """What the threads of one process share. A forked child starts afresh."""

    def __init__(self) -> None:
        # Reentrant, since the collector may close an abandoned `ordered_map` at any moment.
        self.lock = threading.RLock()
        self.local = threading.local()
        self.pools: dict[int, ThreadPoolExecutor] = {}
        #: The tasks of all pools that are running or waiting.
        self.unfinished: set[Future[Any]] = set()
        self.blas: Any = None
        self.blas_limit: Any = None
        self.blas_users = 0
        self.modules_seen = 0

    @functools.cached_property
    def cores(self) -> int:
        """Those that this process may use, by its affinity and by its container's quota."""
        from joblib import cpu_count  # Late, since it is slow to import.

        return cpu_count()


_STATES: dict[int, _State] = {}


def _state() -> _State:
    pid = os.getpid()
    return _STATES.get(pid) or _STATES.setdefault(pid, _State())


def thread_count(n_jobs: int | None = None) -> int:
    """The threads to use: None is every core, and -2 all but one. Nested work gets one.

    With None, ``OMP_NUM_THREADS`` caps the count, which is how joblib shares out the cores.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}")
    local = _state().local
    if getattr(local, "nested", False):
        return 1
    n_jobs = getattr(local, "n_jobs", None) if n_jobs is None else n_jobs
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    cores = _state().cores
    if n_jobs is None:
        cap = os.environ.get("OMP_NUM_THREADS", "")
        return max(1, min(cores, int(cap))) if cap.isdecimal() else cores
    return max(1, cores + 1 + int(n_jobs))


@contextmanager
def limited_threads(n_jobs: int | None) -> Iterator[None]:
    """Within the block, and on this thread, let `n_jobs` stand in wherever none is given."""
    local = _state().local
    outer = getattr(local, "n_jobs", None)
    local.n_jobs = outer if n_jobs is None else thread_count(n_jobs)
    try:
        yield
    finally:
        local.n_jobs = outer


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread until the last concurrent caller leaves."""
    state = _state()
    with state.lock:
        if state.blas_users == 0:
            # Finding the libraries takes milliseconds, and only an import can add one.
            if state.modules_seen != len(sys.modules):
                state.blas = ThreadpoolController().select(user_api="blas")
                state.modules_seen = len(sys.modules)
            state.blas_limit = state.blas.limit(limits=1)
            # From 3.8, threadpoolctl ignores other threads until this one has left a `with`.
            with state.blas.select(prefix=[]).limit():
                pass
        state.blas_users += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_users -= 1
            if state.blas_users == 0:
                with state.blas_limit:  # Leaving it restores the limits.
                    pass


@contextmanager
def own_threads(n_jobs: int | None) -> Iterator[None]:
    """Within the block, take over from BLAS with this many threads.

    After any product of theirs, BLAS's idle threads would spin on the cores that ours need.
    """
    with serial_blas(), limited_threads(thread_count(n_jobs)):
        yield


def has_own_threads() -> bool:
    """Whether a caller has said how many threads there are, for code that takes no `n_jobs`."""
    return getattr(_state().local, "n_jobs", None) is not None


def run_serially(function: Callable[..., R], *args: Any) -> R:
    """Call `function` as one worker's task: whatever it maps stays on this thread."""
    local = _state().local
    outer = getattr(local, "nested", False), getattr(local, "lender", 0)
    local.nested, local.lender = True, 0
    try:
        return function(*args)
    finally:
        local.nested, local.lender = outer


def _borrowing(threads: int, function: Callable[[T], R], item: T) -> R:
    """One item of a map, whose `split_range` may use whichever of the `threads` are idle."""
    _state().local.lender = threads
    return function(item)


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    *,
    n_jobs: int | None = None,
    client: Any = None,
    at_once: int | None = None,
) -> Iterator[R]:
    """Yield ``function(item)`` in order, reading only a few items ahead.

    To bound the memory, no more than `at_once` items are in hand. Threads that have no item help
    with the others' `split_range`. `items` is read on the calling thread.

    With a Dask `client`, `function` must pickle, and an item may be a future or a delayed value.
    """
    if client is not None:
        window = 2 * max(1, sum(client.nthreads().values()))
        yield from _windowed(functools.partial(_submit_to, client, function), items, window)
        return
    threads = thread_count(n_jobs)
    window = 2 * threads if at_once is None else min(at_once, 2 * threads)
    rest = iter(items)
    head = list(islice(rest, 2 if threads > 1 and window > 1 else 0))
    with serial_blas():
        if len(head) < 2:
            yield from map(function, chain(head, rest))
        else:
            # The allocator keeps what each thread has freed, so no more of them take items.
            pool = min(threads, window)
            submit = functools.partial(_submit, pool, _borrowing, threads, function)
            yield from _windowed(submit, chain(head, rest), window)


def map_reduce(
    function: Callable[[T], R],
    items: Iterable[T],
    combine: Callable[[R, R], R] = operator.add,
    *,
    n_jobs: int | None = None,
    client: Any = None,
) -> R:
    """Combine ``function(item)`` from left to right. There must be at least one item.

    The calling thread takes its share of a sequence, which is quicker than waking it for each item.
    Within an item of `ordered_map`, the rest goes to the threads that have none.
    """
    if client is not None or n_jobs == 1 or not isinstance(items, Sequence) or len(items) == 1:
        results = ordered_map(function, items, n_jobs=n_jobs, client=client)
        return functools.reduce(combine, results)
    size = _IN_HAND * (getattr(_state().local, "lender", 0) or thread_count(n_jobs))
    batches = (split_map(function, items[at : at + size]) for at in range(0, len(items), size))
    with own_threads(n_jobs):
        return functools.reduce(combine, chain.from_iterable(batches))


def side_by_side(one: Callable[[], T], other: Callable[[], R], n_jobs: int | None) -> tuple[T, R]:
    """The results of two independent calls, made on a thread each."""
    calls: tuple[Callable[[], Any], ...] = one, other
    first, second = ordered_map(operator.call, calls, n_jobs=n_jobs)
    return first, second


def split_range(kernel: Callable[..., None], count: int, *args: Any, grain: int = 1) -> None:
    """Run ``kernel(start, stop, *args)`` on parts of ``range(count)`` of at least `grain`.

    The parts follow the thread count, so the kernel must treat each index on its own.
    """
    pool, threads = _free_threads() if count >= 2 * grain else (1, 1)
    if threads == 1:
        run_serially(kernel, 0, count, *args)
        return
    spans = deque(_shrinking_spans(count, threads, grain))

    def take_turns() -> None:
        while True:
            try:
                span = spans.popleft()
            except IndexError:
                return
            kernel(*span, *args)

    futures = [_submit(pool, take_turns) for _ in range(min(threads, len(spans)) - 1)]
    try:
        run_serially(take_turns)
    finally:
        futures = [future for future in futures if not future.cancel()]
        for future in futures:
            future.exception()  # It waits, at less cost than `wait`.
    for future in futures:
        future.result()


def split_map(function: Callable[[T], R], items: Sequence[T], grain: int = 1) -> list[R]:
    """``function(item)`` for each item, by `split_range`. So it is shared out even within a map."""
    results: list[Any] = [None] * len(items)

    def run(start: int, stop: int) -> None:
        results[start:stop] = map(function, items[start:stop])

    split_range(run, len(items), grain=grain)
    return results


def _free_threads() -> tuple[int, int]:
    """The size of the pool to share work with, and how many threads would take part, with this."""
    state = _state()
    if lender := getattr(state.local, "lender", 0):
        return lender, 1 + max(0, lender - len(state.unfinished))
    threads = thread_count()
    return threads, threads


def _shrinking_spans(count: int, threads: int, grain: int) -> Iterator[tuple[int, int]]:
    """Ever shorter parts, so that threads end together although one woke late or runs slower."""
    start, least = 0, max(grain, count // (16 * threads), 1)
    while True:
        size = max(least, 2 * (count - start) // (3 * threads))
        if start + size + least > count:
            break
        yield start, (start := start + size)
    yield start, count


def _submit(threads: int, function: Callable[..., R], *args: Any) -> Future[R]:
    state = _state()
    with state.lock:
        if threads not in state.pools:
            state.pools[threads] = ThreadPoolExecutor(threads, thread_name_prefix="mixtura")
    try:
        future = state.pools[threads].submit(run_serially, function, *args)
    except RuntimeError as error:
        # Once the main thread ends, pools refuse work from the threads that are still running.
        if "shutdown" not in str(error):
            raise
        future = Future()
        future.set_result(run_serially(function, *args))
    state.unfinished.add(future)
    future.add_done_callback(state.unfinished.discard)
    return future


def _on_worker(function: Callable[[T], R], item: T) -> R:
    with serial_blas():
        return run_serially(function, item)


def _submit_to(client: Any, function: Callable[[T], R], item: Any) -> Any:
    if hasattr(item, "__dask_graph__"):
        item = client.compute(item)
    return client.submit(_on_worker, function, item, pure=False)


def _windowed(submit: Callable[[T], Future[R]], items: Iterable[T], window: int) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
