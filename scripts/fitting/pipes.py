"""What the fits of all GPUs share: where they start, and how unmeasured precisions follow a measured one."""

from collections.abc import Iterable
from dataclasses import replace

from gpuwhy.model.devices import device_named
from gpuwhy.simulator.profiles.from_specifications import profile_from_specifications
from gpuwhy.simulator.profiles.profile import Profile, with_constants
from gpuwhy.simulator.profiles.relatives import carried

MATMULS = {
    "efficiency": (0.5, 1.0),
    "ramp_k": (1, 1200),
    "tile_cost": (0.01, 1.5),
    "last_wave": (0.02, 1),
    "start_us": (0.05, 6),
    "dram_share": (0.6, 1.1),
}
TIMING = (*MATMULS, "attention_efficiency")
_TENSOR_PRECISIONS = ("tf32", "fp16", "bf16", "fp8", "int8")
_BYTES = {"tf32": 4, "fp16": 2, "bf16": 2, "fp8": 1, "int8": 1}


def unfitted(device: str) -> Profile:
    return replace(profile_from_specifications(device_named(device)), basis="fitted")


def of_pipe(pipe: str, values: dict) -> dict:
    return {f"pipes.{pipe}.{name}": value for name, value in values.items()}


def follow(profile: Profile, constants: Iterable[str], precisions: Iterable[str] = _TENSOR_PRECISIONS) -> Profile:
    """Other precisions wait for the same things as BF16. Narrower numbers take more steps for it, and less energy."""
    bf16, values = profile.pipes["bf16"], {}
    for name in (name for name in precisions if name in profile.pipes and name != "bf16"):
        scales = {"ramp_k": profile.pipes[name].peak_tflops / bf16.peak_tflops, "pj_per_flop": _BYTES[name] / 2}
        values |= of_pipe(name, {each: round(getattr(bf16, each) * scales.get(each, 1), 4) for each in constants})
    return with_constants(profile, values, "follows the fitted BF16 constants")


def with_tensor_timing_of(profile: Profile, relative: Profile) -> Profile:
    """A GPU with the same SMs runs the same kernels."""
    cycles = profile.sms * profile.top_clock_mhz / (relative.sms * relative.top_clock_mhz)
    pipe = carried(relative.pipes["bf16"], profile.pipes["bf16"].peak_tflops, cycles, 1.0)
    values = of_pipe("bf16", {name: round(getattr(pipe, name), 4) for name in TIMING})
    source = f"from {relative.name}: {relative.sources['pipes.bf16.efficiency']}"
    return follow(with_constants(profile, values, source), TIMING)
