"""Findings and notes, as every command prints them."""

from collections.abc import Collection, Sequence

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.model.result import Note
from gpuwhy.model.words import gpus_called, money
from gpuwhy.render.text.layout.page import Page

_SEVERITY_STYLES = {"critical": "bold red", "warning": "bold yellow", "info": "bold"}
_INDENT = 4


def write_findings(page: Page, findings: Sequence[Finding], *, name_gpus: bool, advised: Collection[str] = ()) -> None:
    if findings:
        page.heading("Findings", "the costliest first")
    numbers_by_command: dict[str, int] = {}
    numbers_by_advice: dict[str, int] = {}
    for number, finding in enumerate(findings, start=1):
        where = [gpus_called(finding.gpus)] if name_gpus and finding.gpus else []
        tags = ", ".join(where if finding.severity == "info" else [finding.severity, *where])
        lead = f"{number:>2}. {finding.code}"
        text = f"({tags}): {finding.summary}" if tags else finding.summary
        text += f" Cost: {money(finding.lost_money)}." if finding.lost_money else ""
        page.paragraph(
            text, lead=lead + (" " if tags else ": "), lead_style=_SEVERITY_STYLES[finding.severity], indent=_INDENT
        )
        first = numbers_by_command.setdefault(finding.command, number) if finding.command else number
        advice = finding.advice if first == number else f"{finding.advice} The command under {first} does that."
        if (said := numbers_by_advice.setdefault(finding.advice, number)) != number and first == number:
            advice = f"As for finding {said}."
        if advice not in advised:
            page.paragraph(advice, lead="→ ".rjust(_INDENT + 2), lead_style="green")
        if finding.command and first == number:
            page.command(finding.command, _INDENT)


def write_notes(page: Page, notes: Sequence[Note]) -> None:
    if notes:
        page.line()
    for note in notes:
        page.paragraph(note.message, lead="Note: ", lead_style="dim", style="dim")
