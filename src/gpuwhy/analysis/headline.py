"""The verdict in a sentence or two."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group, has_gaps, is_on_video, phase_mean, working_phases
from gpuwhy.analysis.rule import RuleInput
from gpuwhy.analysis.rules._gaps import GAP_CAUSES, gaps_ms_of
from gpuwhy.analysis.rules._limiters import is_slowed_by_power_wall
from gpuwhy.analysis.vocabulary import BOTTLENECKS, limiter_called
from gpuwhy.analysis.what_to_record import is_profiled
from gpuwhy.model.recording import DRIVER_HUNG
from gpuwhy.model.words import counted, duration, gpus_called, listed, percent

_MOST_CLAUSES = 3
_STEPS_COVER_WITHIN = 0.05
_IF_ONE_JOB = "If they run one job, the others wait for {gpus}."
_IN_A_TRACE = {**BOTTLENECKS, "waiting": "waiting on communication", "busy": "working, bottleneck unclear"}
_ALSO = {
    "straggler": "The likely straggler: {gpus}.",
    "gpu_errors": "{gpus} logged errors.",
    "shared_gpu": "Other work shared {gpus}.",
}


def headline(run: RuleInput, findings: Sequence[Finding]) -> str:
    gpus, everything = run.gpus, Group(run.gpus)
    verdict = _clauses(gpus, len(run.every_gpu))
    idle_share = everything.budget_s.idle / everything.budget_s.total()
    if not any(gpu.is_sampled for gpu in gpus):
        verdict += f". {_time_in_trace(everything)}"
    elif everything.is_snapshot:
        verdict += ". This is only a snapshot"
    elif idle_share > th.MOSTLY and any(gpu.bottleneck not in ("idle", "unknown") for gpu in gpus):
        lead = f"idle for {percent(idle_share)} of the {'log' if len(gpus) == 1 else 'GPU time'}."
        verdict = f"{lead} {'While it ran: ' + verdict if len(gpus) == 1 else _sentence_case(verdict)}"
    also = [_also(f) for f in findings if f.code in _ALSO and f.severity != "info"]
    judged = {gpu.label for gpu in gpus}
    if theirs := [gpu.label for gpu in run.every_gpu if gpu.label not in judged]:
        also.append(f"{_subject(theirs)} ran only other work.")
    if any(finding.code == DRIVER_HUNG for finding in findings):
        also.insert(0, "The driver hung, so this is only part of the run.")
    return " ".join([_sentence_case(verdict) + ".", *list(dict.fromkeys(also))[:_MOST_CLAUSES]])


def _time_in_trace(traced: Group) -> str:
    """By the step, where steps make up what was judged."""
    count, budget_s = len(traced.gpus), traced.budget_s
    busy = "at least " * bool(budget_s.unknown) + percent(1 - traced.share("starved") - traced.share("unknown"))
    is_busy = f"{'the GPU is' if count == 1 else 'the GPUs are'} busy for {busy}"
    steps = [(each.steps.count, each.steps.untraced_ms or 0) for each in traced.kernels if each.steps]
    in_steps_s = sum(number * step_ms for number, step_ms in steps) / 1e3
    if len(steps) == count and isclose(in_steps_s, budget_s.total(), rel_tol=_STEPS_COVER_WITHIN):
        return f"A step takes about {duration(in_steps_s / sum(number for number, _ in steps))}, and {is_busy} of it"
    return f"{_sentence_case(is_busy)} of {duration(budget_s.total() / count)}{' on average' * (count > 1)}"


def _also(finding: Finding) -> str:
    # Replicas of a server with uneven traffic read like ranks with a slow one among them.
    words = _IF_ONE_JOB if "peer_activity_pct" in finding.evidence else _ALSO[finding.code]
    words = "The others wait for {gpus}." if "peer_wait_s" in finding.evidence else words
    return words.format(gpus=_subject(finding.gpus))


def _clauses(gpus: Sequence[GpuDiagnosis], gpu_count: int) -> str:
    """One for each set of GPUs with the same verdict, the largest first and the idle last."""
    alike: dict[tuple[str, str], list[GpuDiagnosis]] = defaultdict(list)
    for gpu in gpus:
        alike[_state(gpu), _limited(gpu)].append(gpu)
    groups = sorted(alike.items(), key=lambda item: (item[1][0].bottleneck == "idle", -len(item[1])))
    shown = len(groups) if len(groups) == _MOST_CLAUSES + 1 else _MOST_CLAUSES
    clauses = [
        f"{_whose(group, gpu_count)}{_doubt(group)}{state}{_qualified(Group(tuple(group)))}{limited}"
        for (state, limited), group in groups[:shown]
    ]
    others = sum(len(group) for _, group in groups[shown:])
    return ". ".join([*clauses, f"{others} others differ"] if others else clauses)


def _whose(group: Sequence[GpuDiagnosis], gpu_count: int) -> str:
    if len(group) < gpu_count:
        return f"{_subject([gpu.label for gpu in group])}: "
    return {1: "", 2: "both GPUs: "}.get(gpu_count, f"all {gpu_count} GPUs: ")


def _state(gpu: GpuDiagnosis) -> str:
    if gpu.bottleneck == "unknown" and gpu.instances:
        if not any(instance.scores for instance in gpu.instances):
            return f"split into {counted(len(gpu.instances), 'MIG instance')}, with no activity logged"
        kinds = [BOTTLENECKS[instance.bottleneck] for instance in gpu.instances]
        counts = [f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds)]
        return f"split into {counted(len(kinds), 'MIG instance')}, {listed(counts)}"
    if gpu.bottleneck == "unknown":
        return f"bottleneck unknown ({'no activity was logged' if gpu.is_sampled else gpu.reason})"
    if not gpu.is_sampled:
        return _traced_state(gpu)
    if gpu.bottleneck == "busy":
        unclear = "busy, with no unit near its limit" if is_profiled(gpu) else "busy, bottleneck unclear"
        return "busy with video" if is_on_video(gpu) else unclear
    return (_IN_A_TRACE if _is_traces_verdict(gpu) else BOTTLENECKS)[gpu.bottleneck]


def _is_traces_verdict(gpu: GpuDiagnosis) -> bool:
    return not gpu.is_sampled or not Group((gpu,)).phases(gpu.bottleneck)


def _traced_state(gpu: GpuDiagnosis) -> str:
    state, gaps_ms = _IN_A_TRACE[gpu.bottleneck], gaps_ms_of(gpu)
    if gpu.bottleneck == "starved":
        state = GAP_CAUSES[max(gaps_ms, key=gaps_ms.__getitem__)].verdict
    is_a_loss = gpu.bottleneck not in ("compute_bound", "bandwidth_bound", "busy")
    is_partly = is_a_loss and gpu.confidence == "medium" and gpu.budget_s.working > gpu.duration_s / 3
    return "partly " * is_partly + state


def _doubt(group: Sequence[GpuDiagnosis]) -> str:
    doubtful = sum(gpu.confidence == "low" and gpu.bottleneck not in ("busy", "unknown") for gpu in group)
    return "probably " if doubtful >= th.MOSTLY * len(group) else ""


def _qualified(group: Group) -> str:
    """How badly a starved GPU is starved, or what else took much of the run."""
    phases, overall = working_phases(group.gpus), group.gpus[0].bottleneck
    if _is_traces_verdict(group.gpus[0]):
        return ""
    if overall == "starved":
        return f" ({percent((phase_mean(group.phases('starved')) or 0) / 100)} active)"
    kinds = {phase.bottleneck for phase in phases} - {overall}
    seconds = {kind: sum(phase.duration_s for phase in group.phases(kind)) for kind in sorted(kinds)}
    second = max(seconds, key=lambda kind: seconds[kind], default=None)
    share = seconds[second] / sum(phase.duration_s for phase in phases) if second else 0
    if second and share >= th.SECOND_BOTTLENECK_SHARE:
        return f", but {BOTTLENECKS[second]} for {percent(seconds[second] / group.budget_s.total())} of the run"
    if all(map(has_gaps, group.gpus)) and group.share("starved") >= th.LOSS_WORTH_TELLING:
        return f", but with gaps for {percent(group.share('starved'))} of the run"
    return ""


def _limited(gpu: GpuDiagnosis) -> str:
    limiters = [
        limiter_called(kind, limiter)
        for kind, limiter in gpu.limiters.items()
        if not limiter.power_wall or is_slowed_by_power_wall(gpu)
    ]
    return f", with the clock held down by {listed(limiters)}" if limiters else ""


def _subject(labels: Sequence[str]) -> str:
    named = gpus_called(labels, most=3)
    return counted(len(labels), "GPU") if named.endswith(" more") else named


def _sentence_case(text: str) -> str:
    return text[0].upper() + text[1:]
