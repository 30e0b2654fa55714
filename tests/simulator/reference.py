"""The clock model in plain Python, a kernel at a time, as the fast simulator's yardstick."""

from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

LAUNCH_QUEUE = 1024
WINDOWS_OWED = 2
SAME_TIME_MS = 1e-9


@dataclass(frozen=True)
class Outcome:
    latency_ms: float
    energy_j: float
    mean_clock_mhz: float
    tick_clocks_mhz: list[float]  # as each tick starts


def voltage_squared(profile, clock_mhz):
    rise = max(clock_mhz - profile.knee_mhz, 0) / (profile.top_clock_mhz - profile.knee_mhz)
    bent = (1 - profile.voltage_bend) * rise + profile.voltage_bend * rise**1.5
    return (profile.floor_voltage + (1 - profile.floor_voltage) * bent) ** 2


class Feedback:
    def __init__(self, profile, settings):
        self.profile, self.constants = profile, SimpleNamespace(**profile.governor_constants)
        self.limit_w = settings.power_limit_w or profile.power_limit_w
        self.set_mhz = settings.start_clock_mhz or profile.top_clock_mhz
        rested = self.set_mhz >= profile.top_clock_mhz
        before_w = min(profile.idle_w + profile.clock_w if rested else self.limit_w, profile.held_share * self.limit_w)
        self.powers_w = deque([before_w] * profile.window_ticks, maxlen=profile.window_ticks)

    def clock_mhz(self):
        share = max(self.highest_mhz / self.profile.top_clock_mhz, self.constants.tensor_clock_share)
        return min(self.highest_mhz, max(self.set_mhz * share, self.profile.lowest_clock_mhz))

    def answer(self, power_w):
        profile, constants = self.profile, self.constants
        self.powers_w.append(power_w)
        ahead = constants.lookahead_ms / profile.tick_ms
        staying = sum(w * min(max(age + 1 - ahead, 0), 1) for age, w in enumerate(self.powers_w))
        allowed_w = (profile.held_share * self.limit_w * profile.window_ticks - staying) / ahead
        spare = (min(allowed_w, constants.short_power_share * self.limit_w) - power_w) / profile.power_limit_w
        self.set_mhz += profile.tick_ms * min(constants.gain_mhz_per_ms * spare, constants.rise_mhz_per_ms)
        self.set_mhz = min(max(self.set_mhz, profile.lowest_clock_mhz), profile.top_clock_mhz)


class Gpu:
    def __init__(self, costs, phase_ms):
        self.profile, settings = costs.profile, costs.settings
        self.ceiling_mhz = settings.lock_clock_mhz or float("inf")
        self.most_w = max(settings.power_limit_w or self.profile.power_limit_w, costs.power_w.max())
        start_mhz = settings.start_clock_mhz or self.profile.top_clock_mhz
        self.clock_mhz = min(start_mhz, self.ceiling_mhz)
        self.window = deque([start_mhz] * self.profile.window_ticks, maxlen=self.profile.window_ticks)
        self.until_tick_ms = self.profile.tick_ms - phase_ms
        self.wanted_mhz_ms = start_mhz * phase_ms
        self.now_ms = self.energy_mj = self.mhz_ms = self.tick_mj = self.tick_ms = 0.0
        self.owed_mj = self.waited_ms = 0.0
        self.tick_clocks_mhz = []
        if self.profile.governor == "feedback":
            self.feedback, self.most_w = Feedback(self.profile, settings), 1e30

    def pass_time(self, length_ms, wanted_mhz, work_mj, resting_scale):
        """Not past the next tick."""
        profile = self.profile
        if self.tick_ms == 0:
            self.tick_clocks_mhz.append(self.clock_mhz)
        clock_share = self.clock_mhz / profile.top_clock_mhz
        resting_w = profile.idle_w + profile.clock_w * clock_share * voltage_squared(profile, self.clock_mhz)
        self.tick_mj += work_mj + resting_scale * resting_w * length_ms
        self.tick_ms += length_ms
        self.now_ms += length_ms
        self.mhz_ms += self.clock_mhz * length_ms
        self.wanted_mhz_ms += wanted_mhz * length_ms
        self.until_tick_ms -= length_ms
        if self.until_tick_ms <= SAME_TIME_MS:
            self.close_tick()

    def close_tick(self):
        room_mj = self.most_w * self.tick_ms - self.tick_mj
        paid_mj = room_mj if room_mj <= 0 else min(self.owed_mj, room_mj * (1 - self.waited_ms / self.tick_ms))
        self.energy_mj += self.tick_mj + paid_mj
        self.owed_mj = min(self.owed_mj - paid_mj, WINDOWS_OWED * self.most_w * self.profile.window_ms)
        self.waited_ms = 0.0
        self.window.append(self.wanted_mhz_ms / self.profile.tick_ms)
        if self.profile.governor == "windowed":
            self.clock_mhz = min(sum(self.window) / len(self.window), self.ceiling_mhz)
        if self.profile.governor == "feedback":
            self.feedback.answer(self.tick_mj / self.profile.tick_ms)
            self.clock_mhz = min(self.feedback.clock_mhz(), self.ceiling_mhz)
        self.until_tick_ms, self.wanted_mhz_ms, self.tick_mj, self.tick_ms = self.profile.tick_ms, 0.0, 0.0, 0.0

    def run(self, latency_ms, own_mhz, share, dram_mj, core_mj, resting_scale, highest_mhz):
        if self.profile.governor == "feedback":
            self.feedback.highest_mhz = highest_mhz
            self.clock_mhz = min(self.feedback.clock_mhz(), self.ceiling_mhz)
        if self.profile.governor == "immediate":
            self.clock_mhz = min(own_mhz, self.ceiling_mhz)
        left = 1.0
        while left > 0:
            whole_ms = latency_ms * (1 - share + share * own_mhz / self.clock_mhz)
            part = left if left * whole_ms <= self.until_tick_ms + SAME_TIME_MS else self.until_tick_ms / whole_ms
            work_mj = part * (dram_mj + core_mj * voltage_squared(self.profile, self.clock_mhz))
            self.pass_time(part * whole_ms, own_mhz, work_mj, resting_scale)
            left -= part

    def wait_until(self, time_ms):
        while time_ms - self.now_ms > SAME_TIME_MS:
            length_ms = min(time_ms - self.now_ms, self.until_tick_ms)
            self.waited_ms += length_ms
            self.pass_time(length_ms, self.profile.top_clock_mhz, 0.0, 1.0)


def simulate_plainly(costs, *, loops=1, phase_ms=0.0):
    """A kernel cannot end before the host has launched it, and the host runs at most a queue ahead."""
    gpu, host_ms = Gpu(costs, phase_ms), 0.0
    queue_ms = LAUNCH_QUEUE * costs.profile.launch_ms
    names = ("repeat", "launch_ms", "latency_ms", "clock_mhz", "compute_share", "dram_mj", "core_mj", "resting_scale")
    rows = list(zip(*(getattr(costs, name).tolist() for name in (*names, "highest_mhz")), strict=True))
    for _ in range(loops):
        for repeat, launch_ms, *kernel in rows:
            for _ in range(int(repeat)):
                host_ms += launch_ms
                gpu.run(*kernel)
                gpu.wait_until(host_ms)
                host_ms = max(host_ms, gpu.now_ms - queue_ms)
    gpu.close_tick()
    return Outcome(gpu.now_ms, gpu.energy_mj / 1e3, gpu.mhz_ms / gpu.now_ms, gpu.tick_clocks_mhz)
