"""Costs and simulates kernels, and sums the run up as a Prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.kernels import Kernels
from gpuwhy.model.result import Named
from gpuwhy.simulator.caveats import notes_on
from gpuwhy.simulator.cost.costs import AS_SHIPPED, ORIGINS, Costs, Settings
from gpuwhy.simulator.cost.from_kernels import cost_kernels, timings_of
from gpuwhy.simulator.error_range import error_range
from gpuwhy.simulator.governors import governor_of
from gpuwhy.simulator.memory import with_memory
from gpuwhy.simulator.prediction import ClockPuller, ClockStability, LimitPoint, Prediction, Sustained, Tick
from gpuwhy.simulator.profiles.profile import Profile
from gpuwhy.simulator.simulate import (
    RowTotals,
    Run,
    Series,
    most_ticks,
    simulate,
    simulate_in_detail,
    simulate_sustained,
)

_SWEEP_SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)  # of the limit; few drivers allow less than half
_MOST_BINS = 4000
_MOST_TIMELINE_TICKS = 2_000_000
_MOST_PULLERS = 5
_LEAST_PULL_MHZ = 0.5
_LAYER_NUMBER = r"([._])\d+([._])"
_LEAST_SUSTAINED_CHANGE = 0.02
_START_SHOWS_SETTLINGS = 50  # a start from rest gains under one, which in a longer run is less than that change


@dataclass(frozen=True, kw_only=True)
class Question:
    """Everything about a prediction but its kernels."""

    profile: Profile
    settings: Settings = AS_SHIPPED
    timed: str | None = None
    measured_on: Profile | None = None
    loops: int = 1
    steps_a_loop: float = 1.0
    timeline: bool = False
    sweep: bool | Sequence[float] = False

    def __post_init__(self) -> None:
        if not (1 <= self.loops <= 1e15 and self.loops == int(self.loops)):
            raise GpuwhyError(f"The number of loops must be a whole number of 1 or more, not {self.loops}.")
        for limit_w in self.sweep_w:
            Settings(power_limit_w=limit_w).checked(self.profile)

    @cached_property
    def sweep_w(self) -> list[float]:
        if not isinstance(self.sweep, bool):
            return list(map(float, self.sweep))
        limit_w = self.settings.power_limit_w or self.profile.power_limit_w
        limits_w = (float(round(share * limit_w)) for share in _SWEEP_SHARES if self.sweep)
        return [lower_w for lower_w in limits_w if lower_w >= round(self.profile.idle_w)]

    def costs(self, kernels: Kernels, power_limit_w: float | None = None) -> Costs:
        settings = replace(self.settings, power_limit_w=power_limit_w or self.settings.power_limit_w)
        return cost_kernels(kernels, self.profile, settings, timed=self.timed, measured_on=self.measured_on)


def predict_kernels(kernels: Kernels, question: Question) -> Prediction:
    profile, settings, loops = question.profile, question.settings, int(question.loops)
    costs = question.costs(kernels)
    if question.timeline and most_ticks(costs, loops) > _MOST_TIMELINE_TICKS:
        raise GpuwhyError(
            "The timeline of so long a run would have millions of rows. Leave it out, or use fewer loops."
        )
    run, rows, series = simulate_in_detail(costs, loops=loops, most_bins=None if question.timeline else _MOST_BINS)
    if run.latency_ms == 0:
        raise GpuwhyError(f"{kernels.source or 'The kernels'}: no row takes any time. Give a `latency_ms` or a shape.")
    by_kernel = _by_kernel(kernels, costs, rows).with_columns(timed=timings_of(kernels.table, question.timed))
    working = costs.origin != ORIGINS.index("idle")
    at_own_clocks = replace(profile, governor="immediate")
    ungoverned = run if at_own_clocks == profile else simulate(replace(costs, profile=at_own_clocks), loops=loops)
    traced = (by_kernel["timed"] == "sequence").any()
    sustained = None if traced else _sustained(costs, loops, run)
    prediction = Prediction(
        source=kernels.source,
        device=profile.name,
        profile_basis=profile.basis,
        governor=profile.governor,
        measured_on=question.measured_on.name if question.measured_on and question.measured_on != profile else None,
        top_clock_mhz=profile.top_clock_mhz,
        power_limit_w=settings.power_limit_w or profile.power_limit_w,
        lock_clock_mhz=settings.lock_clock_mhz,
        loops=loops,
        kernel_count=round(costs.repeat[working].sum()) * loops,
        latency_ms=tidy(run.latency_ms),
        sum_of_kernels_ms=tidy(float(costs.plain_ms @ costs.repeat) * loops),
        without_governor_ms=tidy(ungoverned.latency_ms),
        sustained=_summed_up(sustained) if sustained else None,
        error_range=None,
        mean_clock_mhz=tidy(run.mean_clock_mhz),
        final_clock_mhz=tidy(run.final_clock_mhz),
        clock_stability=_stability(run),
        mean_power_w=tidy(1e3 * run.energy_j / run.latency_ms),
        energy_j=tidy(run.energy_j),
        time_shares=_time_shares(costs, rows, run),
        clock_pullers=_pullers(by_kernel, min(profile.top_clock_mhz, settings.lock_clock_mhz or np.inf)),
        sweep=_sweep(kernels, question, sustained or run, sustained=bool(sustained)) if question.sweep_w else None,
        timeline=_timeline(series) if question.timeline else None,
        notes=(),
        steps_a_loop=question.steps_a_loop,
        profile=profile,
        series=series,
        kernels=by_kernel,
    )
    knows_host = settings.launch_us is not None or profile.was_measured("launch_ms")
    prediction = replace(prediction, error_range=error_range(prediction, knows_host=knows_host))
    return with_memory(replace(prediction, notes=(*kernels.notes, *notes_on(prediction))), kernels.memory)


def tidy(value: float) -> float:
    """Without the rounding noise of a long sum."""
    return float(f"{value:.11g}")


def _sustained(costs: Costs, loops: int, run: Run) -> Run | None:
    """None where the start from rest makes little difference, or the user chose another start."""
    start_shows_ms = _START_SHOWS_SETTLINGS * governor_of(costs.profile).settling_ms
    if costs.settings.start_clock_mhz or run.latency_ms > start_shows_ms:
        return None
    sustained = simulate_sustained(costs, loops=loops)
    return sustained if sustained.latency_ms > (1 + _LEAST_SUSTAINED_CHANGE) * run.latency_ms else None


def _summed_up(run: Run) -> Sustained:
    return Sustained(tidy(run.latency_ms), tidy(run.energy_j), tidy(run.mean_clock_mhz))


def _by_kernel(kernels: Kernels, costs: Costs, rows: RowTotals) -> pl.DataFrame:
    return kernels.table.select(
        pl.coalesce("name", "op", pl.format("row {}", pl.int_range(1, pl.len() + 1))).alias("name"),
        "op",
        "dtype",
        pl.col("repeat").fill_null(1),
        "m",
        has_own_clock=pl.any_horizontal(pl.col("clock_mhz", "k", "flops", "bytes").is_not_null()),
        origin=pl.Series(ORIGINS, dtype=pl.Enum(ORIGINS)).gather(costs.origin),
        latency_ms=costs.latency_ms,
        clock_mhz=costs.clock_mhz,
        compute_share=costs.compute_share,
        power_w=costs.power_w,
        time_ms=rows.time_ms,
        energy_j=rows.energy_j,
        mean_clock_mhz=rows.mean_clock_mhz,
    )


def _stability(run: Run) -> ClockStability:
    spread = run.clock_std_mhz, run.lowest_clock_mhz, run.highest_clock_mhz, run.clock_std_mhz / run.mean_clock_mhz
    return ClockStability(*map(tidy, spread))


def _time_shares(costs: Costs, rows: RowTotals, run: Run) -> Named[float]:
    times_ms = dict(zip(ORIGINS, np.bincount(costs.origin, rows.time_ms, len(ORIGINS)).tolist(), strict=True))
    launch_ms = min(max(run.latency_ms - run.busy_ms - times_ms["idle"], 0.0), times_ms["shapes"])
    times_ms |= {"shapes": times_ms["shapes"] - launch_ms, "launch": launch_ms}
    return Named({name: round(time_ms / run.latency_ms, 9) for name, time_ms in times_ms.items()})


def _pullers(by_kernel: pl.DataFrame, ceiling_mhz: float) -> tuple[ClockPuller, ...]:
    share = pl.col("time_ms") / by_kernel["time_ms"].sum()
    in_any_layer = pl.col("name").str.replace_all(_LAYER_NUMBER, "${1}*${2}").alias("pattern")
    groups = by_kernel.group_by(in_any_layer, maintain_order=True).agg(
        name=pl.when(pl.col("name").n_unique() == 1).then(pl.col("name").first()),
        clock_mhz=(pl.col("clock_mhz") * share).sum() / share.sum(),
        time_share=share.sum(),
        pull_mhz=((ceiling_mhz - pl.col("clock_mhz")).clip(0) * share).sum(),
    )
    groups = groups.with_columns(pl.col("name").fill_null(pl.col("pattern"))).drop("pattern")
    strongest = groups.filter(pl.col("pull_mhz") >= _LEAST_PULL_MHZ).sort(
        "pull_mhz", descending=True, maintain_order=True
    )
    return tuple(ClockPuller(name, *map(tidy, values)) for name, *values in strongest.head(_MOST_PULLERS).iter_rows())


def _sweep(kernels: Kernels, question: Question, base: Run, *, sustained: bool) -> tuple[LimitPoint, ...]:
    limits_w = sorted(set(question.sweep_w), reverse=True)
    run_of = simulate_sustained if sustained else simulate
    runs = [run_of(question.costs(kernels, limit_w), loops=int(question.loops)) for limit_w in limits_w]
    thriftiest = min(runs, key=lambda run: tidy(run.energy_j))
    return tuple(
        LimitPoint(
            power_limit_w=limit_w,
            latency_ms=tidy(run.latency_ms),
            energy_j=tidy(run.energy_j),
            mean_power_w=tidy(1e3 * run.energy_j / run.latency_ms),
            mean_clock_mhz=tidy(run.mean_clock_mhz),
            latency_change=round(run.latency_ms / base.latency_ms - 1, 9),
            energy_change=round(run.energy_j / base.energy_j - 1, 9),
            least_energy=run is thriftiest,
        )
        for limit_w, run in zip(limits_w, runs, strict=True)
    )


def _timeline(series: Series) -> tuple[Tick, ...]:
    columns = (np.round(column, 6).tolist() for column in (series.t_ms, series.first_clock_mhz, series.power_w))
    return tuple(map(Tick, *columns))
