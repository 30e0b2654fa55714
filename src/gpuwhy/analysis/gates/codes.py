"""--fail-on: no GPU may have this bottleneck, limiter or finding."""

from collections import defaultdict
from typing import get_args

from gpuwhy.analysis import rules
from gpuwhy.analysis.diagnosis import Bottleneck, Diagnosis, LimiterKind
from gpuwhy.analysis.gates.evidence import TRACE_CODES, what_is_lacking
from gpuwhy.analysis.gates.outcome import Outcome
from gpuwhy.model.words import gpus_called, percent


def known_codes() -> list[str]:
    findings = rules.rule_names()
    return sorted({*get_args(Bottleneck), *get_args(LimiterKind), *findings, *TRACE_CODES})


def judge_code(diagnosis: Diagnosis, code: str) -> Outcome:
    gate = f"--fail-on {code}"
    if reason := _found(diagnosis, code):
        return Outcome(gate, "failed", reason)
    lacking: dict[str, list[str]] = defaultdict(list)
    for gpu in diagnosis.gpus:
        if what := what_is_lacking(code, gpu, diagnosis):
            lacking[what].append(gpu.label)
    if lacking:
        return Outcome(gate, "unjudged", " ".join(f"{gpus_called(gpus)}: {what}" for what, gpus in lacking.items()))
    return Outcome(gate, "passed", "Not found.")


def _found(diagnosis: Diagnosis, code: str) -> str | None:
    if finding := next((finding for finding in diagnosis.findings if finding.code == code), None):
        return f"{gpus_called(finding.gpus)}: {finding.summary}" if finding.gpus else finding.summary
    if gpus := [gpu for gpu in diagnosis.gpus if gpu.bottleneck == code and not (code == "unknown" and gpu.instances)]:
        return f"{gpus_called([gpu.label for gpu in gpus])}: the bottleneck is {code} ({gpus[0].reason})."
    if gpus := [gpu for gpu in diagnosis.gpus if code in gpu.limiters]:
        share = percent(max(gpu.limiters[code].share for gpu in gpus))
        return f"{gpus_called([gpu.label for gpu in gpus])}: {code} held the clock down for {share} of the active time."
    instances = [f"{g.label}/{part.id}" for g in diagnosis.gpus for part in g.instances if part.bottleneck == code]
    return f"MIG {gpus_called(instances)}: the bottleneck is {code}." if instances else None
