"""Ranks source lines by the GPU's idle time in them, wherever the stacks came from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gpuwhy.analysis import thresholds as th
from gpuwhy.analysis.diagnosis import SourceLine
from gpuwhy.analysis.lines.causes import CAUSES
from gpuwhy.analysis.lines.charging import Charge, Feeder, IdleStack, charges_of

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def rank_lines(
    stacks: Iterable[IdleStack],
    run_s: float,
    *,
    steady_s: float | None = None,
    unseen_work_s: Mapping[Feeder, float] | None = None,
) -> tuple[SourceLine, ...]:
    """The costliest first, and none for a healthy job.

    `steady_s` is the part of the run that the stacks cover, by which a line is worth listing or not.
    `unseen_work_s` is how much of a feeder's `doubtful_s` was work after all. Any one line may hold all of it.
    """
    steady_s = steady_s or run_s
    by_place: dict[Hashable, list[SourceLine]] = defaultdict(list)
    for feeder, own in _grouped(stacks, lambda stack: stack.feeder).items():
        unseen_s = (unseen_work_s or {}).get(feeder, 0.0)
        places = _grouped(charges_of(own), lambda charge: charge.place)
        lines = {place: _line(charges, feeder, unseen_s) for place, charges in places.items()}
        if sum(line.idle_s for line in lines.values()) >= th.HEALTHY_IDLE_SHARE * steady_s > 0:
            for place, line in lines.items():
                by_place[place].append(line)
    merged = [line for lines in by_place.values() for line in _merged_where_alike(lines) if line.idle_s > 0]
    merged.sort(key=lambda line: (-line.idle_s, line.file, line.line))
    listed = [line for line in merged if line.idle_s >= th.LINE_MIN_SHARE * steady_s] or merged[:1]
    return tuple(replace(line, share=min(1.0, line.idle_s / run_s)) for line in listed[: th.MOST_LINES])


def _line(charges: Sequence[Charge], feeder: Feeder, unseen_s: float) -> SourceLine:
    sure_s, doubtful_s = sum(c.stack.idle_s for c in charges), sum(c.stack.doubtful_s for c in charges)
    usual = _heaviest(charges, lambda charge: charge.cause)
    frame, cause = usual[0].frame, usual[0].cause
    believed = max(0.0, 1 - unseen_s / doubtful_s) if doubtful_s else 0.0
    return SourceLine(
        file=frame.file,
        line=frame.line,
        function=frame.function,
        idle_s=float(sure_s + believed * doubtful_s),
        share=0.0,
        cause=cause,
        source=frame.source,
        call=_heaviest(usual, lambda charge: charge.call)[0].call,
        advice=CAUSES[cause].advice,
        gpus=() if feeder.gpu is None else (feeder.gpu,),
        ranks=() if feeder.rank is None else (feeder.rank,),
        stacks=tuple((c.stack.frames, c.stack.idle_s + believed * c.stack.doubtful_s) for c in charges),
    )


def _merged_where_alike(lines: list[SourceLine]) -> Iterator[SourceLine]:
    """One line's figures from several feeders. Those that agree become one, with their mean."""
    lines = sorted(lines, key=lambda line: -line.idle_s)
    while lines:
        alike = [line for line in lines if line.idle_s >= th.RANKS_AGREE_RATIO * lines[0].idle_s]
        yield replace(
            alike[0],
            idle_s=sum(line.idle_s for line in alike) / len(alike),
            gpus=tuple(sorted({gpu for line in alike for gpu in line.gpus}, key=lambda gpu: (len(gpu), gpu))),
            ranks=tuple(sorted({rank for line in alike for rank in line.ranks})),
            stacks=tuple((stack, idle_s / len(alike)) for line in alike for stack, idle_s in line.stacks),
        )
        lines = lines[len(alike) :]


def _heaviest(charges: Sequence[Charge], key: Callable[[Charge], Hashable]) -> list[Charge]:
    return max(_grouped(charges, key).values(), key=lambda group: sum(charge.seconds for charge in group))


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
