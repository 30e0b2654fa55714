"""A fleet's answer in a few sentences."""

from collections.abc import Iterator

from gpuwhy.analysis import thresholds as th
from gpuwhy.fleet.accounting.uses import WASTE
from gpuwhy.fleet.report.findings import WORTH_TELLING
from gpuwhy.fleet.report.words import group_called, unit_of
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.model.words import counted, percent


def headline(fleet: FleetDiagnosis) -> str:
    missing = f"Incomplete: {counted(len(fleet.failures), 'input')} could not be read. " if fleet.failures else ""
    return missing + " ".join(_sentences(fleet))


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
    if wasted >= WORTH_TELLING * allocated and len(fleet.groups) > 1:
        worst = fleet.groups[0]
        cause = max(WASTE, key=lambda use: worst.hours_of(use) or 0)
        most = unit.figure(worst.wasted_gpu_hours or 0)
        yield f"The largest share is that of {group_called(fleet, worst)}: {most}, mainly {cause}."
    if fleet.unknown_gpu_hours >= th.LOSS_WORTH_TELLING * allocated:
        yield f"Of {unit.figure(fleet.unknown_gpu_hours)} allocated {unit.name} the readings cannot tell."
    if free := fleet.unallocated_gpu_hours:
        yield f"Another {unit.text(free)} were {'unallocated' if fleet.has_owners else 'unused'}."
