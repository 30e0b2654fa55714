"""The report of a diagnosis."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import Group, mean_of
from gpuwhy.analysis.prices import power_wall_s
from gpuwhy.analysis.vocabulary import BUDGET_PARTS
from gpuwhy.model.words import counted, duration, energy, figure, listed, money, percent
from gpuwhy.render.chart_data.flame_graph import flame_graph
from gpuwhy.render.chart_data.overview import odd_first, oddities, plane_of
from gpuwhy.render.html import definitions, timelines
from gpuwhy.render.html.charts import Plane, Region
from gpuwhy.render.html.page import Page
from gpuwhy.render.wording import job
from gpuwhy.render.wording.fixes import after_fixes, fix_rows, fixes_aside
from gpuwhy.render.wording.lines import line_rows, lines_aside, lines_title
from gpuwhy.render.wording.sources import file_names

Stat = tuple[str, str | None, str | None]


class BudgetStep(NamedTuple):
    part: str
    meaning: str
    share: float
    offset: float  # where its bar starts: the share that is left after it
    seconds: float
    joules: float | None
    money: float | None


def render(diagnosis: Diagnosis) -> Page:
    gpus, odd = odd_first(diagnosis), oddities(diagnosis)
    viewed = gpus[: timelines.MOST_VIEWS]
    traced = [gpu for gpu in gpus if gpu.kernels]
    scores = [gpu.scores for gpu in gpus if gpu.scores]
    context = {
        "diagnosis": diagnosis,
        "job_words": job,
        "subtitle": _subtitle(diagnosis),
        "fix_rows": fix_rows(diagnosis),
        "fixes_aside": fixes_aside(diagnosis),
        "after_fixes": after_fixes(diagnosis),
        "score": mean_of(each.score for each in scores),
        "scores": scores,
        "stats": list(_stats(diagnosis)),
        "line_rows": line_rows(diagnosis),
        "lines_title": lines_title(diagnosis),
        "lines_aside": lines_aside(diagnosis),
        "flame_graph": flame_graph(diagnosis.lines),
        "gpus": gpus[: timelines.MOST_ROWS],
        "odd": odd,
        "viewed": len(viewed),
        "timeline": timelines.timeline_of(gpus, odd),
        "reduction": timelines.reduction_note(viewed, timelines.steps_for(len(viewed))),
        "heat_map": timelines.heat_map_of(gpus, odd) if len(gpus) > 1 else None,
        "budget": list(_budget(diagnosis)),
        "plane": _plane(diagnosis.gpus),
        "traced": next((gpu for gpu in traced if gpu.kernels and gpu.kernels.slowest), traced[0]) if traced else None,
        "unknowns": [*_unknowns(diagnosis), *(note.message for note in diagnosis.notes)],
        "definitions": definitions.of_diagnosis(diagnosis),
    }
    return Page(
        "diagnosis.html", "Diagnosis", diagnosis.verdict, file_names(diagnosis.source), context, diagnosis.simulated
    )


def _subtitle(diagnosis: Diagnosis) -> str:
    gpus, start_unix_s = diagnosis.gpus, diagnosis.telemetry.start_unix_s
    names = listed(list(dict.fromkeys(gpu.name for gpu in gpus if gpu.name)), most=3)
    hardware = f"{len(gpus):,} \u00d7 {names}" if names and len(gpus) > 1 else names or counted(len(gpus), "GPU")
    parts = [hardware, diagnosis.format]
    if start_unix_s and 0 < start_unix_s < 2**33:
        parts.append(datetime.fromtimestamp(start_unix_s, UTC).strftime("%Y-%m-%d %H:%M"))
    if len(gpus) == 1 and gpus[0].bottleneck != "unknown":
        parts.append(f"{gpus[0].confidence} confidence")
    return " · ".join(filter(None, parts))


def _stats(diagnosis: Diagnosis) -> Iterator[Stat]:
    gpus, budget_j = diagnosis.gpus, diagnosis.budget_j
    longest = max(gpus, key=lambda gpu: gpu.duration_s)
    sampled = f"{counted(longest.samples, 'sample')}{' a GPU' if len(gpus) > 1 else ''}"
    yield (
        "Duration",
        duration(longest.duration_s),
        counted(longest.kernels.count, "kernel") if longest.kernels and not longest.is_sampled else sampled,
    )
    if (activity_pct := mean_of(gpu.scores.mean_pct for gpu in gpus if gpu.scores)) is not None:
        high = mean_of(gpu.scores.frac_above for gpu in gpus if gpu.scores) or 0
        yield "Mean activity", percent(activity_pct / 100), f"high {percent(high)} of the time"
    if clock_mhz := mean_of(gpu.means.get("sm_clock_mhz") for gpu in gpus):
        top_mhz = mean_of(gpu.top_clock_mhz for gpu in gpus)
        yield "Mean clock", f"{figure(clock_mhz)} MHz", f"of {figure(top_mhz)} MHz" if top_mhz else None
    if power_w := mean_of(gpu.means.get("power_w") for gpu in gpus):
        limit_w = mean_of(gpu.power_limit_w for gpu in gpus)
        yield "Mean power", f"{figure(power_w)} W", f"of {figure(limit_w)} W" if limit_w else None
    if longest.kernels and (steps := longest.kernels.steps):
        traced = f"{counted(steps.count, 'step')} of {duration(steps.traced_ms / 1e3)} as traced"
        yield (
            "Step, untraced" if steps.untraced_ms else "Step",
            duration((steps.untraced_ms or steps.traced_ms) / 1e3),
            traced,
        )
    if longest.kernels and (median_us := longest.kernels.median_kernel_us):
        yield "Median kernel", duration(median_us / 1e6), f"on {counted(longest.kernels.streams, 'stream')}"
    if budget_j:
        yield "Energy", energy(budget_j.total()), "over all GPUs" if len(gpus) > 1 else None
    if (cost := diagnosis.cost) and cost.lost:
        yield "Money lost", money(cost.lost), f"{money(cost.lost_per_day)} a day at this rate"
    elif cost:
        yield "Cost", money(cost.total), "at the prices given"


def _budget(diagnosis: Diagnosis) -> Iterator[BudgetStep]:
    """The losses from the top down, and then what is left."""
    total_s, seconds = diagnosis.budget_s.total(), diagnosis.budget_s.parts()
    parts = [part for part in seconds if part != "working" and seconds[part] > 1e-9 * total_s]
    parts += ["working"] if seconds["working"] or not seconds["unknown"] else []
    meanings = BUDGET_PARTS.copy()
    if any(limiter.power_wall for gpu in diagnosis.gpus for limiter in gpu.limiters.values()):
        wall = sum(map(power_wall_s, diagnosis.gpus)) / (seconds["throttled"] or 1)
        meanings["throttled"] = (
            "the power wall: not waste" if wall > 0.99 else f"at most; {percent(wall)} is the power wall"
        )
    for part, used_s in zip(parts, accumulate(seconds[part] for part in parts), strict=True):
        joules = getattr(diagnosis.budget_j, part, None)
        amount = getattr(diagnosis.cost.budget, part) if diagnosis.cost else None
        left = max(1 - used_s / total_s, 0)
        yield BudgetStep(part, meanings[part], seconds[part] / total_s, left, seconds[part], joules, amount)


def _plane(gpus: Sequence[GpuDiagnosis]) -> Plane | None:
    """Of activity and memory utilization; where the second is not logged, that of the profiling fields."""
    idle, high, memory, unit = th.IDLE_PCT, th.ACTIVITY_HIGH_PCT, th.MEM_UTIL_LOW_PCT, th.UNIT_HIGH_PCT
    if points := plane_of(gpus, "activity", "mem_util"):
        regions = [
            Region("idle", "idle", (0, idle), (0, memory)),
            Region("starved", "starved", (idle, high), (0, memory)),
            Region("compute, if power is high", "compute_bound", (high, 100), (0, memory)),
            Region("memory bandwidth", "bandwidth_bound", (0, 100), (memory, 100)),
        ]
        return Plane("Activity", "Memory busy", regions, *points)
    if points := plane_of(gpus, "pipe", "dram"):
        regions = [
            Region("neither", "idle", (0, unit), (0, unit)),
            Region("compute", "compute_bound", (unit, 100), (0, unit)),
            Region("memory bandwidth", "bandwidth_bound", (0, unit), (unit, 100)),
            Region("the higher one", "busy", (unit, 100), (unit, 100)),
        ]
        return Plane("Busiest math unit", "DRAM active", regions, *points)
    return None


def _unknowns(diagnosis: Diagnosis) -> Iterator[str]:
    gpus = diagnosis.gpus
    for fields, consequence in definitions.UNLOGGED:
        lacking = Group(tuple(gpu for gpu in gpus if not any(field in gpu.series for field in fields)))
        is_moot = not gpus[0].is_sampled and not {"sm_clock_mhz", "power_w"} & set(fields)
        if lacking and not is_moot and not any(set(fields) & set(part.means) for g in gpus for part in g.instances):
            yield (
                consequence
                if len(lacking.gpus) == len(gpus)
                else f"On {counted(len(lacking.gpus), 'GPU')}: {consequence}"
            )
    if not gpus[0].kernels and any(gpu.samples > 1 for gpu in gpus):
        interval_s = max(gpu.interval_s for gpu in gpus)
        yield f"Samples are {duration(interval_s)} apart. Anything shorter is averaged or missed; a trace shows it."
