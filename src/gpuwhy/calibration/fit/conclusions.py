"""From raw measurements to the verdicts and the profile. Needs no GPU."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from gpuwhy.calibration.fit.clock_shares import Timeline
from gpuwhy.calibration.fit.feedback_constants import with_feedback_constants
from gpuwhy.calibration.fit.feedback_signs import holds_limit, lifts_mixes, swings, tensor_clock_share
from gpuwhy.calibration.fit.kernel_clocks import separate
from gpuwhy.calibration.fit.lemmas import DIFFERENT_MHZ, lemmas_of, mixes_of, sweeps_of
from gpuwhy.calibration.fit.orders import orders_of
from gpuwhy.calibration.fit.profile import HELD_BELOW, can_fit, fitted_profile, fitting_points
from gpuwhy.calibration.fit.settled_points import Point, clocks_by_kernel, points_of
from gpuwhy.calibration.fit.step_response import response_of
from gpuwhy.calibration.governors import recogniser_of
from gpuwhy.calibration.measure.bench import Kernel
from gpuwhy.calibration.measure.measurements import Measurements, Trial
from gpuwhy.calibration.results import Calibration, FitErrors, Mix, Recovery, Response
from gpuwhy.model.fields import ClockEvent
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted, figure, percent
from gpuwhy.simulator.profiles.profile import Profile

_POOR_FIT = 0.15  # a mean latency error above what profiles from specifications reach
_HOT = ClockEvent.SW_THERMAL_SLOWDOWN | ClockEvent.HW_THERMAL_SLOWDOWN | ClockEvent.HW_SLOWDOWN


def calibration_of(measurements: Measurements) -> Calibration:
    card = measurements.card
    points = points_of(trial for trial in measurements.trials if trial.experiment not in ("warm_up", "true_clock"))
    alone = clocks_by_kernel(point for point in points if point.experiment == "alone")
    own_mhz = {kernel: fmean(clocks) for kernel, clocks in alone.items()}
    sweeps, mixes = sweeps_of(points), mixes_of(measurements.of("mix"), own_mhz)
    step, profile, errors = _governor_and_profile(measurements, points, mixes)
    shuffles = measurements.of("shuffle")
    return Calibration(
        device=card.name,
        simulated=card.simulated,
        taken=measurements.taken,
        power_limit_w=card.power_limit_w,
        top_clock_mhz=max((point.clock_mhz for point in points), default=None),
        governor=step.governor,
        tick_ms=step.tick_ms,
        window_ms=step.window_ms,
        governor_constants=_measured_constants(profile),
        lemmas=tuple(lemmas_of(points, sweeps, step, mixes)),
        step=step,
        sweeps=tuple(sweeps),
        mixes=tuple(mixes),
        orders=orders_of(measurements.of("orders"), profile),
        recovered=_recovered(shuffles[0], step, profile, own_mhz) if shuffles and profile else (),
        points=tuple(points),
        held_out_errors=errors,
        notes=(
            *measurements.notes,
            *_notes_on_the_card(measurements, points),
            *_notes_on_the_run(measurements, points, {} if step.governor == "feedback" else alone),
            *_notes_on_the_profile(profile, errors, step),
        ),
        profile=profile,
    )


def _governor_and_profile(
    measurements: Measurements, points: Sequence[Point], mixes: Sequence[Mix]
) -> tuple[Response, Profile | None, FitErrors | None]:
    """The steps tell the paper's two kinds. One that follows power can pass for either, so it is tried first."""
    card, loads, usable = measurements.card, measurements.of("load"), fitting_points(points)
    where = "a simulated GPU" if card.simulated else f"this card ({(measurements.taken or 'undated')[:10]})"
    origin, tensor_share = f"by `gpuwhy calibrate` on {where}", tensor_clock_share(measurements.of("true_clock"))

    def fitted(step: Response) -> tuple[Response, Profile | None, FitErrors | None]:
        if step.outdated_readings or not can_fit(usable):
            return step, None, None
        return step, *fitted_profile(measurements, usable, step, tensor_share, origin)

    step = response_of(measurements.of("step"))
    lifted = lifts_mixes(measurements.of("mix"), mixes, points)
    if not (lifted or swings(loads)):
        return fitted(step)
    unknown = replace(step, governor=None, tick_ms=None, window_ms=None, outdated_readings=False)
    claim, profile, errors = fitted(replace(unknown, governor="feedback", reason=None, fits_no_kind=False))
    if profile and loads:
        if found := with_feedback_constants(profile, loads, f"measured {origin}"):
            tick_ms = found.tick_ms if found.was_measured("tick_ms") else None
            window_ms = found.window_ms if found.was_measured("window_ms") else None
            return replace(claim, tick_ms=tick_ms, window_ms=window_ms), found, errors
    elif lifted and holds_limit(measurements.of("mix"), card):
        return claim, profile, errors
    reason = "Light kernels lift the clock above any mean of the kernels' own, but it does not follow the power either."
    return fitted(replace(unknown, fits_no_kind=True, reason=f"It fits no known kind. {reason}") if lifted else step)


def _measured_constants(profile: Profile | None) -> dict[str, float] | None:
    if profile is None:
        return None
    constants = profile.governor_constants.items()
    return {name: value for name, value in constants if profile.was_measured(f"governor_constants.{name}")} or None


def _recovered(trial: Trial, step: Response, profile: Profile, own_mhz: Mapping[Kernel, float]) -> tuple[Recovery, ...]:
    """Tries the method for traces where the answer is known."""
    if step.governor == "feedback" or _doubt(step, profile) or not all(kernel in own_mhz for kernel in trial.kernels):
        return ()
    timeline = Timeline(trial.edges_ms[:-1], trial.edges_ms[1:], np.array([position for position, _ in trial.blocks]))
    read_ms, clock_mhz = trial.readings
    found = separate(timeline, read_ms - (step.reading_delay_ms or 0), clock_mhz, profile)
    return tuple(
        Recovery(
            name=kernel.name, clock_mhz=e.clock_mhz, low_mhz=e.low_mhz, high_mhz=e.high_mhz, alone_mhz=own_mhz[kernel]
        )
        for kernel, e in zip(trial.kernels, found.kernels if found else (), strict=False)
    )


def _doubt(step: Response, profile: Profile) -> Note | None:
    if step.governor is None:
        message = f"The profile keeps the {profile.governor} governor that is assumed for such cards."
        return Note("assumed_governor", message + " Do not trust it on the order of kernels." * step.fits_no_kind)
    return recogniser_of(step.governor).doubt(step, profile)


def _notes_on_the_card(measurements: Measurements, points: Sequence[Point]) -> Iterator[Note]:
    card = measurements.card
    if card.simulated:
        yield Note("simulated", "This GPU is simulated. Its figures are invented, and say nothing of a real card.")
    limit_w, default_w = card.power_limit_w, card.default_power_limit_w
    if limit_w and default_w and abs(limit_w - default_w) >= 1:
        message = (
            f"The power limit was {figure(limit_w)} W, not the default {figure(default_w)} W. The results are for it."
        )
        yield Note("changed_power_limit", message)
    top_mhz = max((point.clock_mhz for point in points), default=None)
    if top_mhz and card.max_clock_mhz and top_mhz < HELD_BELOW * card.max_clock_mhz:
        yield Note(
            "below_rated_clock",
            f"No kernel reached the driver's maximum of {figure(card.max_clock_mhz)} MHz, so {figure(top_mhz)} MHz is "
            "taken as the top clock. That is usual on GeForce cards; on others, look for a clock setting.",
        )
    if (share := tensor_clock_share(measurements.of("true_clock")) or 1) < 1:
        yield Note(
            "hidden_clock",
            f"Read on the GPU, a light matmul's clock was {percent(1 - share)} under the driver's reading. The clocks "
            "above are the driver's, so those of matmuls near the top are too high.",
        )
    if points and not any(point.power_w for point in points):
        yield Note("no_power", "The driver gave no power readings, so the profile's watts and joules are estimates.")
    if hot := [trial for trial in measurements.trials if (trial.seen.clock_events or 0) & _HOT]:
        yield Note(
            "thermal",
            f"Heat or a hardware slowdown held the clock in {counted(len(hot), 'trial')}, so these clocks depend on "
            "the cooling too. The profile puts all of that down to the power limit.",
        )


def _notes_on_the_run(
    measurements: Measurements, points: Sequence[Point], alone: Mapping[Kernel, list[float]]
) -> Iterator[Note]:
    if (done := len(measurements.trials)) < measurements.planned_trials:
        yield Note("incomplete", f"The measurements hold {done} of the {measurements.planned_trials} planned trials.")
    if waiting := sum(point.host_bound for point in points):
        message = (
            f"The GPU waited for the host's launches at {counted(waiting, 'point')}, which the profile leaves out."
        )
        yield Note("host_bound", message)
    swept = clocks_by_kernel(point for point in points if point.experiment in ("sweep", "memory"))
    drifts_mhz = [float(np.ptp([*clocks, *swept.get(kernel, ())])) for kernel, clocks in alone.items()]
    if (drift_mhz := max(drifts_mhz, default=0.0)) > DIFFERENT_MHZ:
        yield Note(
            "drift",
            f"One kernel's clock moved by {drift_mhz:.0f} MHz during the run. The card was still warming up, or "
            "something else used it. Run `gpuwhy calibrate` again while it is warm.",
        )


def _notes_on_the_profile(profile: Profile | None, errors: FitErrors | None, step: Response) -> Iterator[Note]:
    if profile is None:
        cause = "the clock readings lag too far" if step.outdated_readings else "too few usable points were measured"
        yield Note("no_profile", f"There is no profile, since {cause}.")
        return
    if doubt := _doubt(step, profile):
        yield doubt
    if errors and errors.latency > _POOR_FIT:
        message = f"The model fits this card poorly, with latencies {errors.latency:.0%} off. Prefer measured timings."
        yield Note("poor_fit", message)
