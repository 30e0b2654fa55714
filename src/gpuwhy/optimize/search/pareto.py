"""Pareto fronts."""

from collections.abc import Sequence

import numpy as np

from gpuwhy.optimize.search.result import Candidate


def front_of(evaluated: Sequence[Candidate], costs: Sequence[str], quality_direction: str) -> tuple[Candidate, ...]:
    """Those that no other beats in quality and `costs` at once, the cheapest first. Of equals, the first stays."""
    sign = -1 if quality_direction == "maximize" else 1
    values = np.array([[*(getattr(c, cost) for cost in costs), sign * (c.quality or 0.0)] for c in evaluated])
    kept: list[int] = []
    for position in sorted(range(len(evaluated)), key=lambda position: tuple(values[position])):
        if not (values[kept] <= values[position]).all(axis=1).any():
            kept.append(position)
    return tuple(evaluated[position] for position in kept)
