"""What each kind of kernel's cost has in common."""

from typing import Any, NamedTuple

import numpy as np

from gpuwhy.simulator.cost.demand import OVERLAP_ORDER, Floats
from gpuwhy.simulator.profiles.profile import Pipe, Profile

_H100_RATE = 8192.0  # its flops in a cycle of one SM, times the bytes of an element


class Work(NamedTuple):
    """One run of each kernel, at the top clock and voltage."""

    compute_ms: Any
    core_mj: Any  # of its arithmetic
    dram_bytes: Any
    start_ms: Any = 0.0  # beyond what any kernel takes to start
    extra_bytes: Any = 0.0  # moved by small kernels before and after the main one, so that nothing hides them
    skipped_bytes: Any = 0.0  # of its operands, which it never loads


def overlapped(first: Floats, second: Floats) -> Floats:
    """The time of two units that work side by side."""
    return np.asarray((first**OVERLAP_ORDER + second**OVERLAP_ORDER) ** (1 / OVERLAP_ORDER))


def cycles_ms(profile: Profile, cycles: Any) -> Any:
    """The time of SM cycles that are spread over all SMs."""
    return cycles / (profile.sms * profile.top_clock_mhz * 1e3)


def tensor_rate(profile: Profile, pipe: Pipe, element_bytes: Floats) -> Floats:
    """An SM's speed as a share of that on which the library's constants were fitted, where they count work."""
    return np.asarray(np.minimum(pipe.peak_tflops * 1e9 * cycles_ms(profile, element_bytes) / _H100_RATE, 1.0))


def issuing_mj(profile: Profile, busy_ms: Any) -> Any:
    """The energy of SMs that work out addresses and the like flat out, which is a share of an FP32 matmul's."""
    fp32 = profile.pipes["fp32"]
    return busy_ms * profile.library["issuing_power"] * fp32.peak_tflops * fp32.efficiency * fp32.pj_per_flop


def share_fitting_l2(profile: Profile, size_bytes: Floats) -> Floats:
    return 1 / (1 + (size_bytes / (profile.l2_mb * 2**20)) ** 4)


def past_l2(profile: Profile, size_bytes: Floats) -> Floats:
    """What comes from DRAM, of operands that the kernel before may have left in L2."""
    return size_bytes * (1 - profile.library["l2_hit_share"] * share_fitting_l2(profile, size_bytes))


def rounded_up(size: Any, step: Any) -> Any:
    return np.ceil(size / step) * step
