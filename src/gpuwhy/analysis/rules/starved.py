"""Gaps between kernels, whose cause is upstream."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis, Phase
from gpuwhy.analysis.gpu_groups import (
    Group,
    copying_bytes_s,
    has_gaps,
    longest,
    phase_mean,
    working_phases,
)
from gpuwhy.analysis.lines.causes import CAUSES
from gpuwhy.analysis.rule import Rule, RuleInput, activity
from gpuwhy.analysis.rules._gaps import GAP_CAUSES, advice_on, gap_findings, traced_cause
from gpuwhy.analysis.rules._host import starvation_cause
from gpuwhy.analysis.rules._peers import unused
from gpuwhy.analysis.what_to_record import can_be_recorded
from gpuwhy.model.words import figure, mid_sentence

_SMALL_KERNELS = (
    "The kernels are tiny, so the GPU waits for each launch: raise the batch size, and fuse or batch the launches "
    '(torch.compile(mode="reduce-overhead"), CUDA graphs).'
)
_STALLS = (
    "Find what the host does in the stalls, such as waiting for data, evaluating or saving, and overlap it with the "
    "GPU's work. A server may just lack traffic."
)
_STEADY = (
    "The host does not keep up: the usual causes are small batches, .item() or .cpu() in the loop, and waiting for "
    "data. A server may just lack traffic."
)
_COPIES = CAUSES["copy"].advice
_NEARLY_UNUSED = (
    "The GPU is barely used. A server with so little traffic can share a GPU or take a smaller one; for any other "
    "job, profile its CPU side (py-spy)."
)
_START_UP = "Loading and compiling cost this once. It matters only if runs are short and many."


def find(run: RuleInput) -> Iterator[Finding]:
    unused_labels = {gpu.label for gpu in unused(run.gpus)}
    if not (group := run.where(lambda gpu: gpu.label not in unused_labels and has_gaps(gpu))):
        return
    summary = f"Gaps between kernels cost {group.cost('starved')}"
    evidence: dict[str, Any] = {"wasted": "starved", "share_of_run": group.share("starved")}
    if all(gpu.bottleneck != "starved" and _is_start_up(gpu) for gpu in group.gpus):
        yield group.finding("starved", "info", f"{summary}, nearly all while the job started.", _START_UP, **evidence)
        return

    phases = group.phases("starved") or working_phases(group.gpus)
    evidence |= {"activity_pct": phase_mean(phases), "sm_active_pct": phase_mean(phases, "sm_active_pct")}
    summary += f', mostly in "{name}".' if (name := _marked_place(group)) else "."
    if all(gpu.series.basis == "sm_active_pct" for gpu in group.gpus):
        summary += " Only SM activity is logged, so part of that may be kernels too small to fill the GPU."
    advice = _likely_remedy(group, phases)
    host = starvation_cause(run.telemetry.host, [(phase.start_s, phase.end_s) for phase in phases])
    if host:
        evidence |= {"host_cause": host.code, **host.evidence}
    is_host_unclear = not host or host.code in ("python_thread", "unclear")
    line = next((line for line in run.lines if any(gpu.label in line.gpus for gpu in group.gpus)), None)
    if line and (is_host_unclear or line.cause not in ("loader", "io")):
        doing = CAUSES[line.cause].doing.partition(",")[0]  # the line's own row explains it
        summary += f" The most is at {PurePath(line.file).name}:{line.line}, {doing}."
        advice = line.advice
    # A few traced steps can miss a loader that falls behind, so the host's own shortages come first.
    elif is_host_unclear and (closer := _closer_look(group)):
        summary, advice = f"{summary} {closer[0]}", closer[1]
    elif host:
        summary, advice = f"{summary} {host.summary}", host.advice
    elif can_be_recorded(run):
        advice += " `gpuwhy run -- COMMAND` records the host too, and names the cause."
    is_felt = group.budget_s.starved >= min(
        th.PAUSE_MIN_S * len(group.gpus), th.LOSS_WORTH_WARNING * group.budget_s.total()
    )
    yield group.finding("starved", group.severity("starved") if is_felt else "info", summary, advice, **evidence)


def _closer_look(group: Group) -> tuple[str, str] | None:
    """The cause as a trace or the link's traffic shows it, and the advice."""
    gpu = max(group.gpus, key=lambda gpu: (gpu.in_trace is not None, gpu.budget_s.starved))
    cause = traced_cause(gpu)
    if cause == "transfer":
        return "The trace shows the cause: copies to or from the host, with no kernel beside them.", _COPIES
    if cause and gpu.in_trace:
        return f"The trace shows the cause: {mid_sentence(GAP_CAUSES[cause].what)}.", advice_on(
            Group((gpu.in_trace,)), cause
        )
    if bytes_s := copying_bytes_s(gpu):
        return f"The cause looks like copies from pageable memory: PCIe carried {figure(bytes_s / 1e9)} GB/s.", _COPIES
    return None


def _marked_place(group: Group) -> str | None:
    """The mark under which most of the gaps fell, if that is more than its share of the time."""
    gaps_s: dict[str | None, float] = defaultdict(float)
    phases = working_phases(group.gpus)
    for phase in phases:
        gaps_s[phase.name] += phase.duration_s * (1 - (phase.activity_pct or 0) / 100)
    name = max(gaps_s, key=lambda name: gaps_s[name])
    time_share = sum(phase.duration_s for phase in phases if phase.name == name) / sum(p.duration_s for p in phases)
    return name if gaps_s[name] >= th.CONCENTRATED * sum(gaps_s.values()) and time_share < th.CONCENTRATED else None


def _likely_remedy(group: Group, phases: list[Phase]) -> str:
    activity_pct, sm_active_pct = phase_mean(phases) or 0.0, phase_mean(phases, "sm_active_pct")
    if (phase_mean(working_phases(group.gpus)) or 0.0) < th.IDLE_PCT:
        return _NEARLY_UNUSED
    if sm_active_pct is not None and sm_active_pct < th.UNDERFILLED_RATIO * activity_pct:
        return _SMALL_KERNELS
    return _STALLS if longest(phases).bursty or activity_pct < th.STALL_PCT else _STEADY


def _is_start_up(gpu: GpuDiagnosis) -> bool:
    """Whether the gaps lie early in the run and never return."""
    series = gpu.series
    gaps_s = np.concatenate(
        [(1 - series.activity_pct[phase.rows] / 100) * series.weight_s[phase.rows] for phase in working_phases([gpu])]
    )
    return bool(np.nansum(gaps_s[: int(len(gaps_s) * th.START_UP_SHARE)]) >= th.CONCENTRATED * np.nansum(gaps_s))


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    """Gaps with a known cause have codes of their own."""
    return gap_findings(run, "unknown")


RULE = Rule(("starved",), find, (activity,), find_in_trace)
