"""The source lines at which the GPU stands idle more than before, or less."""

from collections.abc import Hashable
from pathlib import PurePath

from gpuwhy.analysis.comparison.result import LineChange
from gpuwhy.analysis.diagnosis import Diagnosis, SourceLine
from gpuwhy.analysis.thresholds import LINE_MIN_SHARE


def line_changes(before: Diagnosis, after: Diagnosis) -> tuple[LineChange, ...]:
    """The largest change first. None unless both runs looked for lines, and in the same way."""
    if not _looked_in(before) or _looked_in(before) != _looked_in(after):
        return ()
    old, new = _by_place(before), _by_place(after)
    changes = []
    for place, lines in (old | new).items():
        old_share, new_share = (sum(line.share for line in run.get(place, ())) or None for run in (old, new))
        change, line = (new_share or 0) - (old_share or 0), lines[0]
        if abs(change) >= LINE_MIN_SHARE:
            changes.append(
                LineChange(line.file, line.line, line.function, line.cause, line.source, old_share, new_share, change)
            )
    return tuple(sorted(changes, key=lambda change: -abs(change.change)))


def _looked_in(diagnosis: Diagnosis) -> str | None:
    if not diagnosis.telemetry.stacks.is_empty():
        return "samples"
    traced = (gpu.in_trace or gpu for gpu in diagnosis.gpus)
    return "trace" if any(gpu.timeline and len(gpu.timeline.python_calls) for gpu in traced) else None


def _by_place(diagnosis: Diagnosis) -> dict[Hashable, list[SourceLine]]:
    """An edit moves lines, and a checkout moves files. Ranks that disagree list a line twice: the worst is kept."""
    places: dict[Hashable, list[SourceLine]] = {}
    for line in diagnosis.lines:
        alike = places.setdefault((PurePath(line.file).name, line.function, line.source, line.cause), [])
        if not alike or (line.gpus, line.ranks) == (alike[0].gpus, alike[0].ranks):
            alike.append(line)
    return places
