"""A fleet against the period before."""

from gpuwhy.fleet.report.words import unit_of
from gpuwhy.fleet.result import UNALLOCATED, Change, FleetDiagnosis, Trend, Usage
from gpuwhy.model.words import percent

_ALIKE = 0.9  # of the hours with samples; with fewer in one period, only shares compare
_SAME_SHARE = 0.005


def trend_of(fleet: FleetDiagnosis, previous: FleetDiagnosis) -> Trend:
    now, before = ({group.name: group for group in one.groups} for one in (fleet, previous))
    changes = [_change(name, now.get(name), before.get(name)) for name in now | before if name != UNALLOCATED]
    changes.sort(key=lambda one: (-abs((one.wasted_gpu_hours or 0) - (one.previous_wasted_gpu_hours or 0)), one.name))
    total = _change("All", fleet, previous)
    verdict = _verdict(fleet, previous)
    return Trend(verdict, previous.complete, previous.start_unix_s, previous.end_unix_s, total, tuple(changes))


def _change(name: str, now: Usage | None, before: Usage | None) -> Change:
    def hours(usage: Usage | None) -> tuple[float, float | None]:
        return (usage.allocated_gpu_hours, usage.wasted_gpu_hours) if usage else (0.0, 0.0)

    return Change(name, *hours(now), *hours(before))


def _verdict(fleet: FleetDiagnosis, previous: FleetDiagnosis) -> str:
    if fleet.wasted_gpu_hours is None or previous.wasted_gpu_hours is None:
        return "One of the periods has no reading of activity, so their waste cannot be compared."
    unit = unit_of(fleet)
    now, before = ((one.wasted_gpu_hours or 0) / (one.allocated_gpu_hours or 1) for one in (fleet, previous))
    way = "About as in" if abs(now - before) < _SAME_SHARE else "Better than" if now < before else "Worse than"
    verdict = (
        f"{way} the period before: {percent(now)} of the allocated time was wasted, against {percent(before)} "
        f"({unit.figure(fleet.wasted_gpu_hours)} against {unit.text(previous.wasted_gpu_hours)})."
    )
    if not _ALIKE < previous.gpu_hours / fleet.gpu_hours < 1 / _ALIKE:
        hours = f"{unit.figure(previous.gpu_hours)} then and {unit.text(fleet.gpu_hours)} now"
        verdict += f" The samples cover {hours}, so only the shares compare."
    return verdict + ("" if previous.complete else " Some inputs of that period could not be read.")
