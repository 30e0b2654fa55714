"""An immediate governor in measurements: a kernel has its settled speed from its start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuwhy.calibration.fit.clock_shares import CLEARLY_BETTER, SHIFT_MS, Fit, Readings
from gpuwhy.calibration.fit.step_runs import AT_ONCE_MS, Step
from gpuwhy.calibration.results import Judgement, Response
from gpuwhy.model.result import Note
from gpuwhy.simulator.profiles.profile import Profile

AGAINST_LEMMA_4 = "There is no window to average over: each kernel gets its own clock as it starts."
_MOST_KEPT_SHARE = 0.15
_SEARCH_STEP_MS = 0.25
_BLURS_MS = (0.1, _SEARCH_STEP_MS, 1.0, 3.0)  # how exact a reading's time is, which the best fit shows


def recognised(found: Response, steps: Sequence[Step], kept_share: float, rise_ms: float) -> Response | None:
    if kept_share > _MOST_KEPT_SHARE:
        return None
    return replace(found, governor="immediate", coarse_readings=rise_ms > AT_ONCE_MS)


def headline(step: Response) -> str:
    return "immediate governor; each kernel runs at its own clock"


def lemma_3(step: Response, clocks: str) -> Judgement:
    return "does_not_hold", (
        f"The clock moves between {clocks} at once: just after ReLU the matmul runs within "
        f"{abs(step.head_start or 0):.1%} of its settled speed. The paper saw this on the A100."
    )


def doubt(step: Response, profile: Profile) -> Note | None:
    message = "The clock readings are too coarse to resolve a tick. The kernels' own speed shows that there is none."
    return Note("coarse_readings", message) if step.coarse_readings else None


def averaging_ms(profile: Profile) -> tuple[float, float]:
    return 0.0, 0.0


def fits(readings: Readings) -> list[Fit]:
    """With no window to blur it, a small shift gives a reading to another kernel, so the shift is searched for."""
    shifts_ms = np.arange(-3 * SHIFT_MS, 3 * SHIFT_MS, _SEARCH_STEP_MS).tolist()
    shifted = [readings.fit_at_once(shift_ms, _SEARCH_STEP_MS) for shift_ms in shifts_ms]
    least_mhz, shift_ms = min(zip((one.misfit_mhz for one in shifted), shifts_ms, strict=True))
    # In a program that repeats, a shift by one kernel can fit as well, with the clocks exchanged.
    as_good = [one for one in shifted if CLEARLY_BETTER * one.misfit_mhz <= least_mhz]
    blurred = [readings.fit_at_once(shift_ms, blur_ms) for blur_ms in _BLURS_MS]
    return [min(blurred, key=lambda one: one.misfit_mhz), *as_good]
