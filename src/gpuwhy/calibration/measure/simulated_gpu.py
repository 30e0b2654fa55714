"""An invented GPU, to try the experiments without a card and to check what they recover.

Its costs and power share no formula or constant with the clock model, so that fitting the one to the other proves
something. Its governors follow the same rules as the model's.
"""

import math
import random
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gpuwhy.calibration.measure.bench import IMPLEMENTATIONS, Block, Card, Kernel, Observation

_SMS, _LOWEST_MHZ, _STEP_MHZ = 48, 300.0, 15.0
_FLOPS_PER_SM_CYCLE = {"fp32": 118.0, "tf32": 430.0, "fp16": 860.0, "bf16": 860.0}
_PJ_PER_FLOP = {"fp32": 13.0, "tf32": 4.2, "fp16": 2.3, "bf16": 2.1}
_BYTES_PER_MS, _DRAM_PJ_PER_BYTE = 290e6, 60.0
_PASSES = {"softmax": 1.15, "norm": 1.4}
# Time and energy, relative to the plain matmul's.
_IMPLEMENTATION_COSTS = dict(
    zip(
        IMPLEMENTATIONS,
        ((1, 1), (0.98, 0.97), (1.06, 1.02), (1.03, 1.04), (1.35, 1.12), (1.1, 1.16), (1.2, 1.05), (1.08, 1.2)),
        strict=True,
    )
)
_BETWEEN_RUNS_MS = 3.0
_SW_POWER_CAP = 0x4


@dataclass(frozen=True, kw_only=True)
class HiddenFeedback:
    """Named as a profile's `governor_constants`."""

    tensor_clock_share: float = 0.94
    peak_power_share: float = 1.4
    short_power_share: float = 1.12
    gain_mhz_per_ms: float = 22.0
    rise_mhz_per_ms: float = 3.0
    lookahead_ms: float = 200.0


@dataclass(frozen=True, kw_only=True)
class Hidden:
    """What the experiments are not told."""

    windowed: bool = True
    feedback: HiddenFeedback | None = None  # with this, the window is one of power
    tick_ms: float = 25.0
    window_ticks: int = 5
    top_mhz: float = 1755.0
    power_limit_w: float = 90.0
    clock_noise_mhz: float = 6.0
    timing_noise: float = 0.004
    poll_floor_ms: float = 0.0  # how long the driver takes to answer
    stale_ms: float = 0.0  # how long it repeats an answer
    delay_ms: float = 0.0  # how old its answer is
    seed: int = 0


KINDS = {
    "windowed": Hidden(),
    "immediate": Hidden(windowed=False),
    "feedback": Hidden(feedback=HiddenFeedback(), window_ticks=32, stale_ms=100.0),
    "coarse": Hidden(poll_floor_ms=40.0),
    "stale": Hidden(stale_ms=100.0),
}


class SimulatedGpu:
    def __init__(self, hidden: Hidden) -> None:
        self.hidden = hidden
        self.card = Card(
            name="Simulated GPU",
            sms=_SMS,
            capability=(8, 6),
            l2_mb=4.0,
            free_mb=8000.0,
            max_clock_mhz=hidden.top_mhz,
            power_limit_w=hidden.power_limit_w,
            default_power_limit_w=hidden.power_limit_w,
            spins=True,
            simulated=True,
        )
        self._random = random.Random(hidden.seed)
        self._own_mhz: dict[tuple[Kernel, float], float] = {}
        self._now_ms, self._clock_mhz = 0.0, hidden.top_mhz
        self._next_tick_ms = self._random.uniform(0, hidden.tick_ms)
        self._window = deque([hidden.top_mhz * hidden.tick_ms] * hidden.window_ticks, maxlen=hidden.window_ticks)
        self._this_tick = hidden.top_mhz * (hidden.tick_ms - self._next_tick_ms)  # MHz times ms
        self._set_mhz, self._tick_mj = hidden.top_mhz, 0.0
        self._powers_w = deque([self._power_w(None, hidden.top_mhz)] * hidden.window_ticks, maxlen=hidden.window_ticks)
        self._changed_ms: list[float] = []
        self._states: list[tuple[float, float]] = []  # clock and power from each of those times on

    def run(self, blocks: Sequence[Block], poll_ms: float, beside_cycles: int = 0) -> Observation:
        self._work(None, _BETWEEN_RUNS_MS)
        start_ms, ended_ms = self._now_ms, []
        for kernel, runs in blocks:
            self._work(kernel, runs * self._random.gauss(1, self.hidden.timing_noise))
            ended_ms.append(round(self._now_ms - start_ms, 4))
        polled_ms, at_ms = [], 0.0
        while (at_ms := at_ms + max(poll_ms, self.hidden.poll_floor_ms) * self._random.uniform(1, 1.2)) < ended_ms[-1]:
            polled_ms.append(round(at_ms, 2))
        answers = [self._answer(start_ms + at_ms) for at_ms in polled_ms]
        return Observation(
            true_clock_mhz=self._true_mhz(blocks[-1].kernel) if beside_cycles else None,
            ended_ms=ended_ms,
            queued_ms=[0.0] * len(blocks),
            polled_ms=polled_ms,
            clock_mhz=[clock_mhz for clock_mhz, _ in answers],
            power_w=[round(power_w * self._random.gauss(1, 0.02), 1) for _, power_w in answers],
            clock_events=_SW_POWER_CAP * any(clock_mhz < self.hidden.top_mhz for clock_mhz, _ in answers),
        )

    def own_clock_mhz(self, kernel: Kernel, power_share: float = 1.0) -> float:
        """The true characteristic clock: the highest that keeps the kernel within the power limit, or this share."""
        if (kernel, power_share) not in self._own_mhz:
            low, high, most_w = _LOWEST_MHZ, self.hidden.top_mhz, power_share * self.hidden.power_limit_w
            if self._power_w(kernel, high) <= most_w:
                low = high
            while high - low > 0.1:
                middle = (low + high) / 2
                low, high = (middle, high) if self._power_w(kernel, middle) <= most_w else (low, middle)
            self._own_mhz[kernel, power_share] = low
        return self._own_mhz[kernel, power_share]

    def _work(self, kernel: Kernel | None, runs: float) -> None:
        """Without a kernel, `runs` is milliseconds of rest."""
        own_mhz = self.own_clock_mhz(kernel) if kernel else self.hidden.top_mhz
        while runs > 1e-12:
            if not self.hidden.windowed:
                self._clock_mhz = self._stepped(own_mhz)
            true_mhz = self._true_mhz(kernel)
            self._changed_ms.append(self._now_ms)
            self._states.append((self._clock_mhz, power_w := self._power_w(kernel, true_mhz)))
            run_ms = _latency_ms(kernel, true_mhz) if kernel else 1.0
            spent_ms = min(runs * run_ms, self._next_tick_ms - self._now_ms)
            runs -= spent_ms / run_ms
            self._now_ms += spent_ms
            self._this_tick += own_mhz * spent_ms
            self._tick_mj += power_w * spent_ms
            if self._now_ms >= self._next_tick_ms - 1e-9:
                self._clock_mhz = self._stepped(self._wanted_mhz())
                self._this_tick, self._tick_mj, self._next_tick_ms = 0.0, 0.0, self._next_tick_ms + self.hidden.tick_ms

    def _true_mhz(self, kernel: Kernel | None) -> float:
        """The readings show the clock that is set, which a heavy kernel may not get."""
        if not (kernel and (feedback := self.hidden.feedback)):
            return self._clock_mhz
        top_share = feedback.tensor_clock_share if kernel.flops and kernel.dtype != "fp32" else 1.0
        at_peak_mhz = self.own_clock_mhz(kernel, feedback.peak_power_share)
        return min(self._clock_mhz, top_share * self.hidden.top_mhz, at_peak_mhz)

    def _wanted_mhz(self) -> float:
        """Once for each tick."""
        hidden, tick_ms = self.hidden, self.hidden.tick_ms
        if not (feedback := hidden.feedback):
            self._window.append(self._this_tick)
            return sum(self._window) / (len(self._window) * tick_ms)
        self._powers_w.append(self._tick_mj / tick_ms)
        ahead, limit_w = round(feedback.lookahead_ms / tick_ms), hidden.power_limit_w
        allowed_w = (limit_w * hidden.window_ticks - sum(list(self._powers_w)[ahead:])) / ahead
        spare = (min(allowed_w, feedback.short_power_share * limit_w) - self._powers_w[-1]) / limit_w
        self._set_mhz += tick_ms * min(feedback.gain_mhz_per_ms * spare, feedback.rise_mhz_per_ms)
        self._set_mhz = min(max(self._set_mhz, _LOWEST_MHZ), hidden.top_mhz)
        return self._set_mhz

    def _stepped(self, wanted_mhz: float) -> float:
        """A governor that is holding the clock down hunts around its target."""
        top_mhz = self.hidden.top_mhz
        if wanted_mhz < top_mhz - 0.5:
            wanted_mhz += self._random.gauss(0, self.hidden.clock_noise_mhz)
        return top_mhz - _STEP_MHZ * max(round((top_mhz - wanted_mhz) / _STEP_MHZ), 0)

    def _answer(self, at_ms: float) -> tuple[float, float]:
        at_ms -= self.hidden.delay_ms + (at_ms % self.hidden.stale_ms if self.hidden.stale_ms else 0.0)
        return self._states[max(bisect_right(self._changed_ms, at_ms) - 1, 0)]

    def _power_w(self, kernel: Kernel | None, clock_mhz: float) -> float:
        speed = clock_mhz / self.hidden.top_mhz
        volts_squared = (0.66 + 0.34 * speed**3) ** 2
        if kernel is None:
            return 17 + 11 * speed * volts_squared
        core_pj = kernel.flops * _PJ_PER_FLOP[kernel.dtype] * _IMPLEMENTATION_COSTS[kernel.implementation][1]
        energy_pj = (core_pj + 20 * kernel.bytes) * volts_squared + _traffic(kernel) * _DRAM_PJ_PER_BYTE
        return 17 + 20 * speed * volts_squared + energy_pj * 1e-9 / _latency_ms(kernel, clock_mhz)


def _traffic(kernel: Kernel) -> float:
    return kernel.bytes * _PASSES.get(kernel.op, 1.0)


def _latency_ms(kernel: Kernel, clock_mhz: float) -> float:
    if kernel.op == "spin":
        return 0.004 + kernel.m / (clock_mhz * 1e3)
    cycles = kernel.bytes / (_SMS * 32)
    if kernel.op == "matmul":
        waves = math.ceil(math.ceil(kernel.m / 128) * math.ceil(kernel.n / 64) / _SMS)
        cycles = waves * (2 * 128 * 64 * kernel.k / _FLOPS_PER_SM_CYCLE[kernel.dtype] + 1500)
    compute_ms = cycles * _IMPLEMENTATION_COSTS[kernel.implementation][0] / (clock_mhz * 1e3)
    memory_ms = _traffic(kernel) / _BYTES_PER_MS
    return 0.004 + max(compute_ms, memory_ms) + 0.15 * min(compute_ms, memory_ms)
