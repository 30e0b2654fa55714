"""Reads the governor off the steps between a matmul and ReLU: its kind, and what that kind can show.

The readings alone cannot tell a slow governor from a driver that repeats old answers. The matmul's own speed can,
so it decides the kind of governor.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuwhy.calibration.fit.settled_points import CLOCK_STEP_MHZ
from gpuwhy.calibration.fit.step_runs import AT_ONCE_MS, LEAST_STEPS, SETTLED_MS, step_of
from gpuwhy.calibration.governors import KINDS, recogniser_of
from gpuwhy.calibration.measure.experiments import SETTLE_MS
from gpuwhy.calibration.measure.measurements import Trial
from gpuwhy.calibration.results import Response
from gpuwhy.model.words import figure, percent

LEAST_HEIGHT_MHZ = 4 * CLOCK_STEP_MHZ  # a smaller difference has no shape to read
_ALIKE = 0.25  # steps may differ by this share of their height, and this share of them by more


def response_of(trials: Sequence[Trial]) -> Response:
    steps = [step for trial in trials if (step := step_of(trial))]
    if len(steps) < LEAST_STEPS:
        if len(trials) < LEAST_STEPS:
            return Response(reason=f"It takes {LEAST_STEPS} steps from matmul to ReLU, and there are {len(trials)}.")
        reason = f"The clock readings are too coarse: most steps have none in their last {SETTLED_MS:g} ms."
        return Response(reason=reason, coarse_readings=True)
    low_mhz, high_mhz = np.median([(step.low_mhz, step.high_mhz) for step in steps], axis=0).tolist()
    polled_ms, clock_mhz = steps[0].trial.readings
    found = Response(
        steps=len(steps),
        matmul_clock_mhz=low_mhz,
        relu_clock_mhz=high_mhz,
        head_start=float(np.median([step.head_start for step in steps])),
        reading_interval_ms=float(np.median(np.concatenate([np.diff(step.trial.readings[0]) for step in steps]))),
        example=(polled_ms - steps[0].up_ms, clock_mhz),
    )
    heights_mhz = np.array([step.high_mhz - step.low_mhz for step in steps])
    height_mhz, head_start = high_mhz - low_mhz, found.head_start or 0.0
    unlike = np.abs(heights_mhz - np.median(heights_mhz)) > max(LEAST_HEIGHT_MHZ, _ALIKE * abs(height_mhz))
    if unlike.mean() > _ALIKE or head_start > 2 * max(height_mhz, LEAST_HEIGHT_MHZ) / low_mhz:
        reason = (
            "The clock readings are too coarse to resolve the tick, or even a kernel's clock: after "
            f"{SETTLE_MS:g} ms they still differ from step to step, or from the kernels' speed."
        )
        return replace(found, reason=reason, coarse_readings=True, outdated_readings=True)
    steps = [step for step, odd in zip(steps, unlike, strict=True) if not odd and step.high_mhz > step.low_mhz]
    if height_mhz < LEAST_HEIGHT_MHZ or len(steps) < LEAST_STEPS:
        return replace(
            found,
            reason=f"The matmul reads {figure(low_mhz)} MHz and ReLU {figure(high_mhz)} MHz, which leaves no step "
            "to see. The power limit does not hold this card, or its clock is locked.",
        )
    kept_share, rise_ms = head_start / (high_mhz / low_mhz - 1), float(np.median([step.rise_ms for step in steps]))
    claims = [claim for kind in KINDS if (claim := recogniser_of(kind).recognised(found, steps, kept_share, rise_ms))]
    if len(claims) == 1:
        return claims[0]
    return replace(
        found,
        fits_no_kind=True,
        reason=f"It fits no known kind: the readings rise in {figure(rise_ms)} ms, and after ReLU the matmul "
        f"keeps {percent(kept_share)} of the higher clock for {AT_ONCE_MS:g} ms.",
    )
