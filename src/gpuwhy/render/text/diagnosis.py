"""A diagnosis: first the answer and what to do, then the budget, each GPU's scores and timeline, and its kernels."""

from typing import TYPE_CHECKING

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.gpu_groups import is_snapshot
from gpuwhy.analysis.vocabulary import BUDGET_PARTS
from gpuwhy.model.words import counted, duration, energy, money, percent
from gpuwhy.render.text.layout.page import Page, write_columns
from gpuwhy.render.text.layout.plot import bar
from gpuwhy.render.text.parts.findings import write_findings, write_notes
from gpuwhy.render.text.parts.fixes import write_fixes
from gpuwhy.render.text.parts.gpu_groups import write_gpus
from gpuwhy.render.text.parts.lines import write_lines
from gpuwhy.render.wording.sources import file_names

if TYPE_CHECKING:
    from gpuwhy.analysis.job_story import JobStory

_PART_STYLES = {"working": "green", "throttled": "blue", "idle": "dim", "unknown": "dim"}
_IN_A_TRACE = {"waiting": "only communication ran"}
_BAR_WIDTH = 14


def render(diagnosis: Diagnosis, width: int) -> Page:
    page, notes = Page(width), diagnosis.notes
    page.paragraph(diagnosis.verdict, style="bold")
    page.paragraph(_provenance(diagnosis), style="dim")
    if diagnosis.job:
        _write_job(page, diagnosis.job)
    advised = write_lines(page, diagnosis)
    write_fixes(page, diagnosis)
    write_findings(page, diagnosis.findings, name_gpus=len(diagnosis.gpus) > 1, advised=advised)
    if all(map(is_snapshot, diagnosis.gpus)):
        notes = tuple(note for note in notes if note.code != "assumed_interval")  # no duration is shown
    else:
        _write_budget(page, diagnosis)
    write_gpus(page, diagnosis)
    if any(gpu.kernels for gpu in diagnosis.gpus):
        from gpuwhy.render.text.parts.kernel_activity import write_kernel_activity

        write_kernel_activity(page, diagnosis.gpus)
    write_notes(page, notes)
    return page


def _provenance(diagnosis: Diagnosis) -> str:
    longest = max(diagnosis.gpus, key=lambda gpu: gpu.duration_s)
    source = file_names(diagnosis.source or "Telemetry")
    kinds = ", ".join(filter(None, (diagnosis.format, "simulated" if diagnosis.simulated else None)))
    extent = [] if is_snapshot(longest) else [duration(longest.duration_s)]
    if longest.is_sampled:
        extent.append(counted(longest.samples, "sample") + " a GPU" * (len(diagnosis.gpus) > 1))
    return f"{source}{f' ({kinds})' if kinds else ''}: {', '.join(extent)}"


def _write_job(page: Page, job: "JobStory") -> None:
    from gpuwhy.render.wording import job as job_words

    page.line()
    page.paragraph(job.summary)
    for event in job.events:
        page.paragraph(event.summary, lead="  - ", style="yellow")
    write_columns(page, job_words.HEADERS, job_words.gpu_rows(job))


def _write_budget(page: Page, diagnosis: Diagnosis) -> None:
    total_s, budget_j = diagnosis.budget_s.total(), diagnosis.budget_j
    whole = duration(total_s) + (f" of GPU time over {len(diagnosis.gpus)} GPUs" if len(diagnosis.gpus) > 1 else "")
    page.heading("Where the time went", whole + (f", {energy(budget_j.total())}" if budget_j else ""))
    meanings = BUDGET_PARTS | ({} if diagnosis.gpus[0].is_sampled else _IN_A_TRACE)
    for part, seconds in diagnosis.budget_s.parts().items():
        if seconds > 1e-9 * total_s:
            joules = f"{energy(getattr(budget_j, part)):>10}" if budget_j else ""
            page.line(
                f"  {part:<12}",
                (bar(seconds / total_s, _BAR_WIDTH), _PART_STYLES.get(part, "yellow")),
                f"{percent(seconds / total_s):>6}{duration(seconds):>10}{joules}  ",
                (meanings[part] if page.width >= 80 else "", "dim"),
            )
    if cost := diagnosis.cost:
        text = f"{money(cost.total)} at your prices, of which {money(cost.lost)} was lost"
        daily = f" ({money(cost.lost_per_day)} a day at this rate)" if cost.lost else ""
        page.paragraph(text + daily, lead=f"  {'cost':<12}")
