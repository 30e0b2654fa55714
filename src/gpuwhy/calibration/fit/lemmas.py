"""Judges each of the paper's five lemmas on one card's measurements."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ, Point, clocks_by_kernel
from gpuwhy.calibration.fit.step_response import LEAST_HEIGHT_MHZ
from gpuwhy.calibration.governors import recogniser_of
from gpuwhy.calibration.measure.bench import Kernel
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.calibration.results import Judgement, Lemma, Mix, Response, Sweep
from gpuwhy.calibration.solvers import nonlinear_fit
from gpuwhy.model.words import counted, figure, listed
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.from_specifications import PAPER_TICK_MS, PAPER_WINDOW_MS

CLAIMS = (
    "Larger matmuls raise throughput and lower the clock",
    "Implementations of equal work can settle at different clocks",
    f"The clock is set every {PAPER_TICK_MS:g} ms from the last {PAPER_WINDOW_MS:g} ms",
    "That clock is the kernels' own clocks, weighted by their time",
    "Memory-bound kernels run at the top clock",
)
DIFFERENT_MHZ = 2 * CLOCK_STEP_MHZ  # a clock that hunts moves by one step
_LEAST_POINTS = 6  # a capped rational curve has four constants
_THROUGHPUT_GAIN = 1.1
_CLOCK_MISFIT = 0.1  # of the clock's whole fall
_THROUGHPUT_MISFIT = 0.15  # waves make steps that no smooth curve follows
_ABOVE_REPEATS = 3.0  # implementations differ if they are this much further apart than two runs of one
_MIX_ERROR = 0.02  # the paper's example is off by 0.6%
_MIX_ERROR_OF_SPREAD = 0.2  # between close clocks, any rule would be within 2%

_NOT_MEASURED: Judgement = ("cannot_tell", "Its experiment is not among the measurements.")


def lemmas_of(points: Sequence[Point], sweeps: Sequence[Sweep], step: Response, mixes: Sequence[Mix]) -> list[Lemma]:
    judgements = (
        _rational_curves(sweeps, points),
        _implementations(points),
        _tick_and_window(step),
        _weighted_mean(mixes, step),
        _memory_bound(points),
    )
    outdated: Judgement = ("cannot_tell", "The driver's clock readings lag too far behind the kernels.")
    return [
        Lemma(number, claim, *(outdated if step.outdated_readings and number != 3 else judgement))
        for number, (claim, judgement) in enumerate(zip(CLAIMS, judgements, strict=True), 1)
    ]


def sweeps_of(points: Sequence[Point]) -> list[Sweep]:
    series = _by_series(points, "sweep")
    return [_sweep(name, members) for name, members in series.items() if len(members) >= _LEAST_POINTS]


def mixes_of(trials: Sequence[Trial], own_mhz: Mapping[Kernel, float]) -> list[Mix]:
    mixes = []
    for trial in trials:
        first = trial.settling_blocks
        readings_mhz = trial.clocks_between(trial.edges_ms[first], trial.edges_ms[-1])
        if not len(readings_mhz) or not all(kernel in own_mhz for kernel in trial.kernels):
            continue
        positions = [position for position, _ in trial.blocks[first:]]
        spent_ms = np.bincount(positions, np.diff(trial.edges_ms)[first:], minlength=len(trial.kernels))
        shares, clocks_mhz = spent_ms / spent_ms.sum(), [own_mhz[kernel] for kernel in trial.kernels]
        predicted_mhz, measured_mhz = float(shares @ clocks_mhz), float(readings_mhz.mean())
        mixes.append(
            Mix(
                kernels=tuple(kernel.name for kernel in trial.kernels),
                time_shares=tuple(shares.tolist()),
                own_clocks_mhz=tuple(clocks_mhz),
                predicted_mhz=predicted_mhz,
                measured_mhz=measured_mhz,
                error=predicted_mhz / measured_mhz - 1,
            )
        )
    return mixes


def _by_series(points: Sequence[Point], experiment: str) -> dict[str, list[Point]]:
    series: dict[str, list[Point]] = {}
    for point in points:
        if point.experiment == experiment and point.tflops:
            series.setdefault(point.series, []).append(point)
    return series


def _sweep(name: str, points: Sequence[Point]) -> Sweep:
    flops, clock_mhz, tflops = np.array(sorted((p.kernel.flops, p.clock_mhz, p.tflops) for p in points)).T
    clock_misfit, throughput_misfit = _rational_misfit(flops, clock_mhz), _rational_misfit(flops, tflops)
    fall_mhz = clock_mhz[0] - clock_mhz[-1]
    return Sweep(
        name=name,
        first_clock_mhz=float(clock_mhz[0]),
        last_clock_mhz=float(clock_mhz[-1]),
        first_tflops=float(tflops[0]),
        last_tflops=float(tflops[-1]),
        clock_misfit=clock_misfit,
        throughput_misfit=throughput_misfit,
        clock_moves=bool(np.ptp(clock_mhz) > DIFFERENT_MHZ),
        follows_lemma=bool(
            fall_mhz > DIFFERENT_MHZ
            and tflops[-1] >= _THROUGHPUT_GAIN * tflops[0]
            and clock_misfit * clock_mhz.mean() <= max(_CLOCK_MISFIT * fall_mhz, CLOCK_STEP_MHZ / 2)
            and throughput_misfit <= _THROUGHPUT_MISFIT
        ),
    )


def _rational_misfit(sizes: Floats, values: Floats) -> float:
    """The mean relative error of the best (a + b x) / (h + x), cut off at the highest value as the top clock is."""
    x, y = sizes / np.median(sizes), values / values.max()

    def errors(constants: Floats) -> Floats:
        a, b, log_h = constants
        return np.asarray(np.minimum((a + b * x) / (np.exp(log_h) + x), 1.0) / y - 1)

    high = np.array([np.inf, np.inf, 12])
    starts = (np.array([y[0] * h, y[-1], math.log(h)]) for h in (0.03, 0.3, 3.0))
    return min(float(np.abs(errors(nonlinear_fit(errors, start, -high, high))).mean()) for start in starts)


def _rational_curves(sweeps: Sequence[Sweep], points: Sequence[Point]) -> Judgement:
    if not sweeps:
        return _NOT_MEASURED
    moving = [sweep for sweep in sweeps if sweep.clock_moves]
    if not moving:
        clocks_mhz = [point.clock_mhz for point in points if point.experiment == "sweep"]
        span = _span(min(clocks_mhz), max(clocks_mhz))
        return "does_not_hold", f"The clock does not change with size in any sweep: it stays at {span}."
    following = [sweep for sweep in moving if sweep.follows_lemma]
    holds = len(following) > len(moving) / 2
    shown = max(
        (sweep for sweep in moving if sweep.follows_lemma == holds),
        key=lambda sweep: abs(sweep.first_clock_mhz - sweep.last_clock_mhz),
    )
    return "holds" if holds else "does_not_hold", (
        f"Of {counted(len(moving), 'sweep')} in which the clock moves, {len(following)} fit. In {shown.name}, "
        f"throughput goes from {figure(shown.first_tflops)} to {figure(shown.last_tflops)} TFLOPS and the clock from "
        f"{figure(shown.first_clock_mhz)} to {figure(shown.last_clock_mhz)} MHz, {shown.throughput_misfit:.1%} and "
        f"{shown.clock_misfit:.1%} off fitted curves."
    )


def _implementations(points: Sequence[Point]) -> Judgement:
    compared = []
    for work, members in _by_series(points, "implementations").items():
        twice = {kernel: clocks for kernel, clocks in clocks_by_kernel(members).items() if len(clocks) > 1}
        if len(twice) > 1:
            low, *_, high = sorted((fmean(clocks), kernel.implementation) for kernel, clocks in twice.items())
            repeat_mhz = fmean(max(clocks) - min(clocks) for clocks in twice.values())
            beyond_noise = high[0] - low[0] > max(DIFFERENT_MHZ, _ABOVE_REPEATS * repeat_mhz)
            compared.append((beyond_noise, high[0] - low[0], -low[0], low, high, repeat_mhz, len(twice), work))
    if not compared:
        return _NOT_MEASURED
    differ, spread_mhz, _, low, high, repeat_mhz, count, work = max(compared)
    if min(-entry[2] for entry in compared) >= max(point.clock_mhz for point in points) - DIFFERENT_MHZ:
        return "cannot_tell", f"All {count} run at the top clock, {figure(high[0])} MHz, so nothing held any of them."
    evidence = (
        f"{count} implementations of {work} settle between {figure(low[0])} MHz ({low[1]}) and {figure(high[0])} MHz "
        f"({high[1]}). Two runs of the same one differ by {repeat_mhz:.0f} MHz."
    )
    return "holds" if differ else "cannot_tell" if spread_mhz > DIFFERENT_MHZ else "does_not_hold", evidence


def _tick_and_window(step: Response) -> Judgement:
    if step.governor is None:
        return "cannot_tell", step.reason or ""
    clocks = f"{figure(step.matmul_clock_mhz or 0)} and {figure(step.relu_clock_mhz or 0)} MHz"
    return recogniser_of(step.governor).lemma_3(step, clocks)


def _weighted_mean(mixes: Sequence[Mix], step: Response) -> Judgement:
    if not mixes:
        return _NOT_MEASURED
    telling = [mix for mix in mixes if np.ptp(mix.own_clocks_mhz) >= LEAST_HEIGHT_MHZ]
    if not telling:
        return "cannot_tell", f"The kernels' own clocks are within {LEAST_HEIGHT_MHZ:g} MHz, so any weighting fits."
    if step.governor and (why := recogniser_of(step.governor).AGAINST_LEMMA_4):
        return "does_not_hold", why
    worst = max(telling, key=lambda mix: abs(mix.error))
    evidence = (
        f"Over {counted(len(telling), 'mixed sequence')} it is off by {fmean(abs(m.error) for m in telling):.1%}, and "
        f"at worst by {abs(worst.error):.1%}: {figure(worst.predicted_mhz)} MHz for a measured "
        f"{figure(worst.measured_mhz)} MHz."
    )
    if not all(map(_is_predicted, telling)):
        return "does_not_hold", evidence
    if step.governor is None:
        return "cannot_tell", f"{evidence} An immediate governor would have the same mean, and the kind is unknown."
    return "holds", evidence


def _is_predicted(mix: Mix) -> bool:
    allowed_mhz = min(_MIX_ERROR * mix.measured_mhz, _MIX_ERROR_OF_SPREAD * float(np.ptp(mix.own_clocks_mhz)))
    return abs(mix.predicted_mhz - mix.measured_mhz) <= max(allowed_mhz, CLOCK_STEP_MHZ)


def _memory_bound(points: Sequence[Point]) -> Judgement:
    measured = [point for point in points if point.experiment == "memory"]
    streams = [point for point in measured if point.kernel.m > 1]
    if not streams or len(streams) == len(measured):  # the tiny kernel, which shows the top clock, comes last
        return _NOT_MEASURED
    top_mhz = max(point.clock_mhz for point in points)
    below = [point for point in streams if point.clock_mhz < top_mhz - DIFFERENT_MHZ]
    named = below or streams
    span = _span(min(point.clock_mhz for point in named), max(point.clock_mhz for point in named))
    return "does_not_hold" if below else "holds", (
        f"{len(named)} of {len(streams)} ({listed([point.kernel.op for point in named])}) settle at {span}"
        f"{', and the others near the top' if len(named) < len(streams) else ''}. "
        f"The highest clock of any kernel is {figure(top_mhz)} MHz."
    )


def _span(low_mhz: float, high_mhz: float) -> str:
    return " to ".join(dict.fromkeys((figure(low_mhz), figure(high_mhz)))) + " MHz"
