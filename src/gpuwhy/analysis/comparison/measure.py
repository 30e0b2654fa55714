"""One run's figures, each with its noise."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from gpuwhy.analysis.arrays import Bools, Floats
from gpuwhy.analysis.comparison.noise import Estimate, mean_estimate, summed
from gpuwhy.analysis.comparison.result import Side
from gpuwhy.analysis.comparison.whole_jobs import why_partial
from gpuwhy.analysis.diagnosis import Bottleneck, Budget, Diagnosis, GpuDiagnosis
from gpuwhy.analysis.gpu_groups import mean_of, working_phases
from gpuwhy.analysis.options import Scoring
from gpuwhy.analysis.samples.budget import sample_power_w
from gpuwhy.analysis.samples.scores import score
from gpuwhy.analysis.thresholds import CLOCK_DOWN_RATIO

SCORES = ("score", "mean_pct", "effective_pct", "frac_above")
_FULL_PART = 0.8  # of the busiest GPU's kernel time: one with less does not hold the others up


@dataclass(frozen=True)
class Measures:
    """Times are those of a typical working GPU, or of the straggler that sets the pace."""

    side: Side
    run_time_s: Estimate
    active_span_s: Estimate | None
    idle_s: float | None
    busy_s: Estimate | None
    missing_s: float  # in gaps of the log
    clock_mhz: Estimate | None
    scores: dict[str, Estimate | None]
    power_w: Estimate | None
    energy_j: Estimate | None
    pacing: tuple[GpuDiagnosis, ...]

    @property
    def gigacycles(self) -> Estimate | None:
        if not (self.busy_s and self.clock_mhz and (count := self.busy_s.value * self.clock_mhz.value / 1e3)):
            return None
        return Estimate(count, count * math.hypot(self.busy_s.relative_noise, self.clock_mhz.relative_noise))


def measure(diagnosis: Diagnosis) -> Measures:
    gpus = diagnosis.gpus
    working = [gpu for gpu in gpus if gpu.bottleneck != "idle"] or list(gpus)
    straggler = _pacesetter(working)
    pacing = [straggler] if straggler else [gpu for gpu in working if gpu.scores]
    # A log can begin and end up to an interval from what it covers; a trace has the exact times.
    edge_s = max(gpu.interval_s * gpu.is_sampled for gpu in gpus)
    run_time_s = Estimate(max(gpu.phases[-1].end_s for gpu in gpus) - min(g.phases[0].start_s for g in gpus), edge_s)
    work = working_phases(gpus)
    scores = [_scores(gpu) for gpu in gpus]
    power_w, energy_j = _power_and_energy(gpus, run_time_s)
    return Measures(
        side=_side(diagnosis, working, straggler),
        run_time_s=run_time_s,
        active_span_s=Estimate(max(p.end_s for p in work) - min(p.start_s for p in work), edge_s) if work else None,
        idle_s=mean_of(gpu.budget_s.idle + gpu.budget_s.starved + gpu.budget_s.waiting for gpu in pacing),
        busy_s=summed(map(_busy_s, pacing), averaged=True),
        missing_s=min(gpu.series.timing.missing_s for gpu in gpus),
        clock_mhz=summed(map(_clock_mhz, pacing or working), averaged=True),
        scores={name: summed((each.get(name) for each in scores), averaged=True) for name in SCORES},
        power_w=power_w,
        energy_j=energy_j,
        pacing=tuple(pacing or working),
    )


def at_work(run: Measures, span_s: tuple[float, float] | None) -> tuple[Estimate | None, Estimate | None]:
    """The share of the time in which kernels ran, and their clock: in a span, or from the first work to the last."""
    shares, clocks = [], []
    for gpu in run.pacing:
        series, work = gpu.series, working_phases([gpu]) or gpu.phases
        first_s, last_s = span_s or (work[0].start_s, work[-1].end_s)
        is_inside = (series.time_s >= first_s) & (series.time_s <= last_s)
        activity = series.activity_pct / 100
        for phase in gpu.phases:
            if phase.bottleneck == "waiting" and gpu.is_sampled:
                activity[phase.rows] = 0
        shares.append(mean_estimate(activity, series.weight_s * is_inside))
        clocks.append(_clock_mhz(gpu, is_inside))
    return summed(shares, averaged=True), summed(clocks, averaged=True)


def _side(diagnosis: Diagnosis, working: Sequence[GpuDiagnosis], straggler: GpuDiagnosis | None) -> Side:
    gpus = diagnosis.gpus
    seconds: dict[Bottleneck, float] = defaultdict(float)
    for gpu in working:
        seconds[gpu.bottleneck] += gpu.duration_s - gpu.budget_s.idle
    return Side(
        source=diagnosis.source,
        format=diagnosis.format,
        gpu_count=len(gpus),
        names=tuple(sorted({name for gpu in gpus if (name := _model(gpu))})),
        power_limit_w=mean_of(gpu.power_limit_w for gpu in working),
        bottleneck=max(seconds, key=lambda bottleneck: seconds[bottleneck]),
        limiters=tuple(sorted({kind for gpu in gpus for kind in gpu.limiters})),
        budget_s=Budget(**{part: amount / len(gpus) for part, amount in diagnosis.budget_s.parts().items()}),
        is_whole_job=why_partial(diagnosis) is None,
        paced_by=straggler.label if straggler else None,
        diagnosis=diagnosis,
    )


def _model(gpu: GpuDiagnosis) -> str | None:
    """The catalogue's name, since formats spell one model in several ways."""
    return gpu.hardware.device.name if gpu.hardware.device else gpu.name


def _pacesetter(working: Sequence[GpuDiagnosis]) -> GpuDiagnosis | None:
    """A GPU held well below its peers. They look busy while they wait for it, so their clock would blame the code."""
    if len(working) < 2:
        return None
    least_s = _FULL_PART * max(_kernel_time_s(gpu) for gpu in working)
    clocks = [(clock.value, gpu) for gpu in working if _kernel_time_s(gpu) >= least_s and (clock := _clock_mhz(gpu))]
    if not clocks:
        return None
    lowest_mhz, slowest = min(clocks, key=lambda pair: pair[0])
    usual_mhz = median(clock_mhz for clock_mhz, gpu in clocks if gpu.name == slowest.name)
    return slowest if lowest_mhz < CLOCK_DOWN_RATIO * usual_mhz else None


def _kernel_time_s(gpu: GpuDiagnosis) -> float:
    budget = gpu.budget_s
    return budget.working + budget.throttled + budget.underfilled + budget.transfer


def _busy_s(gpu: GpuDiagnosis) -> Estimate:
    activity = mean_estimate(gpu.series.activity_pct, gpu.series.weight_s) if gpu.is_sampled else None
    noise_s = math.hypot(gpu.duration_s * activity.noise / 100, gpu.interval_s) if activity else 0.0
    return Estimate(_kernel_time_s(gpu), noise_s)


def _clock_mhz(gpu: GpuDiagnosis, is_counted: Bools | bool = True) -> Estimate | None:
    series = gpu.series
    weights: Floats = series.weight_s * is_counted * (np.nan_to_num(series.activity_pct) if series.basis else 1.0)
    for phase in gpu.phases:
        if phase.bottleneck in ("idle", "waiting") and gpu.is_sampled:
            weights[phase.rows] = 0
    return mean_estimate(series["sm_clock_mhz"], weights)


def _scores(gpu: GpuDiagnosis) -> dict[str, Estimate]:
    """Each score is, or is close to, the mean of some term of the samples, whose noise is the score's."""
    activity, weight_s, scoring = gpu.series.activity_pct, gpu.series.weight_s, Scoring()
    scores = score(*gpu.series.activity_levels(), scoring)
    if scores is None:
        return {}
    is_high = np.where(np.isnan(activity), np.nan, activity > scoring.theta)
    terms = {
        "score": scoring.alpha * activity / 100 + (1 - scoring.alpha) * is_high,
        "mean_pct": activity,
        "effective_pct": activity - np.square(activity - scores.mean_pct) / (2 * scores.std_pct or 1),
        "frac_above": is_high,
    }
    return {
        name: Estimate(getattr(scores, name), estimate.noise * gpu.is_sampled)
        for name, term in terms.items()
        if (estimate := mean_estimate(term, weight_s))
    }


def _power_w(gpu: GpuDiagnosis) -> Estimate | None:
    draw_w = sample_power_w(gpu.series)
    found = None if draw_w is None else mean_estimate(draw_w, gpu.series.weight_s)
    is_thinned = gpu.samples > len(gpu.series)
    return Estimate(gpu.energy_j / gpu.duration_s, found.noise) if found and is_thinned and gpu.energy_j else found


def _power_and_energy(gpus: Sequence[GpuDiagnosis], run_time_s: Estimate) -> tuple[Estimate | None, Estimate | None]:
    power_w = summed(map(_power_w, gpus))
    if power_w is None:
        return None, None
    energy_j = sum(gpu.energy_j or 0 for gpu in gpus)
    share = math.hypot(power_w.relative_noise, run_time_s.relative_noise)
    return power_w, Estimate(energy_j, energy_j * share)
