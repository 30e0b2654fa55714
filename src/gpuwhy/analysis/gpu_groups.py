"""GPUs that share a finding, and the sums over their phases that rules have in common."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import run_lengths, run_starts, weighted_mean
from gpuwhy.analysis.diagnosis import AT_ITS_LIMIT, Budget, Finding, GpuDiagnosis, Limiter, Phase, Severity
from gpuwhy.model.result import Named
from gpuwhy.model.words import duration, energy, percent

if TYPE_CHECKING:
    from gpuwhy.analysis.traces.activity import KernelActivity


@dataclass(frozen=True)
class Group:
    """GPUs that share a finding. False when empty."""

    gpus: tuple[GpuDiagnosis, ...]

    def __bool__(self) -> bool:
        return bool(self.gpus)

    @cached_property
    def budget_s(self) -> Budget:
        return sum((gpu.budget_s for gpu in self.gpus), Budget())

    @cached_property
    def budget_j(self) -> Budget | None:
        budgets = [gpu.budget_j for gpu in self.gpus if gpu.budget_j]
        return sum(budgets, Budget()) if budgets else None

    @property
    def work_s(self) -> float:
        """GPU-seconds in phases with work."""
        return self.budget_s.total() - self.budget_s.idle - self.budget_s.unknown

    @property
    def is_snapshot(self) -> bool:
        return all(map(is_snapshot, self.gpus))

    @property
    def kernels(self) -> "list[KernelActivity]":
        return [gpu.kernels for gpu in self.gpus if gpu.kernels]

    @property
    def is_traced(self) -> bool:
        return all(gpu.kernels for gpu in self.gpus)

    def by_model(self) -> list["Group"]:
        """For figures such as clocks and limits, whose mean over different cards says nothing."""
        names = dict.fromkeys(gpu.name for gpu in self.gpus)
        return [Group(tuple(gpu for gpu in self.gpus if gpu.name == name)) for name in names]

    def phases(self, *bottlenecks: str) -> list[Phase]:
        return [phase for gpu in self.gpus for phase in gpu.phases if phase.bottleneck in bottlenecks]

    def limiter(self, kind: str) -> Limiter:
        """The mean of a limiter that all of the GPUs have, with their losses added up."""
        limiters = [gpu.limiters[kind] for gpu in self.gpus]
        losses_s = [limiter.lost_s for limiter in limiters if limiter.lost_s is not None]
        return Limiter(
            share=sum(limiter.share for limiter in limiters) / len(limiters),
            basis="reported" if all(limiter.basis == "reported" for limiter in limiters) else "inferred",
            clock_mhz=mean_of(limiter.clock_mhz for limiter in limiters),
            lost_s=sum(losses_s) if losses_s else None,
            power_wall=all(limiter.power_wall for limiter in limiters),
        )

    def time(self, seconds: float) -> str:
        """Summed seconds as they read in a sentence."""
        return duration(seconds) if len(self.gpus) == 1 else f"{duration(seconds / len(self.gpus))} a GPU"

    def share(self, part: str) -> float:
        """Of all the time diagnosed, as the budget shows it."""
        return float(getattr(self.budget_s, part) / self.budget_s.total())

    def cost(self, part: str) -> str:
        """A part of the budget, as in "12 s (40% of the run, 1.2 kJ)"."""
        share = percent(self.share(part))
        if self.is_snapshot:
            return f"{share} of the time sampled"
        in_all = " in all" if len(self.gpus) > 1 else ""
        joules = f", {energy(getattr(self.budget_j, part))}{in_all}" if self.budget_j else ""
        whole = "run" if self.gpus[0].is_sampled else "trace"
        return f"{self.time(getattr(self.budget_s, part))} ({share} of the {whole}{joules})"

    def finding(self, code: str, severity: Severity, summary: str, advice: str, **details: Any) -> Finding:
        """`details` are the evidence, but for `wasted` (a part of the budget), `lost_s` and `command`."""
        part, lost_s, lost_j = details.pop("wasted", None), details.pop("lost_s", None), None
        if part:
            lost_s, lost_j = getattr(self.budget_s, part), getattr(self.budget_j, part, None)
        if self.is_snapshot:
            lost_s = lost_j = None
        command = details.pop("command", None)
        evidence = Named({name: value for name, value in details.items() if value is not None})
        labels = tuple(dict.fromkeys(gpu.label for gpu in self.gpus))
        return Finding(code, severity, labels, summary, evidence, advice, lost_s, lost_j, command)

    def severity(self, part: str) -> Severity:
        is_large = getattr(self.budget_s, part) >= th.LOSS_WORTH_WARNING * self.work_s
        return "warning" if is_large and not self.is_snapshot else "info"


def is_worth_telling(lost_s: float, of_s: float) -> bool:
    return lost_s * (1 + 1e-9) >= of_s * (
        th.LONG_LOSS_WORTH_TELLING if lost_s >= th.LONG_LOSS_S else th.LOSS_WORTH_TELLING
    )


def is_snapshot(gpu: GpuDiagnosis) -> bool:
    """A reading or two show a state, but not how long it lasted, so they are never priced."""
    return gpu.samples < th.CONFIDENT_MIN_SAMPLES and gpu.is_sampled


def is_on_video(gpu: GpuDiagnosis) -> bool:
    video_pct = max(gpu.means.get("encoder_util_pct", 0), gpu.means.get("decoder_util_pct", 0))
    return gpu.scores is not None and video_pct > gpu.scores.mean_pct


def sampled_s(gpu: GpuDiagnosis, phases: Iterable[Phase]) -> float:
    """The length of these phases, less the logger's outages."""
    return sum(float(gpu.series.weight_s[phase.rows].sum()) for phase in phases)


def mean_of(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def phase_mean(phases: Sequence[Phase], field: str | None = None) -> float | None:
    """A field's mean over phases, by their length; their activity by default."""
    pairs = [(phase.means.get(field) if field else phase.activity_pct, phase.duration_s) for phase in phases]
    total_s = sum(seconds for value, seconds in pairs if value is not None)
    return sum(value * seconds for value, seconds in pairs if value is not None) / total_s if total_s else None


def phase_means(phases: Sequence[Phase], *fields: str) -> dict[str, float | None]:
    return {field: phase_mean(phases, field) for field in fields}


def longest(phases: Sequence[Phase]) -> Phase:
    return max(phases, key=lambda phase: phase.duration_s)


def working_phases(gpus: Iterable[GpuDiagnosis]) -> list[Phase]:
    return [phase for gpu in gpus for phase in gpu.phases if phase.bottleneck not in ("idle", "unknown")]


def steady_gap_share(gpu: GpuDiagnosis) -> float:
    """The share of its work with no kernel running, away from the ramps at which work starts and ends."""
    series, weight_s = gpu.series, np.zeros(len(gpu.series))
    for phase in working_phases([gpu]):
        weight_s[phase.rows] = series.weight_s[phase.rows]
    starts = run_starts(weight_s > 0)
    for start, length in zip(starts, run_lengths(starts, len(series)), strict=True):
        ramp = min(math.ceil(th.RAMP_S / series.interval_s), length // 4)
        weight_s[start : start + ramp] = weight_s[start + length - ramp : start + length] = 0
    activity_pct = weighted_mean(series.activity_pct, weight_s)
    return 0.0 if activity_pct is None else 1 - activity_pct / 100


def has_gaps(gpu: GpuDiagnosis) -> bool:
    """Whether gaps take a tenth of its work, or much time. Video work leaves gaps by nature."""
    if gpu.bottleneck == "starved":
        return gpu.budget_s.starved > 0
    gaps_s, work_s = gpu.budget_s.starved, Group((gpu,)).work_s
    if not gaps_s or not is_worth_telling(gaps_s, work_s) or is_snapshot(gpu) or is_on_video(gpu):
        return False
    return gaps_s >= th.PAUSE_MIN_S or round(steady_gap_share(gpu), 9) >= th.LOSS_WORTH_TELLING


def copying_bytes_s(gpu: GpuDiagnosis) -> float | None:
    """PCIe traffic so high that a starved GPU must spend its gaps in copies, which utilization mostly leaves out."""
    phases = Group((gpu,)).phases("starved")
    bytes_s = max(phase_mean(phases, field) or 0 for field in ("pcie_rx_bytes_s", "pcie_tx_bytes_s"))
    return bytes_s if bytes_s >= gpu.hardware.pcie_bytes_s * th.COPYING_PCT / 100 else None


def is_unlike_its_trace(gpu: GpuDiagnosis) -> bool:
    """As where the trace is of another job, or of this one's start."""
    if not (traced := gpu.in_trace) or gpu.bottleneck not in AT_ITS_LIMIT or has_gaps(gpu):
        return False
    return traced.budget_s.starved > th.MOSTLY * traced.budget_s.total()
