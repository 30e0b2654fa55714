"""Fills in what a stored profile lacks."""

from dataclasses import replace

from gpuwhy.simulator.profiles.fits import library_fit
from gpuwhy.simulator.profiles.profile import Profile, constants_of, with_constants

_TENSOR_PRECISIONS = ("tf32", "fp16", "bf16", "fp8", "int8")
_ATTENTION_SHARE = 0.75  # of a matmul's efficiency


def completed(profile: Profile, version: int) -> Profile:
    """Every stored constant stays. The defaults of those that version 2 added cost a matmul as version 1 did."""
    if version == 1:
        pipes = {
            name: replace(
                pipe,
                on_tensor_cores=name.partition("_")[0] in _TENSOR_PRECISIONS,
                attention_efficiency=round(_ATTENTION_SHARE * pipe.efficiency, 4),
            )
            for name, pipe in profile.pipes.items()
        }
        profile = replace(profile, pipes=pipes)
    for source, values in library_fit().constants.items():
        stored = constants_of(profile)
        profile = with_constants(profile, {name: values[name] for name in values if name not in stored}, source)
    return profile
