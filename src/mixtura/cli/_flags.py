"""Types for numeric options, so that a wrong value names its flag and is a wrong usage."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Annotated

from cyclopts import Parameter, Token, convert

_LARGEST = 2**62


def _whole(wanted: str, allowed: Callable[[int], bool]) -> Parameter:
    def parse(_: object, tokens: Sequence[Token]) -> int:
        text, value = tokens[0].value, convert(int, tokens)
        # The parser takes 1e6, but would also round 1.7.
        if "x" not in text.lower() and set(text) & set(".eE") and Decimal(text) != value:
            raise ValueError(f"It must be a whole number, not {text}.")
        return value

    def check(_: object, value: int | None) -> None:
        if value is not None and not allowed(value):
            raise ValueError("It is too large." if value > _LARGEST else f"It must be {wanted}.")

    return Parameter(converter=parse, validator=check)


def _real(wanted: str, allowed: Callable[[float], bool]) -> Parameter:
    def check(_: object, value: float | None) -> None:
        if value is not None and not allowed(value):
            raise ValueError(f"It must be {wanted}.")

    return Parameter(validator=check)


Count = Annotated[int, _whole("at least 1", lambda n: 1 <= n <= _LARGEST)]
CountFromZero = Annotated[int, _whole("at least 0", lambda n: 0 <= n <= _LARGEST)]
Seed = Annotated[int, _whole("at least 0", lambda n: n >= 0)]
Jobs = Annotated[int, _whole("at least 1, or -1 for every core", lambda n: 0 < abs(n) <= _LARGEST)]
Positive = Annotated[float, _real("above 0", lambda x: x > 0)]
NonNegative = Annotated[float, _real("finite, and at least 0", lambda x: 0 <= x < math.inf)]
Share = Annotated[float, _real("at least 0 and below 1", lambda x: 0 <= x < 1)]
