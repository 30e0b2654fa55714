"""What `calibrate` recovers from simulated GPUs with random hidden constants. No real card is involved."""

import random
from dataclasses import asdict, replace
from statistics import fmean, median

from gpuwhy.calibration.fit.conclusions import calibration_of
from gpuwhy.calibration.measure.experiments import planned_trials, run_experiments
from gpuwhy.calibration.measure.measurements import Measurements
from gpuwhy.calibration.measure.simulated_gpu import Hidden, HiddenFeedback, SimulatedGpu
from gpuwhy.calibration.results import Calibration

GPUS, FEEDBACK_GPUS = 40, 16
FIRST_SEED = 1000  # lower seeds were used in designing the experiments


def invented(seed: int) -> Hidden:
    choose = random.Random(seed)
    return Hidden(
        windowed=seed % 4 > 0,
        tick_ms=choose.choice((8, 10, 12.5, 16, 25, 30, 40)),
        window_ticks=choose.randint(2, 8),
        top_mhz=15.0 * choose.randint(100, 150),
        power_limit_w=choose.uniform(65, 115),
        clock_noise_mhz=choose.uniform(3, 12),
        timing_noise=choose.uniform(0.002, 0.01),
        seed=seed,
    )


def invented_with_feedback(seed: int) -> Hidden:
    choose, hidden = random.Random(-seed), invented(seed)
    short_share, tick_ms = choose.uniform(1.05, 1.2), hidden.tick_ms
    feedback = HiddenFeedback(
        tensor_clock_share=choose.choice((1.0, 0.96, 0.92, 0.88)),
        peak_power_share=short_share + choose.uniform(0.1, 0.3),
        short_power_share=short_share,
        gain_mhz_per_ms=choose.uniform(200, 600) / tick_ms,  # over this, the loop would overshoot for ever
        rise_mhz_per_ms=choose.uniform(2, 6),
        lookahead_ms=tick_ms * round(choose.uniform(100, 300) / tick_ms),
    )
    ticks, stale_ms = round(choose.uniform(500, 1200) / tick_ms), choose.choice((0, 100))
    return replace(hidden, windowed=True, feedback=feedback, window_ticks=ticks, stale_ms=stale_ms)


def calibrated(gpu: SimulatedGpu) -> Calibration:
    return calibration_of(Measurements(gpu.card, tuple(run_experiments(gpu)), planned_trials(gpu.card)))


def tally(pairs: list[tuple[object, object]]) -> str:
    right, unsure = sum(found == true for found, true in pairs), sum(found is None for found, _ in pairs)
    return f"{right} right, {len(pairs) - right - unsure} wrong, {unsure} cannot tell"


def spread(errors: list[float]) -> str:
    return f"mean {fmean(errors):.2%}, worst {max(errors):.2%}"


def feedback_governors() -> None:
    hiddens = map(invented_with_feedback, range(FIRST_SEED, FIRST_SEED + FEEDBACK_GPUS))
    runs = [(hidden, calibrated(SimulatedGpu(hidden))) for hidden in hiddens]
    print(f"\n{FEEDBACK_GPUS} simulated GPUs with a feedback governor, about half with readings up to 100 ms old")
    print(f"{'Kind':<38}{tally([(found.governor, 'feedback') for _, found in runs])}")
    print(f"{'Tick':<38}{tally([(found.tick_ms, hidden.tick_ms) for hidden, found in runs])}")
    errors: dict[str, list[float]] = {}
    for hidden, found in runs:
        true = {"window_ms": hidden.tick_ms * hidden.window_ticks} | asdict(hidden.feedback)
        for name, value in ({"window_ms": found.window_ms} | (found.governor_constants or {})).items():
            errors.setdefault(name, []).extend([abs(value / true[name] - 1)] if value else [])
    for name, values in errors.items():
        print(f"{name:<38}median {median(values):.1%}, worst {max(values):.1%}, in {len(values)}")
    print(f"{'Gain of interleaving':<38}{gains([found for _, found in runs])}")


def gains(runs: list[Calibration]) -> str:
    misses = [100 * abs(found.orders.predicted_gain - found.orders.measured_gain) for found in runs]
    return f"mean {fmean(misses):.1f}, worst {max(misses):.1f} points off"


def the_papers_governors() -> None:
    runs = [
        (gpu, calibrated(gpu))
        for gpu in (SimulatedGpu(invented(seed)) for seed in range(FIRST_SEED, FIRST_SEED + GPUS))
    ]
    kinds = [(found.governor, "windowed" if gpu.hidden.windowed else "immediate") for gpu, found in runs]
    windowed = [(gpu.hidden, found) for gpu, found in runs if gpu.hidden.windowed]
    alone, shuffled, covered = [], [], []
    for gpu, found in runs:
        true_mhz = {point.name: gpu.own_clock_mhz(point.kernel) for point in found.points}
        alone += [abs(point.clock_mhz / true_mhz[point.name] - 1) for point in found.points]
        shuffled += [abs(k.clock_mhz / true_mhz[k.name] - 1) for k in found.recovered if k.clock_mhz]
        covered += [k.low_mhz <= true_mhz[k.name] <= k.high_mhz for k in found.recovered]
    fits = [found.held_out_errors for _, found in runs if found.held_out_errors]
    rows = [
        ("Windowed or immediate", tally(kinds), "right"),
        ("Tick", tally([(found.tick_ms, hidden.tick_ms) for hidden, found in windowed]), "exact"),
        ("Window", tally([(found.window_ms, h.tick_ms * h.window_ticks) for h, found in windowed]), "exact"),
        (f"Clocks of {len(alone):,} kernels run alone", spread(alone), "2%"),
        (f"Clocks of {len(shuffled)} of {3 * GPUS} shuffled", spread(shuffled), "2%"),
        ("True clock within its 95% range", f"{sum(covered)} of {len(covered)}", ""),
        ("Profile's latency, points left out", spread([fit.latency for fit in fits]), ""),
        ("Profile's clock, points left out", spread([fit.clock for fit in fits]), ""),
        ("Gain of interleaving", gains([found for _, found in runs]), ""),
    ]
    print(f"{f'{GPUS} simulated GPUs':<38}{'found':<36}target")
    for what, figure, target in rows:
        print(f"{what:<38}{figure:<36}{target}".rstrip())


if __name__ == "__main__":
    the_papers_governors()
    feedback_governors()
