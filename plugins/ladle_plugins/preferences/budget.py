"""Spreading a budget of queries over rounds."""

import math
from fractions import Fraction
from typing import Literal

type Shape = Literal["constant", "hyperbolic", "inverse_quadratic"]


def split(total: int, weights: list[Fraction]) -> list[int]:
    """Whole shares that add up exactly: leftovers go to the largest remainders, earliest first."""
    whole = sum(weights)
    exact = [total * weight / whole for weight in weights]
    shares = [math.floor(share) for share in exact]
    by_remainder = sorted(range(len(shares)), key=lambda index: shares[index] - exact[index])
    for index in by_remainder[: total - sum(shares)]:
        shares[index] += 1
    return shares


def round_sizes(total: int, first: int | None, num_rounds: int, shape: Shape) -> list[int]:
    """The queries of each round. Later ones weigh 1, 1/(1 + t) or 1/(1 + t²) for t in [0, 1]."""
    if num_rounds == 1:
        return [total]
    first = max(total // 10, 1) if first is None else first
    times = [Fraction(index, max(num_rounds - 2, 1)) for index in range(num_rounds - 1)]
    power = {"constant": 0, "hyperbolic": 1, "inverse_quadratic": 2}[shape]
    return [first, *split(total - first, [1 / (1 + time**power) for time in times])]
