"""Fits the RTX 4090, of which only the times of whole timm models are public."""

from collections.abc import Collection

from fitting.model_runs import Run, run_misfit, runs_of
from fitting.pipes import follow, of_pipe
from fitting.tensor_gpus import like
from gpuwhy.calibration.fit.least_squares import fit_constants
from gpuwhy.model.devices import device_named
from gpuwhy.simulator.profiles.profile import Profile, constants_of, with_constants

TIMM = "fitted on timm's FP16 benchmarks of half its model families"
_MOST_DRAM_SHARE = 0.96  # of the rated bandwidth, as on the H100
_TENSOR = {"pj_per_flop": (0.5, 3), "attention_efficiency": (0.5, 0.98)}
_DEPTHWISE = {
    "library.nchw_depthwise.cycles": (0.1, 2),
    "library.nchw_depthwise.tap_cycles": (0.02, 1),
    "library.nhwc_depthwise.tap_cycles": (0.01, 0.2),
}


def timm_runs() -> list[Run]:
    return [*runs_of("rtx4090-timm"), *runs_of("rtx4090-timm-nhwc")]


def rtx_4090(relative: Profile, leave_out: Collection[str] = ()) -> Profile:
    misfit = run_misfit([run for run in timm_runs() if run.measured["family"] not in leave_out], "latency_ms")
    bounds = {"dram_gb_s": (800, _MOST_DRAM_SHARE * device_named("4090").dram_gb_s)}
    profile = fit_constants(like("4090", relative), bounds | of_pipe("fp16", _TENSOR) | _DEPTHWISE, misfit, TIMM)
    fp16 = {name: getattr(profile.pipes["fp16"], name) for name in _TENSOR}
    return follow(with_constants(profile, of_pipe("bf16", fp16), TIMM), _TENSOR, ("tf32", "fp8", "int8"))


def with_depthwise_of(profile: Profile, relative: Profile) -> Profile:
    """For a chip that is more like that one than like the H100."""
    values = {name: constants_of(relative)[name] for name in _DEPTHWISE}
    return with_constants(profile, values, f"from {relative.name}: {TIMM}")
