"""What each cause of gaps in a trace is called, and what to do about it."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, Severity
from gpuwhy.analysis.gpu_groups import Group, has_gaps, mean_of
from gpuwhy.analysis.lines.causes import CAUSES
from gpuwhy.analysis.rule import RuleInput
from gpuwhy.analysis.rules._host import MORE_WORKERS
from gpuwhy.model.words import duration, percent


class GapCause(NamedTuple):
    code: str
    verdict: str
    what: str
    advice: str


# By the field of `Gaps`.
GAP_CAUSES = {
    "launch_bound": GapCause(
        "launch_bound",
        "bound by kernel launches",
        "The GPU ran kernels faster than the host launched them",
        CAUSES["launches"].advice,
    ),
    "host_waiting": GapCause(
        "host_waiting",
        "starved of work by the host",
        "The GPU waited while the host (the CPU) did something else",
        "Take that work out of the step, do it less often, or move it to another process. If it is start-up, profile "
        "later steps. Profile with_stack=True to see which code it is.",
    ),
    "synchronization": GapCause(
        "synchronization",
        "starved of work by synchronization",
        "The host synchronized (waited for a result), so the GPU ran out of queued work",
        "Take .item(), .cpu(), prints of tensors and synchronize() out of the step; "
        'torch.cuda.set_sync_debug_mode("warn") finds them.',
    ),
    "between_kernels": GapCause(
        "kernel_overhead",
        "bound by the overhead of tiny kernels",
        "The GPU took time to start kernels that were queued already",
        "Only fewer kernels help: fuse them with torch.compile, or use a fused optimizer.",
    ),
    "held_back": GapCause(
        "held_back",
        "held up by something that the trace does not show",
        "Launched kernels did not start, though the trace shows nothing else on the GPU",
        "Another process may share the GPU (`gpuwhy run` shows that), a stream may wait for another GPU, "
        "or the trace lacks events: it was filtered, or the profiler's buffer filled up.",
    ),
    "unknown": GapCause(
        "starved",
        "starved of work",
        "The GPU had gaps whose cause the trace does not show",
        "The launches are missing. Trace the CPU too (ProfilerActivity.CPU), or pass Nsight Systems' SQLite export.",
    ),
}
_ALLOCATING = ("cudaFree", "cudaMalloc")


def gaps_ms_of(gpu: GpuDiagnosis) -> dict[str, float]:
    return dict(vars(gpu.kernels.gaps_ms)) if gpu.kernels else {}


def gap_findings(run: RuleInput, *causes: str) -> Iterator[Finding]:
    for cause in causes:
        if not (group := Group(tuple(gpu for gpu in run.gpus if _is_worth_telling(gpu, cause)))):
            continue
        lost_s = sum(gaps_ms_of(gpu)[cause] for gpu in group.gpus) / 1e3
        share = lost_s / group.budget_s.total()
        summary = f"{GAP_CAUSES[cause].what}: {group.time(lost_s)} ({percent(share)} of the trace)."
        summary += _detail(group, cause)
        advice, whole = advice_on(group, cause), [run.sampled[g.label] for g in group.gpus if g.label in run.sampled]
        is_sampled = len(whole) == len(group.gpus) and all(gpu.scores for gpu in whole)
        if is_sampled and not any(map(has_gaps, whole)):
            advice = "The samples show no such gaps over the run, so there is little to gain here."
        severity: Severity = "warning" if share >= th.LOSS_WORTH_WARNING and not is_sampled else "info"
        yield group.finding(GAP_CAUSES[cause].code, severity, summary, advice, lost_s=lost_s, share_of_span=share)


def traced_cause(gpu: GpuDiagnosis) -> str | None:
    """What the trace shows behind the gaps in a GPU's samples, if it holds such gaps: a cause, or `transfer`."""
    if not (traced := gpu.in_trace):
        return None
    shares = {cause: total_ms / 1e3 / traced.duration_s for cause, total_ms in gaps_ms_of(traced).items()}
    shares["transfer"] = traced.budget_s.transfer / traced.duration_s
    if sum(shares.values()) < gpu.budget_s.starved / Group((gpu,)).work_s - th.LOSS_WORTH_TELLING:
        return None
    cause = max(shares, key=shares.__getitem__)
    return None if cause == "unknown" or shares[cause] < th.GAP_CAUSE_MIN_SHARE else cause


def advice_on(group: Group, cause: str) -> str:
    is_loader = cause == "host_waiting" and "DataLoader" in (_host_activity(group)[0] or "")
    return MORE_WORKERS if is_loader else GAP_CAUSES[cause].advice


def traced_launches(gpu: GpuDiagnosis, _: RuleInput) -> str | None:
    is_blind = gaps_ms_of(gpu)["unknown"] >= th.LOSS_WORTH_TELLING * gpu.duration_s * 1e3
    if gpu.bottleneck == "unknown":
        return f"{gpu.reason}."
    return "the trace has gaps but no launches. Trace the CPU too." if is_blind else None


def _is_worth_telling(gpu: GpuDiagnosis, cause: str) -> bool:
    """A cause that is large itself, or the largest of gaps that are large together."""
    if cause == "unknown" and gpu.bottleneck == "unknown":  # kernels are missing, so these may be no gaps
        return False
    gaps_ms, least_ms = gaps_ms_of(gpu), th.LOSS_WORTH_TELLING * gpu.duration_s * 1e3
    return gaps_ms[cause] >= least_ms or (sum(gaps_ms.values()) >= least_ms and gaps_ms[cause] == max(gaps_ms.values()))


def _host_activity(group: Group) -> tuple[str | None, float]:
    """What the host was longest in during gaps, and for how many seconds."""
    found = [activity for kernels in group.kernels for activity in kernels.host_activities]
    name = max(found, key=lambda activity: activity.total_ms).name if found else None
    return name, sum(activity.total_ms for activity in found if activity.name == name) / 1e3


def _detail(group: Group, cause: str) -> str:
    if cause in ("launch_bound", "between_kernels"):
        median_us = mean_of(kernels.median_kernel_us for kernels in group.kernels)
        return f" The median kernel took {duration(median_us / 1e6)}." if median_us else ""
    name, total_s = _host_activity(group)
    if cause != "host_waiting" or not total_s:
        return ""
    from gpuwhy.analysis.traces.activity import host_work_called

    where = f" For {group.time(total_s)} of that, the host was in {host_work_called(name)}."
    return where + " That is typical of CUDA's start-up, or of freeing the allocator's cache." * (name in _ALLOCATING)
