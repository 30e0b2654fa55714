"""Invented programs run on the simulated GPU, as the timeline and the clock log that they would leave."""

import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from gpuwhy.calibration.fit.clock_shares import Timeline
from gpuwhy.calibration.fit.kernel_clocks import separate
from gpuwhy.calibration.measure.bench import Block, Kernel
from gpuwhy.calibration.measure.simulated_gpu import Hidden, SimulatedGpu
from gpuwhy.profile_file import profile_for
from tests.readers.traces.writing import START_UNIX_S, Program

HEAVY = Kernel("matmul", 4096, 4096, 2048, "fp16")
MEDIUM = Kernel("matmul", 2048, 2048, 1024)
LIGHT = Kernel("matmul", 4096, 4096, 128, "fp16")
RELU = Kernel("relu", 32768, 1024)
TINY = Kernel("relu", 1, 1024)


@dataclass
class Run:
    gpu: SimulatedGpu
    kernels: list[Kernel]
    timeline: Timeline
    read_ms: np.ndarray
    clock_mhz: np.ndarray

    @property
    def true_mhz(self):
        return [self.gpu.own_clock_mhz(kernel) for kernel in self.kernels]

    def separated(self, *, log_ahead_ms=0.0, **wrong):
        hidden = self.gpu.hidden
        true = {
            "governor": "windowed" if hidden.windowed else "immediate",
            "tick_ms": hidden.tick_ms,
            "window_ms": hidden.tick_ms * hidden.window_ticks,
            "top_clock_mhz": hidden.top_mhz,
        }
        profile = replace(profile_for("T4"), **true | wrong)
        return separate(self.timeline, self.read_ms + log_ahead_ms, self.clock_mhz, profile)

    def write_trace(self, path, names, **options):
        program, line = Program(**options), self.timeline
        for start_ms, end_ms, kernel in zip(line.start_ms, line.end_ms, line.kernel, strict=True):
            program.kernel(names[self.kernels[kernel]], start_ms * 1e3, (end_ms - start_ms) * 1e3)
        return program.write(path)

    def write_log(self, path, name="Tesla T4"):
        """As nvidia-smi would, on a machine that keeps UTC."""
        lines = ["timestamp, name, utilization.gpu [%], clocks.current.sm [MHz]"]
        for at_ms, clock_mhz in zip(self.read_ms, self.clock_mhz, strict=True):
            stamp = f"{datetime.fromtimestamp(START_UNIX_S + at_ms / 1e3, UTC):%Y/%m/%d %H:%M:%S.%f}"[:-3]
            lines.append(f"{stamp}, {name}, 100 %, {clock_mhz:.0f} MHz")
        path.write_text("\n".join(lines) + "\n")
        return path


def run(blocks, poll_ms=20.0, **hidden):
    gpu = SimulatedGpu(Hidden(**hidden))
    seen = gpu.run(blocks, poll_ms)
    kernels, edges_ms = list(dict.fromkeys(block.kernel for block in blocks)), np.array([0, *seen.ended_ms])
    timeline = Timeline(edges_ms[:-1], edges_ms[1:], np.array([kernels.index(block.kernel) for block in blocks]))
    return Run(gpu, kernels, timeline, np.array(seen.polled_ms), np.array(seen.clock_mhz))


def shuffled(*groups, phases=80, seed=0):
    """Phases in which the groups take turns, in other proportions each time. A group's kernels stay in step."""
    choose, blocks = random.Random(seed), []
    for _ in range(phases):
        runs = [choose.randint(1, 8) for _ in groups]
        blocks += [Block(k, n) for group, n in zip(groups, runs, strict=True) for k in group] * choose.randint(2, 8)
    return blocks
