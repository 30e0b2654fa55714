"""Losses in money."""

import math
from dataclasses import dataclass, replace

from gpuwhy.analysis.diagnosis import Budget, Cost, Diagnosis, GpuDiagnosis
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note

_HOUR_S, _DAY_S, _KWH_J = 3600.0, 86400.0, 3.6e6


@dataclass(frozen=True)
class Prices:
    """In any one currency. False when there are none."""

    per_gpu_hour: float | None = None
    per_kwh: float | None = None

    def __post_init__(self) -> None:
        for what, price in (("a GPU-hour", self.per_gpu_hour), ("a kWh", self.per_kwh)):
            if price is not None and not 0 <= price < math.inf:
                raise GpuwhyError(f"The price of {what} must be a number from 0 up, not {price!r}.")

    def __bool__(self) -> bool:
        return self.per_gpu_hour is not None or self.per_kwh is not None

    def of(self, seconds: float | None, joules: float | None) -> float | None:
        """GPU time and energy together; None if neither is both known and priced."""
        terms = ((seconds, self.per_gpu_hour, _HOUR_S), (joules, self.per_kwh, _KWH_J))
        costs = [amount * price / unit for amount, price, unit in terms if amount is not None and price is not None]
        return sum(costs) if costs else None


def priced(diagnosis: Diagnosis, prices: Prices) -> Diagnosis:
    """The diagnosis with its cost, and with each finding's."""
    if not prices:
        return diagnosis
    notes = diagnosis.notes
    if prices.per_kwh is not None and (unmetered := sum(gpu.budget_j is None for gpu in diagnosis.gpus)):
        whose = "" if unmetered == len(diagnosis.gpus) else f" for {unmetered} of the GPUs"
        notes = (*notes, Note("no_power", f"No power is logged{whose}, so energy is not priced. Record power.draw."))
    findings = tuple(replace(one, lost_money=prices.of(one.lost_s, one.lost_j)) for one in diagnosis.findings)
    diagnosis = replace(diagnosis, findings=findings, notes=notes)
    return replace(diagnosis, cost=_cost(diagnosis, prices))


def power_wall_s(gpu: GpuDiagnosis) -> float:
    """The part of `throttled` that is no waste: all but what the other limiters are known to have cost."""
    held = gpu.limiters.values() or [limiter for phase in gpu.phases for limiter in phase.limiters.values()]
    wasted_s = sum(limiter.lost_s or 0 for limiter in held if not limiter.power_wall)
    return max(gpu.budget_s.throttled - wasted_s, 0.0)


def _cost(diagnosis: Diagnosis, prices: Prices) -> Cost | None:
    budgets = [budget for gpu in diagnosis.gpus if (budget := _budget(gpu, prices))]
    if not budgets:
        return None
    budget = sum(budgets, Budget())
    # A straggler's peers look as if they worked, so the findings can cost more than the budget shows.
    losses = (replace(budget, working=0.0, unknown=0.0).total(), sum(one.lost_money or 0 for one in diagnosis.findings))
    lost = min(max(losses), budget.total())
    lost_per_day = lost * _DAY_S / max(gpu.duration_s for gpu in diagnosis.gpus)
    return Cost(prices.per_gpu_hour, prices.per_kwh, budget.total(), lost, lost_per_day, budget)


def _budget(gpu: GpuDiagnosis, prices: Prices) -> Budget | None:
    if prices.of(gpu.duration_s, gpu.energy_j) is None:
        return None
    seconds = gpu.budget_s.parts()
    budget = Budget(**{part: prices.of(seconds[part], getattr(gpu.budget_j, part, None)) or 0.0 for part in seconds})
    at_wall = budget.throttled * (power_wall_s(gpu) / seconds["throttled"]) if seconds["throttled"] else 0.0
    return replace(budget, throttled=budget.throttled - at_wall, working=budget.working + at_wall)
