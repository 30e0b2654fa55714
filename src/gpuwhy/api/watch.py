"""A diagnosis of the last minute, again and again."""

import math
import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.api.diagnose import diagnose
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.readers.logs.follow import Follower, follower_of
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.recorder.process import RecorderProcess
from gpuwhy.recorder.settings import DEFAULT_INTERVAL_S, Settings

REFRESH_S = 1.0
ONE_LOOK_S = 2.5  # long enough for the driver's utilization window and the first profiling rows


@dataclass(frozen=True)
class Watch:
    """What to follow: a path, "-" for standard input, or None for this machine's GPUs."""

    source: str | None
    reading: ReadOptions
    window_s: float
    duration_s: float | None = None
    once: bool = False
    device: str | None = None
    power_limit_w: float | None = None

    def __post_init__(self) -> None:
        for option, seconds in (("--window", self.window_s), ("--duration", self.duration_s)):
            if seconds is not None and not 0 < seconds < math.inf:
                raise GpuwhyError(f"{option} must be more than 0 seconds, not {seconds:g}.")


@dataclass(frozen=True)
class Frame:
    source: str
    diagnosis: Diagnosis | None  # None until the first samples
    is_new: bool
    silent_s: float  # since the last line came


def frames(watch: Watch) -> Generator[Frame, None, None]:
    """One each second, until the input or the duration ends."""
    interval_s = watch.reading.interval_s or DEFAULT_INTERVAL_S
    with _this_machine(interval_s) if watch.source is None else closing(follower_of(watch.source)) as follower:
        follower.caught_up.wait(REFRESH_S)
        if watch.once:
            follower.caught_up.wait(watch.duration_s)
            time.sleep(0 if watch.source else ONE_LOOK_S)
        end_s = time.monotonic() + (0 if watch.once else watch.duration_s or math.inf)
        diagnosis, seen = None, None
        while True:
            began_s = time.monotonic()
            is_last, arrivals = follower.ended or began_s >= end_s, follower.arrivals
            is_new = arrivals != seen or (is_last and diagnosis is None)
            if is_new:
                telemetry = follower.recent(watch.window_s, watch.reading, is_last_look=is_last)
                if telemetry:
                    diagnosis = diagnose(telemetry, device=watch.device, power_limit_w=watch.power_limit_w)
            seen = arrivals
            yield Frame(follower.name, diagnosis, is_new, began_s - follower.last_arrival_s)
            if is_last:
                return
            time.sleep(max(0.0, min(began_s + REFRESH_S, end_s) - time.monotonic()))


@contextmanager
def _this_machine(interval_s: float) -> Iterator[Follower]:
    settings = Settings(interval_s)
    reading_end, writing_end = os.pipe()
    with closing(Follower(reading_end, "this machine")) as follower:
        recorder = RecorderProcess(writing_end, settings)
        os.close(writing_end)
        try:
            if recorder.started:
                yield follower
        finally:
            recorder.stop()
    if recorder.failure:
        raise GpuwhyError(recorder.failure)
