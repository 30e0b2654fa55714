"""A fleet's diagnosis: the answer and what to do, where the hours went, then who and which."""

from collections.abc import Sequence

from gpuwhy.fleet.accounting.uses import WASTE
from gpuwhy.fleet.report.words import unit_of
from gpuwhy.fleet.result import UNALLOCATED, FleetDiagnosis, Job, Trend
from gpuwhy.model.words import counted, percent
from gpuwhy.render.text.layout.page import Page, shortened, write_columns
from gpuwhy.render.text.parts.findings import write_findings, write_notes
from gpuwhy.render.wording.fleet import (
    TREND_HEADERS,
    USES,
    amount,
    change_cells,
    extent,
    gpu_called,
    owner_beside,
    priced,
    shares_of,
    stall,
    stalled_verdict,
    time_amounts,
    verdict_of,
)

_MOST_GROUPS = 20
_MOST_FAILURES = 10
_ABOUT_OWNERS = ("no_owners", "unassigned", "unseen_nodes", "outside_jobs", "assumed_zone", "no_gpu_counts")
_BAR_CELLS = 16
_LONGEST_NAME = 120


def render(result: FleetDiagnosis, width: int) -> Page:
    page = Page(width)
    stalled = result.stalled_jobs
    page.paragraph(result.verdict if stalled is None else stalled_verdict(stalled), style="bold")
    if result.trend:
        page.paragraph(result.trend.verdict, style="bold")
    page.paragraph(f"{result.source}{' (simulated)' if result.simulated else ''}: {extent(result)}", style="dim")
    _write_failures(page, result)
    if stalled is not None:
        for job in stalled:
            page.paragraph(stall(job), lead="  ", indent=4)
        write_notes(page, [note for note in result.notes if note.code in _ABOUT_OWNERS])
        return page
    write_findings(page, result.findings, name_gpus=False)
    _write_budget(page, result)
    _write_groups(page, result)
    if result.trend:
        _write_trend(page, result, result.trend)
    if result.jobs:
        page.heading("Costliest jobs", f"of {result.job_count:,}, by {unit_of(result).name} wasted")
        _write_jobs(page, result, result.jobs)
    if result.model_loaded_jobs:
        page.heading("Model loaded, little traffic", "not counted as waste")
        _write_jobs(page, result, result.model_loaded_jobs)
    if result.oversized_jobs:
        page.heading("Would fit a smaller GPU", f"by {unit_of(result).name} freed")
        _write_jobs(page, result, result.oversized_jobs)
    _write_slow_gpus(page, result)
    write_notes(page, result.notes)
    return page


def _write_failures(page: Page, fleet: FleetDiagnosis) -> None:
    if fleet.failures:
        page.heading("Not read", "and missing from every figure")
    for failure in fleet.failures[:_MOST_FAILURES]:
        page.paragraph(f"{failure.source}: {failure.message}", lead="  ", style="yellow", indent=4)
    _write_rest(page, len(fleet.failures) - _MOST_FAILURES, "--json has each")


def _write_budget(page: Page, fleet: FleetDiagnosis) -> None:
    time = time_amounts(fleet)
    totals = [unit_of(fleet).text(fleet.gpu_hours)]
    totals += [f"{amount(fleet.energy_kwh)} kWh"] if fleet.energy_kwh is not None else []
    totals += [f"costing {priced(fleet.cost, fleet.currency)}"] if fleet.cost is not None else []
    page.heading("Where the time went", ", ".join(totals))
    for use, share in shares_of(fleet).items():
        name, meaning = USES[use]
        bar = ("█" * round(share * _BAR_CELLS)).ljust(_BAR_CELLS)
        style = "yellow" if use in WASTE else "green" if use == "working" else "dim"
        figures = f"  {name:<12} {time(fleet.hours_of(use)):>10} {percent(share):>5} "
        page.line(figures, (bar, style), (f" {meaning}"[: page.width - len(figures) - _BAR_CELLS], "dim"))
    if fleet.wasted_cost is not None:
        unallocated = (
            f", and unallocated time {priced(fleet.unallocated_cost, fleet.currency)}" if fleet.unallocated_cost else ""
        )
        page.paragraph(f"Waste cost {priced(fleet.wasted_cost, fleet.currency)}{unallocated}.", lead="  ")


def _write_groups(page: Page, fleet: FleetDiagnosis) -> None:
    groups = [group for group in fleet.groups if group.name != UNALLOCATED]
    if not groups:
        return
    with_money = "" if fleet.wasted_cost is None else ", with the money lost"
    page.heading(f"By {' and '.join(fleet.by)}", f"in {unit_of(fleet).name}{with_money}")
    time = time_amounts(fleet)
    headers = ["allocated", "wasted", "idle", "starved", "waiting", "throttled", "kWh", "lost"]
    rows = [
        [
            *map(time, (group.allocated_gpu_hours, group.wasted_gpu_hours, *map(group.hours_of, WASTE))),
            "" if fleet.energy_kwh is None else amount(group.energy_kwh),
            priced(group.wasted_cost, fleet.currency),
        ]
        for group in groups[: max(_MOST_GROUPS, len(fleet.jobs))]
    ]
    figures_width = sum(2 + max(map(len, column)) for column in zip(headers, *rows, strict=True) if any(column[1:]))
    room = page.width - 2 - figures_width
    if room < min(max(len(group.name) for group in groups[: len(rows)]), page.width // 4):
        headers[0], headers[5], room = "alloc.", "thrott.", room + 4
    named = ([shortened(group.name, max(room, 10)), *row] for group, row in zip(groups, rows, strict=False))
    write_columns(page, ["", *headers], named)
    _write_rest(page, len(groups) - len(rows), "--csv and --json have all")


def _write_trend(page: Page, fleet: FleetDiagnosis, trend: Trend) -> None:
    page.heading("Against the period before", f"in {unit_of(fleet).name} wasted")
    shown = trend.groups[: max(_MOST_GROUPS, len(fleet.jobs))]
    rows = ([shortened(one.name, max(page.width - 56, 10)), *change_cells(fleet, one)] for one in (*shown, trend.total))
    write_columns(page, ["", *TREND_HEADERS], rows)
    _write_rest(page, len(trend.groups) - len(shown), "--json has all")


def _write_jobs(page: Page, fleet: FleetDiagnosis, jobs: Sequence[Job]) -> None:
    time, unit = time_amounts(fleet), unit_of(fleet).name
    for number, job in enumerate(jobs, start=1):
        others = {"model_loaded": job.model_loaded_gpu_hours, "oversized": job.freed_gpu_hours}
        hours = others.get(job.cause, job.wasted_gpu_hours)
        facts = [f"{time(hours)} of {time(job.gpu_hours)} {unit}", counted(job.gpu_count, "GPU")]
        facts += [f"{priced(job.wasted_cost, fleet.currency)} lost"] if job.wasted_cost and job.cause in WASTE else []
        owner = f" ({job.owner})" if owner_beside(job) else ""
        name = shortened(job.name + owner, _LONGEST_NAME)
        page.paragraph(f"{name}: {', '.join(facts)}", lead=f"{number:>2}. ")
        page.paragraph(verdict_of(job), lead="    ", style="dim")


def _write_slow_gpus(page: Page, fleet: FleetDiagnosis) -> None:
    if fleet.slow_gpus:
        page.heading("GPUs that throttle or run slow", f"{fleet.slow_gpu_count:,} of {fleet.gpu_count:,}")
    for number, gpu in enumerate(fleet.slow_gpus, start=1):
        page.paragraph(gpu_called(gpu) + (f" ({gpu.name})" if gpu.name else ""), lead=f"{number:>2}. ")
        page.paragraph(gpu.verdict, lead="    ", style="dim")
    _write_rest(page, fleet.slow_gpu_count - len(fleet.slow_gpus), "raise --top for more")


def _write_rest(page: Page, count: int, where: str) -> None:
    if count > 0:
        page.line((f"  and {count:,} more; {where}", "dim"))
