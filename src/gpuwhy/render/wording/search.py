"""What the terminal and the HTML report of a search both show."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gpuwhy.model.words import counted, duration, energy, figure, listed, memory_size
from gpuwhy.optimize.search.result import EVALUATED, Candidate, Search

FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "latency_ms": ("latency", lambda milliseconds: duration(milliseconds / 1e3)),
    "energy_j": ("energy", energy),
    "peak_memory_mib": ("memory", lambda size_mib: "\u2013" if size_mib is None else memory_size(size_mib)),
    "clock_variation": ("clock variation", "{:.1%}".format),
}
HEADERS = ("trial", "quality", "latency", "energy", "memory", "clock", "varies", "GFLOP")
_LOG_SCALE_FROM = 10  # the ratio of the highest cost to the lowest


@dataclass(frozen=True)
class Dot:
    candidate: Candidate
    across: float  # from 0 to 1
    up: float
    on_front: bool


@dataclass(frozen=True)
class Scatter:
    """Quality against one cost. The front's dots come last, so that they lie on top."""

    cost: str
    dots: list[Dot]
    costs: tuple[str, str]  # at the ends of the axes
    qualities: tuple[str, str]


def headline(search: Search) -> str:
    if not search.front:
        return f"No candidate was evaluated for {search.device}"
    goals = listed(["quality", *(FIGURES[name][0] for name in search.minimize)])
    return f"{counted(len(search.front), 'candidate')} on the Pareto front of {goals}, for {search.device}"


def account(search: Search) -> str:
    """What became of the trials."""
    counts = search.counts
    budgets = listed([f"{FIGURES[name][0]} {FIGURES[name][1](most)}" for name, most in search.budgets.items()])
    over = f"{counts['over_budget']:,} over budget ({budgets}), " if budgets else ""
    text = f"{counted(len(search.candidates), 'trial')}: {counts['evaluated']:,} evaluated, {over}"
    text += f"{counts['failed']:,} failed. All but the quality is predicted, for "
    text += "one pass of many in a row." if search.sustained else "a single pass from an idle start."
    for name in () if search.front else search.budgets:
        if values := [value for c in search.candidates if (value := getattr(c, name)) is not None]:
            text += f" The lowest {FIGURES[name][0]} was {FIGURES[name][1](min(values))}."
    return text


def cells(candidate: Candidate) -> tuple[str, ...]:
    """Under HEADERS."""
    *figures, varies = (shown(getattr(candidate, name)) for name, (_, shown) in FIGURES.items())
    clock, work = f"{figure(candidate.mean_clock_mhz or 0)} MHz", figure((candidate.flops or 0) / 1e9)
    return str(candidate.trial), f"{candidate.quality:#.4g}", *figures, clock, varies, work


def parameters(candidate: Candidate) -> str:
    pairs = candidate.params.items()
    return " ".join(f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in pairs)


def scatters(search: Search) -> Iterator[Scatter]:
    """One for each figure that was minimized."""
    front = {candidate.trial for candidate in search.front}
    evaluated = sorted((c for c in search.candidates if c.outcome == EVALUATED), key=lambda c: c.trial in front)
    qualities = [candidate.quality or 0.0 for candidate in evaluated]
    for metric in (search.minimize or ("latency_ms",)) if len(evaluated) > 1 else ():
        (label, shown), costs = FIGURES[metric], [getattr(candidate, metric) for candidate in evaluated]
        logarithmic = 0 < _LOG_SCALE_FROM * min(costs) < max(costs)
        across = _shares([math.log(cost) for cost in costs] if logarithmic else costs)
        yield Scatter(
            cost=label + (", on a log scale" if logarithmic else ""),
            dots=list(map(Dot, evaluated, across, _shares(qualities), (c.trial in front for c in evaluated))),
            costs=(shown(min(costs)), shown(max(costs))),
            qualities=(f"{min(qualities):#.4g}", f"{max(qualities):#.4g}"),
        )


def _shares(values: list[float]) -> list[float]:
    low, span = min(values), max(values) - min(values)
    return [(value - low) / span if span else 0.0 for value in values]


def other_fronts(search: Search) -> Iterator[tuple[str, str]]:
    """How the front by each simpler measure differs from that by predicted latency."""
    fronts = search.fronts_by
    for measure, front in (("FLOPs", fronts.flops), ("Plain sum", fronts.sum_of_kernels)):
        changes = (
            ("misses", [str(trial) for trial in fronts.latency if trial not in front]),
            ("adds", [str(trial) for trial in front if trial not in fronts.latency]),
        )
        said = [f"{verb} trial{'s' * (len(trials) > 1)} {listed(trials, 10)}" for verb, trials in changes if trials]
        yield measure, "; ".join(said) or "the same front"
