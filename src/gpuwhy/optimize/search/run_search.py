"""Runs a study over a user's search space, and sums it up with its Pareto fronts."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from gpuwhy.model.devices import device_in_log
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.memory import usable_mib
from gpuwhy.model.result import Named, Note
from gpuwhy.model.words import counted, listed, memory_size
from gpuwhy.optimize.search.objectives import GpuObjectives
from gpuwhy.optimize.search.result import EVALUATED, FAILED, OVER_BUDGET, Candidate, Fronts, Search
from gpuwhy.optimize.search.study import candidates_of, opened_study, run_trials
from gpuwhy.output_file import File
from gpuwhy.readers.kernels.user_file import imported
from gpuwhy.simulator.caveats import profile_notes

_EXAMPLE = Path(__file__).parents[2] / "examples" / "search_space.py"
_FUNCTIONS = {"build": "(trial) returns a module and its example inputs", "quality": "(module) returns a number"}


def run_search(
    space: Any, goals: GpuObjectives, direction: str, *, trials: int, seed: int, storage: File | None, name: str | None
) -> Search:
    if trials < 0:
        raise GpuwhyError(f"The number of trials cannot be {trials}. Give 0 or more.")
    path = (_EXAMPLE if space == "example" else Path(space)) if isinstance(space, str | PathLike) else None
    if path and not path.is_file():
        raise GpuwhyError(
            f"{path}: no such file. Give a Python file with build(trial) and quality(module), or `example`."
        )
    profile, settings = goals._profile, goals._study_settings() | {"quality": direction}
    name, where = name or f"{path.stem if path else 'search'} on {profile.name}", path or "The search space"
    with imported(path, "_gpuwhy_space") if path else nullcontext(space) as functions:
        for function, job in _FUNCTIONS.items():
            if not callable(getattr(functions, function, None)):
                raise GpuwhyError(f"{where} has no function `{function}`. Add one: {function}{job}.")
        with opened_study(
            fspath(storage) if storage else None, name, [direction, *goals.directions], settings
        ) as study:
            finished = run_trials(study, goals.objective(functions.build, functions.quality), trials, seed)
            candidates = candidates_of(study)
    if finished and candidates and all(candidate.outcome == FAILED for candidate in candidates):
        failure = f"every candidate failed. The last, {dict(candidates[-1].params)}: {candidates[-1].reason}."
        raise GpuwhyError(f"{where}: {failure}")
    evaluated = [candidate for candidate in candidates if candidate.outcome == EVALUATED]
    fronts = (_front_of(evaluated, [cost], direction) for cost in ("latency_ms", "sum_of_kernels_ms", "flops"))
    counts = Counter(candidate.outcome for candidate in candidates)
    front = _front_of(evaluated, goals.minimize, direction)
    return Search(
        device=profile.name,
        study=name,
        seed=seed,
        minimize=goals.minimize,
        budgets=Named(goals.budgets),
        quality_direction=direction,
        sustained=goals.sustained,
        interrupted=not finished,
        counts=Named({outcome: counts[outcome] for outcome in (EVALUATED, OVER_BUDGET, FAILED)}),
        front=front,
        fronts_by=Fronts(*(tuple(candidate.trial for candidate in front) for front in fronts)),
        candidates=candidates,
        notes=(
            *_notes(candidates, finished, storage is not None),
            *_too_large(front, profile.name),
            *profile_notes(profile),
        ),
    )


def _front_of(evaluated: Sequence[Candidate], costs: Sequence[str], quality_direction: str) -> tuple[Candidate, ...]:
    """Those that no other beats in quality and `costs` at once, the cheapest first. Of equals, the first stays."""
    sign = -1 if quality_direction == "maximize" else 1
    values = np.array([[*(getattr(c, cost) for cost in costs), sign * (c.quality or 0.0)] for c in evaluated])
    kept: list[int] = []
    for position in sorted(range(len(evaluated)), key=lambda position: tuple(values[position])):
        if not (values[kept] <= values[position]).all(axis=1).any():
            kept.append(position)
    return tuple(evaluated[position] for position in kept)


def _notes(candidates: Sequence[Candidate], finished: bool, stored: bool) -> Iterator[Note]:
    if not finished:
        advice = "Run it again to go on." if stored else "With `--storage study.db` a search can be resumed."
        yield Note("interrupted", f"The search was interrupted after {counted(len(candidates), 'trial')}. {advice}")
    if failed := [candidate for candidate in candidates if candidate.outcome == FAILED]:
        first = f"trial {failed[0].trial}, {failed[0].reason}"
        yield Note("failed_candidates", f"{counted(len(failed), 'candidate')} failed. The first was {first}.")


def _too_large(front: Sequence[Candidate], device_name: str) -> Iterator[Note]:
    if (device := device_in_log(device_name)) is None:
        return
    room_mib = usable_mib(device)
    if trials := [f"trial {c.trial}" for c in front if (c.peak_memory_mib or 0) > room_mib]:
        yield Note(
            "does_not_fit",
            f"On the front, {listed(trials, 10)} would not fit in this GPU's {memory_size(room_mib)} of usable memory. "
            f"`--budget peak_memory_mib={room_mib:.0f}` leaves such candidates out.",
        )
