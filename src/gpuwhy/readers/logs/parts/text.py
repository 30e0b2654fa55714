"""CSV and the monitors' tables in parts."""

from collections.abc import Iterator

import polars as pl

from gpuwhy.readers.logs.formats import any_csv, format_of
from gpuwhy.readers.logs.normalize.one_log import normalize
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse import task_prefix
from gpuwhy.readers.logs.parse.time_prefix import without_stamp_prefix
from gpuwhy.readers.logs.parts import NeedsWhole
from gpuwhy.readers.logs.read import is_simulated
from gpuwhy.readers.logs.stages import TIMES, Identity, RawLog, TimedLog
from gpuwhy.readers.source import Source

PART_ROWS = 250_000
_NAMING = ("gpu_index", "gpu_uuid", "gpu_bus")
_LAST_ROWS = 10_000  # hold every row with the last timestamp
_LONGEST_STEP_S = 2700  # from part to part; more may be summer time, or a date read in another order


def text_parts(log: Source, options: ReadOptions) -> Iterator[TimedLog]:
    """Only the last has a note on skipped lines, which counts those of all."""
    clock, end_s, next_polls_s = None, None, dict[Identity, float]()
    for raw in _raw_parts(log, options):
        columns = {name for name in raw.samples.columns if raw.samples[name].count()}
        part = normalize(raw, log.name, options)
        clock = clock or part.clock
        # Such GPUs and MIG instances are told by the rows before them.
        is_by_order = "instance" in columns or (len(part.gpus) > 1 and columns.isdisjoint(_NAMING))
        if is_by_order or part.clock != clock or any(note.code == "clock_change" for note in part.notes):
            raise NeedsWhole
        if clock == "polls":
            if list(part.tables) != ["samples"] or not columns.isdisjoint(TIMES):
                raise NeedsWhole
            _count_on(part, next_polls_s)
        elif end_s is not None and part.span_s()[0] > end_s + _LONGEST_STEP_S:
            raise NeedsWhole
        end_s = part.span_s()[1]
        yield part


def _raw_parts(log: Source, options: ReadOptions) -> Iterator[RawLog]:
    if task_prefix.usual_label(log):
        raise NeedsWhole
    mended = without_stamp_prefix(log)
    if not hasattr(found := format_of(mended) or any_csv, "parts"):
        raise NeedsWhole
    first_notes, held, skipped_lines = None, list[pl.DataFrame](), 0
    for raw in found.parts(mended, options, PART_ROWS):
        first_notes = list(raw.notes) if first_notes is None else first_notes
        if raw.notes != first_notes:  # on what a reader concluded from the values, such as their scale
            raise NeedsWhole
        raw.format, raw.simulated = raw.format or found.NAME, is_simulated(log)
        raw.samples = pl.concat([*held, raw.samples], how="diagonal_relaxed")
        raw.skipped_lines += skipped_lines
        if raw.goes_on:
            cut = _start_of_last_stamp(raw.samples)
            raw.samples, held = raw.samples[:cut], [raw.samples[cut:]]
            raw.skipped_lines, skipped_lines = 0, raw.skipped_lines
        yield raw


def _start_of_last_stamp(rows: pl.DataFrame) -> int:
    """Polls that share a timestamp are spread over it, so they must stay together."""
    if not (times := [name for name in TIMES if name in rows.columns]):
        return len(rows)
    last = rows.tail(_LAST_ROWS).select(times)
    differs = last.select(pl.any_horizontal(pl.all().ne_missing(pl.all().last()))).to_series().arg_true()
    if not len(differs):
        raise NeedsWhole
    return len(rows) - len(last) + int(differs[-1]) + 1


def _count_on(part: TimedLog, starts_s: dict[Identity, float]) -> None:
    """Without timestamps, each GPU's polls go on from its last."""
    rows, offsets_s = part.tables["samples"], pl.Series([starts_s.get(gpu, 0.0) for gpu in part.gpus])
    part.tables["samples"] = rows = rows.with_columns(pl.col("time_s") + offsets_s.gather(rows["gpu"]))
    for at, last_s in rows.group_by("gpu").agg(pl.col("time_s").max()).rows():
        starts_s[part.gpus[at]] = last_s + (part.interval_s or 0)
