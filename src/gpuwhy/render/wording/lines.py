"""Source lines in words, the same in every medium."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from gpuwhy.analysis.diagnosis import Diagnosis, SourceLine
from gpuwhy.analysis.lines.causes import CAUSES
from gpuwhy.model.words import gpus_called, label_ranges, listed


class LineRow(NamedTuple):
    line: SourceLine
    place: str  # as in "train.py:41"
    code: str
    doing: str
    advice: str | None  # once for each cause


def lines_title(diagnosis: Diagnosis) -> str:
    """With no total: the verdict has that from the GPU's own readings, and the two estimates differ."""
    return f"Where {'the' if len(diagnosis.gpus) == 1 else 'a'} GPU had no work"


def lines_aside(diagnosis: Diagnosis) -> str:
    if any(note.code == "lines_from_trace" for note in diagnosis.notes):
        return "share of the trace"
    return "share of the run, estimated from stack samples"


def line_rows(diagnosis: Diagnosis) -> list[LineRow]:
    lines, rows = diagnosis.lines, list[LineRow]()
    for line in lines:
        doing = CAUSES[line.cause].doing
        if line.call and line.call.removesuffix(")").rpartition(".")[2] not in (line.source or ""):
            doing += f" ({line.call})"
        is_new = all(row.line.cause != line.cause for row in rows)
        place = f"{_shortest_name(line.file, lines)}:{line.line}"
        code = line.source or f"in {line.function}"
        rows.append(LineRow(line, place, code, doing + _whose(line, diagnosis), line.advice if is_new else None))
    return rows


def _whose(line: SourceLine, diagnosis: Diagnosis) -> str:
    if len(line.ranks) > 1 or any(other.ranks != line.ranks for other in diagnosis.lines) or any(line.ranks):
        ranks = listed(label_ranges([str(rank) for rank in line.ranks]))
        return f", on rank{'s' * (len(line.ranks) > 1)} {ranks}" if line.ranks else ""
    return f", on {gpus_called(line.gpus)}" if len(diagnosis.gpus) > 1 and line.gpus else ""


def _shortest_name(file: str, lines: Sequence[SourceLine]) -> str:
    """With as many of its folders as tell it from the other lines' files."""
    parts, others = PurePath(file).parts, [PurePath(line.file).parts for line in lines if line.file != file]
    length = next((n for n in range(1, len(parts)) if all(other[-n:] != parts[-n:] for other in others)), len(parts))
    return str(PurePath(*parts[-length:]))
