"""Draws docs/images/h100-clock.svg: an H100's true clock over the simulated one. Needs ../shared/measured."""

from itertools import groupby
from pathlib import Path

import numpy as np
from fitting.sequences import sequences

from gpuwhy.profile_file import profile_for
from gpuwhy.simulator.cost.from_kernels import cost_kernels
from gpuwhy.simulator.simulate import simulate_in_detail

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "images" / "h100-clock.svg"
SEQUENCE, SHOWN_MS, BIN_MS = "steps", 6000, 10
LEFT, RIGHT, TOP, BOTTOM, WIDTH, HEIGHT = 80, 870, 56, 270, 890, 304
CLOCKS_MHZ = (900, 2050)
MEASURED, SIMULATED = "#1d5fbf", "#e07b1a"
LABELS = {"matmul_bf16": "BF16 matmuls", "relu": "ReLUs", "spin": "spinning"}


def x_of(time_ms):
    return np.interp(time_ms, (0, SHOWN_MS), (LEFT, RIGHT))


def y_of(clock_mhz):
    return np.interp(clock_mhz, CLOCKS_MHZ, (BOTTOM, TOP))


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#444") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def curve(time_ms: np.ndarray, clock_mhz: np.ndarray, colour: str) -> str:
    edges_ms = np.arange(0, SHOWN_MS + 1, BIN_MS)
    cycles = np.interp(edges_ms, np.append(0, time_ms.cumsum()), np.append(0, (time_ms * clock_mhz).cumsum()))
    points = (f"{x:.1f},{y:.1f}" for x, y in zip(x_of(edges_ms[:-1]), y_of(np.diff(cycles) / BIN_MS), strict=True))
    return f'<polyline fill="none" stroke="{colour}" stroke-width="1.6" points="{" ".join(points)}"/>'


def picture() -> str:
    sequence = next(sequence for sequence in sequences() if sequence.name == SEQUENCE)
    simulated = simulate_in_detail(cost_kernels(sequence.kernels(), profile_for("H100")), most_bins=1)[1]
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>']
    for clock_mhz in range(1000, 2001, 250):
        parts.append(f'<path d="M{LEFT} {y_of(clock_mhz):.0f}H{RIGHT}" stroke="#e4e4e4"/>')
        parts.append(text(LEFT - 8, y_of(clock_mhz) + 4, f"{clock_mhz:,} MHz", "end"))
    parts += [text(x_of(time_ms), BOTTOM + 20, f"{time_ms // 1000} s") for time_ms in range(0, SHOWN_MS + 1, 1000)]
    start_ms = 0.0
    for kernel, runs in groupby(sequence.takes[0].select("kernel", "latency_ms").rows(), key=lambda run: run[0]):
        end_ms = min(start_ms + sum(latency_ms for _, latency_ms in runs), SHOWN_MS)
        parts += [text(x_of((start_ms + end_ms) / 2), TOP - 6, LABELS[kernel])] if end_ms > start_ms else []
        start_ms = end_ms
    parts += [
        curve(simulated.time_ms, simulated.mean_clock_mhz, SIMULATED),
        curve(sequence.measured("latency_ms"), sequence.measured("true_clock_mhz"), MEASURED),
        text(LEFT, 22, "Measured on one H100", "start", MEASURED),
        text(LEFT + 180, 22, "Simulated, with constants fitted on this and other sequences", "start", SIMULATED),
    ]
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {font}>'
    return "\n".join((head, *parts, "</svg>\n"))


if __name__ == "__main__":
    PICTURE.write_text(picture())
    print(PICTURE)
