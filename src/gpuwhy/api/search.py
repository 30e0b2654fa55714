"""Searches a space of architectures for the best trade of quality against a GPU's predicted costs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from gpuwhy.argument_types import checks_types
from gpuwhy.model.errors import import_extra
from gpuwhy.optimize.search.objectives import GpuObjectives
from gpuwhy.optimize.search.result import Search
from gpuwhy.profile_file import DeviceChoice, profile_for
from gpuwhy.simulator.caveats import variant_notes


@checks_types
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
    profile = profile_for(device)
    goals = GpuObjectives(
        device=profile,
        minimize=minimize,
        budgets=budgets,
        sustained=sustained,
        power_limit_w=power_limit_w,
        launch_us=launch_us,
    )
    import_extra("torch", extra="nas", needed_for="Architecture search")
    from gpuwhy.optimize.search.run_search import run_search

    direction = "minimize" if lower_is_better else "maximize"
    found = run_search(space, goals, direction, trials=trials, seed=seed, storage=storage, name=study)
    return replace(found, notes=(*found.notes, *variant_notes(device, profile)))
