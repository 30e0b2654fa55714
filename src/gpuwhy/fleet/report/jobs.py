"""Ranks the jobs, and says of each what it lost and why."""

from collections import Counter
from collections.abc import Sequence
from typing import cast

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Bottleneck, Confidence
from gpuwhy.analysis.vocabulary import BOTTLENECKS
from gpuwhy.fleet.accounting.charges import JOB_KEYS, WHOLE_US
from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.accounting.uses import USES, WASTE
from gpuwhy.fleet.report.usage import WASTED_US, Meter, Row
from gpuwhy.fleet.result import Job
from gpuwhy.model.result import Named
from gpuwhy.model.words import percent

ADVICE = {
    "idle": "Release the GPU when nothing runs: cull idle notebooks, and do CPU stages in a job with no GPU.",
    "starved": "Feed it faster (more loader workers, prefetching, data on local disk), or give it a smaller GPU.",
    "waiting": "Look for a hung or slow rank, and set a collective timeout so that a hang ends the job.",
    "throttled": "This is the machine's fault, not the job's: see the GPUs that run slow.",
    "model_loaded": "If it serves requests, share its GPU or scale it to zero when quiet. If it never does, stop it.",
}
_LOST = {
    "idle": "Ran nothing for {share} of its time",
    "starved": "Starved: gaps between kernels took {share} of its time",
    "waiting": "Spun for {share} of its time, as in a hang or a stalled collective",
    "throttled": "Lost up to {share} of its time to a held clock",
}


def ranked_jobs(tally: Tally, meter: Meter, most: int) -> tuple[tuple[Job, ...], tuple[Job, ...]]:
    """The jobs that waste most, and those that most keep a model loaded with little traffic."""
    rows, resting = tally.tables["jobs"], pl.col("model_loaded_us")
    wasteful = rows.filter((WASTED_US > 0) & (resting * th.LOSS_WORTH_TELLING <= WASTED_US))
    rankings = (
        wasteful.sort(-WASTED_US, *JOB_KEYS).head(most),
        rows.filter(resting >= th.MOSTLY * WHOLE_US).sort(-resting, *JOB_KEYS).head(most),
    )
    verdicts = tally.tables["verdicts"].join(pl.concat(rankings), on=JOB_KEYS, how="semi", nulls_equal=True)
    readings = verdicts.rows_by_key(JOB_KEYS, named=True)
    first, second = (
        tuple(
            _job(row, readings[tuple(row[key] for key in JOB_KEYS)], causes, meter)
            for row in ranking.iter_rows(named=True)
        )
        for ranking, causes in zip(rankings, (WASTE, ("model_loaded",)), strict=True)
    )
    return first, second


def _job(row: Row, readings: Sequence[Row], causes: Sequence[str], meter: Meter) -> Job:
    bottleneck, confidence = _overall(readings)
    cause = max(causes, key=lambda use: row[f"{use}_us"])
    label, value, namespace = (row[key] for key in JOB_KEYS)
    return Job(
        name=f"{namespace}/{value}" if namespace else value if label in ("pod", "job_name", "job") else f"job {value}",
        labels=Named({**({"namespace": namespace} if namespace else {}), label: value}),
        owner=None if row["owner"] == value and not namespace else row["owner"],
        cause=cause,
        bottleneck=bottleneck,
        confidence=confidence,
        verdict=_verdict(row, cause, bottleneck, confidence),
        advice=ADVICE[cause],
        start_unix_s=row["first_s"],
        end_unix_s=row["last_s"],
        **meter.usage(row),
    )


def _overall(readings: Sequence[Row]) -> tuple[Bottleneck, Confidence]:
    """As for one GPU: the bottleneck of most of the time with work, and the confidence of most of that."""
    readings = sorted(readings, key=lambda row: (-row["whole_us"], row["bottleneck"], row["confidence"]))
    with_work = [row for row in readings if row["bottleneck"] not in ("idle", "unknown")]
    held_us: Counter[str] = Counter()
    for row in with_work or [row for row in readings if row["bottleneck"] == "idle"] or readings:
        held_us[row["bottleneck"]] += row["whole_us"]
    bottleneck, most_us = held_us.most_common(1)[0]
    confidence = next(row["confidence"] for row in readings if row["bottleneck"] == bottleneck)
    if confidence == "high" and most_us < th.DOMINANT_SHARE * held_us.total():
        confidence = "medium"
    return cast(Bottleneck, bottleneck), confidence


def _verdict(row: Row, cause: str, bottleneck: Bottleneck, confidence: Confidence) -> str:
    share = row[f"{cause}_us"] / sum(row[f"{use}_us"] for use in USES)
    if cause == "model_loaded":
        if bottleneck == "idle":
            return "Holds memory, and no work was seen: a server without requests, or a forgotten process."
        return f"Holds memory and is {percent(row['active_us'] / row['read_us'])} active, as a quiet server is."
    if bottleneck == "idle":
        return "Held the GPU and ran nothing."
    reading = BOTTLENECKS[bottleneck] + (" (low confidence)" if confidence == "low" else "")
    if share < th.LOSS_WORTH_TELLING and bottleneck != cause:
        return f"Mostly {reading}, and loses little for its size."
    lost = _LOST[cause].format(share=percent(share))
    return f"{lost}." if bottleneck == cause else f"{lost}; otherwise {reading}."
