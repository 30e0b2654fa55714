"""One rule a module, as its `RULE`. A rule yields a finding once for all the GPUs that share it."""

import pkgutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.model.result import Named
from gpuwhy.model.words import mid_sentence


@cache
def all_rules() -> tuple[Rule, ...]:
    names = (module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
    return tuple(import_module(f"{__name__}.{name}").RULE for name in names)


def rules_by_code() -> dict[str, Rule]:
    return {code: rule for rule in all_rules() for code in rule.codes}


def apply_rules(sampled: RuleInput, traced: RuleInput) -> Iterator[Finding]:
    for rule in all_rules():
        whole = list(rule.find(sampled)) if rule.find and sampled.gpus else []
        closer = list(rule.find_in_trace(traced)) if rule.find_in_trace and traced.gpus else []
        yield from _joined(whole, closer, traced)


def _joined(whole: list[Finding], closer: Sequence[Finding], traced: RuleInput) -> list[Finding]:
    """A trace's finding sharpens the samples' own, or is listed beside them. The samples alone count their losses."""
    for found in closer:
        unsampled = sum(label not in traced.sampled for label in found.gpus) / len(found.gpus)
        summary = f"In the trace, {mid_sentence(found.summary)}"
        same = [at for at, other in enumerate(whole) if other.code == found.code and {*found.gpus} <= {*other.gpus}]
        if unsampled == 1:
            whole.append(found)
        elif same:
            own = whole[same[0]]
            evidence = Named(found.evidence | own.evidence)
            whole[same[0]] = replace(
                own, summary=f"{own.summary} {summary}", advice=found.advice, command=None, evidence=evidence
            )
        else:
            lost_s = (found.lost_s or 0) * unsampled or None
            whole.append(replace(found, summary=summary, lost_s=lost_s, lost_j=None))
    return whole
