"""Raw measurements and their file: a line of JSON for the card, then one for each trial as it ends."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpuwhy.calibration.measure.bench import Card, Kernel, Observation, Size
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted
from gpuwhy.output_file import MEASUREMENTS, write_output
from gpuwhy.readers.source import Source
from gpuwhy.simulator.cost.demand import Floats

MEASUREMENTS_VERSION = 2
_VERSION_KEY = "gpuwhy_measurements"

Experiment = Literal[
    "warm_up", "sweep", "memory", "step", "alone", "mix", "shuffle", "implementations", "true_clock", "load", "orders"
]


class Trial(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """One unbroken run. Each block is a position in `kernels` and a count of runs."""

    experiment: Experiment
    series: str = ""  # the sweep, the set of implementations or the order that it belongs to
    kernels: list[Kernel]
    blocks: list[tuple[int, Size]]
    settling_blocks: int = 0  # the first ones, run only to let the clock settle
    seen: Observation

    @cached_property
    def edges_ms(self) -> Floats:
        """Block i runs from edge i to edge i + 1."""
        return np.array([0.0, *self.seen.ended_ms])

    @cached_property
    def readings(self) -> tuple[Floats, Floats]:
        """When the clock was read, and its value."""
        return np.array(self.seen.polled_ms, dtype=float), np.array(self.seen.clock_mhz, dtype=float)

    @cached_property
    def positions_and_runs(self) -> NDArray[np.int64]:
        return np.array(self.blocks, dtype=np.int64).T

    @property
    def first_stretch_ms(self) -> Floats:
        """The edges of the blocks after the settling ones, for as long as they are alike."""
        blocks = self.blocks[self.settling_blocks :]
        count = next((at for at, block in enumerate(blocks) if block != blocks[0]), len(blocks))
        return self.edges_ms[self.settling_blocks :][: count + 1]

    def powers_between(self, from_ms: float, to_ms: float) -> Floats:
        readings = zip(self.seen.polled_ms, self.seen.power_w, strict=True)
        return np.array([power_w for at_ms, power_w in readings if power_w and from_ms <= at_ms < to_ms])

    def clocks_between(self, from_ms: float, to_ms: float) -> Floats:
        polled_ms, clock_mhz = self.readings
        return clock_mhz[(polled_ms >= from_ms) & (polled_ms < to_ms)]


class _Header(msgspec.Struct):
    gpuwhy_measurements: int
    taken: str | None
    planned_trials: int
    card: Card


@dataclass(frozen=True)
class Measurements:
    card: Card
    trials: tuple[Trial, ...]
    planned_trials: int
    taken: str | None = None  # an ISO date and time
    notes: tuple[Note, ...] = ()

    def of(self, experiment: Experiment) -> list[Trial]:
        return [trial for trial in self.trials if trial.experiment == experiment]


def write_header(path: Path, taken: Measurements, overwrite: bool) -> None:
    header = _Header(MEASUREMENTS_VERSION, taken.taken, taken.planned_trials, taken.card)
    write_output(path, MEASUREMENTS, [msgspec.json.encode(header), b"\n"], force=overwrite)


def append(path: Path, trial: Trial) -> None:
    """On the disk when this returns, since a GPU at full power can take its machine down."""
    with path.open("ab") as file:
        file.write(msgspec.json.encode(trial) + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_measurements(path: Path) -> Measurements:
    """A damaged line costs only its own trial."""
    first, *lines = Source.open(path).text().strip().splitlines() or [b""]
    header = _read_header(first, path)
    read = [_read_trial(line) for line in lines if line.strip()]
    trials = tuple(trial for trial in read if trial is not None)
    if not trials:
        raise GpuwhyError(f"{path}: it holds no complete measurement. Run `gpuwhy calibrate` on the GPU again.")
    skipped = len(read) - len(trials)
    message = f"Skipped {counted(skipped, 'damaged or unfinished line')} of {path}."
    notes = (Note("skipped_lines", message),) if skipped else ()
    return Measurements(header.card, trials, header.planned_trials, header.taken, notes)


def _read_header(line: bytes, path: Path) -> _Header:
    try:
        data = msgspec.json.decode(line, type=dict)
        version = msgspec.convert(data.get(_VERSION_KEY), int)
        if version > MEASUREMENTS_VERSION:
            raise GpuwhyError(f"{path}: version {version} measurements, from a newer gpuwhy. Upgrade to read them.")
        return msgspec.convert(data, _Header)
    except (msgspec.DecodeError, RecursionError) as error:
        raise GpuwhyError(
            f"{path}: its first line, which describes the GPU, is damaged ({error}). "
            "Give the file as `gpuwhy calibrate` wrote it."
        ) from None


def _read_trial(line: bytes) -> Trial | None:
    try:
        trial = msgspec.json.decode(line, type=Trial)
    except (msgspec.DecodeError, RecursionError):
        return None
    seen = trial.seen
    whole = (
        0 <= trial.settling_blocks < len(trial.blocks) == len(seen.ended_ms) == len(seen.queued_ms)
        and len(seen.polled_ms) == len(seen.clock_mhz) == len(seen.power_w)
        and {position for position, _ in trial.blocks} == set(range(len(trial.kernels)))
        and (np.diff(trial.edges_ms) > 0).all()
        and (np.diff(seen.polled_ms) >= 0).all()
    )
    return trial if whole else None
