"""What a report draws of a diagnosis beyond its own figures: the odd GPUs, throttling over time, and the plane."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Floats, run_lengths, run_starts
from gpuwhy.analysis.diagnosis import Diagnosis, GpuDiagnosis
from gpuwhy.analysis.samples.indicators import indicators_of
from gpuwhy.analysis.samples.limiters import find_holds, loaded_samples
from gpuwhy.render.chart_data.downsampling import joined

_SINGLES_OUT = ("straggler", "gpu_errors", "hw_slowdown", "unused_gpu")
# How far from its peers' median a GPU must be to stand out.
_ODD_SCORE_STEP = 0.15
_ODD_CLOCK_RATIO = 0.9  # equal cards at the power wall differ by up to 10%
_PLANE_CELL_PCT = 2


def oddities(diagnosis: Diagnosis) -> dict[str, str]:
    """For each GPU that stands out from the others, by label, a word on how. The oddest come first."""
    gpus = diagnosis.gpus
    odd: dict[str, str] = {}
    for finding in diagnosis.findings:
        if finding.code in _SINGLES_OUT and len(finding.gpus) < len(gpus):
            odd |= {label: finding.code for label in finding.gpus if label not in odd}
    bottlenecks = Counter(gpu.bottleneck for gpu in gpus)
    limiters = Counter(kind for gpu in gpus for kind in gpu.limiters)
    usual_score = median([gpu.scores.score for gpu in gpus if gpu.scores] or [0])
    usual_mhz = _usual_clocks_mhz(gpus)
    for gpu in sorted(gpus, key=lambda gpu: -abs(gpu.scores.score - usual_score) if gpu.scores else 0):
        ways = [str(gpu.bottleneck)] if bottlenecks[gpu.bottleneck] < max(bottlenecks.values()) else []
        ways += [f"{kind} limiter" for kind in gpu.limiters if limiters[kind] < th.MOSTLY * len(gpus)]
        if gpu.scores and gpu.scores.score < usual_score - _ODD_SCORE_STEP:
            ways.append("low score")
        if gpu.means.get("sm_clock_mhz", np.inf) < _ODD_CLOCK_RATIO * usual_mhz.get(gpu.name, 0):
            ways.append("low clock")
        if ways:
            odd.setdefault(gpu.label, ways[0])
    return odd


def odd_first(diagnosis: Diagnosis) -> list[GpuDiagnosis]:
    places = {label: place for place, label in enumerate(oddities(diagnosis))}
    return sorted(diagnosis.gpus, key=lambda gpu: places.get(gpu.label, len(places)))


def typical_gpu(diagnosis: Diagnosis) -> GpuDiagnosis:
    """The working GPU with the median score."""
    working = [gpu for gpu in diagnosis.gpus if gpu.bottleneck != "idle"] or diagnosis.gpus
    return sorted(working, key=lambda gpu: gpu.scores.score if gpu.scores else 0)[len(working) // 2]


def held_spans(gpu: GpuDiagnosis, most: int) -> dict[str, tuple[Floats, Floats]]:
    """When each limiter held the clock down, as starts and ends on the phases' time axis."""
    series = gpu.series
    indicators = indicators_of(series, gpu.hardware)
    loaded = loaded_samples(series, indicators)
    listed = {*gpu.limiters, *(kind for phase in gpu.phases for kind in phase.limiters)}
    starts_s, ends_s = series.spans_s(np.arange(len(series)))
    spans: dict[str, tuple[Floats, Floats]] = {}
    for kind, hold in find_holds(series, indicators, gpu.hardware, loaded).items():
        held = (hold.share >= th.LIMITER_MIN_SHARE) & (loaded | (kind == "hw_slowdown"))
        # What is only inferred needs more than a few samples behind it.
        if held.any() and (hold.basis == "reported" or kind in listed):
            after_gap = np.append(False, starts_s[1:] - ends_s[:-1] > series.interval_s)
            firsts = run_starts(held + 2 * np.cumsum(after_gap))
            lasts = firsts + run_lengths(firsts, len(held)) - 1
            spans[kind] = joined(starts_s[firsts[held[firsts]]], ends_s[lasts[held[firsts]]], most)
    return spans


def plane_of(gpus: Sequence[GpuDiagnosis], x_name: str, y_name: str) -> tuple[Floats, Floats, Floats] | None:
    """Where the samples lie on the plane of two indicators: each occupied cell, and its share of the time."""
    side = 100 // _PLANE_CELL_PCT + 1
    seconds = np.zeros(side * side)
    for gpu in gpus:
        indicators = indicators_of(gpu.series, gpu.hardware)
        x, y = getattr(indicators, x_name), getattr(indicators, y_name)
        both = ~(np.isnan(x) | np.isnan(y))
        column, row = (np.clip(values[both] // _PLANE_CELL_PCT, 0, side - 1).astype(np.int64) for values in (x, y))
        seconds += np.bincount(column * side + row, gpu.series.weight_s[both], len(seconds))
    if not len(cells := np.flatnonzero(seconds)):
        return None
    columns, rows = (np.asarray(places * _PLANE_CELL_PCT, dtype=np.float64) for places in divmod(cells, side))
    return columns, rows, seconds[cells] / seconds.sum()


def _usual_clocks_mhz(gpus: Sequence[GpuDiagnosis]) -> dict[str | None, float]:
    by_model: dict[str | None, list[float]] = defaultdict(list)
    for gpu in gpus:
        if "sm_clock_mhz" in gpu.means:
            by_model[gpu.name].append(gpu.means["sm_clock_mhz"])
    return {name: median(clocks_mhz) for name, clocks_mhz in by_model.items()}
