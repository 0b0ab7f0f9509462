"""Options that list whole numbers."""

import re

from mixtura.cli._console import UsageError

_MOST = 1000


def parse_counts(text: str, option: str) -> list[int]:
    """The numbers in a list such as 2,5-8."""
    counts: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r" *([1-9][0-9]{0,8})(?:-([1-9][0-9]{0,8}))? *", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(counts) + len(span) > _MOST:
            raise UsageError(
                f"{option} takes up to {_MOST} positive whole numbers, "
                f"such as 3, 4,8 or 1-10, not {text!r}"
            )
        counts += span
    return counts
