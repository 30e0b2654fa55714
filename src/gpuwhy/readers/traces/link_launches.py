"""Links each kernel to its launch and its operator, whatever format they were read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from gpuwhy.model.devices import all_devices, device_in_log
from gpuwhy.model.intervals import Nested
from gpuwhy.model.trace import EVENT_COLUMNS, HOST_COLUMNS, HOST_KINDS, TracedGpu, conformed, matching
from gpuwhy.readers.traces import names
from gpuwhy.readers.traces.shapes import MULTI_KERNEL_OPERATORS, RecordedInputs, with_shapes

_TIMED: dict[str, Any] = {"start_ns": pl.Int64, "end_ns": pl.Int64, "name": pl.Categorical(), "correlation": pl.Int64}
WORK_RECORDS: dict[str, Any] = {
    **_TIMED,
    "kind": pl.Enum(["kernel", "copy", "fill"]),
    "device": pl.Int64,
    "stream": pl.Int64,
    "blocks": pl.Int64,
    "bytes": pl.Float64,
}
HOST_RECORDS: dict[str, Any] = {
    **_TIMED,
    "kind": HOST_KINDS,
    "process": pl.Int64,
    "thread": pl.Int64,
    "inputs": pl.Int64,  # a position in Records.inputs
}
SAME_MEMORY_WITHIN = 0.15  # a driver reports less than the nominal size


class GpuFacts(NamedTuple):
    name: str | None = None
    sms: int | None = None
    memory_bytes: int | None = None
    uuid: str | None = None


@dataclass(frozen=True, eq=False)
class Records:
    """One file's content. A correlation id is unique within it."""

    work: pl.DataFrame
    host: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=HOST_RECORDS))
    inputs: Sequence[RecordedInputs] = ()
    gpus: Mapping[int, GpuFacts] = field(default_factory=dict)
    start_unix_ns: int | None = None
    host_name: str | None = None
    rank: int | None = None
    has_shapes: bool = False


def link_launches(records: Records, source: str) -> tuple[TracedGpu, ...]:
    work = _with_launches(names.classified(records.work), records.host).sort("start_ns", maintain_order=True)
    work = with_shapes(work, records.inputs)
    # A copy to pageable memory returns only when it is done, whatever its name says.
    waiting_copies = work.filter(pl.col("to_pageable"))["correlation"].drop_nulls().implode()
    blocks_host = matching(records.host, names.BLOCKING_CALLS) | pl.col("correlation").is_in(waiting_copies)
    flags = {"blocks_host": blocks_host.fill_null(False), "is_empty_graph": _is_empty_graph(work, records.host)}
    host_events = records.host.with_columns(**flags).select(*HOST_COLUMNS)
    gpus = []
    for (device,), events in sorted(work.partition_by("device", as_dict=True).items()):
        facts = records.gpus.get(device, GpuFacts())
        gpu = TracedGpu(
            id=str(device),
            events=conformed(events, EVENT_COLUMNS),
            host_events=host_events,
            source=source,
            start_unix_ns=records.start_unix_ns,
            name=facts.name,
            catalogue_name=_catalogue_name(facts),
            host=records.host_name,
            uuid=facts.uuid,
            sms=facts.sms,
            rank=records.rank,
            has_shapes=records.has_shapes,
        )
        gpus.append(gpu)
    return tuple(gpus)


def _with_launches(work: pl.DataFrame, host: pl.DataFrame) -> pl.DataFrame:
    """`External id` is no help here: for two years Kineto filled it with ids of unrelated operators."""
    launched = work["correlation"].drop_nulls().implode()
    calls = host.filter(pl.col("kind") == "call", pl.col("correlation").is_in(launched))
    calls = calls.sort("start_ns").unique("correlation", keep="first", maintain_order=True)
    operators = host.filter(pl.col("kind") == "operator")
    wholes = operators.filter(matching(operators, MULTI_KERNEL_OPERATORS))
    innermost, whole = _enclosing(calls, operators), _enclosing(calls, wholes)
    owner = pl.concat([innermost, whole.rename(lambda name: f"whole_{name}")], how="horizontal").select(
        "name",
        owner=pl.coalesce("whole_name", "name"),
        owner_id=pl.coalesce(-1 - pl.col("whole_position"), "position"),
        inputs=pl.when(pl.col("whole_name").is_null()).then("inputs").otherwise("whole_inputs"),
    )
    launches = calls.select("correlation", "process", "thread", launch_start_ns="start_ns", launch_end_ns="end_ns")
    return work.join(launches.hstack(owner.rename({"name": "operator"})), on="correlation", how="left")


def _is_empty_graph(work: pl.DataFrame, host: pl.DataFrame) -> pl.Expr:
    """A graph's launch that has no work in the trace, unless enough work with no launch follows to be the graphs'."""
    has_work = pl.col("correlation").is_in(work["correlation"].drop_nulls().implode())
    is_empty = (matching(host, names.GRAPH_LAUNCHES) & ~has_work).fill_null(False)
    if (starts_ns := host.filter(is_empty)["start_ns"]).is_empty():
        return pl.lit(False)
    strays = work.filter(pl.col("launch_start_ns").is_null(), pl.col("start_ns") > starts_ns.min())
    return is_empty & (len(strays) < len(starts_ns))


def _enclosing(calls: pl.DataFrame, operators: pl.DataFrame) -> pl.DataFrame:
    """For each call, the innermost operator that ran on its thread in the middle of it."""
    operators = operators.sort("process", "thread", "start_ns", "end_ns", descending=[False, False, False, True])
    operators = operators.with_columns(position=pl.int_range(pl.len()))
    found = np.full(len(calls), -1)
    middles = ((calls["start_ns"] + calls["end_ns"]) // 2).to_numpy()
    for (process, thread), own in operators.partition_by("process", "thread", as_dict=True).items():
        here = ((calls["process"] == process) & (calls["thread"] == thread)).to_numpy()
        if here.any():
            inner = Nested(own["start_ns"].to_numpy(), own["end_ns"].to_numpy()).innermost(middles[here])
            found[here] = np.where(inner < 0, -1, inner + own["position"][0])
    positions = pl.Series(found).replace(-1, None)
    return operators.select(pl.col("name", "inputs", "position").gather(positions))


def _catalogue_name(facts: GpuFacts) -> str | None:
    """Large buyers' boards have names like A100-PG509-200. The chip, its SMs and its memory say what they are."""
    if device := device_in_log(facts.name):
        return device.name
    if not (facts.name and facts.sms and facts.memory_bytes):
        return None
    words = set(facts.name.replace("-", " ").upper().split())
    for device in all_devices():
        same_chip = any(name.split("-")[0].upper() in words for name in device.short_names)
        same_memory = abs(facts.memory_bytes / 2**30 / device.memory_gb - 1) < SAME_MEMORY_WITHIN
        if same_chip and same_memory and device.sms == facts.sms:
            return device.name
    return None
