"""Examines each GPU as `diagnose` does, and sums its samples over stretches with one phase, owner and hour."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Bools, Floats, Ints, filled, run_lengths, run_starts, span_means
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.samples.budget import sample_power_w
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.limiters import clock_shortfall, held_share
from gpuwhy.analysis.samples.series import Series
from gpuwhy.fleet.accounting.host import Host
from gpuwhy.fleet.accounting.owners import Owners, nearest_samples
from gpuwhy.fleet.accounting.uses import USES, Amounts, Recasting, power_wall_share
from gpuwhy.model.telemetry import Gpu

HOUR_S = 3600
SECONDS = tuple(f"{name}_s" for name in (*USES, "nothing_ran", "active", "read", "metered"))
JOULES = tuple(f"{use}_j" for use in USES)
# Of these, a job has the highest of its stretches. The last three are times.
PEAKS = ("peak_memory_mib", "peak_load_pct", "last_work_s", "last_spin_s", "last_doubt_s")

_LOAD_MIN_SAMPLES = 5  # fewer may all have hit a kernel
_MIG_SLICES = 7
_FOUR_SLICE_GPUS = r"\bA30\b|RTX PRO 6000"


@dataclass(frozen=True)
class Stretches:
    """Of a whole GPU or of one MIG instance."""

    columns: dict[str, np.ndarray]  # SECONDS, JOULES, PEAKS, `hour`, `first_s`, `last_s`, `is_free`, `placed`, verdict
    owners: pl.DataFrame  # by `stretch`, a position in the columns
    mig_profile: str | None = None


@dataclass(frozen=True)
class _Samples:
    series: Series
    owners: Owners
    seconds: Amounts
    joules: Amounts | None
    nothing_ran_s: Floats
    is_free: Bools
    analysis: GpuAnalysis | None = None


class GpuTime:
    def __init__(self, host: Host, gpu: int, options: Options) -> None:
        self._host, self._telemetry, self._gpu = host, host.telemetry, gpu
        self._series, self._owners = host.series[gpu], host.owners_of(gpu)
        self.board = _analysed(host.telemetry.gpus[gpu], self._series, self._owners, options)
        self.at_power_wall = power_wall_share(self.board)

    def stretches(self) -> Iterator[Stretches]:
        """They add up to the board's time and energy, however it was divided."""
        series, instances = self._series, self._instances()
        taken = np.zeros(len(series))
        for _, rows, share in instances:
            taken[rows] += share
        is_whole = taken == 0
        if is_whole.any():
            yield self._summed(self._of_board(is_whole))
        for samples, rows, share in instances:
            found = self._of_instance(samples, rows, share / np.maximum(taken[rows], 1.0))
            yield replace(self._summed(found), mig_profile=samples["profile"][0])
        if (rest := np.where(is_whole, 0.0, 1 - np.minimum(taken.round(9), 1.0))).any():
            yield self._summed(self._of_unused_slices(rest))

    def _of_board(self, is_whole: Bools) -> _Samples:
        ledger, recasting = self.board.ledger, Recasting(self.board, self._owners, self.at_power_wall)

        def while_whole(amounts: Amounts) -> Amounts:
            return amounts if is_whole.all() else {part: values * is_whole for part, values in amounts.items()}

        seconds, nothing_ran_s = recasting.recast(while_whole(ledger.seconds))
        joules = recasting.recast(while_whole(ledger.joules))[0] if ledger.joules else None
        return _Samples(self._series, self._owners, seconds, joules, nothing_ran_s, recasting.is_free, self.board)

    def _instances(self) -> list[tuple[pl.DataFrame, Ints, float]]:
        """Each MIG instance's samples, their rows among the board's, and its share of the board."""
        table = self._telemetry.instances
        parts = table.filter(pl.col("gpu") == self._gpu).partition_by("instance", "profile") if len(table) else []
        slices = 4 if re.search(_FOUR_SLICE_GPUS, self.board.gpu.name or "") else _MIG_SLICES
        instances = []
        for part in parts:
            rows, firsts = np.unique(nearest_samples(self._series, part["time_s"].to_numpy())[0], return_index=True)
            size = re.search(r"(\d+)g\.", part["profile"][0] or "")
            # Instances of unknown size each claim the whole, and so share it equally.
            instances.append((part[firsts], rows, max(int(size[1]), 1) / slices if size else 1.0))
        return instances

    def _of_instance(self, samples: pl.DataFrame, rows: Ints, share: Floats) -> _Samples:
        board, series = self.board, Series(samples, self._telemetry.interval_s)
        owners = self._host.owners_of_instance(self._gpu, samples["instance"][0], series)
        analysis = _analysed(Gpu(), series, owners, Options())
        scale = board.series.weight_s[rows] * share / series.weight_s
        budget = {part: seconds * scale for part, seconds in analysis.ledger.seconds.items()}
        if "working" in budget and board.holds:  # all instances run at the board's clock
            slowdown = (held_share(board.holds, board.series) * clock_shortfall(board.series, board.hardware))[rows]
            budget["throttled"], budget["working"] = budget["working"] * slowdown, budget["working"] * (1 - slowdown)
        recasting = Recasting(analysis, owners, self.at_power_wall[rows])
        seconds, nothing_ran_s = recasting.recast(budget)
        power_w = sample_power_w(board.series)
        joules = None if power_w is None else {use: values * power_w[rows] for use, values in seconds.items()}
        return _Samples(series, owners, seconds, joules, nothing_ran_s, recasting.is_free, analysis)

    def _of_unused_slices(self, share: Floats) -> _Samples:
        series, power_w = self._series, sample_power_w(self._series)
        free_s = series.weight_s * share
        joules = None if power_w is None else {"unallocated": free_s * power_w}
        nobody = self._host.owner_table.nobody(self._gpu, series)
        return _Samples(series, nobody, {"unallocated": free_s}, joules, free_s, np.ones(len(series), bool))

    def _summed(self, found: _Samples) -> Stretches:
        series, analysis = found.series, found.analysis
        time_s = series.time_s + (self._telemetry.start_unix_s or 0.0)
        hours = (time_s // HOUR_S).astype(np.int64)
        phases = analysis.spans.starts if analysis else found.owners.changes
        starts = np.unique(np.concatenate([phases, run_starts(found.is_free), run_starts(hours)]))
        whole_s = np.add.reduce(list(found.seconds.values()))
        amounts = {
            **{f"{use}_s": values for use, values in found.seconds.items()},
            **{f"{use}_j": values for use, values in (found.joules or {}).items()},
            "nothing_ran_s": found.nothing_ran_s,
            "active_s": whole_s * filled(series.activity_pct, 0.0) / 100,
            "read_s": whole_s * ~np.isnan(series.activity_pct),
            **({"metered_s": whole_s} if found.joules else {}),
        }
        none = np.zeros(len(starts))
        columns = {
            **{name: np.add.reduceat(amounts[name], starts) if name in amounts else none for name in SECONDS + JOULES},
            **_verdicts(analysis, starts),
            **_peaks(found, time_s, starts),
            "placed": found.owners.placed[starts],
            "hour": hours[starts],
            "first_s": time_s[starts],
            "last_s": time_s[np.append(starts[1:], len(series)) - 1],
            "is_free": found.is_free[starts],
        }
        return Stretches(columns, found.owners.at(starts))


def _analysed(gpu: Gpu, series: Series, owners: Owners, options: Options) -> GpuAnalysis:
    """With a mark at each change of owner, so that no phase spans two jobs."""
    marks = pl.DataFrame({"time_s": series.time_s[owners.changes], "name": ""})
    return GpuAnalysis(gpu, series, options, marks)


def _peaks(found: _Samples, time_s: Floats, starts: Ints) -> dict[str, Floats]:
    series = found.series
    is_active = found.analysis.indicators.active() if found.analysis else np.zeros(len(series), dtype=bool)
    is_spin = found.seconds.get("waiting", series.constant(0.0)) > 0
    is_after_gap = np.diff(time_s, prepend=time_s[0]) > th.GAP_MEDIANS * series.interval_s
    load_pct = span_means(filled(series["sm_active_pct"], series.activity_pct), series.weight_s, starts)

    def last_s(flags: Bools) -> Floats:
        return np.fmax.reduceat(np.where(flags, time_s, np.nan), starts)

    return {
        "peak_memory_mib": np.fmax.reduceat(series["mem_used_mib"], starts),
        "peak_load_pct": np.where(run_lengths(starts, len(series)) >= _LOAD_MIN_SAMPLES, load_pct, np.nan),
        "last_work_s": last_s(is_active & ~is_spin),
        "last_spin_s": last_s(is_spin),
        "last_doubt_s": last_s(np.isnan(series.activity_pct) | is_after_gap),
    }


def _verdicts(analysis: GpuAnalysis | None, starts: Ints) -> dict[str, np.ndarray]:
    if analysis is None:
        return {"bottleneck": np.full(len(starts), "idle"), "confidence": np.full(len(starts), "high")}
    spans = analysis.spans
    choices = spans.choices[np.searchsorted(spans.starts, starts, side="right") - 1]
    return {
        "bottleneck": np.array([reading.bottleneck for reading in spans.table])[choices],
        "confidence": np.array([analysis.confidence_of(reading) for reading in spans.table])[choices],
    }
