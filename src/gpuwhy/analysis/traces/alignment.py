"""Puts a trace and a recording of the same run on one time axis."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import numpy as np
import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.arrays import Ints
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.thresholds import GAP_MEDIANS, IDLE_PCT
from gpuwhy.model.devices import device_in_log
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import Gpu, Telemetry
from gpuwhy.model.trace import Trace, TracedGpu
from gpuwhy.model.words import duration, percent

_STEPS_AROUND = 10  # enough for the polling interval's median where the trace holds few samples
_RECORD_TOGETHER = "To align them, record while you profile: `gpuwhy run -o run.gpuwhy -- COMMAND`."


@dataclass(frozen=True, eq=False)
class AlignedGpu:
    traced: TracedGpu
    logged: Gpu
    position: int  # in `telemetry.gpus`
    samples: pl.DataFrame  # those that cover the trace's span
    interval_s: float
    offset_s: float  # the log's `time_s` at the trace's time 0

    def readings_at(self, times_ns: Ints) -> pl.DataFrame:
        """For each time of the trace, the sample whose interval holds it; nulls outside the log and in its gaps."""
        times_s, sampled_s = self.offset_s + times_ns / 1e9, self.samples["time_s"].to_numpy()
        rows = np.searchsorted(sampled_s, times_s).clip(max=len(sampled_s) - 1)
        ahead_s = sampled_s[rows] - times_s
        reach_s = self.interval_s * np.where(rows > 0, GAP_MEDIANS, 1)
        rows = np.where((ahead_s <= reach_s) & (ahead_s >= -self.interval_s), rows, -1)
        return self.samples.select(pl.exclude("gpu", "time_s").gather(pl.Series(rows).replace(-1, None)))

    def events(self) -> pl.DataFrame:
        """The trace's events, each with the `sm_clock_mhz` and `power_w` logged at its middle, or null."""
        events = self.traced.events
        readings = self.readings_at(((events["start_ns"] + events["end_ns"]) // 2).to_numpy())
        return events.with_columns(
            readings[field] if field in readings else pl.lit(None, pl.Float64).alias(field)
            for field in ("sm_clock_mhz", "power_w")
        )


@dataclass(frozen=True, eq=False)
class Alignment:
    gpus: tuple[AlignedGpu, ...]  # the traced GPUs that the recording has; never empty
    notes: tuple[Note, ...]


def align(trace: Trace, telemetry: Telemetry) -> Alignment:
    """Raises GpuwhyError if the two share no time or no GPU."""
    log = telemetry.source or "The recording"
    if telemetry.start_unix_s is None:
        raise GpuwhyError(f"{log} has no dates, so it cannot be aligned with {trace.source}. {_RECORD_TOGETHER}")
    if undated := [gpu.source for gpu in trace.gpus if gpu.start_unix_ns is None]:
        raise GpuwhyError(
            f"{undated[0]} does not say when it was taken, so it cannot be aligned with {log}. "
            "PyTorch's traces and Nsight Systems' SQLite exports do."
        )
    zone_s, notes = _zone_s(trace, telemetry)
    aligned: list[AlignedGpu] = []
    for gpu in trace.gpus:
        taken = {other.position for other in aligned if other.traced.id != gpu.id and other.traced.host == gpu.host}
        candidates = [found for found in _covering(gpu, telemetry, zone_s) if found.position not in taken]
        if chosen := _same_gpu(gpu, candidates):
            aligned.append(chosen)
            notes += _notes(chosen, len(telemetry.gpus))
        else:
            notes.append(
                Note("not_recorded", f"{log} does not show which of its GPUs is GPU {gpu.id} of {gpu.source}.")
            )
    if not aligned:
        raise GpuwhyError(
            f"No GPU of {log} can be matched to those of {trace.source} by UUID, name, index or activity. "
            f"{_RECORD_TOGETHER}"
        )
    return Alignment(tuple(aligned), tuple(dict.fromkeys(notes)))


def match_by_identity(gpus: Sequence[TracedGpu], telemetry: Telemetry, working: Collection[int]) -> list[int | None]:
    """For a trace of another run: the position of the logged GPU that plays each traced one's part, if any does."""
    logged = telemetry.gpus
    chosen: dict[tuple[int | None, str | None, str], int | None] = {}

    def likeness(gpu: TracedGpu, at: int) -> tuple[bool, ...]:
        is_same_card = bool(gpu.uuid) and _bare(logged[at].uuid or "") == _bare(gpu.uuid or "")
        return at in working, is_same_card, _short(logged[at].host) == _short(gpu.host), logged[at].id == gpu.id

    for gpu in gpus:
        free = [at for at in range(len(logged)) if at not in chosen.values() and not _is_other_model(gpu, logged[at])]
        chosen.setdefault((gpu.rank, gpu.host, gpu.id), max(free, key=partial(likeness, gpu), default=None))
    return [chosen[gpu.rank, gpu.host, gpu.id] for gpu in gpus]


def _covering(gpu: TracedGpu, telemetry: Telemetry, zone_s: int) -> list[AlignedGpu]:
    """Each logged GPU that has samples during the traced one's span."""
    offset_s = (gpu.start_unix_ns or 0) / 1e9 - (telemetry.start_unix_s or 0) + zone_s
    first_s, last_s = offset_s + gpu.first_ns / 1e9, offset_s + gpu.last_ns / 1e9
    found = []
    for position, logged in enumerate(telemetry.gpus):
        samples = telemetry.samples_of(position)
        time_s = samples["time_s"].to_numpy()
        first, last = np.searchsorted(time_s, [first_s, last_s]).clip(max=len(time_s) - 1).tolist()
        steps_s = np.diff(time_s[max(first - _STEPS_AROUND, 0) : last + _STEPS_AROUND])
        interval_s = float(np.median(steps_s)) if len(steps_s) else telemetry.interval_s or 1.0
        during = time_s[first : last + 1]
        if ((during >= first_s - interval_s) & (during <= last_s + 2 * interval_s)).any():
            found.append(AlignedGpu(gpu, logged, position, samples[first : last + 1], interval_s, offset_s))
    return found


def _zone_s(trace: Trace, telemetry: Telemetry) -> tuple[int, list[Note]]:
    """How far the log's stamps are ahead of UTC."""
    began_s = min((gpu.start_unix_ns or 0) + gpu.first_ns for gpu in trace.gpus) / 1e9
    zones_s = range(th.ZONE_RANGE_S[0], th.ZONE_RANGE_S[1] + 1, th.ZONE_STEP_S) if telemetry.local_time else [0]
    fits = {zone_s: found for zone_s in zones_s if (found := _any_covering(trace, telemetry, zone_s))}
    if not fits:
        raise GpuwhyError(
            f"{trace.source} begins at {_when(began_s)} UTC and {telemetry.source or 'the recording'} at "
            f"{_when(telemetry.start_unix_s or 0)}{'' if telemetry.local_time else ' UTC'}, and they do not overlap"
            f"{' in any time zone' if telemetry.local_time else ''}. {_RECORD_TOGETHER}"
        )
    possible = [zone_s for zone_s, found in fits.items() if any(map(_is_active, found))] or list(fits)
    own_zone_s = time.localtime(began_s).tm_gmtoff
    if len(possible) > 1 and own_zone_s not in possible:
        raise GpuwhyError(
            f"{telemetry.source} has times without a zone, and the trace would fit it in {len(possible)} zones. "
            "Give the zone of the machine that wrote it, as in `TZ=Asia/Tokyo gpuwhy ...`."
        )
    zone_s = possible[0] if len(possible) == 1 else own_zone_s
    if len(possible) == 1 and zone_s == 0:
        return zone_s, []
    why = "the only one that fits the trace" if len(possible) == 1 else "this machine's; set TZ if that is wrong"
    sign, (hours, minutes) = "-" if zone_s < 0 else "+", divmod(abs(zone_s) // 60, 60)
    message = f"The log's times have no zone. They are taken as UTC{sign}{hours:02}:{minutes:02}, which is {why}."
    return zone_s, [Note("assumed_time_zone", message)]


def _any_covering(trace: Trace, telemetry: Telemetry, zone_s: int) -> list[AlignedGpu]:
    return next(filter(None, (_covering(gpu, telemetry, zone_s) for gpu in trace.gpus)), [])


def _when(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s, UTC):%Y-%m-%d %H:%M:%S}"


def _is_active(found: AlignedGpu) -> bool:
    """True also where no activity is logged."""
    return not (Series(found.samples).activity_pct < IDLE_PCT).all()


def _same_gpu(gpu: TracedGpu, candidates: list[AlignedGpu]) -> AlignedGpu | None:
    """CUDA numbers only the GPUs that a process may see, so the index is the last resort."""
    if gpu.uuid and any(found.logged.uuid for found in candidates):
        return next((found for found in candidates if _bare(found.logged.uuid or "") == _bare(gpu.uuid)), None)
    candidates = [found for found in candidates if not _is_other_model(gpu, found.logged)]
    if len({found.logged.host for found in candidates}) > 1:
        candidates = [found for found in candidates if _short(found.logged.host) == _short(gpu.host)]
    active = [found for found in candidates if _is_active(found)] or candidates
    return active[0] if len(active) == 1 else next((found for found in active if found.logged.id == gpu.id), None)


def _bare(uuid: str) -> str:
    return uuid.lower().removeprefix("gpu-")


def _short(host: str | None) -> str | None:
    return host and host.split(".")[0]


def _is_other_model(gpu: TracedGpu, logged: Gpu) -> bool:
    traced_model, logged_model = device_in_log(gpu.catalogue_name), device_in_log(logged.name)
    return bool(traced_model and logged_model and traced_model.architecture != logged_model.architecture)


def _notes(found: AlignedGpu, logged_gpus: int) -> list[Note]:
    gpu, notes = found.traced, []
    if logged_gpus > 1 and not (gpu.uuid and found.logged.uuid):
        how = "by index, which CUDA_VISIBLE_DEVICES may have changed" if found.logged.id == gpu.id else "by activity"
        notes.append(Note("assumed_gpu", f"The trace has no UUIDs, so its GPUs are matched to the log's {how}."))
    times_ns = np.linspace(gpu.first_ns, gpu.last_ns, 101).astype(np.int64)
    marked = replace(found, samples=found.samples.select("time_s", covered=pl.lit(1)))
    if (covered := marked.readings_at(times_ns)["covered"].count() / len(times_ns)) < 1:
        notes.append(Note("partly_recorded", f"The recording covers only {percent(covered)} of the trace's span."))
    if found.interval_s * 1e9 > (gpu.events["end_ns"] - gpu.events["start_ns"]).to_numpy().max():
        message = (
            f"Samples are {duration(found.interval_s)} apart, longer than any kernel, so a kernel's clock and power "
            "are those of the time around it, not of that kernel alone."
        )
        notes.append(Note("coarse_alignment", message))
    return notes
