"""A device profile: the constants that the clock model needs about one GPU."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

DEFAULT_LAUNCH_MS = 0.03
_MOST_TICKS_IN_WINDOW = 1000
_TABLES = ("library", "governor_constants")
_MAY_BE_ZERO = {
    "launch_ms",
    "kernel_start_ms",
    "ramp_k",
    "clock_w",
    "busy_w",
    "core_pj_per_byte",
    "tile_cost",
    "conv_spill",
    "start_us",
    "last_wave",
    "launch_gap_ms",
    "voltage_bend",
}


@dataclass(frozen=True, kw_only=True)
class Pipe:
    """The arithmetic units that matmuls of one precision run on."""

    peak_tflops: float  # at the top clock
    efficiency: float  # the share of that which an endless matmul reaches
    pj_per_flop: float  # at the top voltage
    ramp_k: float  # loading and storing a tile takes as long as this many steps along k
    tile_cost: float  # how much slower a tile with half the sides is, as it shares fewer operands
    tile_energy: float = 0.1  # and how much more energy it takes
    tiles: tuple[tuple[int, int], ...] | None = None  # where the library is known to use only these (m, n)
    input_traffic: float = 1.0  # how often the left operand is read from DRAM
    padding_energy: float = 0.7  # the energy of a flop on a tile's padding, relative to one on data
    reuse_rows: float = 600.0  # weights that overflow L2 are read again for every so many rows of the input
    conv_efficiency: float = 1.0  # a convolution's speed, relative to its implicit matmul's
    conv_traffic: float = 1.0  # its DRAM traffic for each byte of operands, where channels have to be reordered
    conv_spill: float = 0.0  # the share that a huge convolution adds to its energy, as its tiles stop sharing L2
    conv_spill_mb: float = 100.0  # the size of operands at which half of that is reached
    on_tensor_cores: bool = False
    last_wave: float = 1.0  # how much of the empty part of a matmul's last wave is lost
    start_us: float = 0.0  # a matmul's fixed cost, beyond any kernel's
    dram_share: float = 1.0  # of a streaming kernel's bandwidth, which a thin matmul reaches
    nn_time: float = 1.0  # relative to the `nt` layout
    tn_time: float = 1.0
    attention_efficiency: float = 0.65  # the share of the peak that fused attention would reach without its softmax


@dataclass(frozen=True, kw_only=True)
class Profile:
    """One GPU. `sources` says where each constant came from; `pipes.fp32.efficiency` names one of a pipe."""

    name: str
    basis: Literal["fitted", "related", "specifications", "calibrated"]

    governor: str  # a module of `simulator.governors`
    tick_ms: float
    window_ms: float  # a whole number of ticks
    governor_constants: dict[str, float] = field(default_factory=dict)  # those that only its kind has
    top_clock_mhz: float
    lowest_clock_mhz: float

    power_limit_w: float
    held_share: float  # the share of its limit that a throttled GPU draws
    idle_w: float  # whatever the clock
    clock_w: float  # more, at the top clock with nothing running
    busy_w: float  # more again, while any kernel runs
    knee_mhz: float  # below this clock the voltage stays at its floor
    floor_voltage: float  # as a share of the top voltage
    voltage_bend: float = 1.0  # above the knee the voltage rises in a line (0), or to the power of 1.5 (1)
    dram_pj_per_byte: float
    core_pj_per_byte: float  # caches and load units, at the top voltage

    sms: int
    pipes: dict[str, Pipe]  # by precision; `fp32_batched` and the like where batched matmuls differ
    dram_gb_s: float  # what a streaming kernel reaches
    l2_mb: float
    softmax_traffic: float  # DRAM traffic for each byte of operands
    norm_traffic: float
    cycles_per_byte: float  # of one SM; the caches run on its clock, so a low clock slows even a copy
    reduction_cycles: float  # more, for each element that a softmax or norm reads or writes
    kernel_start_ms: float  # the GPU's fixed cost of a kernel in a CUDA graph
    launch_gap_ms: float = 0.0  # more, for one that is launched on its own
    launch_ms: float  # the host's time for a typical operator
    # How PyTorch's and its libraries' kernels behave, in SM cycles and ratios, which carry over between GPUs.
    library: dict[str, float] = field(default_factory=dict)

    sources: dict[str, str] = field(default_factory=dict)
    # Relative latency errors in validation, by how rows were costed: the mean, and the bound that nine in ten kept.
    errors: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def window_ticks(self) -> int:
        return round(self.window_ms / self.tick_ms)

    def pipe_for(self, dtype: str, *, batched: bool = False) -> Pipe:
        """Without a unit for this precision, 8-bit factors are widened to 16, and else the FP32 lanes do the work."""
        if dtype in ("fp8", "int8") and dtype not in self.pipes:
            dtype = "fp16"
        dtype = dtype if dtype in self.pipes else "fp32"
        return self.pipes.get(f"{dtype}_batched" if batched else dtype) or self.pipes[dtype]

    def was_measured(self, constant: str) -> bool:
        """On this very card or host, by `calibrate` or in a trace."""
        return self.sources.get(constant, "").startswith("measured")


def constants_of(profile: Profile) -> dict[str, float]:
    """Every number in the profile, by the name that `sources` uses."""
    owners: dict[str, Profile | Pipe] = {"": profile} | {f"pipes.{name}.": p for name, p in profile.pipes.items()}
    values = {prefix + f.name: getattr(owner, f.name) for prefix, owner in owners.items() for f in fields(owner)}
    values |= {f"{table}.{name}": value for table in _TABLES for name, value in getattr(profile, table).items()}
    return {name: value for name, value in values.items() if type(value) is not bool and isinstance(value, int | float)}


def with_constants(profile: Profile, values: Mapping[str, Any], source: str | None = None) -> Profile:
    """The profile with these constants, named as in `constants_of`, and a record of where they came from."""
    own: dict[str, Any] = {table: dict(getattr(profile, table)) for table in ("pipes", *_TABLES)}
    for name, value in values.items():
        table, _, rest = name.partition(".")
        if table == "pipes":
            pipe, constant = rest.split(".")
            own[table][pipe] = replace(own[table][pipe], **{constant: value})
        elif rest:
            own[table][rest] = value
        else:
            own[name] = value
    sources = profile.sources | dict.fromkeys(values, source) if source else profile.sources
    return replace(profile, sources=sources, **own)


def fault_in(profile: Profile) -> str | None:
    for name, value in constants_of(profile).items():
        may_be_zero = name.split(".")[-1] in _MAY_BE_ZERO or name.split(".")[0] in _TABLES
        if not math.isfinite(value) or value < 0 or (value == 0 and not may_be_zero):
            return f"{name} is {value}, but must be a positive number"
    ticks = profile.window_ms / profile.tick_ms
    tiles = [tile for pipe in profile.pipes.values() for tile in pipe.tiles or ()]
    rules = {
        "window_ms must be a whole number of ticks": ticks <= _MOST_TICKS_IN_WINDOW
        and math.isclose(ticks, round(ticks)),
        "lowest_clock_mhz must be under top_clock_mhz": profile.lowest_clock_mhz < profile.top_clock_mhz,
        "knee_mhz must be under top_clock_mhz": profile.knee_mhz < profile.top_clock_mhz,
        "floor_voltage must be 1 or less": profile.floor_voltage <= 1,
        "voltage_bend must be 1 or less": profile.voltage_bend <= 1,
        "pipes must include fp32": "fp32" in profile.pipes,
        "tiles must have positive sides": all(min(tile) > 0 for tile in tiles),
    }
    return next((rule for rule, holds in rules.items() if not holds), None)
