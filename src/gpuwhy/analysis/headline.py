"""The verdict in a sentence or two."""

from collections import defaultdict
from collections.abc import Sequence

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Group, phase_mean, working_phases
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.vocabulary import BOTTLENECKS, limiter_called
from gpuwhy.model.words import counted, gpus_called, listed, percent

_MOST_CLAUSES = 3
_ALSO = {
    "straggler": "The likely straggler: {gpus}.",
    "gpu_errors": "{gpus} logged errors.",
    "shared_gpu": "Other work shared {gpus}.",
}


def headline(gpus: Sequence[GpuDiagnosis], findings: Sequence[Finding]) -> str:
    alike: dict[tuple[str, str], list[GpuDiagnosis]] = defaultdict(list)
    for gpu in gpus:
        alike[_state(gpu), _limited(gpu)].append(gpu)
    groups = sorted(alike.items(), key=lambda item: (item[1][0].bottleneck == "idle", -len(item[1])))
    clauses = [
        f"{_whose(group, len(gpus))}{state}{_qualified(Group(tuple(group)))}{limited}"
        for (state, limited), group in groups[:_MOST_CLAUSES]
    ]
    others = sum(len(group) for _, group in groups[_MOST_CLAUSES:])
    verdict = ". ".join([*clauses, counted(others, "other differs", "others differ")] if others else clauses)

    budget_s = Group(tuple(gpus)).budget_s
    idle_share = budget_s.idle / budget_s.total()
    if idle_share > th.MOSTLY and any(gpu.bottleneck not in ("idle", "unknown") for gpu in gpus):
        lead = f"idle for {percent(idle_share)} of the {'log' if len(gpus) == 1 else 'GPU time'}."
        verdict = f"{lead} {'While it ran: ' + verdict if len(gpus) == 1 else _sentence_case(verdict)}"
    also = dict.fromkeys(
        _ALSO[f.code].format(gpus=_subject(f.gpus)) for f in findings if f.code in _ALSO and f.severity != "info"
    )
    return " ".join([_sentence_case(verdict) + ".", *list(also)[:_MOST_CLAUSES]])


def _whose(group: Sequence[GpuDiagnosis], gpu_count: int) -> str:
    if len(group) < gpu_count:
        return f"{_subject([gpu.label for gpu in group])}: "
    return {1: "", 2: "both GPUs: "}.get(gpu_count, f"all {gpu_count} GPUs: ")


def _state(gpu: GpuDiagnosis) -> str:
    if gpu.bottleneck == "unknown" and gpu.instances:
        kinds = [BOTTLENECKS[instance.bottleneck] for instance in gpu.instances]
        counts = [f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds)]
        return f"split into {counted(len(kinds), 'MIG instance')}, {listed(counts)}"
    if gpu.bottleneck == "unknown":
        return "bottleneck unknown (no activity was logged)"
    if gpu.bottleneck == "busy":
        return "busy with video" if is_on_video(gpu) else "busy (the log cannot say on what)"
    return ("probably " if gpu.confidence == "low" else "") + BOTTLENECKS[gpu.bottleneck]


def _qualified(group: Group) -> str:
    """How badly a starved GPU is starved, or what else took much of the run."""
    phases, overall = working_phases(group.gpus), group.gpus[0].bottleneck
    if overall == "starved":
        return f" ({percent((phase_mean(group.phases('starved')) or 0) / 100)} active)"
    kinds = {phase.bottleneck for phase in phases} - {overall}
    seconds = {kind: sum(phase.duration_s for phase in group.phases(kind)) for kind in sorted(kinds)}
    if not seconds:
        return ""
    second = max(seconds, key=lambda kind: seconds[kind])
    share = seconds[second] / sum(phase.duration_s for phase in phases)
    return f", but {BOTTLENECKS[second]} for {percent(share)} of the run" if share >= th.SECOND_BOTTLENECK_SHARE else ""


def _limited(gpu: GpuDiagnosis) -> str:
    limiters = [limiter_called(kind, limiter) for kind, limiter in gpu.limiters.items()]
    return f", with the clock held down by {listed(limiters)}" if limiters else ""


def is_on_video(gpu: GpuDiagnosis) -> bool:
    video_pct = max(gpu.means.get("encoder_util_pct", 0), gpu.means.get("decoder_util_pct", 0))
    return gpu.scores is not None and video_pct > gpu.scores.mean_pct


def _subject(labels: Sequence[str]) -> str:
    named = gpus_called(labels, most=3)
    return counted(len(labels), "GPU") if named.endswith(" more") else named


def _sentence_case(text: str) -> str:
    return text[0].upper() + text[1:]
