"""PyTorch profiler traces."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from math import prod
from pathlib import Path
from typing import Any

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.trace import Trace, conformed
from gpuwhy.model.words import counted
from gpuwhy.readers.source import Source
from gpuwhy.readers.traces.chrome_json import PROFILE_AGAIN, Arguments, ChromeTrace, Event
from gpuwhy.readers.traces.link_launches import HOST_RECORDS, WORK_RECORDS, GpuFacts, Records, link_launches
from gpuwhy.readers.traces.shapes import RecordedInputs, is_costed

# Categories, new and old. `gpu_user_annotation` and `cuda_sync` lie on the GPU's rows but are not work.
_WORK = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "fill"}
_WORK |= {"Kernel": "kernel", "Memcpy": "copy", "Memset": "fill"}
_HOST = {"cuda_runtime": "call", "cuda_driver": "call", "Runtime": "call", "cpu_op": "operator", "Operator": "operator"}
_HOST |= {"user_annotation": "annotation", "python_function": "python", "overhead": "profiler"}
# CUPTI's other overheads, such as loading a module or a full queue, are there without the profiler too.
_PROFILERS_OWN = re.compile("Buffer (Request|Flush)|Instrumentation")
_NO_ARGUMENTS = Arguments()
_YEAR_2000_UNIX_NS = 946_684_800 * 10**9  # an earlier time counts from a boot or from the profiler's start
_MOST_LOOSE_EVENTS = 100_000
_HOUR_US = 3600 * 10**6
_LONGEST_US = 1e15  # keeps nanoseconds within 64 bits


class _Ids(dict[int | str, int]):
    """Old traces give the same thread as a number on one event and as text on another."""

    def __missing__(self, key: int | str) -> int:
        number = len(self) if isinstance(key, str) else self[str(key)]
        return self.setdefault(key, number)


class _Collector:
    """Takes what is needed from each batch of events, and packs it into tables before much has gathered."""

    def __init__(self) -> None:
        self.origin_us: int | None = None
        self.work = [pl.DataFrame(schema=WORK_RECORDS)]
        self.host = [pl.DataFrame(schema=HOST_RECORDS)]
        self.inputs: dict[RecordedInputs, int] = defaultdict(count().__next__)  # numbered as they come
        self.untimed = 0
        self.has_shapes = False
        self._ids = _Ids()
        self._columns: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))  # by kind

    def add(self, events: list[Event]) -> None:
        by_category: dict[str, list[Event]] = defaultdict(list)
        for event in events:
            if event.ph == "X":
                by_category[event.cat].append(event)
        by_category["overhead"] = [event for event in by_category["overhead"] if _PROFILERS_OWN.search(event.name)]
        for category, group in by_category.items():
            if group and (kind := _WORK.get(category) or _HOST.get(category)):
                own = self._work_columns(group) if category in _WORK else self._host_columns(group, kind)
                own |= {"ts": [e.ts for e in group], "dur": [e.dur for e in group], "name": [e.name for e in group]}
                for name, values in own.items():
                    self._columns[kind][name] += values
        if sum(len(columns["ts"]) for columns in self._columns.values()) > _MOST_LOOSE_EVENTS:
            self.pack()

    def pack(self) -> None:
        for kind, columns in self._columns.items():
            if kind in _WORK.values():
                self.work.append(self._frame(kind, columns, WORK_RECORDS))
                self.untimed += len(columns["ts"]) - len(self.work[-1])
            else:
                self.host.append(self._frame(kind, columns, HOST_RECORDS))
        self._columns.clear()

    def _work_columns(self, events: list[Event]) -> dict[str, list[Any]]:
        arguments = [event.args or _NO_ARGUMENTS for event in events]
        devices, streams = [args.device for args in arguments], [args.stream for args in arguments]
        return {
            "device": _numbers(devices, (event.pid for event in events)),
            "stream": _numbers(streams, (event.tid for event in events)),
            "correlation": [args.correlation for args in arguments],
            "blocks": [_blocks_in(args.grid) for args in arguments],
            "bytes": [args.size_bytes for args in arguments],
        }

    def _host_columns(self, events: list[Event], kind: str) -> dict[str, list[Any]]:
        ids, inputs = self._ids, self.inputs
        columns: dict[str, list[Any]] = {
            "process": [ids[event.pid] for event in events],
            "thread": [ids[event.tid] for event in events],
        }
        if kind == "call":
            columns["correlation"] = [event.args and event.args.correlation for event in events]
        elif kind == "operator":
            self.has_shapes = self.has_shapes or any(event.args and event.args.dims for event in events[:50])
            columns["inputs"] = [
                inputs[bytes(args.dims), bytes(args.types), bytes(args.values), bytes(args.strides)]
                if is_costed(event.name) and (args := event.args) and args.dims
                else None
                for event in events
            ]
        return columns

    def _frame(self, kind: str, columns: dict[str, list[Any]], schema: dict[str, Any]) -> pl.DataFrame:
        if kind == "python":  # "<built-in method item of Tensor object at 0x7f...>"
            columns["name"] = [name.partition(" at 0x")[0] + ">" * (" at 0x" in name) for name in columns["name"]]
        types = {**schema, "ts": pl.Float64, "dur": pl.Float64}
        frame = pl.DataFrame([pl.Series(name, values, types[name], strict=False) for name, values in columns.items()])
        frame = frame.filter(pl.col("ts").is_between(0, 9 * _LONGEST_US), pl.col("dur").is_between(0, _LONGEST_US))
        frame = frame.drop_nulls("device") if "device" in frame else frame  # a number too large for any GPU
        if self.origin_us is None and len(frame):
            self.origin_us = int(frame["ts"].to_numpy().max())
        start_ns = ((pl.col("ts") - (self.origin_us or 0)) * 1e3).round().cast(pl.Int64)
        end_ns = start_ns + (pl.col("dur") * 1e3).round().cast(pl.Int64)
        return conformed(frame.with_columns(start_ns=start_ns, end_ns=end_ns, kind=pl.lit(kind)), schema)


def _numbers(given: list[Any], rows: Iterable[int | str]) -> list[int]:
    if set(map(type, given)) == {int}:
        return given
    return [_number_in(row if label is None else label) for label, row in zip(given, rows, strict=True)]


def _number_in(label: Any) -> int:
    """Old traces name rows "stream 7" and "GPU 0"."""
    if isinstance(label, int):
        return label
    digits = re.search(r"\d{1,18}", str(label))
    return int(digits[0]) if digits else 0


def _blocks_in(grid: Any) -> int | None:
    return prod(grid) if isinstance(grid, list) and set(map(type, grid)) == {int} else None


def read_kineto(source: Source) -> Trace:
    file, collector = ChromeTrace(source), _Collector()
    for events in file:
        collector.add(events)
    collector.pack()
    work = pl.concat(collector.work)
    if not (work["kind"] == "kernel").any():
        raise source.refusal(
            "the trace has no GPU kernels. The profiler watched only the CPU, nothing ran on the GPU while "
            f"it watched, CUPTI was not available to it, or it missed the kernels of CUDA graphs. {PROFILE_AGAIN}"
        )
    document, origin_us = file.document, collector.origin_us or 0
    start_unix_ns = origin_us * 1000 + (0 if origin_us * 1000 > _YEAR_2000_UNIX_NS else document.base_time_ns)
    if origin_us > _HOUR_US:  # CUPTI gives a time of 0 to what it could not time
        timed = work.filter(pl.col("start_ns") > -origin_us * 1000)
        collector.untimed += len(work) - len(timed)
        work = timed
    records = Records(
        work=work,
        host=pl.concat(collector.host),
        inputs=list(collector.inputs),
        gpus={gpu.id: GpuFacts(gpu.name, gpu.sms, gpu.memory_bytes) for gpu in document.devices or ()},
        start_unix_ns=start_unix_ns if start_unix_ns > _YEAR_2000_UNIX_NS else None,
        host_name=document.host_name,
        rank=document.distributed.rank if document.distributed else None,
        has_shapes=collector.has_shapes,
    )
    notes = []
    if skipped := file.skipped_events + collector.untimed:
        message = f"{Path(source.name).name}: left out {counted(skipped, 'event')} with broken JSON or no valid time."
        notes.append(Note("skipped_events", message))
    return Trace(link_launches(records, source.name), source.name, "PyTorch profiler trace", tuple(notes))
