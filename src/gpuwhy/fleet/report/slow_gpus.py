"""Finds the GPUs that throttle, or that run slower than the others of their model."""

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.fleet.accounting.clock_health import LIMITERS, LOADS
from gpuwhy.fleet.report.usage import HOUR_US, Row
from gpuwhy.fleet.result import SlowGpu
from gpuwhy.model.words import figure, percent

LEAST_PEERS = 3  # with the GPU itself; the median of two says nothing of which is odd
LEAST_LOAD_US = 120e6  # of heavy work, for a clock to be compared: the clock takes a while to settle
LEAST_HELD_US = 3600e6  # a limiter that held this long is listed, even as a small share of a long history

_CAUSES = {
    "power": "a lowered power limit",
    "thermal": "heat",
    "hw_slowdown": "a hardware slowdown",
    "clock_setting": "a clock setting",
}


def slow_gpus_of(gpus: pl.DataFrame) -> list[SlowGpu]:
    """The costliest first."""
    rows = _with_limiter(_with_peers(gpus))
    is_slow = (pl.col("clock_mhz") < th.STRAGGLER_CLOCK_RATIO * pl.col("peer_clock_mhz")).fill_null(False)
    shortfall = 1 - pl.col("clock_mhz") / pl.col("peer_clock_mhz")
    behind_us = (shortfall * (pl.col("walled_us") + pl.col("free_us"))).fill_null(0)
    rows = rows.with_columns(is_slow=is_slow).filter(pl.col("is_slow") | pl.col("limiter").is_not_null())
    rows = rows.sort(pl.col("limiter").ne_missing("hw_slowdown"), -pl.max_horizontal("lost_us", behind_us), "gpu_key")
    return [_slow_gpu(row) for row in rows.iter_rows(named=True)]


def _with_peers(gpus: pl.DataFrame) -> pl.DataFrame:
    def mean(total: str, time_us: str) -> pl.Expr:
        return pl.when(pl.col(time_us) >= LEAST_LOAD_US).then(pl.col(total) * 1e6 / pl.col(time_us))

    def usual(name: str) -> pl.Expr:
        is_enough = (pl.col(name).count() >= LEAST_PEERS) & pl.col("name").first().is_not_null()
        return pl.when(is_enough).then(pl.col(name).median()).over("name")

    means = {f"{load}_mhz": mean(f"{load}_mhz_s", f"{load}_us") for load in LOADS}
    gpus = gpus.with_columns(**means, temp_c=mean("temp_c_s", "warm_us"))
    is_walled = pl.col("walled_us") > pl.col("free_us")
    return gpus.with_columns(
        is_walled=is_walled,
        clock_mhz=pl.when(is_walled).then("walled_mhz").otherwise("free_mhz"),
        # A GPU that is off the wall and still slower than those at it is slow by any measure.
        peer_clock_mhz=pl.coalesce(pl.when(~is_walled).then(usual("free_mhz")), usual("walled_mhz")),
        peer_temp_c=usual("temp_c"),
    )


def _with_limiter(gpus: pl.DataFrame) -> pl.DataFrame:
    """The limiter that held longest, of those that held for long enough."""

    def share(kind: str) -> pl.Expr:
        return pl.col(f"{kind}_us") / pl.col("covered_us" if kind == "hw_slowdown" else "loaded_us").clip(1)

    def held_us(kind: str) -> pl.Expr:
        is_listed = (share(kind) >= th.LIMITER_MIN_SHARE) | (pl.col(f"{kind}_us") >= LEAST_HELD_US)
        return pl.when(is_listed).then(f"{kind}_us")

    longest_us = pl.max_horizontal(map(held_us, LIMITERS))
    limiter = pl.coalesce(pl.when(held_us(kind) == longest_us).then(pl.lit(kind)) for kind in LIMITERS)
    return gpus.with_columns(
        limiter=limiter, limiter_share=pl.coalesce(pl.when(limiter == kind).then(share(kind)) for kind in LIMITERS)
    )


def _slow_gpu(row: Row) -> SlowGpu:
    basis = row["limiter"] and ("reported" if row[f"{row['limiter']}_reported"] else "inferred")
    return SlowGpu(
        **{name: row[name] for name in ("host", "id", "name", "uuid", "limiter", "limiter_share")},
        **{name: row[name] for name in ("clock_mhz", "peer_clock_mhz", "temp_c", "peer_temp_c")},
        verdict=_verdict(row, basis),
        basis=basis,
        throttled_gpu_hours=row["lost_us"] / HOUR_US,
    )


def _verdict(row: Row, basis: str | None) -> str:
    sentences = []
    if kind := row["limiter"]:
        of_what = "the time" if kind == "hw_slowdown" else "its active time"
        sentences.append(f"Held back by {_CAUSES[kind]} ({basis}) for {percent(row['limiter_share'])} of {of_what}.")
    if row["is_slow"]:
        heat = (
            f", at {row['temp_c']:.0f} C against {row['peer_temp_c']:.0f} C"
            if row["temp_c"] and row["peer_temp_c"]
            else ""
        )
        sentences.append(
            f"Runs heavy work at {figure(row['clock_mhz'])} MHz against {figure(row['peer_clock_mhz'])} MHz for its "
            f"model{heat}."
        )
    if not kind:
        doubt = (
            "It is at its power limit, so its work may just be heavier." if row["is_walled"] else "No field says why."
        )
        sentences.append(doubt)
    return " ".join(sentences)
