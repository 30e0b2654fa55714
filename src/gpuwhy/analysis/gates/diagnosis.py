"""--fail-on and --fail-under: the gates on one diagnosis."""

from collections import defaultdict

from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.gates.outcome import Outcome
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.rule import NO_ACTIVITY, Rule, RuleInput, has_activity
from gpuwhy.analysis.rules import rules_by_code
from gpuwhy.model.recording import DRIVER_HUNG, READINGS_END, UNFINISHED
from gpuwhy.model.words import gpus_called, percent

_ONLY_IN_SAMPLES = "a kernel trace does not show this. Record the job with `gpuwhy run`."
_ONLY_IN_A_TRACE = "only a kernel trace shows this. Give one from the PyTorch profiler or Nsight Systems."


def unless_incomplete(outcome: Outcome, *diagnoses: Diagnosis) -> Outcome:
    """The start of a job says little of the rest, for better or worse."""
    for note in (note for diagnosis in diagnoses for note in diagnosis.notes):
        if note.code in (DRIVER_HUNG, UNFINISHED) or (note.code == "gpu_lost" and READINGS_END in note.message):
            return Outcome(outcome.gate, "unjudged", note.message)
    return outcome


def judge_code(diagnosis: Diagnosis, code: str) -> Outcome:
    gate = f"--fail-on {code}"
    if reason := _found(diagnosis, code):
        return Outcome(gate, "failed", reason)
    run, lacking = RuleInput(diagnosis.telemetry, diagnosis.gpus, Options()), defaultdict(list)
    for gpu in diagnosis.gpus:
        if what := _lacking(rules_by_code()[code], gpu, run):
            lacking[what].append(gpu.label)
    if lacking:
        return Outcome(gate, "unjudged", " ".join(f"{gpus_called(gpus)}: {what}" for what, gpus in lacking.items()))
    return Outcome(gate, "passed", "Not found.")


def _lacking(rule: Rule, gpu: GpuDiagnosis, run: RuleInput) -> str | None:
    """Why the rule's codes could have gone unseen on this GPU; None if its samples or its trace would show them."""
    views = [(gpu, rule.needs)] if gpu.is_sampled and rule.find else []
    if (traced := gpu.in_trace if gpu.is_sampled else gpu) and (rule.find_in_trace or rule.needs_in_trace):
        views.append((traced, rule.needs_in_trace))
    if not views:
        return _ONLY_IN_SAMPLES if rule.find else _ONLY_IN_A_TRACE
    lacks = [next(filter(None, (need(view, run) for need in needs)), None) for view, needs in views]
    return lacks[0] if all(lacks) else None


def _found(diagnosis: Diagnosis, code: str) -> str | None:
    sampled, rules = {gpu.label for gpu in diagnosis.gpus if gpu.is_sampled}, rules_by_code()
    for finding in diagnosis.findings:
        # Where there are samples they judge the wider code themselves, over the whole run.
        if finding.code == code or (rules[finding.code].kinds_of == code and not sampled.issuperset(finding.gpus)):
            return f"{gpus_called(finding.gpus)}: {finding.summary}" if finding.gpus else finding.summary
    if gpus := [gpu for gpu in diagnosis.gpus if gpu.bottleneck == code and not (code == "unknown" and gpu.instances)]:
        return f"{gpus_called([gpu.label for gpu in gpus])}: the bottleneck is {code} ({gpus[0].reason})."
    if gpus := [gpu for gpu in diagnosis.gpus if code in gpu.limiters]:
        share = percent(max(gpu.limiters[code].share for gpu in gpus))
        return f"{gpus_called([gpu.label for gpu in gpus])}: {code} held the clock down for {share} of the active time."
    instances = [f"{g.label}/{part.id}" for g in diagnosis.gpus for part in g.instances if part.bottleneck == code]
    return f"MIG {gpus_called(instances)}: the bottleneck is {code}." if instances else None


def judge_score(diagnosis: Diagnosis, least: float) -> Outcome:
    gate = f"--fail-under {least:g}"
    scored = {
        label: part
        for gpu in diagnosis.gpus
        for label, part in (
            [(gpu.label, gpu)]
            if gpu.scores or not gpu.instances
            else [(f"{gpu.label}/{instance.id}", instance) for instance in gpu.instances]
        )
    }
    scores = {label: part.scores.score for label, part in scored.items() if part.scores}
    # Rounded, or the error of a weighted sum would fail a score that is exactly on the line.
    if low := [label for label, score in scores.items() if round(score, 9) < least]:
        worst = min(low, key=lambda label: scores[label])
        shown = next(text for digits in range(2, 12) if float(text := f"{scores[worst]:.{digits}f}") < least)
        others = f"{gpus_called(low)} score under {least:g}. " if len(low) > 1 else ""
        return Outcome(gate, "failed", f"{others}GPU {worst} scores {shown} ({scored[worst].bottleneck}).")
    thin = {gpu.label for gpu in diagnosis.gpus if not has_activity(gpu)}
    if unscored := [label for label in scored if label not in scores or label in thin]:
        return Outcome(gate, "unjudged", f"{gpus_called(unscored)}: {NO_ACTIVITY}")
    worst = min(scores, key=lambda label: scores[label])
    subject = "The lowest score" if len(scores) > 1 else "The score"
    return Outcome(gate, "passed", f"{subject} is {scores[worst]:.2f} ({scored[worst].bottleneck}).")
