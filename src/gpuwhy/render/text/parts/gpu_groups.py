"""The GPUs of a diagnosis, with the alike shown once: scores, timeline and phases."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose

from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis, Phase
from gpuwhy.analysis.gpu_groups import is_snapshot
from gpuwhy.model.words import counted, duration, figure, gpus_called, listed, percent
from gpuwhy.render.chart_data.downsampling import binned_means
from gpuwhy.render.text.layout.page import Page
from gpuwhy.render.text.layout.plot import sparkline

_MOST_GROUPS = 6
_MOST_GROUPS_IN_FULL = 2
_MOST_PHASES = 6
_TENTHS_BELOW_W = 10
_LABEL_WIDTH = 12
_ASIDE_WIDTH = 21
_BASIS_LABELS = {"gpu_util_pct": "activity", "gr_active_pct": "engine", "sm_active_pct": "SM active"}
_ODD_ONE_OUT = ("straggler", "gpu_errors", "shared_gpu")


def write_gpus(page: Page, diagnosis: Diagnosis) -> None:
    groups = _alike(diagnosis)
    span_s = min(gpu.phases[0].start_s for gpu in diagnosis.gpus), max(gpu.phases[-1].end_s for gpu in diagnosis.gpus)
    in_full = sum(group[0].bottleneck != "idle" for group in groups) <= _MOST_GROUPS_IN_FULL
    for group in groups[:_MOST_GROUPS]:
        typical = sorted(group, key=lambda gpu: gpu.scores.score if gpu.scores else 0)[len(group) // 2]
        is_detailed = in_full and (typical.bottleneck != "idle" or len(groups) == 1)
        _write_title(page, group, typical)
        _write_scores(page, typical, is_detailed=is_detailed)
        _write_limiters(page, typical)
        _write_timeline(page, typical, span_s, is_detailed=is_detailed)
        if is_detailed and (not typical.is_sampled or is_snapshot(typical)):
            page.paragraph(typical.reason, lead=_label("why"))
        elif is_detailed:
            _write_phases(page, typical.phases)
        _write_instances(page, typical)
    if rest := [gpu for group in groups[_MOST_GROUPS:] for gpu in group]:
        kinds = [gpu.bottleneck for gpu in rest]
        counts = listed([f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds)], most=9)
        page.heading(counted(len(rest), "more GPU"), f"{counts}; --json has each.")


def _alike(diagnosis: Diagnosis) -> list[list[GpuDiagnosis]]:
    """Groups with one verdict, the odd ones first where not all can be shown."""
    odd = {label for finding in diagnosis.findings if finding.code in _ODD_ONE_OUT for label in finding.gpus}
    groups: dict[object, list[GpuDiagnosis]] = defaultdict(list)
    for gpu in diagnosis.gpus:
        instances = tuple(instance.bottleneck for instance in gpu.instances)
        groups[gpu.name, gpu.bottleneck, tuple(gpu.limiters), gpu.label in odd, instances].append(gpu)
    if len(groups) <= _MOST_GROUPS:
        return list(groups.values())
    return sorted(groups.values(), key=lambda group: (group[0].label not in odd, -len(group)))


def _write_title(page: Page, group: Sequence[GpuDiagnosis], typical: GpuDiagnosis) -> None:
    verdict = typical.bottleneck + (f" ({typical.confidence} confidence)" if typical.bottleneck != "unknown" else "")
    parts = [f"{typical.name}: {verdict}" if typical.name else verdict]
    if len(group) > 1:
        scores = sorted(f"{gpu.scores.score:.2f}" for gpu in group if gpu.scores)
        parts += [f"scores {scores[0]} to {scores[-1]}"] if scores and scores[0] != scores[-1] else []
        parts += [f"GPU {typical.label} shown"]
    title = gpus_called([gpu.label for gpu in group], most=3)
    page.line()
    if len(title) > page.width // 2:
        page.paragraph(title, style="bold")
        title = ""
    page.paragraph(", ".join(parts), lead=f"{title}  ", lead_style="bold", indent=2)


def _write_scores(page: Page, gpu: GpuDiagnosis, *, is_detailed: bool) -> None:
    if not (scores := gpu.scores):
        return
    effective = "mean - std" if isclose(scores.effective_pct, scores.mean_pct - scores.std_pct) else "effective"
    text = (
        f"{scores.score:.2f}: mean {scores.mean_pct:.0f}%, std {scores.std_pct:.0f}, "
        f"{effective} {round(scores.effective_pct)}%, {percent(scores.frac_above)} of time over {scores.theta_pct:g}%"
    )
    if is_detailed or gpu.bottleneck != "idle":
        page.paragraph(text, lead=_label("score"))


def _write_limiters(page: Page, gpu: GpuDiagnosis) -> None:
    if gpu.limiters:
        held = [f"{kind} {percent(limiter.share)} ({limiter.basis})" for kind, limiter in gpu.limiters.items()]
        page.paragraph(", ".join(held), lead=_label("limiters"))


def _write_timeline(page: Page, gpu: GpuDiagnosis, span_s: tuple[float, float], *, is_detailed: bool) -> None:
    series, bins = gpu.series, max(10, page.width - _LABEL_WIDTH - _ASIDE_WIDTH)
    rows: list[tuple[str, str, float | None, str]] = []
    if series.basis:
        rows.append((_BASIS_LABELS[series.basis], series.basis, 100.0, "%"))
    if is_detailed or not rows or gpu.limiters:
        rows += [("clock", "sm_clock_mhz", gpu.top_clock_mhz, " MHz")]
    if is_detailed or not series.basis:
        rows += [("power", "power_w", gpu.power_limit_w, " W")]
    if "thermal" in gpu.limiters:
        rows.append(("heat", "temp_c", None, " C"))
    for label, field, top, unit in rows:
        if field in gpu.means:
            highest = series.highest(field) or 0
            line = sparkline(binned_means(series, field, bins, *span_s), top or highest)
            digits = int(unit == " W" and highest < _TENTHS_BELOW_W)
            scale = f", max {highest:.{digits}f}" if not top else "" if unit == "%" else f" of {top:.0f}"
            page.line(_label(label), (line, "cyan"), f"  {gpu.means[field]:.{digits}f}{scale}{unit}")


def _write_phases(page: Page, phases: Sequence[Phase]) -> None:
    is_named = len({phase.name for phase in phases}) <= _MOST_PHASES
    if len(phases) <= _MOST_PHASES:
        edges = [dict.fromkeys(_clock_time(at_s, phases) for at_s in (phase.start_s, phase.end_s)) for phase in phases]
        rows = list(zip(map("-".join, edges), phases, strict=True))
    else:
        by_kind: dict[object, list[Phase]] = defaultdict(list)
        for phase in phases:
            by_kind[phase.bottleneck, tuple(phase.limiters), is_named and phase.name].append(phase)
        kinds = sorted(by_kind.values(), key=lambda alike: -sum(phase.duration_s for phase in alike))
        rows = [
            (
                f"{len(alike)}x, {duration(sum(phase.duration_s for phase in alike))}",
                max(alike, key=lambda p: p.duration_s),
            )
            for alike in kinds[: 2 * _MOST_PHASES]
        ]
    when_width = max(len(when) for when, _ in rows)
    for at, (when, phase) in enumerate(rows):
        text = " + ".join([phase.bottleneck, *phase.limiters])
        text += f": {phase.reason}" if phase.bottleneck != "idle" else ""
        name = f'"{phase.name}" ' if phase.name and is_named else ""
        page.paragraph(name + text, lead=f"{_label('' if at else 'phases')}{when:<{when_width}}  ")


def _clock_time(time_s: float, phases: Sequence[Phase]) -> str:
    """Seconds since the log began, in the form that suits its length."""
    if phases[-1].end_s < 10:
        return f"{figure(time_s)}s"
    minutes, seconds = divmod(round(time_s), 60)
    return f"{minutes}:{seconds:02}" if phases[-1].end_s < 3600 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _write_instances(page: Page, gpu: GpuDiagnosis) -> None:
    for instance in gpu.instances:
        text = f"{instance.profile}: {instance.bottleneck}" if instance.profile else instance.bottleneck
        if scores := instance.scores:
            text += f", score {scores.score:.2f}, mean {scores.mean_pct:.0f}% ({scores.basis})"
        page.paragraph(text, lead=_label(f"MIG {instance.id} "))


def _label(name: str) -> str:
    return f"  {name}".ljust(_LABEL_WIDTH)
