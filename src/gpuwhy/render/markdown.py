"""A diagnosis or a comparison as a summary for a pull request, in GitHub's Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from gpuwhy.analysis.comparison.result import Comparison, sides_of
from gpuwhy.analysis.diagnosis import Diagnosis, Finding
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.result import Note, Result
from gpuwhy.model.words import counted, duration, energy, gpus_called, money, percent, printable
from gpuwhy.render.chart_data.overview import odd_first
from gpuwhy.render.wording import comparison as rows
from gpuwhy.render.wording.fixes import after_fixes, fix_rows, fixes_aside
from gpuwhy.render.wording.lines import line_rows, lines_aside, lines_title
from gpuwhy.render.wording.sources import file_names

if TYPE_CHECKING:
    from gpuwhy.analysis.gates import Outcome

# GitHub refuses a comment of more than 65,536 characters.
_MOST_GPUS, _MOST_FINDINGS, _MOST_NOTES, _LONGEST_TEXT, _LONGEST_CELL = 16, 8, 10, 700, 80
# An underscore inside a word is no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])")
# What GitHub turns into a link, a mention or an emoji even when it is escaped; a word joiner parts it unseen.
_AUTOMATIC = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//|[\w+-]+:)|(?<=www)(?=\.)", re.IGNORECASE)


def as_markdown(result: Result, gates: Sequence["Outcome"] = ()) -> str:
    if not isinstance(result, Diagnosis | Comparison):
        raise GpuwhyError(f"A {type(result).__name__} has no Markdown summary. Give a diagnosis or a comparison.")
    outcomes = "\n".join(f"- **{gate.status_words}:** `{gate.gate}`. {_prose(gate.reason)}" for gate in gates)
    body = _diagnosis(result) if isinstance(result, Diagnosis) else _comparison(result)
    return "\n\n".join(filter(None, (f"### {_text(result.verdict)}", outcomes, *body, _notes(result.notes)))) + "\n"


def _diagnosis(diagnosis: Diagnosis) -> Iterator[str]:
    gpus, total_s = odd_first(diagnosis), diagnosis.budget_s.total()
    extent = f"{duration(max(gpu.duration_s for gpu in gpus))}, {counted(len(gpus), 'GPU')}"
    yield f"From {_text(file_names(diagnosis.source))}: {extent}{', simulated' if diagnosis.simulated else ''}."
    if job := diagnosis.job:
        yield "\n- ".join(map(_text, (job.summary, *(event.summary for event in job.events))))
    yield from _source_lines(diagnosis)
    yield from _fixes(diagnosis)
    yield _table(
        ("GPU", "Model", "Bottleneck", "Limiters", "Score", "Energy"),
        (
            (
                gpu.label,
                gpu.name or "",
                f"{gpu.bottleneck} ({gpu.confidence} confidence)",
                ", ".join(f"{kind} {percent(limiter.share)}" for kind, limiter in gpu.limiters.items()),
                f"{gpu.scores.score:.2f}" if gpu.scores else "",
                "" if gpu.energy_j is None else energy(gpu.energy_j),
            )
            for gpu in gpus[:_MOST_GPUS]
        ),
        numbers_from=4,
    )
    yield _more(len(gpus) - _MOST_GPUS, "GPU")
    shares = {part: seconds / total_s for part, seconds in diagnosis.budget_s.parts().items()}
    yield "**Budget:** " + _text(
        ", ".join(f"{part} {percent(share)}" for part, share in shares.items() if share > 1e-9)
    )
    if cost := diagnosis.cost:
        rate = f" ({money(cost.lost_per_day)} a day at this rate)" if cost.lost else ""
        yield f"**Cost:** {money(cost.total)}, of which {money(cost.lost)} was lost{rate}"
    yield from _findings(diagnosis, "Findings")


def _source_lines(diagnosis: Diagnosis) -> Iterator[str]:
    if found := line_rows(diagnosis):
        yield f"**{lines_title(diagnosis)}** ({lines_aside(diagnosis)}):"
        yield "\n".join(
            f"- **{percent(row.line.share)}** {_code(row.place)} {_code(row.code)}: {_text(row.doing)}."
            + (f"  \n  *Try:* {_prose(row.advice)}" if row.advice else "")
            for row in found
        )


def _fixes(diagnosis: Diagnosis) -> Iterator[str]:
    if found := fix_rows(diagnosis):
        yield f"**Fixes:** {fixes_aside(diagnosis)}"
        yield "\n".join(
            f"- **{row.gain}** {_text(' '.join(filter(None, (row.span, row.change, row.caution))))}"
            + "".join(f"  \n  `{code}`" for code in row.code)
            for row in found
        )
    yield _prose(after_fixes(diagnosis) or "")


def _comparison(comparison: Comparison) -> Iterator[str]:
    if fixes := rows.applied_fixes(comparison):
        yield f"**Applied** {_prose(fixes)}"
    yield "  \n".join(
        f"**{name}:** {_text(rows.sources_of(comparison)[name])} ({_text(rows.hardware_of(side))})"
        for name, side in sides_of(comparison).items()
    )
    yield from (f"> **Warning:** {_prose(warning.message)}" for warning in comparison.warnings)
    if parts := [(part.label, part.detail, rows.signed(part.seconds)) for part in rows.split_parts(comparison)]:
        total = ("in all", rows.basis_of(comparison), rows.time_change(comparison))
        yield _table(("Cause", "What changed", rows.timed_called(comparison).capitalize()), [*parts, total], 2)
    for title, table in rows.changed_tables(comparison).items():
        yield _table((title, "Before", "After", "Change"), (row[:4] for row in table), 1)
    figures = [
        (*row[:3], f"{row.change} ({row.remark})" if row.remark else row.change) for row in rows.figure_rows(comparison)
    ]
    yield _table(("Figure", "Before", "After", "Change"), figures, 1)
    budget = _table(("Part", "Before", "After", "Change"), (row[:4] for row in rows.budget_rows(comparison)), 1)
    yield _folded("Budget of a GPU", budget)
    yield from _findings(comparison.after.diagnosis, "Findings in the later run")


def _findings(diagnosis: Diagnosis, title: str) -> Iterator[str]:
    if findings := diagnosis.findings[:_MOST_FINDINGS]:
        yield f"#### {title}"
        yield "\n".join(_finding(at, finding, len(diagnosis.gpus) > 1) for at, finding in enumerate(findings, start=1))
        yield _more(len(diagnosis.findings) - _MOST_FINDINGS, "finding")


def _finding(number: int, finding: Finding, name_gpus: bool) -> str:
    tags: list[str] = [] if finding.severity == "info" else [finding.severity]
    tags += [gpus_called(finding.gpus)] if name_gpus and finding.gpus else []
    tags += [f"cost {money(finding.lost_money)}"] if finding.lost_money else []
    aside = f" ({_text(', '.join(tags))})" if tags else ""
    command = f" `{finding.command}`" if finding.command else ""
    return (
        f"{number}. **{finding.code}**{aside}: {_text(finding.summary)}  \n   *Try:* {_prose(finding.advice)}{command}"
    )


def _notes(notes: Sequence[Note]) -> str:
    lines = "\n".join(f"- *Note:* {_prose(note.message)}" for note in notes[:_MOST_NOTES])
    title = f"{counted(len(notes), 'note')} on the data"
    return _folded(title, f"{lines}\n\n{_more(len(notes) - _MOST_NOTES, 'note')}".rstrip()) if notes else ""


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>"


def _more(count: int, noun: str) -> str:
    return f"And {counted(count, f'more {noun}')}; `--json` has each." if count > 0 else ""


def _table(headers: Sequence[str], table: Iterable[Sequence[str]], numbers_from: int) -> str:
    rule = ["---:" if at >= numbers_from else "---" for at in range(len(headers))]
    lines = (headers, rule, *([_text(cell, _LONGEST_CELL) for cell in row] for row in table))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str, longest: int = _LONGEST_TEXT) -> str:
    """Shown as it is, whatever it holds. Never put at the start of a line."""
    text = printable(text if len(text) <= longest else f"{text[:longest]}...")
    return _AUTOMATIC.sub("&#8288;", _MARKUP.sub(r"\\\g<0>", text))


def as_plain_text(text: str) -> str:
    """For other Markdown than the summary's."""
    return _text(text)


def _code(text: str) -> str:
    """Between more backticks than it holds in a row."""
    text = printable(text[:_LONGEST_TEXT])
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _prose(text: str) -> str:
    """Text in which what stands between backticks stays code, which Markdown also shows as it is."""
    parts = printable(text[:_LONGEST_TEXT]).split("`")
    if len(parts) % 2 == 0 or not all(parts[1:-1]):
        return _text(text)
    return "".join(f"`{part}`" if at % 2 else _text(part) for at, part in enumerate(parts))
