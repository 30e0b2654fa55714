"""A windowed governor in measurements: just after ReLU a matmul is faster than once settled, and readings lag too."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuwhy.calibration.fit.clock_shares import CLEARLY_BETTER, SHIFT_MS, SPARE_READINGS, STAMP_DOUBT_MS, Fit, Readings
from gpuwhy.calibration.fit.step_runs import AT_ONCE_MS, Step
from gpuwhy.calibration.fit.tick_and_window import with_tick_and_window
from gpuwhy.calibration.results import Judgement, Response, Verdict
from gpuwhy.model.result import Note
from gpuwhy.simulator.profiles.from_specifications import PAPER_TICK_MS, PAPER_WINDOW_MS
from gpuwhy.simulator.profiles.profile import Profile

AGAINST_LEMMA_4 = None
_LEAST_KEPT_SHARE = 0.4
_LIKE_THE_PAPER = 0.1  # it says "approximately"
_PHASES = 20


def recognised(found: Response, steps: Sequence[Step], kept_share: float, rise_ms: float) -> Response | None:
    interval_ms = found.reading_interval_ms or 0.0
    if kept_share < _LEAST_KEPT_SHARE or (rise_ms <= AT_ONCE_MS and interval_ms <= AT_ONCE_MS):
        return None
    return with_tick_and_window(replace(found, governor="windowed"), steps, interval_ms)


def headline(step: Response) -> str:
    if step.window_ms is None:
        return f"windowed governor, whose {'window' if step.tick_ms else 'tick'} could not be resolved"
    return f"windowed governor, with a tick of {step.tick_ms:g} ms and a window of {step.window_ms:g} ms"


def lemma_3(step: Response, clocks: str) -> Judgement:
    lag = f"Just after ReLU the matmul runs {step.head_start:.0%} faster than once settled."
    if step.tick_ms is None:
        return "cannot_tell", f"{lag} {step.reason}"
    like_paper = math.isclose(step.tick_ms, PAPER_TICK_MS, rel_tol=_LIKE_THE_PAPER)
    if step.window_ms is None:
        verdict: Verdict = "cannot_tell" if like_paper else "does_not_hold"
        return verdict, f"The clock is set every {step.tick_ms:g} ms. {step.reason} {lag}"
    like_paper &= math.isclose(step.window_ms, PAPER_WINDOW_MS, rel_tol=_LIKE_THE_PAPER)
    found = f"every {step.tick_ms:g} ms from the last {step.window_ms:g} ms, over {step.steps} steps between {clocks}"
    if like_paper:
        return "holds", f"It is set {found}. {lag}"
    return "does_not_hold", f"The governor is windowed, but with other constants: {found}. {lag}"


def doubt(step: Response, profile: Profile) -> Note | None:
    message = f"The profile assumes the paper's {profile.tick_ms:g} ms tick and {profile.window_ms:g} ms window."
    return Note("assumed_window", message) if step.window_ms is None else None


def averaging_ms(profile: Profile) -> tuple[float, float]:
    return profile.tick_ms, profile.window_ms


def fits(readings: Readings) -> list[Fit]:
    """The fit, then those a little to each side in time. At the ticks themselves, if the readings show them."""
    read_ms, (tick_ms, window_ms) = readings.at_ms, averaging_ms(readings.profile)

    def at_ticks(phase_ms: float, shift_ms: float = 0.0) -> Fit:
        return readings.fit(readings.shares.before(read_ms - (read_ms - phase_ms) % tick_ms + shift_ms, window_ms))

    unphased = [readings.fit_behind(shift_ms, window_ms) for shift_ms in (0, -SHIFT_MS, SHIFT_MS)]
    if unphased[0].spare_readings < 2 * SPARE_READINGS:  # some phase would fit by chance
        return unphased
    phase_ms = min(np.arange(_PHASES) / _PHASES * tick_ms, key=lambda phase_ms: at_ticks(phase_ms).misfit_mhz)
    phased = [at_ticks(phase_ms, shift_ms) for shift_ms in (0, -STAMP_DOUBT_MS, STAMP_DOUBT_MS)]
    return phased if phased[0].misfit_mhz < CLEARLY_BETTER * unphased[0].misfit_mhz else unphased
