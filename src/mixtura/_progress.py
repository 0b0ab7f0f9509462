"""The callback through which long work reports its progress."""

from collections.abc import Callable

#: Called as ``progress(stage, done, total)``; ``total`` is None when it is not known.
Progress = Callable[[str, int, int | None], None]


def silent(stage: str, done: int, total: int | None) -> None:
    """Report nothing."""
