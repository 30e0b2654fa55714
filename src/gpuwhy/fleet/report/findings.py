"""A fleet's answer in a few sentences, and what an admin could change or switch on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.accounting.uses import WASTE
from gpuwhy.fleet.report.jobs import ADVICE, JobTable
from gpuwhy.fleet.report.usage import HOUR_US
from gpuwhy.fleet.report.words import group_called, unit_of
from gpuwhy.fleet.result import UNASSIGNED, FleetDiagnosis, Group, Usage
from gpuwhy.model.fields import EXPORTER_NAMES, FIELDS, exporter_name
from gpuwhy.model.result import Named
from gpuwhy.model.words import counted, listed, percent

WORTH_TELLING = 0.02  # of the allocated hours: on a cluster, that is whole GPUs
_OTHER_VENDORS = r"amd|rocm|tegra"

_CAUSES = {
    "idle": "held while nothing ran",
    "starved": "lost in gaps between kernels",
    "waiting": "spent in kernels that only busy-wait",
    "throttled": "at most lost to heat, a lowered power limit or a clock setting",
    "model_loaded": "spent with a model in memory and little or no traffic, which is not counted as waste",
}
_FLEET_ADVICE = ADVICE | {"throttled": "Check the cooling, power limits and clock settings of the GPUs that run slow."}


@dataclass(frozen=True)
class _Wanted:
    fields: tuple[str, ...]  # any one will do, and the first is asked for
    shows: str


_WANTED = (
    _Wanted(("gpu_util_pct", "gr_active_pct", "sm_active_pct"), "any activity"),
    _Wanted(("mem_util_pct", "dram_active_pct"), "hangs"),
    _Wanted(("mem_used_mib",), "loaded models"),
    _Wanted(("power_w", "energy_total_j"), "energy"),
    _Wanted(("sm_clock_mhz",), "slow GPUs"),
    _Wanted(("clock_events", "thermal_violation_s"), "proof of throttling"),
    _Wanted(("power_limit_w",), "lowered power limits"),
    _Wanted(("sm_active_pct",), "kernels that leave the GPU mostly empty"),
    _Wanted(("fp32_active_pct",), "FP32 work, as against a busy-wait"),
)


def findings_on(fleet: FleetDiagnosis, tally: Tally, jobs: JobTable) -> tuple[Finding, ...]:
    losses = [_loss(fleet, use) for use in _CAUSES if _is_worth_telling(fleet, use)]
    losses = [_with_unused_gpus(one, fleet, jobs) if one.code == "idle" else one for one in losses]
    losses.sort(key=lambda finding: -(finding.lost_s or 0))
    return (*losses, *_oversized(fleet, jobs), *_missing_fields(tally))


def _with_unused_gpus(idle: Finding, fleet: FleetDiagnosis, jobs: JobTable) -> Finding:
    unused = jobs.rows.drop_nulls("used_count")
    hours = float(unused["unused_us"].sum()) / HOUR_US
    if (share := hours / idle.evidence["gpu_hours"]) < th.LOSS_WORTH_TELLING:
        return idle
    advice = "Have jobs ask for only the GPUs that they use."
    return replace(
        idle,
        summary=f"{idle.summary} GPUs that a working job never used are {percent(min(share, 1))}.",
        evidence=Named({**idle.evidence, "unused_gpu_hours": hours}),
        advice=advice if share >= th.CONCENTRATED else f"{idle.advice} {advice}",
    )


def _oversized(fleet: FleetDiagnosis, jobs: JobTable) -> Iterator[Finding]:
    rows = jobs.rows.drop_nulls("fits")
    if (hours := float(rows["freed_us"].sum()) / HOUR_US) and hours >= WORTH_TELLING * fleet.allocated_gpu_hours:
        yield Finding(
            code="oversized",
            severity="info",
            gpus=(),
            summary=f"{counted(len(rows), 'job')} would fit a MIG slice or a smaller GPU, which would free "
            f"{unit_of(fleet).text(hours)}.",
            evidence=Named({"freed_gpu_hours": hours, "job_count": len(rows)}),
            advice="Offer them such a GPU, and compare the speed of one job there before moving the rest.",
        )


def _share(usage: Usage, use: str) -> float:
    hours = usage.hours_of(use)
    return hours / usage.allocated_gpu_hours if hours else 0.0


def _is_worth_telling(fleet: FleetDiagnosis, use: str) -> bool:
    """Healthy jobs have a few percent of gaps, which add up to much and call for nothing."""
    parts = (*fleet.groups, *fleet.jobs)
    is_normal = use == "starved" and all(_share(part, use) < th.LOSS_WORTH_TELLING for part in parts)
    return _share(fleet, use) >= WORTH_TELLING and not is_normal


def _loss(fleet: FleetDiagnosis, use: str) -> Finding:
    hours, share = fleet.hours_of(use) or 0.0, _share(fleet, use)
    worst = max(fleet.groups, key=lambda group: group.hours_of(use) or 0)
    summary = f"{unit_of(fleet).text(hours)} ({percent(share)} of allocated) were {_CAUSES[use]}."
    if len(fleet.groups) > 1:
        summary += f" Of them, {group_called(fleet, worst)} has {percent((worst.hours_of(use) or 0) / hours)}."
    return Finding(
        code=use,
        severity="warning" if use in WASTE and share >= th.LOSS_WORTH_TELLING else "info",
        gpus=(),
        summary=summary,
        evidence=Named({"gpu_hours": hours, "share_of_allocated": share, "largest_group": worst.name}),
        advice=_FLEET_ADVICE[use],
        lost_s=hours * 3600 if use in WASTE else None,
    )


def _missing_fields(tally: Tally) -> Iterator[Finding]:
    hosts, having = tally.counts["hosts", "all"], tally.counted("field")
    missing = [one for one in _WANTED if max(having.get(field, 0) for field in one.fields) < th.MOSTLY * hosts]
    formats = tally.counted("format")
    spellings, where = _spellings_for(max(formats, key=formats.__getitem__), missing)
    if named := {one: name for one, name in zip(missing, spellings, strict=True) if name}:
        yield Finding(
            code="missing_fields",
            severity="info",
            gpus=(),
            summary=f"More fields would show {'; '.join(one.shows for one in named)}.",
            evidence=Named({"dcgm_fields": [EXPORTER_NAMES[one.fields[0]] for one in named]}),
            advice=f"Add {listed(list(named.values()), len(named))} to {where}.",
        )


def _spellings_for(format_name: str, wanted: Sequence[_Wanted]) -> tuple[Sequence[str | None], str]:
    """What the tool that wrote this format calls each field, if it has it, and where the names go."""
    fields = [FIELDS[one.fields[0]] for one in wanted]
    if re.search(_OTHER_VENDORS, format_name):
        return [None] * len(wanted), ""
    if "nvidia-smi" in format_name:
        return [f.smi_query and f"`{f.smi_query}`" for f in fields], "the fields of `nvidia-smi --query-gpu`"
    if "dcgmi" in format_name:
        return [f"`{field.dcgm_id}`" for field in fields], "the fields of `dcgmi dmon -e`"
    return [exporter_name(field.name, "`") for field in fields], "dcgm-exporter's counters file"


def headline(fleet: FleetDiagnosis) -> str:
    missing = f"Incomplete: {counted(len(fleet.failures), 'input')} could not be read. " if fleet.failures else ""
    doubts = [note.message.partition(". ")[0] + ". " for note in fleet.notes if note.code == "outside_jobs"]
    if not fleet.has_owners and any(note.code in ("unknown_node", "no_dates") for note in fleet.notes):
        doubts.append("No sample could be joined to a Slurm job: see the notes. ")
    return missing + "".join(doubts) + " ".join(_sentences(fleet))


def _is_to_blame(group: Group) -> bool:
    return bool(group.wasted_gpu_hours) and group.name != UNASSIGNED


def _sentences(fleet: FleetDiagnosis) -> Iterator[str]:
    unit, allocated, wasted = unit_of(fleet), fleet.allocated_gpu_hours, fleet.wasted_gpu_hours
    if not allocated:
        yield f"None of the {unit.text(fleet.gpu_hours)} was {'allocated' if fleet.has_owners else 'used'}."
        return
    if wasted is None:
        yield f"The {unit.text(fleet.gpu_hours)} have no reading of activity, so the waste cannot be told."
        return
    of_allocated = f"of {unit.figure(allocated)} allocated {unit.name}"
    yield f"{unit.figure(wasted)} {of_allocated} were wasted ({percent(wasted / allocated)})."
    if wasted >= WORTH_TELLING * allocated and len(fleet.groups) > 1 and _is_to_blame(worst := fleet.groups[0]):
        cause = max(WASTE, key=lambda use: worst.hours_of(use) or 0)
        most = unit.figure(worst.wasted_gpu_hours or 0)
        yield f"The most was wasted by {group_called(fleet, worst)}: {most}, mainly {cause}."
    if fleet.unassigned_gpu_hours >= WORTH_TELLING * allocated:
        yield f"For {unit.text(fleet.unassigned_gpu_hours)} on shared nodes, the job cannot be told."
    if fleet.unknown_gpu_hours >= th.LOSS_WORTH_TELLING * allocated:
        yield f"Of {unit.figure(fleet.unknown_gpu_hours)} allocated {unit.name} the readings cannot tell."
    if free := fleet.unallocated_gpu_hours:
        yield f"Another {unit.text(free)} were {'unallocated' if fleet.has_owners else 'unused'}."
