"""What a rule declares, and what it looks at."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, SourceLine
from gpuwhy.analysis.gpu_groups import Group, is_snapshot, is_worth_telling
from gpuwhy.analysis.options import Options
from gpuwhy.model.telemetry import Telemetry


@dataclass(eq=False, repr=False)
class RuleInput:
    """The GPUs as the samples show them, or as the traces do."""

    telemetry: Telemetry
    every_gpu: tuple[GpuDiagnosis, ...]  # of samples: in the order of `telemetry.gpus`
    options: Options
    sampled: Mapping[str, GpuDiagnosis] = field(default_factory=dict)  # of traces: the whole run's, by label
    lines: tuple[SourceLine, ...] = ()  # of samples: from the probe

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
        """The GPUs with this overall bottleneck, or with enough of their work lost to this part of the budget."""

        def loses(gpu: GpuDiagnosis) -> bool:
            lost_s = getattr(gpu.budget_s, part)
            is_large = is_worth_telling(lost_s, Group((gpu,)).work_s) and not is_snapshot(gpu)
            return lost_s > 0 and (is_large or gpu.bottleneck == bottleneck)

        return self.where(loses)


Finder = Callable[[RuleInput], Iterator[Finding]]
# Says what a GPU's data lacks for a rule, and what to record; None if it lacks nothing.
Need = Callable[[GpuDiagnosis, RuleInput], str | None]


class Rule(NamedTuple):
    """How to find some codes in samples, in a trace or in both, and what each must hold for that."""

    codes: tuple[str, ...]  # its findings', and the bottlenecks and limiters that it speaks for
    find: Finder | None = None
    needs: tuple[Need, ...] = ()
    find_in_trace: Finder | None = None
    needs_in_trace: tuple[Need, ...] = ()
    kinds_of: str | None = None  # a wider code, whose gate fails on these too


NO_ACTIVITY = "activity is not logged for most of the time. Record utilization.gpu, or DCGM field 203 or 1001."


def has_activity(gpu: GpuDiagnosis) -> bool:
    """For most of the log: a few readings say little of the rest."""
    return gpu.scores is not None and gpu.budget_s.unknown <= th.MOSTLY * gpu.duration_s


def logs(gpu: GpuDiagnosis, *fields: str) -> bool:
    """Any of them, on the GPU or on its MIG instances."""
    return any(name in gpu.series or any(name in part.means for part in gpu.instances) for name in fields)


def activity(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
    return None if has_activity(gpu) or any(instance.scores for instance in gpu.instances) else NO_ACTIVITY


def any_of(*fields: str, otherwise: str, if_working: bool = True) -> Need:
    return lambda gpu, _: None if logs(gpu, *fields) or (if_working and gpu.bottleneck == "idle") else otherwise


def known_limit(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
    """Whether arithmetic, memory or neither holds the kernels back."""
    if "busy" not in (gpu.bottleneck, *(instance.bottleneck for instance in gpu.instances)):
        return None
    if not gpu.is_sampled:
        return "the trace does not show what bounds the kernels. Profile with record_shapes=True."
    if logs(gpu, "fp32_active_pct") and logs(gpu, "tensor_active_pct") and logs(gpu, "dram_active_pct"):
        return None
    return "it is busy, but its bottleneck is unclear. Record utilization.memory, or DCGM fields 1004, 1005 and 1007."
