"""The verdict in a sentence or two."""

from collections import defaultdict
from collections.abc import Sequence

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.case import Group
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.vocabulary import BOTTLENECKS, limiter_called
from gpuwhy.model.words import counted, gpus_called, listed, percent

_MOST_CLAUSES = 3
_ALSO = {
    "straggler": "{gpus}: the straggler.",
    "gpu_errors": "{gpus} logged errors.",
    "shared_gpu": "{gpus}: shared, so not one workload's figures.",
}


def headline(gpus: Sequence[GpuDiagnosis], findings: Sequence[Finding]) -> str:
    alike: dict[str, list[str]] = defaultdict(list)
    for gpu in gpus:
        alike[_state(gpu)].append(gpu.label)
    if len(alike) == 1:
        state = next(iter(alike))
        verdict = state if len(gpus) == 1 else f"{'both' if len(gpus) == 2 else f'all {len(gpus)}'} GPUs: {state}"
    else:
        groups = sorted(alike.items(), key=lambda item: -len(item[1]))
        clauses = [f"{_subject(labels)}: {state}" for state, labels in groups[:_MOST_CLAUSES]]
        others = sum(len(labels) for _, labels in groups[_MOST_CLAUSES:])
        verdict = ". ".join([*clauses, f"{counted(others, 'other differs', 'others differ')}"] if others else clauses)

    budget_s = Group(tuple(gpus)).budget_s
    idle_share = budget_s.idle / budget_s.total()
    if idle_share > th.MOSTLY and any(gpu.bottleneck not in ("idle", "unknown") for gpu in gpus):
        lead = f"idle for {percent(idle_share)} of the {'log' if len(gpus) == 1 else 'GPU time'}."
        verdict = f"{lead} {'While it ran: ' + verdict if len(gpus) == 1 else _sentence_case(verdict)}"
    also = dict.fromkeys(
        _ALSO[f.code].format(gpus=_subject(f.gpus)) for f in findings if f.code in _ALSO and f.severity != "info"
    )
    return " ".join([_sentence_case(verdict) + ".", *list(also)[:_MOST_CLAUSES]])


def _state(gpu: GpuDiagnosis) -> str:
    if gpu.bottleneck == "unknown" and gpu.instances:
        kinds = [BOTTLENECKS[instance.bottleneck] for instance in gpu.instances]
        counts = [f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds)]
        state = f"split into {counted(len(kinds), 'MIG instance')}, {listed(counts)}"
    elif gpu.bottleneck == "unknown":
        state = "no activity was logged, so the bottleneck is unknown"
    elif gpu.bottleneck == "busy":
        state = "busy with video" if is_on_video(gpu) else "busy, but the log cannot say on what"
    else:
        state = ("probably " if gpu.confidence == "low" else "") + BOTTLENECKS[gpu.bottleneck]
    limiters = [limiter_called(kind, limiter) for kind, limiter in gpu.limiters.items()]
    return f"{state}, with the clock held down by {listed(limiters)}" if limiters else state


def is_on_video(gpu: GpuDiagnosis) -> bool:
    video_pct = max(gpu.means.get("encoder_util_pct", 0), gpu.means.get("decoder_util_pct", 0))
    return gpu.scores is not None and video_pct > gpu.scores.mean_pct


def _subject(labels: Sequence[str]) -> str:
    named = gpus_called(labels, most=3)
    return counted(len(labels), "GPU") if named.endswith(" more") else named


def _sentence_case(text: str) -> str:
    return text[0].upper() + text[1:]
