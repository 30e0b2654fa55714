"""Finds which rows belong to one poll, without a loop over rows."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

_DENSE_TABLE_SIZE = 1 << 22
_FIRST_ROWS = 10_000
_SAME_POLL_SHARE = 0.25  # of the usual step: the rows of one poll come much closer together than two polls
_SAME_POLL_S = 0.1  # where nothing repeats to show the usual step


def codes_of(rows: pl.DataFrame, columns: Sequence[str]) -> Integers:
    """A number from 0 up for each distinct combination of the columns, of those that `rows` has."""
    codes = np.zeros(rows.height, np.int64)
    count = 1
    for name in columns:
        if name not in rows.columns:
            continue
        column = rows[name].cast(pl.Categorical) if rows[name].dtype == pl.String else rows[name]
        column = column.to_physical()
        if not column.has_nulls() and column.min() == column.max():
            continue
        own, own_count = dense((column.cast(pl.Int64).fill_null(-1) + 1 if column.has_nulls() else column).to_numpy())
        codes, count = (own, own_count) if count == 1 else dense(codes * own_count + own)
    return codes


def examples_of(codes: Integers, count: int) -> Integers:
    """A row for each code. The first rows mostly have them all."""
    examples = np.full(count, -1)
    for end in (_FIRST_ROWS, len(codes)):
        examples[codes[:end]] = np.arange(len(codes[:end]))
        if examples.min(initial=0) >= 0:
            break
    return examples


def stable_order(codes: Integers) -> Integers:
    """The order that groups equal codes. NumPy sorts narrow integers in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(int(codes.max(initial=0)))), kind="stable")


def previous_occurrence(codes: Integers) -> Integers:
    """For each row the position of the last one before it with the same code, or -1."""
    order = stable_order(codes)
    previous = np.full(len(codes), -1)
    repeats = codes[order[1:]] == codes[order[:-1]]
    previous[order[1:][repeats]] = order[:-1][repeats]
    return previous


def polls_between_repeats(previous: Integers) -> Integers:
    """Numbers the polls: a new one starts at the first row whose `previous` lies within the current one."""
    count = len(previous)
    positions = np.arange(count + 1)
    latest = np.maximum.accumulate(previous)
    width = int(np.searchsorted(latest, 0))
    if not count or np.array_equal(previous[width:], positions[: count - width]):
        return positions[:count] // max(width, 1)
    jump = np.searchsorted(latest, positions)  # from a poll's start to the next poll's
    starts = np.zeros(1, np.int64)
    while starts[-1] < count:  # each round doubles the polls known
        starts, jump = np.concatenate([starts, jump[starts]]), jump[jump]
    is_start = np.zeros(count + 1, np.int64)
    is_start[starts] = 1
    return np.cumsum(is_start[:count]) - 1


def polls_within(groups: Integers, series: Integers, metrics: Integers | None = None) -> Integers:
    """Numbers each group's polls from 0. A new one starts where a series comes again, or a finished metric does."""
    order = stable_order(groups)
    previous = previous_occurrence(series[order])
    if metrics is not None:  # -1 is no metric
        again = previous_occurrence(metrics[order] + 1)
        again[(again == np.arange(len(again)) - 1) | (metrics[order] < 0)] = -1
        previous = np.maximum(again, previous)
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sizes = np.diff(firsts, append=len(groups))
    previous = np.where(previous >= np.repeat(firsts, sizes), previous, -1)
    previous[firsts[1:]] = firsts[1:] - 1
    in_order, polls = polls_between_repeats(previous), np.empty_like(order)
    polls[order] = in_order - np.repeat(in_order[firsts], sizes)
    return polls


def aligned_times(time_s: Floats, gpu: Integers, series: Integers) -> Floats:
    """Gives the rows of one poll of a GPU one time, where each of its series was stamped a moment apart."""
    order = np.lexsort((time_s, gpu))
    ordered_s, is_same_gpu = time_s[order], np.diff(gpu[order]) == 0
    steps_s = np.diff(ordered_s)
    previous = previous_occurrence(series[order])
    own_steps_s = (ordered_s - ordered_s[previous])[previous >= 0]
    own_steps_s = own_steps_s[own_steps_s > 0]
    within_s = _SAME_POLL_SHARE * float(np.median(own_steps_s)) if len(own_steps_s) else _SAME_POLL_S
    goes_on = is_same_gpu & (steps_s < within_s)
    first = np.maximum.accumulate(np.where(np.append(False, goes_on), 0, np.arange(len(order))))
    # A series that is polled again inside such a run shows that the run is no single poll.
    is_spoilt = np.zeros(len(order), bool)
    is_spoilt[first[(previous >= first) & (ordered_s > ordered_s[previous])]] = True
    aligned_s = np.empty_like(time_s)
    aligned_s[order] = np.where(is_spoilt[first], ordered_s, ordered_s[first])
    return aligned_s


def dense(values: Integers) -> tuple[Integers, int]:
    """The values renumbered from 0 in their own order, and how many distinct ones there are."""
    if len(values) and values.min() >= 0 and values.max() < max(_DENSE_TABLE_SIZE, 4 * len(values)):
        is_present = np.zeros(int(values.max()) + 1, bool)
        is_present[values] = True
        return (np.cumsum(is_present) - 1)[values], int(is_present.sum())
    distinct, codes = np.unique(values, return_inverse=True)
    return codes, len(distinct)
