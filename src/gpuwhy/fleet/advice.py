"""What an admin could change or switch on, and what to know about the data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.fleet.jobs import ADVICE
from gpuwhy.fleet.result import FleetDiagnosis, Group
from gpuwhy.fleet.tally import Tally
from gpuwhy.fleet.uses import WASTE
from gpuwhy.model.result import Named, Note
from gpuwhy.model.words import counted, figure, listed, percent

WORTH_TELLING = 0.02  # of the allocated hours: on a cluster, that is whole GPUs
_OVERLAP_RATIO = 1.05  # of a GPU's span; its first sample's interval lies before that span

_CAUSES = {
    "idle": "held while nothing ran",
    "starved": "lost in gaps between kernels",
    "waiting": "spent in spinning kernels",
    "throttled": "at most lost to heat, a lowered power limit or a clock setting",
    "model_loaded": "spent with a model in memory and little or no traffic, which is not counted as waste",
}
_FLEET_ADVICE = ADVICE | {"throttled": "Check the cooling, power limits and clock settings of the GPUs that run slow."}


@dataclass(frozen=True)
class _Wanted:
    fields: tuple[str, ...]  # any one will do
    dcgm_name: str  # the long-standing name, which DCGM 4 still takes
    shows: str


_WANTED = (
    _Wanted(("gpu_util_pct", "gr_active_pct", "sm_active_pct"), "DCGM_FI_DEV_GPU_UTIL", "any activity"),
    _Wanted(("mem_util_pct", "dram_active_pct"), "DCGM_FI_DEV_MEM_COPY_UTIL", "hangs"),
    _Wanted(("mem_used_mib",), "DCGM_FI_DEV_FB_USED", "loaded models"),
    _Wanted(("power_w", "energy_total_j"), "DCGM_FI_DEV_POWER_USAGE", "energy"),
    _Wanted(("sm_clock_mhz",), "DCGM_FI_DEV_SM_CLOCK", "slow GPUs"),
    _Wanted(("clock_events", "thermal_violation_s"), "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "proof of throttling"),
    _Wanted(("power_limit_w",), "DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "lowered power limits"),
    _Wanted(("sm_active_pct",), "DCGM_FI_PROF_SM_ACTIVE", "kernels that leave the GPU mostly empty"),
    _Wanted(("fp32_active_pct",), "DCGM_FI_PROF_PIPE_FP32_ACTIVE", "FP32 work, as against a spin"),
)


def findings_on(fleet: FleetDiagnosis, tally: Tally) -> tuple[Finding, ...]:
    losses = [finding for use in _CAUSES if (finding := _loss(fleet, use))]
    losses.sort(key=lambda finding: -(finding.lost_s or 0))
    return (*losses, *_missing_fields(tally))


def _loss(fleet: FleetDiagnosis, use: str) -> Finding | None:
    hours = fleet.hours_of(use) or 0.0
    share = hours / fleet.allocated_gpu_hours if hours else 0.0
    if share < WORTH_TELLING:
        return None
    worst = max(fleet.groups, key=lambda group: group.hours_of(use) or 0)
    summary = f"{figure(hours)} GPU-hours ({percent(share)} of allocated) were {_CAUSES[use]}."
    return Finding(
        code=use,
        severity="warning" if use in WASTE and share >= th.LOSS_WORTH_TELLING else "info",
        gpus=(),
        summary=summary + _whose(fleet, worst, use),
        evidence=Named({"gpu_hours": hours, "share_of_allocated": share, "largest_group": worst.name}),
        advice=_FLEET_ADVICE[use],
        lost_s=hours * 3600 if use in WASTE else None,
    )


def _whose(fleet: FleetDiagnosis, worst: Group, use: str) -> str:
    if len(fleet.groups) < 2:
        return ""
    return f" {worst.name} has {percent((worst.hours_of(use) or 0) / (fleet.hours_of(use) or 1))} of them."


def _missing_fields(tally: Tally) -> Iterator[Finding]:
    hosts, having = tally.counts["hosts", "all"], tally.counted("field")
    missing = [one for one in _WANTED if max(having.get(field, 0) for field in one.fields) < th.MOSTLY * hosts]
    if missing:
        names = [one.dcgm_name for one in missing]
        quoted = [f"`{name}`" for name in names]
        yield Finding(
            code="missing_fields",
            severity="info",
            gpus=(),
            summary=f"More fields would show {'; '.join(one.shows for one in missing)}.",
            evidence=Named({"dcgm_fields": names}),
            advice=f"Add {listed(quoted, len(names))} to dcgm-exporter's counters file.",
        )


def notes_on(fleet: FleetDiagnosis, tally: Tally, totals: dict[str, int]) -> tuple[Note, ...]:
    return (*_of_readers(tally), *_of_coverage(fleet, tally.tables["gpus"]), *_of_attribution(fleet, totals))


def _of_readers(tally: Tally) -> Iterator[Note]:
    hosts = tally.counts["hosts", "all"]
    for code, count in tally.counted("note").items():
        host, message = tally.examples[code]
        where = "" if hosts == 1 else f"On {host}: " if count == 1 else f"On {counted(count, 'host')}, such as {host}: "
        yield Note(code, where + message)


def _of_coverage(fleet: FleetDiagnosis, gpus: pl.DataFrame) -> Iterator[Note]:
    if gapped := int((gpus["missing_us"] > 0).sum()):
        message = (
            f"{counted(gapped, 'GPU')} had gaps with no samples, {figure(fleet.missing_gpu_hours)} GPU-hours in all"
        )
        yield Note("gap", f"{message}. That time is in none of the figures.")
    if fleet.unknown_gpu_hours:
        hours = figure(fleet.unknown_gpu_hours)
        yield Note("no_activity", f"{hours} GPU-hours have no usable reading of activity, so their waste is unknown.")
    span_us = 1e6 * (pl.col("last_s") - pl.col("first_s"))
    if twice := gpus.filter((pl.col("hosts") > 1) & (pl.col("covered_us") > _OVERLAP_RATIO * span_us)).height:
        message = f"{counted(twice, 'GPU')} reported under two host names at once, so that time counts twice."
        yield Note("scraped_twice", f"{message} Pick one scrape with --label job=NAME.")


def _of_attribution(fleet: FleetDiagnosis, totals: dict[str, int]) -> Iterator[Note]:
    if not fleet.has_owners:
        yield Note(
            "no_owners",
            "No sample names a pod, job or user. A GPU counts as allocated while it works or holds memory, so one that "
            "is reserved but untouched shows as unallocated. Turn on dcgm-exporter's Kubernetes or HPC job mapping, "
            "or name your own label with --job-label.",
        )
    if fleet.shared_gpu_hours:
        message = f"{figure(fleet.shared_gpu_hours)} GPU-hours were on GPUs with several holders at once"
        yield Note("shared_gpu", f"{message}. They count once, in equal shares: the readings do not say who did what.")
    metered_hours = totals["metered_us"] / 3600e6
    if 0 < metered_hours < 0.999 * fleet.gpu_hours:
        yield Note(
            "no_power", f"Energy covers only the {percent(metered_hours / fleet.gpu_hours)} of GPU-hours with power."
        )


def headline(fleet: FleetDiagnosis) -> str:
    missing = f"Incomplete: {counted(len(fleet.failures), 'input')} could not be read. " if fleet.failures else ""
    return missing + " ".join(_sentences(fleet))


def _sentences(fleet: FleetDiagnosis) -> Sequence[str]:
    whole, allocated, wasted = figure(fleet.gpu_hours), fleet.allocated_gpu_hours, fleet.wasted_gpu_hours
    if not allocated:
        return [f"None of the {whole} GPU-hours was {'allocated' if fleet.has_owners else 'used'}."]
    if wasted is None:
        return [f"The {whole} GPU-hours have no reading of activity, so the waste cannot be told."]
    sentences = [
        f"{figure(wasted)} of {figure(allocated)} allocated GPU-hours were wasted ({percent(wasted / allocated)})."
    ]
    if wasted >= WORTH_TELLING * allocated and len(fleet.groups) > 1:
        worst = fleet.groups[0]
        cause = max(WASTE, key=lambda use: worst.hours_of(use) or 0)
        sentences.append(f"The largest share is {worst.name}'s: {figure(worst.wasted_gpu_hours or 0)}, mainly {cause}.")
    if fleet.unknown_gpu_hours >= th.LOSS_WORTH_TELLING * allocated:
        sentences.append(f"Of {figure(fleet.unknown_gpu_hours)} allocated GPU-hours the readings cannot tell.")
    if free := fleet.unallocated_gpu_hours:
        sentences.append(f"Another {figure(free)} GPU-hours were {'unallocated' if fleet.has_owners else 'unused'}.")
    return sentences
