"""Fits a profile's constants to measurements, by bounded least squares."""

from collections.abc import Callable, Mapping

import numpy as np

from gpuwhy.calibration.solvers import nonlinear_fit
from gpuwhy.simulator.cost.demand import Floats
from gpuwhy.simulator.profiles.profile import Profile, constants_of, with_constants

TYPICAL_MISFIT = 0.05  # relative errors far past this count little, so a stray measurement cannot steer the fit
_PULL_TO_START = 0.02  # keeps a constant that the data says nothing about where it started


def fit_constants(
    profile: Profile, bounds: Mapping[str, tuple[float, float]], misfit: Callable[[Profile], Floats], source: str
) -> Profile:
    """Move the constants in `bounds`, which are positive, until the relative errors from `misfit` are least."""
    low, high = np.log(np.array(list(bounds.values()))).T
    known = constants_of(profile)
    start = np.clip(np.log([max(known[name], 1e-9) for name in bounds]), low + 1e-3, high - 1e-3)

    def errors(logs: Floats) -> Floats:
        trial = with_constants(profile, dict(zip(bounds, np.exp(logs), strict=True)))
        return np.concatenate((misfit(trial), _PULL_TO_START * (logs - start)))

    found = nonlinear_fit(
        errors, start, low, high, typical_error=TYPICAL_MISFIT, step=1e-3, tolerance=1e-4, most_rounds=40
    )
    values = (float(f"{value:.4g}") for value in np.exp(found))
    return with_constants(profile, dict(zip(bounds, values, strict=True)), source)
