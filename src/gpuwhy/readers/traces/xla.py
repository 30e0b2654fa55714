"""The Chrome traces of XLA's profiler, which JAX and TensorFlow use. Events have no category: their row tells."""

import re

import polars as pl

from gpuwhy.model.result import Note
from gpuwhy.model.trace import Trace, conformed
from gpuwhy.model.words import counted
from gpuwhy.readers.source import Source
from gpuwhy.readers.traces.chrome_json import Arguments, ChromeTrace
from gpuwhy.readers.traces.link_launches import HOST_RECORDS, WORK_RECORDS, Records, link_launches

_PROFILE_AGAIN = (
    "Wrap a few steps on the GPU in `with jax.profiler.trace(FOLDER):`, and end them in block_until_ready()."
)
_MOST_EVENTS = 1_000_000  # where the profiler cuts its JSON off
_LONGEST_US = 4e15  # keeps nanoseconds within 64 bits
_NO_ARGUMENTS = Arguments()
_TEXTS = ("pid", "tid", "name", "correlation", "details")
_EVENTS = {**dict.fromkeys(_TEXTS, pl.String), "ts": pl.Float64, "dur": pl.Float64}


def read_xla(source: Source) -> Trace:
    file = ChromeTrace(source)
    events, devices, streams = _events(file)
    on_gpu, text = pl.col("pid").is_in(list(devices)), pl.col("name")
    # A GPU's other rows, such as "XLA Ops" and "Steps", group the same kernels again.
    work = events.filter(on_gpu).with_columns(
        device=pl.col("pid").replace_strict(devices, default=None, return_dtype=pl.Int64),
        stream=pl.format("{} {}", "pid", "tid").replace_strict(streams, default=None, return_dtype=pl.Int64),
    )
    work = _described(work.drop_nulls("stream"))
    if not (work["kind"] == "kernel").any():
        raise source.refusal(f"the trace has no GPU kernels, so the work ran on the CPU or a TPU. {_PROFILE_AGAIN}")
    host = events.filter(~on_gpu).with_columns(
        kind=pl.when(pl.col("correlation").is_null()).then(pl.lit("annotation")).otherwise(pl.lit("call")),
        process=pl.col("pid").rank("dense"),
        thread=pl.col("tid").rank("dense"),
        name=text.str.strip_prefix("$"),  # which marks a Python call
    )
    notes = []
    if file.skipped_events:
        notes.append(Note("skipped_events", f"Left out {counted(file.skipped_events, 'event')} with broken JSON."))
    if len(events) >= _MOST_EVENTS:
        message = (
            "The profiler writes only its first million events as JSON, so the trace ends early. Trace fewer steps."
        )
        notes.append(Note("incomplete_trace", message))
    records = Records(work, conformed(host, HOST_RECORDS))
    return Trace(link_launches(records, source.name), source.name, "JAX profiler trace", tuple(notes))


def _events(file: ChromeTrace) -> tuple[pl.DataFrame, dict[str, int], dict[str, int]]:
    """The timed events, the GPU of each process that is one, and the stream of each "process thread" that is one."""
    frames, devices, streams = [pl.DataFrame(schema=_EVENTS)], {}, {}
    for batch in file:
        rows = []
        for event in batch:
            args = event.args or _NO_ARGUMENTS
            if event.ph == "X":
                details = args.kernel_details or args.memcpy_details
                texts = (event.pid, event.tid, event.name, args.correlation_id, details)
                rows.append((*(None if text is None else str(text) for text in texts), event.ts, event.dur))
            elif event.name == "process_name" and (found := re.search(r"/device:GPU:(\d{1,9})", str(args.name))):
                devices[str(event.pid)] = int(found[1])
            elif event.name == "thread_name" and (found := re.match(r"Stream #(\d{1,18})", str(args.name))):
                streams[f"{event.pid} {event.tid}"] = int(found[1])
        frames.append(pl.DataFrame(rows, _EVENTS, orient="row"))
    events = pl.concat(frames).filter(pl.all_horizontal(pl.col("ts", "dur").is_between(0, _LONGEST_US)))
    start_ns = ((pl.col("ts") - pl.col("ts").min()) * 1e3).round().cast(pl.Int64)
    events = events.with_columns(
        pl.col("correlation").cast(pl.Int64, strict=False),
        start_ns=start_ns,
        end_ns=start_ns + (pl.col("dur") * 1e3).round().cast(pl.Int64),
    )
    return events, devices, streams


def _described(work: pl.DataFrame) -> pl.DataFrame:
    """Copies get the names that the other profilers give them."""
    name, details = pl.col("name"), pl.col("details")
    way = name.str.extract(r"^Memcpy([HDP]2[HDP])").str.replace("2", "to")
    pageable = pl.coalesce(
        pl.when(details.str.contains("kind_src:pageable")).then(pl.lit(" (Pageable -> Device)")),
        pl.when(details.str.contains("kind_dst:pageable")).then(pl.lit(" (Device -> Pageable)")),
        pl.lit(""),
    )
    grid = [details.str.extract(r"grid:(\d{1,9}),(\d{1,5}),(\d{1,4})\b", axis).cast(pl.Int64) for axis in (1, 2, 3)]
    kinds = {"^Memcpy": "copy", "^Memset": "fill", "": "kernel"}
    work = work.with_columns(
        kind=pl.coalesce(pl.when(name.str.contains(start)).then(pl.lit(kind)) for start, kind in kinds.items()),
        name=pl.coalesce("Memcpy " + way + pageable, name),
        blocks=grid[0] * grid[1] * grid[2],
        bytes=details.str.extract(r"\b(?:size|num_bytes):(\d+)").cast(pl.Float64),
    )
    return conformed(work, WORK_RECORDS)
