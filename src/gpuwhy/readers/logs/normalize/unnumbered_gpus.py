"""Tells the GPUs apart in a log with no index column, where each poll sweeps over them in order."""

import numpy as np
import polars as pl

from gpuwhy.readers.logs.normalize.polls import Floats, Integers, codes_of

NO_GPU = -1
_MOST_GPUS = 16
_SWEEP_STEP_S = 0.02  # nvidia-smi goes from one GPU to the next in a few ms; nobody polls that fast in bursts
_WHOLE_SWEEPS_SHARE = 0.7
_EXAMPLE_ROWS = 2000
# Readings that move slowly, and the mean jump from row to row that one GPU would hardly make.
_STEADY_FIELDS = {"temp_c": 1.5, "mem_temp_c": 1.5, "mem_used_mib": 100, "mem_total_mib": 1, "power_limit_w": 1}
_STEADIER_RATIO = 0.25  # how much smaller the jump from sweep to sweep must be than that from row to row


def positions_in_sweep(rows: pl.DataFrame, gpu_count: int | None) -> Integers | None:
    """Each row's GPU, or NO_GPU in a sweep that lost a row. None if the rows are all one GPU's."""
    if gpu_count == 1 or rows.height < 2:
        return None
    count = gpu_count or _count_from_readings(rows.head(_EXAMPLE_ROWS))
    if "time_s" in rows.columns:
        positions = _from_timing(rows["time_s"].to_numpy(), count)
        if positions is not None:
            return positions
    return np.arange(rows.height) % count if count else None


def positions_by_name(rows: pl.DataFrame) -> Integers | None:
    """Rows of different models are never one GPU's. A rare name is rather a torn line's."""
    if "gpu_name" not in rows.columns:
        return None
    names = rows["gpu_name"].cast(pl.String).str.strip_chars()
    counts = names.drop_nulls().unique_counts().to_numpy()
    models = names.drop_nulls().unique(maintain_order=True).filter(counts * 4 >= counts.max(initial=0))
    if not 1 < len(models) <= _MOST_GPUS:
        return None
    return names.replace_strict(models, range(len(models)), default=NO_GPU).fill_null(NO_GPU).to_numpy()


def _from_timing(time_s: Floats, count: int | None) -> Integers | None:
    steps_s = np.diff(time_s)
    if not count and len(time_s) <= _MOST_GPUS and steps_s.max() <= _SWEEP_STEP_S / 2:  # a single poll
        return np.arange(len(time_s)) if time_s[0] % 1 else None
    long_s = np.quantile(steps_s[:_EXAMPLE_ROWS], 1 - 0.5 / _MOST_GPUS, method="higher")
    is_start = np.append(True, steps_s > min(long_s / 2, np.inf if count else 10 * _SWEEP_STEP_S))
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=len(time_s))
    size = int(np.bincount(sizes).argmax()) if len(sizes) > 2 else int(sizes.max())
    is_whole = sizes == size
    if len(starts) < 2 or not 1 < size <= (count or _MOST_GPUS) or size != (count or size):
        return None
    if len(sizes) > 2 and is_whole[1:-1].mean() < _WHOLE_SWEEPS_SHARE:
        return None
    inner_s = float(np.median(steps_s[~is_start[1:]]))
    # With whole seconds, four rows a second may as well be one GPU polled four times.
    is_coarse = inner_s == 0 and np.median(steps_s[is_start[1:]]) <= 1 and not (time_s % 1).any()
    if not count and (is_coarse or inner_s > min(_SWEEP_STEP_S, long_s / 10)):
        return None
    sweep = np.cumsum(is_start) - 1
    positions = np.arange(len(time_s)) - starts[sweep]
    is_whole |= sizes % size == 0
    is_whole[-1] |= sizes[-1] < size  # the log was stopped within it
    return np.where(is_whole[sweep], positions % size, NO_GPU)


def _count_from_readings(rows: pl.DataFrame) -> int | None:
    """The period at which slow readings repeat, if they jump from each row to the next."""
    series = [(rows[name].to_numpy(), jump) for name, jump in _STEADY_FIELDS.items() if name in rows.columns]
    if "gpu_name" in rows.columns:
        series.append((codes_of(rows, ["gpu_name"]).astype(float), 0.1))
    for values, least_jump in series:
        if np.isnan(values).mean() > 0.2 or (jump := _mean_jump(values, 1)) < least_jump:
            continue
        for count in range(2, min(_MOST_GPUS, len(values) // 3) + 1):
            if _mean_jump(values, count) < _STEADIER_RATIO * jump:
                return count
    return None


def _mean_jump(values: Floats, rows_apart: int) -> float:
    return float(np.nansum(np.abs(values[rows_apart:] - values[:-rows_apart]))) / (len(values) - rows_apart)
