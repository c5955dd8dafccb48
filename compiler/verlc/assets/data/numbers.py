"""Numbers as a person writes them: 2 and 0.00001, where a float prints as 2.0 and 1e-05."""

from __future__ import annotations

import math
from decimal import Decimal
from typing import Any


class PlainFloat(float):
    """Prints with no exponent, so a reward may use it as a number or compare it as text."""

    def __repr__(self) -> str:
        return format(Decimal(float.__repr__(self)), "f")


def plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(plain, value))
    if isinstance(value, float | Decimal) and math.isfinite(value):
        exact = Decimal(str(value))
        return int(exact) if exact == int(exact) else PlainFloat(value)
    return value
