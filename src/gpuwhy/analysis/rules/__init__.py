"""One finding a module. Each has a function `find(run)` that yields it, once for all the GPUs that share it."""

import pkgutil
from collections.abc import Iterator
from importlib import import_module

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.gpu_groups import RuleInput


def rule_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def apply_rules(run: RuleInput) -> Iterator[Finding]:
    for name in rule_names():
        yield from import_module(f"{__name__}.{name}").find(run)
