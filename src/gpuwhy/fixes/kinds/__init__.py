"""Each kind of fix is a module here, by its name in `--fix`, with a `FIX`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple

from gpuwhy.analysis.diagnosis import LineCause
from gpuwhy.fixes.job import Job, remembered

KINDS = tuple(module.name for module in iter_modules(__path__) if not module.name.startswith("_"))


@dataclass(frozen=True)
class Edit:
    """A job after a fix, and what to tell the user."""

    job: Job
    change: str
    code: str | None = None
    caution: str | None = None
    value: float | None = None
    is_advisable: bool = True  # if not, it is not listed, though `predict --fix` answers
    energy_change: float | None = None
    causes: tuple[LineCause, ...] = ()  # of the source lines that it may be about, where its kind has several


class Kind(NamedTuple):
    # Given the user's value or None, it returns the edit, or else why the fix changes nothing.
    apply: Callable[[Job, float | None], Edit | str]
    order: int  # among several, the lowest goes first: what changes the work, then how it runs, then its launches
    value: str | None = None  # what a value means, if it takes one
    needs_gpu_model: bool = True
    is_local: bool = False  # the edit is where the kernels that it changes are launched


@cache
def kind_named(name: str) -> Kind:
    kind: Kind = import_module(f"{__name__}.{name}").FIX
    return kind


@remembered
def edit_of(job: Job, name: str, value: float | None) -> Edit | str:
    kind = kind_named(name)
    return kind.apply(job, value) if job.device or not kind.needs_gpu_model else "this GPU is not in the catalogue"
