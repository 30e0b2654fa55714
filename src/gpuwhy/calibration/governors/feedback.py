"""A feedback governor in measurements. `fit/feedback_signs.py` finds it, in the mixed sequences and a long load."""

from collections.abc import Sequence

from gpuwhy.calibration.fit.clock_shares import Fit, Readings
from gpuwhy.calibration.fit.step_runs import Step
from gpuwhy.calibration.results import Judgement, Response
from gpuwhy.model.result import Note
from gpuwhy.simulator.profiles.profile import Profile

AGAINST_LEMMA_4 = "The clock follows the power: what a light kernel leaves of the limit, a heavy one beside it spends."


def recognised(found: Response, steps: Sequence[Step], kept_share: float, rise_ms: float) -> Response | None:
    """The steps are too short to show it."""
    return None


def headline(step: Response) -> str:
    tick = f"a tick of {step.tick_ms:g} ms" if step.tick_ms else None
    window = f"a mean of power over {step.window_ms:,g} ms" if step.window_ms else None
    found = " and ".join(filter(None, (tick, window)))
    return f"feedback governor, with {found}" if found else "feedback governor; the clock follows the power"


def lemma_3(step: Response, clocks: str) -> Judgement:
    return "does_not_hold", "It is moved by how far the power is from a target, and is no mean of the kernels' clocks."


def doubt(step: Response, profile: Profile) -> Note | None:
    if not profile.was_measured("governor_constants.gain_mhz_per_ms"):
        return Note(
            "assumed_constants",
            "These measurements have no long load, so the profile keeps the governor's constants of one H100. A whole "
            "new run of `gpuwhy calibrate` measures this card's.",
        )
    names = {"tick_ms": f"a tick of {profile.tick_ms:g} ms", "window_ms": f"a mean over {profile.window_ms:,g} ms"}
    if assumed := [text for name, text in names.items() if not profile.was_measured(name)]:
        return Note(
            "assumed_constants", f"The profile has {' and '.join(assumed)}, which the load did not clearly show."
        )
    return None


def averaging_ms(profile: Profile) -> tuple[float, float]:
    return 0.0, 0.0


def fits(readings: Readings) -> list[Fit]:
    return []
