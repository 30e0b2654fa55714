"""Searches a space of architectures for the best trade of quality against a GPU's predicted costs."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from gpuwhy.api.objectives import GpuObjectives
from gpuwhy.api.predict import variant_notes
from gpuwhy.model.errors import GpuwhyError, import_extra
from gpuwhy.model.result import Named, Note
from gpuwhy.model.words import counted
from gpuwhy.optimize.search.pareto import front_of
from gpuwhy.optimize.search.result import EVALUATED, FAILED, OVER_BUDGET, Candidate, Fronts, Search
from gpuwhy.optimize.search.space import check_space, loaded_space
from gpuwhy.profile_file import DeviceChoice, profile_for
from gpuwhy.simulator.caveats import profile_notes
from gpuwhy.simulator.profiles.profile import constants_of

_EXAMPLE = Path(__file__).parents[1] / "examples" / "search_space.py"


def search(
    space: "str | PathLike[str] | Any",
    *,
    device: DeviceChoice,
    trials: int = 30,
    minimize: Sequence[str] = ("latency_ms",),
    budgets: Mapping[str, float] | None = None,
    lower_is_better: bool = False,
    seed: int = 0,
    storage: str | PathLike[str] | None = None,
    study: str | None = None,
    sustained: bool = True,
    power_limit_w: float | None = None,
    launch_us: float | None = None,
) -> Search:
    """Search `space`: a Python file, "example", or any object with the functions `build` and `quality`.

    `GpuObjectives` describes those, and `minimize`, `budgets` and `sustained`. `lower_is_better` is for a quality that
    is a loss. With `storage`, a SQLite file or Optuna's URL, the same call resumes until `trials` have finished in all.
    Ctrl-C ends the search early, with the front so far.
    """
    if trials < 0:
        raise GpuwhyError(f"The number of trials cannot be {trials}. Give 0 or more.")
    profile, direction = profile_for(device), "minimize" if lower_is_better else "maximize"
    options: dict[str, Any] = {"sustained": sustained, "power_limit_w": power_limit_w, "launch_us": launch_us}
    goals = GpuObjectives(device=profile, minimize=minimize, budgets=budgets, **options)
    import_extra("torch", extra="nas", needed_for="Architecture search")
    from gpuwhy.optimize.search.study import candidates_of, opened_study, run_trials

    path = (_EXAMPLE if space == "example" else Path(space)) if isinstance(space, str | PathLike) else None
    name = study or f"{path.stem if path else 'search'} on {profile.name}"
    settings = options | {"minimize": list(goals.minimize), "budgets": goals.budgets, "quality": direction}
    settings["device"] = zlib.crc32(repr((profile.governor, constants_of(profile))).encode())
    opened: AbstractContextManager[Any] = loaded_space(path) if path else nullcontext(space)
    with opened as functions:
        check_space(functions, str(path or "The search space"))
        with opened_study(
            fspath(storage) if storage else None, name, [direction, *goals.directions], settings
        ) as running:
            finished = run_trials(running, goals.objective(functions.build, functions.quality), trials, seed)
            candidates = candidates_of(running)
    if finished and candidates and all(candidate.outcome == FAILED for candidate in candidates):
        failure = f"every candidate failed. The last, {dict(candidates[-1].params)}: {candidates[-1].reason}."
        raise GpuwhyError(f"{path or 'The search space'}: {failure}")
    evaluated = [candidate for candidate in candidates if candidate.outcome == EVALUATED]
    fronts = (front_of(evaluated, [cost], direction) for cost in ("latency_ms", "sum_of_kernels_ms", "flops"))
    counts = Counter(candidate.outcome for candidate in candidates)
    return Search(
        device=profile.name,
        study=name,
        seed=seed,
        minimize=goals.minimize,
        budgets=Named(goals.budgets),
        quality_direction=direction,
        sustained=sustained,
        interrupted=not finished,
        counts=Named({outcome: counts[outcome] for outcome in (EVALUATED, OVER_BUDGET, FAILED)}),
        front=front_of(evaluated, goals.minimize, direction),
        fronts_by=Fronts(*(tuple(candidate.trial for candidate in front) for front in fronts)),
        candidates=candidates,
        notes=(*_notes(candidates, finished, storage is not None), *profile_notes(profile), *variant_notes(device)),
    )


def _notes(candidates: Sequence[Candidate], finished: bool, stored: bool) -> Iterator[Note]:
    if not finished:
        advice = "Run it again to go on." if stored else "With `--storage study.db` a search can be resumed."
        yield Note("interrupted", f"The search was interrupted after {counted(len(candidates), 'trial')}. {advice}")
    if failed := [candidate for candidate in candidates if candidate.outcome == FAILED]:
        first = f"trial {failed[0].trial}, {failed[0].reason}"
        yield Note("failed_candidates", f"{counted(len(failed), 'candidate')} failed. The first was {first}.")
