"""Gives each row of one log a time, and puts the rows in order."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted
from gpuwhy.readers.logs.normalize.polls import Floats, Integers, aligned_times, codes_of, polls_within, stable_order
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import LABEL, POLL, TIMES, RawLog
from gpuwhy.readers.logs.values.times import UNIX_FROM_S, as_seconds, parse_times

_LARGE_ROWS = 500_000
_CACHED_ROWS, _FEW_GPUS = 50_000, 32
_MOST_THREADS = 4  # each holds a column twice
_HOUR_S = 3600
_CLOCK_CHANGE_MONTHS = (3, 4, 9, 10, 11)
_CLOCK_CHANGE_HOURS = range(5)
_RESOLUTIONS_S = (1, 0.1, 0.01, 1e-3, 1e-6)
_LEAST_POLLS_ROUNDED = 3  # two may be one log, written twice
_LATEST_TIME_S = 1e11
_STRAY_BELOW_S = 1e7


def with_seconds(raw: RawLog, options: ReadOptions) -> tuple[pl.DataFrame, bool]:
    """The rows with `time_s` as their only time, if they have any, and whether it is local time.

    Rows whose time cannot be read are skipped.
    """
    rows = raw.samples
    times = {name: rows[name] for name in TIMES if name in rows.columns and rows[name].null_count() < rows.height}
    rows = rows.drop(TIMES, strict=False)
    if not times:
        return rows, False
    if (texts := times.pop("time_text", None)) is not None:
        for parsed in parse_times(
            texts.cast(pl.String),
            options.date_order or ("month-first" if raw.month_first else None),
            needs_dates=bool(times),
        ):
            if parsed.null_count() < len(parsed):
                times[parsed.name] = times[parsed.name].fill_null(parsed) if parsed.name in times else parsed
        if not times:
            raise GpuwhyError(
                f"a time such as {texts.drop_nulls()[0].strip()[:60]!r} cannot be read. Name the right column with "
                "--map COLUMN=time, or leave this one out with --map COLUMN=ignore and give --interval."
            )
    if "local_s" in times and "time_s" in times and times["time_s"].count() < times["local_s"].count():
        del times["time_s"]  # what is left of torn timestamps may pass for numbers
    if "time_s" in times and not raw.gpus:
        times["time_s"] = as_seconds(times["time_s"])
    time_s = times["time_s"] if "time_s" in times else times["local_s"]
    rows = rows.with_columns(time_s=time_s.fill_null(times["local_s"]) if len(times) > 1 else time_s)
    read_s = rows["time_s"].drop_nulls().to_numpy()
    first_s, last_s = read_s.min(), read_s.max()
    # Among dates, a small number is a cell of another column, on a line that lost its time.
    has_strays = first_s < _STRAY_BELOW_S and last_s > UNIX_FROM_S and _has_dates(rows["time_s"])
    if has_strays or time_s.has_nulls() or not -_LATEST_TIME_S < first_s <= last_s < _LATEST_TIME_S:
        earliest_s = _STRAY_BELOW_S if has_strays else -_LATEST_TIME_S
        rows = rows.filter(pl.col("time_s").is_between(earliest_s, _LATEST_TIME_S))
        raw.skipped_lines += raw.samples.height - rows.height
    return (rows, raw.local_time) if "time_s" in times else (_without_clock_changes(rows, raw.notes), True)


def _has_dates(time_s: pl.Series) -> bool:
    """On more than a stray row. A shell loop may have stamped only the first of a host's GPUs."""
    return int(time_s.is_between(UNIX_FROM_S, _LATEST_TIME_S).sum()) >= max(2, len(time_s) / 10)


class Rounded(NamedTuple):
    polls: int  # the most that share a timestamp
    interval_s: float | None  # where the timestamps move often enough to tell


def too_rounded(rows: pl.DataFrame) -> Rounded | None:
    """Whether the timestamps lost the digits that tell polls apart, as 1.77262E+12 and a date alone have."""
    if "time_s" not in rows.columns or (first_s := rows["time_s"][0]) < UNIX_FROM_S or first_s % 20:
        return None
    times_s = rows["time_s"].unique().sort().to_numpy()
    is_round = not (times_s % 100).any() or (len(times_s) == 1 and not first_s % 60)
    if not is_round:
        return None
    counts = rows.group_by("time_s", "gpu", *row_keys(rows)).len().group_by("time_s").agg(pl.col("len").max())
    polls = counts.sort("time_s")["len"].to_numpy()
    if polls.max() < _LEAST_POLLS_ROUNDED:
        return None
    # The first and the last timestamp stand for only a part of their time.
    interval_s = float(np.diff(times_s).min() / np.median(polls[1:-1])) if len(polls) > 2 else None
    return Rounded(int(polls.max()), interval_s)


def numbered_polls(rows: pl.DataFrame) -> Integers:
    """For a log without timestamps, each row's poll."""
    if POLL in rows.columns:
        return rows[POLL].to_numpy().astype(np.int64)
    # One GPU's rows after another's, or hosts that print at their own pace, share no polls.
    if keys := row_keys(rows):
        return polls_within(rows["gpu"].to_numpy().astype(np.int64), codes_of(rows, ["gpu", *keys]))
    return rows.select(pl.int_range(pl.len()).over("gpu")).to_series().to_numpy()


def in_order(rows: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """The rows by GPU and time. Rows of one poll get one time, and successive polls different ones."""
    keys = row_keys(rows)
    gpu = rows["gpu"].to_numpy()
    if keys and POLL not in rows.columns:
        series = codes_of(rows, ["gpu", *keys])
        rows = rows.with_columns(time_s=aligned_times(rows["time_s"].to_numpy(), gpu.astype(np.int64), series))
    if not rows["gpu"].is_sorted():
        rows = _by_gpu(rows, gpu)
    steps_s = _steps_s(rows)
    if steps_s.min(initial=1) < 0:
        rows = rows.sort("gpu", "time_s", maintain_order=True)
        steps_s = _steps_s(rows)
    is_shared = steps_s == 0
    if is_shared.any() and (POLL not in rows.columns or np.diff(rows[POLL].to_numpy())[is_shared].any()):
        rows = _spread(rows, keys, steps_s, notes)
    return rows.drop(POLL, strict=False)


def _by_gpu_in_stretches(rows: pl.DataFrame, gpu: Integers) -> pl.DataFrame:
    """Sorting a stretch that fits the processor's cache is twice as fast."""
    runs = defaultdict(list)
    for start in range(0, rows.height, _CACHED_ROWS):
        own = gpu[start : start + _CACHED_ROWS]
        stretch = rows.slice(start, _CACHED_ROWS).rechunk()[stable_order(own)]
        for at, (first, end) in enumerate(pairwise(np.cumsum([0, *np.bincount(own)]).tolist())):
            runs[at].append(stretch.slice(first, end - first))
    return pl.concat(chain.from_iterable(runs.values())).rechunk()


def _by_gpu(rows: pl.DataFrame, gpu: Integers) -> pl.DataFrame:
    """Empties `rows` a column at a time, so that a large table is never held twice."""
    if rows.height < _LARGE_ROWS:
        has_long_runs = rows.height >= 2 * _CACHED_ROWS and gpu.max() < _FEW_GPUS
        return _by_gpu_in_stretches(rows, gpu) if has_long_runs else rows.rechunk()[stable_order(gpu)]
    positions = pl.Series(stable_order(gpu), dtype=pl.get_index_type())
    columns = {name: rows.drop_in_place(name) for name in rows.columns}
    with ThreadPoolExecutor(min(pl.thread_pool_size(), _MOST_THREADS)) as pool:
        return pl.DataFrame(list(pool.map(lambda name: columns.pop(name).rechunk().gather(positions), list(columns))))


def row_keys(rows: pl.DataFrame) -> list[str]:
    """What tells apart the rows that one GPU has in one poll."""
    return [name for name in rows.columns if name in ("instance", "pid") or name.startswith(LABEL)]


def _steps_s(rows: pl.DataFrame) -> Floats:
    """The time from each row to the next; infinite where the next is another GPU's."""
    gpu, steps_s = rows["gpu"].to_numpy(), np.diff(rows["time_s"].to_numpy())
    steps_s[gpu[1:] != gpu[:-1]] = np.inf
    return steps_s


def _spread(rows: pl.DataFrame, keys: list[str], steps_s: Floats, notes: list[Note]) -> pl.DataFrame:
    """Spreads successive polls that share a timestamp evenly over its resolution."""
    stamp = ("gpu", "time_s")
    nth = (
        pl.col(POLL).rank("dense").over(stamp) - 1
        if POLL in rows.columns
        else pl.int_range(pl.len()).over(*stamp, *keys)
    )
    ranked = rows.with_columns(nth=nth)
    if not ranked["nth"].max():
        return rows
    resolution_s = _resolution_s(rows["time_s"].to_numpy())
    moves_s = steps_s[(steps_s > 0) & np.isfinite(steps_s)]
    usual_s = float(np.median(moves_s)) if len(moves_s) else resolution_s
    if usual_s == 60 and resolution_s == 1:  # a spreadsheet has cut off the seconds
        resolution_s = 60
    if usual_s > 2 * resolution_s:
        # Polls this far apart do not share a timestamp: the same rows were written twice.
        distinct = rows.unique([name for name in rows.columns if name != POLL], keep="first", maintain_order=True)
        if distinct.height < rows.height:
            notes.append(
                Note("duplicate_rows", f"{counted(rows.height - distinct.height, 'row')} came twice and counted once.")
            )
        ranked = distinct.with_columns(nth=nth)
        resolution_s = (
            usual_s if ranked["nth"].max() and (ranked["nth"] > 0).sum() * 3 > ranked.height else resolution_s
        )
    next_s = pl.col("time_s").shift(-1).over("gpu").last().over(stamp) - pl.col("time_s")
    room_s = pl.min_horizontal(next_s, resolution_s)
    spread = pl.col("time_s") + room_s * pl.col("nth") / (pl.col("nth").max().over(stamp) + 1)
    ranked = ranked.with_columns(time_s=spread).drop("nth")
    return ranked.sort(stamp, maintain_order=True) if keys else ranked


def _resolution_s(time_s: Floats) -> float:
    micros = np.round(time_s[:10_000] % 1 * 1e6)
    return next((size_s for size_s in _RESOLUTIONS_S if not (micros % round(size_s * 1e6)).any()), _RESOLUTIONS_S[-1])


def _without_clock_changes(rows: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """Undoes the hour by which local time jumps when summer time starts or ends."""
    jump_s, steps_s = pl.col("time_s").diff(), np.diff(rows["time_s"].to_numpy())
    if max(steps_s.max(initial=0), -steps_s.min(initial=0)) < 0.75 * _HOUR_S:
        return rows
    jumps = rows.select(at=pl.int_range(pl.len()), after_s="time_s", jump_s=jump_s).filter(
        pl.col("jump_s").abs().is_between(0.75 * _HOUR_S, 1.25 * _HOUR_S)
    )
    if not 0 < jumps.height <= 20:  # more are rows out of order, or an hourly log
        return rows
    moves_s = steps_s[steps_s > 0]
    if (steps_s < -1).sum() > jumps.height or len(moves_s) < 2:
        return rows
    slack_s = min(3 * float(np.quantile(moves_s, 0.9, method="lower")) + 1, _HOUR_S / 4)
    for at, after_s, size_s in jumps.iter_rows():
        change_s = _HOUR_S if size_s > 0 else -_HOUR_S
        moment = datetime.fromtimestamp(max(after_s, 0), UTC)
        is_season = moment.month in _CLOCK_CHANGE_MONTHS or moment.year == 1970
        is_plausible = size_s < 0 or (is_season and moment.hour in _CLOCK_CHANGE_HOURS)
        if is_plausible and 0 <= size_s - change_s <= slack_s and after_s % _HOUR_S <= slack_s:
            rows = rows.with_columns(pl.col("time_s") - change_s * (pl.int_range(pl.len()) >= at))
            way = "forward" if size_s > 0 else "back"
            notes.append(
                Note("clock_change", f"The clock went {way} an hour, to {moment:%H:%M}. Times run on without the jump.")
            )
    return rows
