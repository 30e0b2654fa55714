"""What `calibrate` recovers from simulated GPUs with random hidden constants. No real card is involved."""

import random
from statistics import fmean

from gpuwhy.calibration.fit.conclusions import calibration_of
from gpuwhy.calibration.measure.experiments import planned_trials, run_experiments
from gpuwhy.calibration.measure.measurements import Measurements
from gpuwhy.calibration.measure.simulated_gpu import Hidden, SimulatedGpu
from gpuwhy.calibration.results import Calibration

GPUS = 40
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


def calibrated(gpu: SimulatedGpu) -> Calibration:
    return calibration_of(Measurements(gpu.card, tuple(run_experiments(gpu)), planned_trials(gpu.card)))


def tally(pairs: list[tuple[object, object]]) -> str:
    right, unsure = sum(found == true for found, true in pairs), sum(found is None for found, _ in pairs)
    return f"{right} right, {len(pairs) - right - unsure} wrong, {unsure} cannot tell"


def spread(errors: list[float]) -> str:
    return f"mean {fmean(errors):.2%}, worst {max(errors):.2%}"


def main() -> None:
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
    ]
    print(f"{f'{GPUS} simulated GPUs':<38}{'found':<36}target")
    for what, figure, target in rows:
        print(f"{what:<38}{figure:<36}{target}".rstrip())


if __name__ == "__main__":
    main()
