"""Least squares and a global search within bounds, for a few unknowns. SciPy would add 140 MB to the install."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from gpuwhy.simulator.cost.demand import Floats

_ROUNDING = 1e-12
_MOST_DAMPING = 1e8


def linear_fit(matrix: Floats, wanted: Floats, low: ArrayLike, high: ArrayLike) -> Floats:
    """The x within the bounds for which `matrix @ x` is nearest to `wanted`, by holding some unknowns at a bound."""
    unbounded = np.linalg.lstsq(matrix, wanted)[0]
    x = np.clip(unbounded, np.asarray(low), np.asarray(high))
    is_free = x == unbounded
    for _ in range(10 * len(x)):
        goal = x.copy()
        goal[is_free] = np.linalg.lstsq(matrix[:, is_free], wanted - matrix[:, ~is_free] @ x[~is_free])[0]
        allowed = np.clip(goal, np.asarray(low), np.asarray(high))
        if (is_past := allowed != goal).any():  # go as far as the first bound
            reach = np.divide(allowed - x, goal - x, out=np.full(len(x), np.inf), where=is_past)
            first = reach.argmin()
            x = np.clip(x + reach[first] * (goal - x), np.asarray(low), np.asarray(high))
            x[first], is_free[first] = allowed[first], False
            continue
        x = goal
        pull_inward = matrix.T @ (wanted - matrix @ x) * np.where(x <= low, 1, -1) * ~is_free
        if pull_inward.max() <= _ROUNDING * np.abs(matrix.T @ wanted).max():
            break
        is_free[pull_inward.argmax()] = True
    return np.asarray(x)


def nonlinear_fit(
    errors: Callable[[Floats], Floats],
    start: Floats,
    low: Floats,
    high: Floats,
    *,
    typical_error: float = np.inf,
    step: float = 1e-6,
    tolerance: float = 1e-8,
    most_rounds: int = 100,
) -> Floats:
    """Levenberg and Marquardt's method. An error far past `typical_error` counts by its size, not by its square."""

    def loss(values: Floats) -> float:
        return float((values**2 / (1 + np.hypot(1, values / typical_error))).sum())

    x, now, unit, damping = start, errors(start), np.eye(len(start)), 1e-2
    for _ in range(most_rounds):
        steps = np.where(x + step > high, -step, step)
        weights = np.hypot(1, now / typical_error) ** -0.5
        slopes = np.array(
            [(errors(x + by * along) - now) * weights / by for by, along in zip(steps, unit, strict=True)]
        )
        r = np.asarray(np.linalg.qr(np.vstack((slopes, -now * weights)).T, mode="r"))
        while True:
            held_back = np.sqrt(damping * (slopes**2).sum(axis=1).mean()) * unit
            trial = x + linear_fit(np.vstack((r[:, :-1], held_back)), np.r_[r[:, -1], 0 * x], low - x, high - x)
            if (gain := loss(now) - loss(then := errors(trial))) > 0:
                break
            if (damping := 8 * damping) > _MOST_DAMPING:
                return x
        x, now = trial, then
        if gain < tolerance * loss(now) and damping < 1e-4:
            break
        damping /= 8
    return x


def global_search(
    misfit: Callable[[Floats], float], low: Floats, high: Floats, *, size: int, rounds: int, seed: int = 0
) -> Floats:
    """Differential evolution, seeded: each of `size` points meets a mix of three others and the best."""
    random = np.random.default_rng(seed)
    spread = (random.random((len(low), size)).argsort().T + random.random((size, len(low)))) / size
    points = low + spread * (high - low)
    misfits = np.array([misfit(point) for point in points])
    for _ in range(rounds):
        scale = random.uniform(0.5, 1.0)
        for at in range(size):
            base, one, other = points[random.choice(size, 3, replace=False)]
            mixed = base + scale * (points[misfits.argmin()] - base + one - other)
            trial = np.where(random.random(len(low)) < 0.9, mixed, points[at])
            trial = np.where((trial < low) | (trial > high), random.uniform(low, high), trial)
            if (found := misfit(trial)) <= misfits[at]:
                points[at], misfits[at] = trial, found
        if misfits.std() <= 0.01 * misfits.mean():
            break
    return np.asarray(points[misfits.argmin()])
