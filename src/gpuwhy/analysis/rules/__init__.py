"""One finding a module. Each has a function `find(case)` that yields it, once for all the GPUs that share it."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from gpuwhy.analysis.case import Case
from gpuwhy.analysis.diagnosis import Finding


def apply_rules(case: Case) -> Iterator[Finding]:
    for module in pkgutil.iter_modules(__path__):
        yield from import_module(f"{__name__}.{module.name}").find(case)
