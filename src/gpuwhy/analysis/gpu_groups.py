"""What a rule looks at, and the sums that rules have in common."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Budget, Finding, GpuDiagnosis, Limiter, Phase, Severity
from gpuwhy.analysis.options import Options
from gpuwhy.model.result import Named
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import duration, energy, percent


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
    def run_s(self) -> float:
        """GPU-seconds in phases with work."""
        return self.budget_s.total() - self.budget_s.idle - self.budget_s.unknown

    @property
    def is_snapshot(self) -> bool:
        return all(map(is_snapshot, self.gpus))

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

    def cost(self, part: str, *, of_run: bool = True) -> str:
        """A part of the budget, as in "12 s (40% of the run, 1.2 kJ)"."""
        seconds = getattr(self.budget_s, part)
        if self.is_snapshot:
            return f"{percent(seconds / (self.run_s if of_run else self.budget_s.total()))} of the time sampled"
        share = f"{percent(seconds / self.run_s)} of the run" if of_run else percent(seconds / self.budget_s.total())
        in_all = " in all" if len(self.gpus) > 1 else ""
        joules = f", {energy(getattr(self.budget_j, part))}{in_all}" if self.budget_j else ""
        return f"{self.time(seconds)} ({share}{joules})"

    def finding(self, code: str, severity: Severity, summary: str, advice: str, **details: Any) -> Finding:
        """`details` are the evidence, but for `wasted` (a part of the budget), `lost_s` and `command`."""
        part, lost_s, lost_j = details.pop("wasted", None), details.pop("lost_s", None), None
        if part:
            lost_s, lost_j = getattr(self.budget_s, part), getattr(self.budget_j, part, None)
        if self.is_snapshot:
            lost_s = lost_j = None
        command = details.pop("command", None)
        evidence = Named({name: value for name, value in details.items() if value is not None})
        labels = tuple(gpu.label for gpu in self.gpus)
        return Finding(code, severity, labels, summary, evidence, advice, lost_s, lost_j, command)

    def severity(self, part: str) -> Severity:
        is_large = getattr(self.budget_s, part) >= th.LOSS_WORTH_WARNING * self.run_s
        return "warning" if is_large and not self.is_snapshot else "info"


@dataclass(frozen=True)
class RuleInput:
    telemetry: Telemetry
    every_gpu: tuple[GpuDiagnosis, ...]  # in the order of `telemetry.gpus`
    options: Options

    @cached_property
    def gpus(self) -> tuple[GpuDiagnosis, ...]:
        """Those to judge: in the recording of a job, not the ones that only other people used."""
        known = self.telemetry.processes.drop_nulls("in_job")
        ours = set(known.filter("in_job")["gpu"].unique())
        theirs = set(known["gpu"].unique()) - ours if ours else set()
        return tuple(gpu for at, gpu in enumerate(self.every_gpu) if at not in theirs or gpu.bottleneck == "idle")

    def where(self, applies: Callable[[GpuDiagnosis], object]) -> Group:
        return Group(tuple(gpu for gpu in self.gpus if applies(gpu)))

    def losing(self, part: str, bottleneck: str) -> Group:
        """The GPUs with this overall bottleneck, or with enough of their run lost to this part of the budget."""

        def loses(gpu: GpuDiagnosis) -> bool:
            lost_s = getattr(gpu.budget_s, part)
            is_large = is_worth_telling(lost_s, Group((gpu,)).run_s) and not is_snapshot(gpu)
            return lost_s > 0 and (is_large or gpu.bottleneck == bottleneck)

        return self.where(loses)


def is_worth_telling(lost_s: float, of_s: float) -> bool:
    return lost_s >= of_s * (th.LONG_LOSS_WORTH_TELLING if lost_s >= th.LONG_LOSS_S else th.LOSS_WORTH_TELLING)


def is_snapshot(gpu: GpuDiagnosis) -> bool:
    """A reading or two show a state, but not how long it lasted, so they are never priced."""
    return gpu.samples < th.CONFIDENT_MIN_SAMPLES and gpu.kernels is None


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
