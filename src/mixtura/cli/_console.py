"""Notes and progress, on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mixtura._printable import printable
from mixtura._progress import Progress

_SECONDS_BETWEEN_LINES = 10


class UsageError(ValueError):
    """A wrong option, or options that do not go together."""


def note(text: str) -> None:
    """Print one line."""
    print(printable(text), file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    """An error's cause, in one line."""
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return " ".join(str(error).split())


@contextmanager
def compile_notice() -> Iterator[None]:
    """Say so, once, if a kernel has to be compiled within the block."""
    from numba.core import event

    class Listener(event.Listener):
        told = False

        def on_start(self, _: object) -> None:
            if not self.told:
                self.told = True
                note("compiling kernels for this machine; later runs reuse them")

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A progress callback: a bar on a terminal, and an occasional line in a log."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", visible=False)

        def report(stage: str, done: int, total: int | None) -> None:
            name = printable(stage)
            bar.update(task, description=name, completed=done, total=total, visible=True)

        yield report


def _progress_lines() -> Progress:
    last = time.monotonic()

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            count = f": {done:,} of {total:,}" if total else f": {done:,}" if done else ""
            note(stage + count)

    return report
