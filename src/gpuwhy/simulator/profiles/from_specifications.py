"""Derives a profile from a GPU's published specifications, for cards that nobody has measured."""

from dataclasses import dataclass, replace

from gpuwhy.model.devices import Device
from gpuwhy.simulator.profiles.fits import feedback_governor_fit, library_fit
from gpuwhy.simulator.profiles.profile import DEFAULT_LAUNCH_MS, Pipe, Profile, constants_of

PAPER = "Le et al., arXiv:2607.08307"
PAPER_TICK_MS, PAPER_WINDOW_MS = 20.0, 80.0
_PAPER_TESTED = ("Tesla T4", "NVIDIA L4", "NVIDIA GeForce RTX 3060 Laptop", "NVIDIA A100", "NVIDIA RTX PRO 6000")
_WINDOWED_UP_TO_W = 75  # the paper's windowed cards are laptop cards and those that live off the slot's power
_BOOST_HEADROOM = 1.12  # desktop cards run above their rated boost, but never at the top of their clock table
_STACKED_MEMORY = (
    "P100",
    "V100",
    "A100",
    "A30",
    "H100",
    "H200",
    "H800",
    "H20",
    "GH200",
    "B200",
    "GB200",
    "B300",
    "MI300X",
)
_WITH_ECC = 0.78  # of the rated bandwidth: data-centre cards with GDDR send check bits over the same bus
_HALF_FLOPS_PER_FP32_ENERGY = 7.0  # a tensor core does about this many FP16 flops on one FP32 flop's energy


@dataclass(frozen=True)
class _Chip:
    """Round estimates for a family of chips."""

    fp32_pj_per_flop: float
    fp32_efficiency: float  # chips with doubled FP32 lanes cannot feed them all
    floor_voltage: float
    knee_share: float  # of the top clock


_CHIPS = {
    ("Pascal", True): _Chip(16.0, 0.92, 0.75, 0.55),
    ("Volta", True): _Chip(11.0, 0.95, 0.75, 0.55),
    ("Turing", False): _Chip(15.0, 0.92, 0.66, 0.45),
    ("Ampere", True): _Chip(9.0, 0.95, 0.74, 0.72),
    ("Ampere", False): _Chip(10.0, 0.62, 0.68, 0.55),
    ("Ada", False): _Chip(4.5, 0.60, 0.72, 0.50),
    ("Hopper", True): _Chip(7.5, 0.80, 0.70, 0.55),
    ("Blackwell", True): _Chip(7.0, 0.80, 0.70, 0.55),
    ("Blackwell", False): _Chip(4.5, 0.60, 0.72, 0.50),
}


def family_of(device: Device) -> tuple[str, bool]:
    """Its architecture, and whether it has stacked memory, as the chips that are made for computing alone do."""
    return device.architecture, any(word in device.name.replace("-", " ").split() for word in _STACKED_MEMORY)


def profile_from_specifications(device: Device) -> Profile:
    _, stacked = family_of(device)
    chip = _CHIPS.get((device.architecture, stacked), _CHIPS["Blackwell", stacked])
    top_mhz = device.max_sm_clock_mhz
    if not device.is_laptop:
        top_mhz = min(top_mhz, round(device.boost_mhz * _BOOST_HEADROOM))
    limit_w = device.power_limit_w
    profile = Profile(
        name=device.name,
        basis="specifications",
        governor="windowed" if device.is_laptop or limit_w <= _WINDOWED_UP_TO_W else "immediate",
        tick_ms=PAPER_TICK_MS,
        window_ms=PAPER_WINDOW_MS,
        top_clock_mhz=top_mhz,
        lowest_clock_mhz=210.0,
        power_limit_w=limit_w,
        held_share=0.96,
        idle_w=round(8 + 0.12 * limit_w, 1),
        clock_w=round(5 + 0.08 * limit_w, 1),
        busy_w=round(0.08 * limit_w, 1),
        knee_mhz=round(chip.knee_share * top_mhz),
        floor_voltage=chip.floor_voltage,
        dram_pj_per_byte=50.0 if stacked else 80.0,
        core_pj_per_byte=4 * chip.fp32_pj_per_flop,
        sms=device.sms,
        pipes=_pipes(device, chip, top_mhz, fast_fp64=stacked),
        dram_gb_s=round(device.dram_gb_s * (0.92 if stacked or "RTX" in device.name else _WITH_ECC)),
        l2_mb=device.l2_mb,
        softmax_traffic=1.05,
        norm_traffic=1.3,
        cycles_per_byte=round(min(0.07, 0.6 * device.sms * top_mhz / device.dram_gb_s / 1e3), 4),
        reduction_cycles=0.05,
        kernel_start_ms=0.0012,
        launch_gap_ms=0.001,
        launch_ms=DEFAULT_LAUNCH_MS,
    )
    profile = library_fit().applied_to(replace(profile, sources=_sources(profile)))
    return feedback_governor_fit().applied_to(profile) if device.architecture == "Hopper" else profile


def _pipes(device: Device, chip: _Chip, top_mhz: float, *, fast_fp64: bool) -> dict[str, Pipe]:
    fp32_tflops = device.fp32_tflops * top_mhz / device.boost_mhz
    fp32 = Pipe(
        peak_tflops=round(fp32_tflops, 2),
        efficiency=chip.fp32_efficiency,
        pj_per_flop=chip.fp32_pj_per_flop,
        ramp_k=16.0,
        tile_cost=0.1,
        attention_efficiency=0.5,
    )
    fp64_tflops = round(fp32_tflops / (2 if fast_fp64 else 32 if device.architecture == "Turing" else 64), 3)
    pipes = {
        "fp32": fp32,
        "fp32_batched": fp32,
        "fp64": replace(fp32, peak_tflops=fp64_tflops, efficiency=0.9, pj_per_flop=2 * fp32.pj_per_flop),
    }
    for precision, width in (("tf32", 2), ("fp16", 1), ("bf16", 1), ("fp8", 0.5), ("int8", 0.5)):
        if peak_tflops := device.peak_tflops(precision, top_mhz):
            pipes[precision] = Pipe(
                peak_tflops=round(peak_tflops, 1),
                efficiency=0.85,
                pj_per_flop=round(width * fp32.pj_per_flop / _HALF_FLOPS_PER_FP32_ENERGY, 3),
                # The faster the pipe, the more steps along k pass while a tile is stored.
                ramp_k=round(fp32.ramp_k * peak_tflops / fp32_tflops / 2),
                tile_cost=0.3,
                on_tensor_cores=True,
                last_wave=0.5,
                start_us=1.0,
                attention_efficiency=0.75,
                padding_energy=0.1,  # zeros leave a tensor core's multipliers still
                conv_traffic=2.0,  # tensor cores need the channels reordered on the way in and out
            )
    return pipes


def _sources(profile: Profile) -> dict[str, str]:
    sources = dict.fromkeys(constants_of(profile), "estimated from the specifications and the chip family")
    stated = (
        "top_clock_mhz",
        "power_limit_w",
        "sms",
        "l2_mb",
        *(f"pipes.{name}.peak_tflops" for name in profile.pipes),
    )
    sources.update(dict.fromkeys(stated, "specifications"))
    tested = profile.name.startswith(_PAPER_TESTED)
    assumed = f"assumed: windowed for laptop cards and those of {_WINDOWED_UP_TO_W} W or less, else immediate"
    sources["governor"] = f"observed by {PAPER}" if tested else assumed
    sources["tick_ms"] = sources["window_ms"] = f"observed on T4, L4 and RTX 3060 Laptop by {PAPER}"
    return sources
