"""How each figure of a report is defined, and what goes unknown without a field."""

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.model.fields import ACTIVITY_FIELDS, FIELDS

Definitions = list[tuple[str, str]]

UNLOGGED = (
    (ACTIVITY_FIELDS, "No activity is logged, so there is no score and no bottleneck."),
    (("mem_util_pct", "dram_active_pct"), "No memory activity is logged, so compute cannot be told from bandwidth."),
    (("sm_active_pct",), "SM activity (DCGM field 1002) is not logged, so a kernel on one SM counts as a full GPU."),
    (("sm_clock_mhz",), "The clock is not logged, so what throttling cost is unknown."),
    (
        ("clock_events", "power_violation_s", "power_violation_pct"),
        "The driver's reasons for a low clock are not logged, so any limiter is inferred from the other readings.",
    ),
    (("power_w", "energy_total_j"), "Power is not logged, so energy is unknown."),
)

_SCORE = (
    "Score",
    "From 0 to 1: by default, half the mean activity plus half the share of time above 80%. It measures use, not "
    "usefulness: a hung job scores 1.",
)
_BUDGET = (
    "Budget",
    "Each sample's time and energy, split into parts that add up. Idle is phases without work, starved is gaps within "
    "the work, waiting is a kernel that busy-waits, and underfilled is SMs (groups of cores) left empty.",
)
_THROTTLED = (
    "Throttled",
    "The most that the top clock could have saved while a limiter held. Heavy work at the default power limit is the "
    "power wall: every card slows there, so it is never ranked or priced as waste.",
)
_ENERGY = ("Energy", "From the GPU's energy counter where it is logged, and otherwise power times time.")
_MONEY = (
    "Money",
    "GPU time and energy at the prices given, in their currency. Time at the power wall is priced as working. "
    "Findings overlap, so money lost is the budget's losses or the costliest finding, whichever is more.",
)

OF_COMPARISON: Definitions = [
    ("Step", "The mean time between marks, or of a trace's steps without the profiler's cost."),
    ("Run time", "From a log's start to its end. It is compared only if both inputs hold a whole job."),
    ("Idle", "Time in which no kernel ran, or one busy-waited, for the mean working GPU or for a straggler."),
    ("Clock at work", "The SM clock, weighted by activity. Its part is what the same cycles take at the other clock."),
    (
        "Work per cycle",
        "Cycles are busy time times clock. If the same job needs more of them, each does less: the code, its input "
        "or a library changed.",
    ),
    (
        "Noise",
        "A change that sampling alone exceeds about once in 20 times. It does not cover how runs of the same code "
        "differ; compare two of those to learn that.",
    ),
    _SCORE,
    ("Mean - std", "Mean activity less its standard deviation."),
    _BUDGET,
    _THROTTLED,
    _ENERGY,
]

_RANGE = ("Likely range", "The error that most measured runs stayed within, and what a faster host would save.")

OF_GPU_CHOICE: Definitions = [
    ("Fits", "Whether the peak of memory is within what the GPU has for tensors. A table or a trace does not tell."),
    _RANGE,
    ("Cost", "The time, at the price given for an hour of the GPU. It assumes that the GPU never waits for work."),
]

OF_PREDICTION: Definitions = [
    ("Latency", "The simulated time of the whole sequence, with a clock that moves."),
    ("Governor", "The GPU's own control of its clock, which keeps the power near the limit."),
    (
        "Plain sum",
        "Each kernel's own time, measured or estimated alone, added up. It leaves out how kernels share a clock.",
    ),
    _RANGE,
    ("Own clock", "Where the clock settles when that kernel runs in a loop by itself."),
    ("Power and energy", "Power is modelled from the clock and the load, and energy is its integral."),
    ("Idle start", "gpuwhy assumes that a run starts at the top clock, and that a short gap counts as time at it."),
]


def of_diagnosis(diagnosis: Diagnosis) -> Definitions:
    basis = next((gpu.series.basis for gpu in diagnosis.gpus if gpu.series.basis), ACTIVITY_FIELDS[0])
    return [
        _SCORE,
        ("Activity", f"The share of {FIELDS[basis].meaning} ({basis}). Every mean is weighted by time."),
        (
            "Bottleneck",
            "What holds most of the run, leaving out idle phases. Without DCGM's profiling fields or a trace, a "
            "verdict on work is never of high confidence.",
        ),
        (
            "Compute or memory",
            f"Without profiling fields, memory utilization from {th.MEM_UTIL_LOW_PCT:.0f}% suggests memory bandwidth, "
            f"less at a high power suggests compute, and activity under {th.ACTIVITY_HIGH_PCT:.0f}% a GPU that waits.",
        ),
        (
            "Limiter",
            f"What held the clock down for {th.LIMITER_MIN_SHARE:.0%} of the active time or more: reported by the "
            "driver, or inferred from clock, power and temperature.",
        ),
        _BUDGET,
        _THROTTLED,
        _ENERGY,
        *([_MONEY] if diagnosis.cost else []),
    ]
