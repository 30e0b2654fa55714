"""PyTorch profiler traces."""

import re
from collections import defaultdict
from math import prod
from pathlib import Path
from typing import Any

import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.trace import Trace, conformed
from gpuwhy.model.words import counted
from gpuwhy.readers.traces.assembly import HOST_RECORDS, WORK_RECORDS, GpuFacts, Records, assemble
from gpuwhy.readers.traces.chrome_json import Arguments, ChromeTrace, Event
from gpuwhy.readers.traces.detection import PROFILE_AGAIN

# Categories, new and old. `gpu_user_annotation` and `cuda_sync` lie on the GPU's rows but are not work.
_WORK = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "fill"}
_WORK |= {"Kernel": "kernel", "Memcpy": "copy", "Memset": "fill"}
_HOST = {"cuda_runtime": "call", "cuda_driver": "call", "Runtime": "call", "cpu_op": "operator", "Operator": "operator"}
_HOST |= {"user_annotation": "annotation"}
_NO_ARGUMENTS = Arguments()
_YEAR_2000_UNIX_NS = 946_684_800 * 10**9  # an earlier time counts from a boot or from the profiler's start
_LONGEST_US = 1e15  # keeps nanoseconds within 64 bits


class _Numbering(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        return self.setdefault(key, len(self))


class _Collector:
    """Turns each batch of events into columns at once, so that no Python object outlives its batch."""

    def __init__(self) -> None:
        self.origin_us: int | None = None
        self.work: list[pl.DataFrame] = []
        self.host: list[pl.DataFrame] = []
        self.inputs = _Numbering()
        self.untimed = 0
        self._ids = _Numbering()

    def add(self, events: list[Event]) -> None:
        by_category: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_category[event.cat].append(event)
        for category, group in by_category.items():
            if category in _WORK:
                self.work.append(self._frame(group, _WORK[category], self._work_columns(group), WORK_RECORDS))
            elif category in _HOST:
                columns = self._host_columns(group, _HOST[category])
                self.host.append(self._frame(group, _HOST[category], columns, HOST_RECORDS))

    def _work_columns(self, events: list[Event]) -> dict[str, list[Any]]:
        pairs = [(event, event.args or _NO_ARGUMENTS) for event in events]
        return {
            "device": [_number_in(event.pid if args.device is None else args.device) for event, args in pairs],
            "stream": [_number_in(event.tid if args.stream is None else args.stream) for event, args in pairs],
            "correlation": [args.correlation for _, args in pairs],
            "blocks": [_blocks_in(args.grid) for _, args in pairs],
            "bytes": [args.size_bytes for _, args in pairs],
        }

    def _host_columns(self, events: list[Event], kind: str) -> dict[str, list[Any]]:
        ids, inputs = self._ids, self.inputs
        # Old traces give the same thread as a number on one event and as text on another.
        columns: dict[str, list[Any]] = {
            "process": [ids[str(event.pid)] for event in events],
            "thread": [ids[str(event.tid)] for event in events],
        }
        arguments = [event.args or _NO_ARGUMENTS for event in events]
        if kind == "call":
            columns["correlation"] = [args.correlation for args in arguments]
        elif kind == "operator":
            columns["inputs"] = [
                inputs[bytes(args.dims), bytes(args.types), bytes(args.values)] if args.dims else None
                for args in arguments
            ]
        return columns

    def _frame(self, events: list[Event], kind: str, columns: dict[str, Any], schema: dict[str, Any]) -> pl.DataFrame:
        columns |= {"ts": [e.ts for e in events], "dur": [e.dur for e in events], "name": [e.name for e in events]}
        types = {**schema, "ts": pl.Float64, "dur": pl.Float64}
        frame = pl.DataFrame(columns, {name: types[name] for name in columns}, strict=False)
        # CUPTI gives a time of 0 to what it could not time.
        frame = frame.filter(pl.col("ts").is_between(0, 9 * _LONGEST_US), pl.col("dur").is_between(0, _LONGEST_US))
        self.untimed += len(events) - len(frame) if schema is WORK_RECORDS else 0
        if self.origin_us is None and len(frame):
            self.origin_us = int(frame["ts"].to_numpy().max())
        start_ns = ((pl.col("ts") - (self.origin_us or 0)) * 1e3).round().cast(pl.Int64)
        end_ns = start_ns + (pl.col("dur") * 1e3).round().cast(pl.Int64)
        return conformed(frame.with_columns(start_ns=start_ns, end_ns=end_ns, kind=pl.lit(kind)), schema)


def _number_in(label: Any) -> int:
    """Old traces name rows "stream 7" and "GPU 0"."""
    if isinstance(label, int):
        return label
    digits = re.search(r"\d{1,18}", str(label))
    return int(digits[0]) if digits else 0


def _blocks_in(grid: Any) -> int | None:
    return prod(grid) if isinstance(grid, list) and set(map(type, grid)) == {int} else None


def read_kineto(path: Path) -> Trace:
    file, collector = ChromeTrace(path), _Collector()
    for events in file:
        collector.add(events)
    work = pl.concat([pl.DataFrame(schema=WORK_RECORDS), *collector.work])
    if not (work["kind"] == "kernel").any():
        raise GpuwhyError(
            f"{path}: the trace has no GPU kernels. The profiler watched only the CPU, nothing ran on the GPU while "
            f"it watched, or CUPTI was not available to it. {PROFILE_AGAIN}"
        )
    document, origin_us = file.document, collector.origin_us or 0
    start_unix_ns = document.base_time_ns + origin_us * 1000
    if origin_us * 1000 > _YEAR_2000_UNIX_NS:
        timed = work.filter(pl.col("start_ns") > -origin_us * 1000)
        collector.untimed += len(work) - len(timed)
        work, start_unix_ns = timed, origin_us * 1000
    records = Records(
        work=work,
        host=pl.concat([pl.DataFrame(schema=HOST_RECORDS), *collector.host]),
        inputs=list(collector.inputs),
        gpus={gpu.id: GpuFacts(gpu.name, gpu.sms, gpu.memory_bytes) for gpu in document.devices or ()},
        start_unix_ns=start_unix_ns if start_unix_ns > _YEAR_2000_UNIX_NS else None,
        host_name=document.host_name,
        rank=document.distributed.rank if document.distributed else None,
    )
    notes = []
    if skipped := file.skipped_events + collector.untimed:
        message = f"{path.name}: left out {counted(skipped, 'event')} with broken JSON or no valid time."
        notes.append(Note("skipped_events", message))
    return Trace(assemble(records, str(path)), str(path), "kineto", tuple(notes))
