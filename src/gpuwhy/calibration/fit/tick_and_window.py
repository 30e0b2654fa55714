"""A lagging clock's tick and window, from the steps. The tick counts only if the speed moves when the readings do."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ
from gpuwhy.calibration.fit.step_runs import LEAST_STEPS, LONGEST_DELAY_MS, RAMP, SETTLED_MS, Step
from gpuwhy.calibration.measure.experiments import SETTLE_MS
from gpuwhy.calibration.results import Response
from gpuwhy.model.words import counted, figure, percent
from gpuwhy.simulator.cost.demand import Floats

_UNSETTLED = 0.03  # of the height: a larger drift in the settled part means that it was not
_POLLS_IN_TICK = 4
_ON_GRID = 0.85  # the share of changes that must fall on the tick's grid
_LONGEST_GAP_TICKS = 6  # past this, a first guess at the tick miscounts them
_RAMP_MISFIT = 0.04  # of the height. An exponential approach leaves about twice this
_STALE_MISFIT = 0.17  # of one tick's change. Readings that skip every other tick leave 0.25


def with_tick_and_window(found: Response, steps: Sequence[Step], interval_ms: float) -> Response:
    drifts = [step.late_drift for step in steps]
    if np.mean(drifts) > max(_UNSETTLED, 2 * np.std(drifts)):
        reason = f"The clock is still falling {SETTLE_MS:g} ms after the matmul starts: a longer lag than these steps."
        return replace(found, reason=reason)
    coarse = "The clock readings are too coarse to resolve the tick: "
    gaps_ms, jumps_mhz = _ramp_changes(steps)
    guess_ms = float(np.median(gaps_ms)) if len(gaps_ms) else 0.0
    if guess_ms < _POLLS_IN_TICK * interval_ms:
        reason = f"{coarse}they come {figure(interval_ms)} ms apart, and it takes {_POLLS_IN_TICK} in each tick."
        return replace(found, reason=reason, coarse_readings=True)
    jump_mhz = float(np.median(jumps_mhz))
    delay_ms, misfit = _against_speed(steps, jump_mhz)
    found = replace(found, reading_delay_ms=delay_ms)
    if jump_mhz < 2 * CLOCK_STEP_MHZ:
        reason = f"{coarse}the clock moves by one {CLOCK_STEP_MHZ:g} MHz step at a time, so a tick can pass unseen."
        return replace(found, reason=reason, coarse_readings=True)
    if misfit > _STALE_MISFIT:
        reason = (
            f"{coarse}they change about every {figure(guess_ms)} ms, but the kernels' speed changes in between, "
            "so the driver repeats old values."
        )
        return replace(found, reason=reason, coarse_readings=True)
    if (tick_ms := _tick_ms(steps, guess_ms, interval_ms)) is None:
        return replace(found, reason="The clock follows the workload with a lag, but not at fixed intervals.")
    return _with_window(replace(found, tick_ms=tick_ms), steps, tick_ms)


def _ramp_changes(steps: Sequence[Step]) -> tuple[Floats, Floats]:
    """How long each reading between the two settled clocks lasted, and the larger of the jumps at its ends."""
    gaps, jumps = [], []
    for step in steps:
        at_ms, before_mhz, after_mhz = step.changes()
        progress = step.progress(after_mhz[:-1])
        clear = np.minimum(progress, 1 - progress) * (step.high_mhz - step.low_mhz) > 1.5 * CLOCK_STEP_MHZ
        on_ramp = clear & (progress > RAMP[0]) & (progress < RAMP[1]) & (at_ms[:-1] > step.down_ms)
        sizes_mhz = np.abs(after_mhz - before_mhz)
        gaps.append(np.diff(at_ms)[on_ramp])
        jumps.append(np.maximum(sizes_mhz[:-1], sizes_mhz[1:])[on_ramp])
    return np.concatenate(gaps), np.concatenate(jumps)


def _tick_ms(steps: Sequence[Step], guess_ms: float, interval_ms: float) -> float | None:
    """The period of all changes, or None if they have none."""
    gaps_ms = np.concatenate([np.diff(step.changes()[0]) for step in steps])
    tick_ms, on_grid = guess_ms, np.zeros(0, dtype=bool)
    for longest in (1, _LONGEST_GAP_TICKS):
        near_ms = gaps_ms[gaps_ms < (longest + 0.5) * tick_ms]
        ticks = np.round(near_ms / tick_ms)
        on_grid = (ticks > 0) & (np.abs(near_ms - ticks * tick_ms) <= max(1.5 * interval_ms, 0.1 * tick_ms))
        if not on_grid.any():
            return None
        tick_ms = float(near_ms[on_grid].sum() / ticks[on_grid].sum())
    if on_grid.mean() < _ON_GRID:
        return None
    doubt_ms = max(interval_ms / math.sqrt(on_grid.sum()), 0.05)
    return float(round(tick_ms)) if abs(tick_ms - round(tick_ms)) <= doubt_ms else round(tick_ms, 1)


def _against_speed(steps: Sequence[Step], jump_mhz: float) -> tuple[float, float]:
    """The delay at which the readings best explain the matmul's speed, and what is left, in ticks' changes."""
    fits = []
    for delay_ms in np.arange(0, LONGEST_DELAY_MS, 0.5):
        periods, times = np.concatenate([step.periods_and_times(delay_ms) for step in steps], axis=1)
        slope, offset = np.polyfit(periods, times, 1) if np.ptp(periods) else (0.0, 1.0)
        fits.append((float(np.var(times - offset - slope * periods)), float(delay_ms), slope, offset, periods, times))
    _, delay_ms, slope, offset, periods, times = min(fits, key=lambda fit: fit[0])
    if slope <= 0:
        return delay_ms, math.inf
    # As errors in the clock that each block's time implies. Those of the settled blocks are noise.
    errors_mhz = (times - offset - slope * periods) / slope / periods**2
    low_mhz, high_mhz = np.median([(step.low_mhz, step.high_mhz) for step in steps], axis=0)
    moving = 1 / periods > low_mhz + RAMP[0] * (high_mhz - low_mhz)
    if moving.all() or not moving.any():
        return delay_ms, math.inf
    noise = np.mean((errors_mhz * periods**2)[~moving] ** 2) / periods[moving] ** 4
    return delay_ms, math.sqrt(max(np.mean(errors_mhz[moving] ** 2 - noise), 0.0)) / jump_mhz


def _with_window(found: Response, steps: Sequence[Step], tick_ms: float) -> Response:
    """A mean over a window rises along a straight line, which takes the window's length to reach the top."""
    since, progress = [], []
    for step in steps:
        at_ms, _, after_mhz = step.changes()
        reached = step.progress(after_mhz)
        rising = (at_ms > step.up_ms) & (reached > RAMP[0]) & (reached < RAMP[1])
        rising &= np.cumsum((at_ms > step.up_ms) & (reached >= RAMP[1])) == 0
        since += list(at_ms[rising] - step.up_ms)
        progress += list(reached[rising])
    if len(since) <= LEAST_STEPS or np.ptp(since) < tick_ms / 4:
        return replace(found, reason=f"Only {counted(len(since), 'reading')} fell on the way up: too few for a window.")
    (slope, offset), covariance = np.polyfit(since, progress, 1, cov=True)
    misfit = float(np.std(np.array(progress) - offset - slope * np.array(since)))
    rounding = CLOCK_STEP_MHZ / 2 / float(np.median([step.high_mhz - step.low_mhz for step in steps]))
    if slope <= 0 or misfit > _RAMP_MISFIT + rounding:
        reason = f"The clock rises {percent(misfit)} off a straight line, so it is not the mean of a window."
        return replace(found, reason=reason)
    ticks, doubt = 1 / slope / tick_ms, math.sqrt(covariance[0, 0]) / slope**2 / tick_ms
    if max(ticks * tick_ms, max(since)) + tick_ms > min(s.up_ms - s.down_ms for s in steps) - SETTLED_MS:
        return replace(found, reason="The clock had not settled by the end of the steps, so the window is too long.")
    if doubt > 0.2 or abs(ticks - round(ticks)) > 0.35 or round(ticks) < 1:
        reason = f"The window is {ticks * tick_ms:.0f} ± {2 * doubt * tick_ms:.0f} ms, no clear number of ticks."
        return replace(found, reason=reason)
    return replace(found, window_ms=round(round(ticks) * tick_ms, 1))
