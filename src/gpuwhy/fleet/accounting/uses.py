"""Recasts `diagnose`'s budget of each sample as an admin sees it: free time, resting servers and waste apart."""

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled, long_runs, ratio, run_lengths, run_starts
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.limiters import held_share
from gpuwhy.analysis.samples.series import Series
from gpuwhy.fleet.accounting.owners import Owners

# Every GPU-second has exactly one of these uses.
USES = (
    *("working", "power_wall", "transfer", "underfilled"),
    *("idle", "starved", "waiting", "throttled"),
    *("model_loaded", "unknown", "unallocated"),
)
WASTE = ("idle", "starved", "waiting", "throttled")

MODEL_MEMORY_SHARE = 0.25  # of the memory: a bare context or a small notebook holds less than a served model
MODEL_MEMORY_MIB = 4096.0  # the same line where the memory's size is not logged
LITTLE_TRAFFIC_PCT = 10.0  # mean activity; a job that is starved of data still shows more
LITTLE_TRAFFIC_ACTIVE_SHARE = 0.25  # of the time: requests come now and then, while slow steady work never stops
SUSTAINED_WORK_S = 900.0  # no request lasts this long, so a job that ran like this and then rested is simply idle
LEAST_WATCH_S = 300.0  # in less, a few bursts are as likely the steps of a starved job as requests

Amounts = dict[str, Floats]


class Recasting:
    """The moves between parts of the budget, which seconds and joules both follow."""

    def __init__(self, analysis: GpuAnalysis, owners: Owners, at_power_wall: Floats) -> None:
        series, spans = analysis.series, analysis.spans
        active, is_read = analysis.indicators.active(), ~np.isnan(series.activity_pct)
        # `diagnose` counts a short pause to the work around it, but not across a change of owner.
        self._never_worked = ~_any_within(active, owners.changes) & is_read
        self._is_resting = _rests_with_model(series, active, owners)
        self._at_power_wall = at_power_wall
        in_idle_phase = np.repeat(spans.has("idle"), run_lengths(spans.starts, len(series)))
        memory_mib = series["mem_used_mib"]
        shows_nothing = self._never_worked | (in_idle_phase & is_read) | (~is_read & ~np.isnan(memory_mib))
        self.is_free: Bools = ~owners.is_held & shows_nothing & ~(memory_mib >= th.MEMORY_HELD_MIB)

    def recast(self, budget: Amounts) -> tuple[Amounts, Floats]:
        """The amounts by use, and the amount in which nothing ran, whoever held the GPU."""
        uses = dict(budget)
        _move(uses, "starved", "idle", self._never_worked)
        nothing_ran = uses.get("idle", np.zeros(len(self.is_free)))
        _move(uses, "throttled", "power_wall", self._at_power_wall)
        for use in list(uses):
            _move(uses, use, "unallocated", self.is_free)
        for use in ("idle", "starved"):
            _move(uses, use, "model_loaded", self._is_resting)
        return uses, nothing_ran


def power_wall_share(board: GpuAnalysis) -> Floats:
    """How much of each sample's throttling is heavy work at the default power limit, which is no one's waste."""
    series = board.series
    if "power" not in board.holds:
        return series.constant(0.0)
    others = held_share({kind: hold for kind, hold in board.holds.items() if kind != "power"}, series)
    return np.where(has_lowered_limit(board), 0.0, 1 - ratio(others, held_share(board.holds, series), otherwise=1.0))


def has_lowered_limit(board: GpuAnalysis) -> Bools:
    return board.hardware.power_limit_w < th.LIMIT_LOWERED_RATIO * (board.hardware.default_power_limit_w or np.nan)


def _move(amounts: Amounts, source: str, target: str, share: Floats | Bools) -> None:
    if source in amounts and share.any():
        moved = amounts[source] * share
        amounts[source], amounts[target] = amounts[source] - moved, amounts.get(target, 0.0) + moved


def _any_within(flags: Bools, starts: Ints) -> Bools:
    return np.repeat(np.logical_or.reduceat(flags, starts), run_lengths(starts, len(flags)))


def _rests_with_model(series: Series, active: Bools, owners: Owners) -> Bools:
    """The samples of owners that keep a model in memory and only now and then use it."""
    used_mib = series["mem_used_mib"]
    total_mib = filled(series["mem_total_mib"], used_mib + series["mem_free_mib"])
    is_loaded: Bools = used_mib >= np.fmax(filled(MODEL_MEMORY_SHARE * total_mib, MODEL_MEMORY_MIB), th.MEMORY_HELD_MIB)
    if not is_loaded.any():
        return is_loaded
    # Where no label says who holds the GPU, loading a model is the only sign of a new owner.
    starts = np.union1d(owners.changes, run_starts(is_loaded | owners.is_held))
    whole_s, active_s, activity_s = (
        np.add.reduceat(series.weight_s * values, starts) for values in (1, active, filled(series.activity_pct, 0.0))
    )
    is_quiet = (activity_s < LITTLE_TRAFFIC_PCT * whole_s) & (active_s < LITTLE_TRAFFIC_ACTIVE_SHARE * whole_s)
    is_quiet &= (whole_s >= LEAST_WATCH_S) | (active_s == 0)
    unbroken = active.copy()
    unbroken[starts] = False
    sustained = long_runs(unbroken, max(th.CONFIDENT_MIN_SAMPLES, round(SUSTAINED_WORK_S / series.interval_s)))
    is_quiet &= ~np.logical_or.reduceat(sustained, starts)
    rests: Bools = is_loaded & np.repeat(is_quiet, run_lengths(starts, len(series)))
    return rests
