"""The experiments of Le et al., arXiv:2607.08307, section II, and those for a governor that follows power.

The same code drives a real and a simulated GPU.
"""

import math
import random
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuwhy.calibration.fit.settled_points import Point, points_of
from gpuwhy.calibration.measure.bench import IMPLEMENTATIONS, Bench, Block, Card, Kernel, Operation, Precision
from gpuwhy.calibration.measure.measurements import Experiment, Trial
from gpuwhy.model.errors import GpuwhyError

POINT_MS, POINT_RUNS = 500.0, 25  # the paper's least for a point
SETTLE_MS = 500.0  # six of the paper's windows
REST_MS, LOAD_MS = 1200.0, 3000.0  # longer than an H100's mean of power, and three of its swings
PLAIN, INTERLEAVED = "plain", "interleaved"
TITLES = {
    "warm_up": "Warming up",
    "sweep": "Size sweep",
    "memory": "Memory-bound kernels",
    "implementations": "Equal work, different implementations",
    "step": "Step from matmul to ReLU",
    "alone": "Mixed sequences",
    "mix": "Mixed sequences",
    "shuffle": "Mixed sequences",
    "true_clock": "The true clock",
    "load": "Heavy load from rest",
    "orders": "The same work in two orders",
}

_WARM_UP_TRIALS = 10  # a cold card leaks less, and so holds a clock that it cannot keep
_AVERAGED_POWER_MS = 1000.0
_SLOW_POLL_MS, _FAST_POLL_MS = 10.0, 1.0
_PROBE_MS = 20.0
_MARGIN = 1.05  # a block's length is planned from an earlier timing, at another clock
_HIDDEN_SIZES = (16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
_WAVES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16)
_TILE = 128
_PAPER_SIZE = 2048
_STREAMS: tuple[Operation, ...] = ("relu", "add", "copy", "softmax", "norm")
_STREAM_ROW = 1024
_LEAST_STREAM_MB, _STREAM_L2S = 256, 8  # a tensor this large cannot stay in the cache
_MEMORY_SHARE = 0.15  # of what is free, for one kernel: a mixed sequence holds three, and their outputs
_LEAST_FREE_MB = 200
_STEPS = 12
_STEP_KERNEL_MS = 4.0  # longer runs would blur the tick
_STEP_HIDDEN = 256  # from here up a matmul's speed follows the clock
_TIMED_BLOCK_MS = 2.0
# Shares of a heavy matmul, a lighter one and ReLU. The first is the paper's 60 ms to 20 ms.
_MIXES = ((0.75, 0.25, 0.0), (0.25, 0.0, 0.75), (0.5, 0.0, 0.5), (0.75, 0.0, 0.25), (0.2, 0.5, 0.3))
_MIX_PERIOD_MS, _MIX_MS, _SHUFFLE_MS = 16.0, 1000.0, 8000.0
_TINY = Kernel("relu", 1, _STREAM_ROW)
_SPIN = Kernel("spin", 1_500_000, 1)  # about a millisecond, so that its launch is a few thousandths of it
_LOADS, _RISES, _RISE_MS, _FALL_MS = 2, 3, 300.0, 200.0
_ORDERS = (PLAIN, INTERLEAVED, INTERLEAVED, PLAIN)  # there and back, so that a warming card favours neither
_ORDER_MS, _TURN_MS = 1000.0, 4.0  # of each task
_SPUN_SHARE = 0.5  # of a point's time at the top clock, so that the spin ends first


def planned_trials(card: Card) -> int:
    looped = len(_sweeps(card)) + len(_streams(card)) + 4 * len(IMPLEMENTATIONS) + 2 * len(_MIXES[0])
    return _WARM_UP_TRIALS + looped + _STEPS + len(_MIXES) + 1 + card.spins + _LOADS + len(_ORDERS)


def check_room(card: Card) -> None:
    if card.free_mb < _LEAST_FREE_MB:
        raise GpuwhyError(
            f"{card.name} has {card.free_mb:,.0f} MiB free, and the experiments need {_LEAST_FREE_MB} MiB. "
            "Stop the programs that `nvidia-smi` lists on it."
        )


def run_experiments(bench: Bench) -> Iterator[Trial]:
    """Each trial as it ends. The later experiments use the kernels that the sweep found to be heaviest."""
    lab, card = _Lab(bench), bench.card
    paper_matmul = _fitting(Kernel("matmul", _PAPER_SIZE, _PAPER_SIZE, _PAPER_SIZE), card)
    for _ in range(_WARM_UP_TRIALS):
        yield lab.loop("warm_up", paper_matmul)
    swept: list[Point] = []
    for series, kernel in _sweeps(card):
        yield (trial := lab.loop("sweep", kernel, series))
        swept += points_of([trial])
    for kernel in _streams(card):
        yield lab.loop("memory", kernel)
    if not swept:
        raise GpuwhyError(f"The driver gave no clock reading of {card.name} during the size sweep.")
    heavy, lighter, relu = *_heavy_and_lighter(swept), _streams(card)[0]
    for _ in range(_STEPS):
        yield lab.step(heavy, relu)
    yield from _mixed_sequences(lab, (heavy, lighter, relu))
    if card.spins:
        yield lab.true_clock(max(point.clock_mhz for point in swept))
    for _ in range(_LOADS):
        yield lab.load(heavy)
    yield from lab.orders(heavy, relu)
    # On a card with power to spare, the paper's FP32 matmul never leaves the top clock.
    hungriest = min(swept, key=lambda point: (point.clock_mhz, -point.kernel.flops)).kernel.dtype
    for work in (paper_matmul, _fitting(Kernel("matmul", 4096, 4096, 4096, hungriest), card)):
        # There and back, so that a card that is warming up cannot pass for a difference between them.
        for implementation in (*IMPLEMENTATIONS, *reversed(IMPLEMENTATIONS)):
            yield lab.loop("implementations", replace(work, implementation=implementation), work.name)


def _mixed_sequences(lab: "_Lab", kernels: Sequence[Kernel]) -> Iterator[Trial]:
    yield from (lab.loop("alone", kernel) for kernel in kernels)
    for shares in _MIXES:
        yield lab.mix([(kernel, share) for kernel, share in zip(kernels, shares, strict=True) if share])
    yield lab.shuffle(kernels)
    yield from (lab.loop("alone", kernel) for kernel in reversed(kernels))


def _sweeps(card: Card) -> list[tuple[str, Kernel]]:
    """A matmul grows by its hidden size, as in the paper's figure 2, and by its waves, as in figure 1."""
    side = _fitting(Kernel("matmul", 4096, 4096, _HIDDEN_SIZES[-1]), card).m
    sweeps = [
        (f"{dtype} by hidden size", Kernel("matmul", side, side, k, dtype))
        for dtype in card.precisions
        for k in _HIDDEN_SIZES
    ]
    widest = _fitting(Kernel("matmul", _TILE * math.ceil(_WAVES[-1] * card.sms / 8), 8 * _TILE, 1024), card)
    rows = dict.fromkeys(_TILE * math.ceil(widest.m / _TILE * waves / _WAVES[-1]) for waves in _WAVES)
    for dtype in (dtype for dtype in card.precisions if dtype in ("fp32", "fp16")):
        sweeps += [(f"{dtype} by waves", replace(widest, m=m, dtype=dtype)) for m in rows]
    return sweeps


def _streams(card: Card) -> list[Kernel]:
    """Large passes over memory, then a tiny one, which shows the top clock and a kernel's fixed cost."""
    tensor_mb = min(max(_LEAST_STREAM_MB, _STREAM_L2S * card.l2_mb), _MEMORY_SHARE * card.free_mb / 3)
    rows = int(tensor_mb * 2**20 / 4 / _STREAM_ROW)
    return [*(Kernel(op, rows, _STREAM_ROW) for op in _STREAMS), _TINY]


def _fitting(kernel: Kernel, card: Card) -> Kernel:
    while kernel.bytes > _MEMORY_SHARE * card.free_mb * 2**20 and kernel.n > _TILE:
        kernel = replace(kernel, m=kernel.m // 2, n=kernel.n // 2)
    return kernel


def _heavy_and_lighter(swept: Sequence[Point]) -> tuple[Kernel, Kernel]:
    """The short matmul with the lowest clock, and the one nearest halfway from there to the highest."""
    deep = [point for point in swept if point.kernel.k >= _STEP_HIDDEN] or swept
    short_ms = max(_STEP_KERNEL_MS, min(point.latency_ms for point in deep))
    heavy = min((p for p in deep if p.latency_ms <= short_ms), key=lambda p: (p.clock_mhz, -p.latency_ms))
    halfway_mhz = (heavy.clock_mhz + max(point.clock_mhz for point in swept)) / 2
    others = [point for point in swept if point.latency_ms <= short_ms and point is not heavy] or swept
    return heavy.kernel, min(others, key=lambda point: abs(point.clock_mhz - halfway_mhz)).kernel


class _Lab:
    """Turns lengths of time into counts of runs, and runs into trials."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._latency_ms: dict[Kernel, float] = {}
        self._random = random.Random(0)
        self._settle_ms = SETTLE_MS + _AVERAGED_POWER_MS * bench.card.power_is_averaged
        self._lightest = _SPIN if bench.card.spins else _TINY

    def loop(self, experiment: Experiment, kernel: Kernel, series: str = "") -> Trial:
        while True:
            timed = [self._block(kernel, _MARGIN * POINT_MS / POINT_RUNS)] * POINT_RUNS
            blocks = [self._block(kernel, self._settle_ms), *timed]
            trial = self._trial(experiment, blocks, _SLOW_POLL_MS, settling_blocks=1, series=series)
            measured_ms = float(trial.edges_ms[-1] - trial.edges_ms[1])
            self._latency_ms[kernel] = measured_ms / (POINT_RUNS * timed[0].runs)
            if measured_ms >= POINT_MS:
                return trial

    def step(self, matmul: Kernel, relu: Kernel) -> Trial:
        """ReLU, matmul, ReLU. The lengths vary, so that the steps fall at every phase of the tick."""
        first, settled, last = (SETTLE_MS * self._random.uniform(1.0, 1.2) for _ in range(3))
        descent = self._timed(matmul, settled)
        return self._trial("step", [self._block(relu, first), *descent, self._block(relu, last)], _FAST_POLL_MS)

    def mix(self, shares: Sequence[tuple[Kernel, float]]) -> Trial:
        """A sequence that repeats several times in a window."""
        period = [self._block(kernel, share * _MIX_PERIOD_MS) for kernel, share in shares]
        period_ms = sum(block.runs * self._latency_of(block.kernel) for block in period)
        settling, measured = math.ceil(SETTLE_MS / period_ms), math.ceil(_MIX_MS / period_ms)
        return self._trial("mix", period * (settling + measured), _FAST_POLL_MS, settling_blocks=settling * len(period))

    def shuffle(self, kernels: Sequence[Kernel]) -> Trial:
        """The paper's open problem: the kernels' shares keep changing, and none runs alone for a window."""
        blocks: list[Block] = []
        while sum(block.runs * self._latency_of(block.kernel) for block in blocks) < _SHUFFLE_MS:
            lengths_ms = [self._random.uniform(1, _MIX_PERIOD_MS) for _ in kernels]
            blocks += [*map(self._block, kernels, lengths_ms)] * self._random.randint(4, 14)
        return self._trial("shuffle", blocks, _FAST_POLL_MS)

    def true_clock(self, top_mhz: float) -> Trial:
        """A spin counts the cycles that the SMs really get, beside a matmul that leaves some free and draws little."""
        dtype: Precision = "fp16" if "fp16" in self._bench.card.precisions else "fp32"
        matmul = Kernel("matmul", _TILE, 4 * _TILE, 8 * _TILE, dtype)
        blocks = [self._block(matmul, length_ms) for length_ms in (SETTLE_MS, POINT_MS)]
        cycles = round(_SPUN_SHARE * POINT_MS * top_mhz * 1e3)
        return self._trial("true_clock", blocks, _SLOW_POLL_MS, settling_blocks=1, beside_cycles=cycles)

    def load(self, matmul: Kernel) -> Trial:
        """Rest, a long load, and a few short rests, whose spins show the clock rise however the driver reports it."""
        blocks = [self._block(self._lightest, REST_MS), *self._timed(matmul, LOAD_MS)]
        for rise in range(_RISES if self._bench.card.spins else 0):
            blocks += self._timed(matmul, _FALL_MS * self._random.uniform(1.0, 1.2)) if rise else []
            blocks += [Block(_SPIN, 1)] * self._block(_SPIN, _RISE_MS).runs
        return self._trial("load", blocks, _SLOW_POLL_MS, settling_blocks=1)

    def orders(self, matmul: Kernel, relu: Kernel) -> Iterator[Trial]:
        """The same runs of both from rest: one kernel after the other, and in short turns."""
        turn = [self._block(kernel, _TURN_MS) for kernel in (matmul, relu)]
        turns = math.ceil(_ORDER_MS / (turn[0].runs * self._latency_of(matmul)))
        blocks = {PLAIN: [turn[0]] * turns + [turn[1]] * turns, INTERLEAVED: turn * turns}
        for order in _ORDERS:
            rested = [self._block(self._lightest, REST_MS), *blocks[order]]
            yield self._trial("orders", rested, _SLOW_POLL_MS, settling_blocks=1, series=order)

    def _timed(self, kernel: Kernel, length_ms: float) -> list[Block]:
        block = self._block(kernel, _TIMED_BLOCK_MS)
        return [block] * math.ceil(length_ms / (block.runs * self._latency_of(kernel)))

    def _block(self, kernel: Kernel, length_ms: float) -> Block:
        return Block(kernel, math.ceil(length_ms / self._latency_of(kernel)))

    def _latency_of(self, kernel: Kernel) -> float:
        runs = 1
        while kernel not in self._latency_ms:
            # The second block leaves out the first launch.
            first_ms, second_ms = self._bench.run([Block(kernel, runs)] * 2, _SLOW_POLL_MS).ended_ms
            if second_ms - first_ms >= _PROBE_MS / 8:
                self._latency_ms[kernel] = (second_ms - first_ms) / runs
            runs *= 8
        return self._latency_ms[kernel]

    def _trial(
        self,
        experiment: Experiment,
        blocks: Sequence[Block],
        poll_ms: float,
        *,
        settling_blocks: int = 0,
        series: str = "",
        beside_cycles: int = 0,
    ) -> Trial:
        kernels = list(dict.fromkeys(block.kernel for block in blocks))
        return Trial(
            experiment=experiment,
            series=series,
            kernels=kernels,
            blocks=[(kernels.index(block.kernel), block.runs) for block in blocks],
            settling_blocks=settling_blocks,
            seen=self._bench.run(blocks, poll_ms, beside_cycles),
        )
