"""Puts readings that were taken at other moments onto one GPU's polls."""

import numpy as np
import polars as pl

from gpuwhy.model.recording import SLOW_INTERVAL_S

REACH_INTERVALS = 2.5  # one slow reading may fail without leaving a hole


def reach_s(poll_interval_s: float) -> float:
    return REACH_INTERVALS * max(SLOW_INTERVAL_S, poll_interval_s)


def with_glimpses(polls: pl.DataFrame, readings: pl.DataFrame, within_s: float) -> pl.DataFrame:
    """Readings of an instant stand for the polls nearest to them."""
    return _overlaid(
        polls, polls.select("time_s").join_asof(readings, on="time_s", strategy="nearest", tolerance=within_s)
    )


def with_means(polls: pl.DataFrame, readings: pl.DataFrame, poll_interval_s: float) -> pl.DataFrame:
    """A mean since the reading before stands for the polls of that span."""
    # At equal rates it is taken just before or just after its poll, so go by the middle of the poll's interval.
    middles = polls.select(pl.col("time_s") - poll_interval_s / 2)
    return _overlaid(
        polls, middles.join_asof(readings, on="time_s", strategy="forward", tolerance=reach_s(poll_interval_s))
    )


def with_counters(polls: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """Counters rise evenly between their readings. A reset stays one step."""
    polled_s, columns = polls["time_s"].to_numpy(), []
    for name in readings.drop("time_s").columns:
        read_s, totals = (column.to_numpy() for column in readings.select("time_s", name).drop_nulls())
        if not len(read_s):
            continue
        before = np.clip(np.searchsorted(read_s, polled_s, side="right") - 1, 0, None)
        values = totals[before] if name.startswith("ecc_") else np.interp(polled_s, read_s, totals)
        was_reset = totals[np.minimum(before + 1, len(totals) - 1)] < totals[before]
        is_unread = (polled_s < read_s[0]) | (polled_s > read_s[-1])
        values = np.where(is_unread, np.nan, np.where(was_reset, totals[before], values))
        columns.append(pl.Series(name, values, nan_to_null=True))
    return polls.with_columns(columns)


def with_buffered(polls: pl.DataFrame, buffers: pl.DataFrame) -> pl.DataFrame:
    """Where the driver sampled a poll's interval more than once, the mean of that replaces the poll's one glimpse."""
    polled_s = polls["time_s"].to_numpy()
    whole = buffers.filter(pl.col("ages_ms").list.len() == pl.col("values").list.len())
    for name in polls.drop("time_s").columns:
        samples = whole.filter(pl.col("field") == name).drop("field")
        if samples.is_empty():
            continue
        samples = samples.explode("ages_ms", "values").drop_nulls()
        poll = np.searchsorted(polled_s, samples["time_s"].to_numpy() - samples["ages_ms"].to_numpy() / 1e3)
        counts = np.bincount(poll, minlength=len(polls))[: len(polls)]
        sums = np.bincount(poll, samples["values"].to_numpy(), minlength=len(polls))[: len(polls)]
        means = np.where(counts > 1, np.round(sums / np.maximum(counts, 1), 3), np.nan)
        polls = polls.with_columns(pl.Series(name, means, nan_to_null=True).fill_null(polls[name]))
    return polls


def with_xids(polls: pl.DataFrame, events: pl.DataFrame) -> pl.DataFrame:
    """Each poll gets the last error's number, as in DCGM. Errors that came together take a poll each."""
    firsts = events.drop_nulls().unique("xid", keep="first", maintain_order=True)
    xids, end = np.zeros(len(polls)), len(polls)
    for time_s, xid in reversed(firsts.select("time_s", "xid").rows()):
        start = max(0, min(end - 1, int(np.searchsorted(polls["time_s"].to_numpy(), time_s))))
        xids[start:end], end = xid, start
    return polls.with_columns(pl.Series("xid", xids))


def _overlaid(polls: pl.DataFrame, newer: pl.DataFrame) -> pl.DataFrame:
    columns = newer.drop("time_s").get_columns()
    return polls.with_columns(c.fill_null(polls[c.name]) if c.name in polls.columns else c for c in columns)
