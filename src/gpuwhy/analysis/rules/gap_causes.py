"""Why a trace has gaps between its kernels."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.analysis.rules._gaps import GAP_CAUSES, gap_findings, traced_launches

_CODES = {name: cause.code for name, cause in GAP_CAUSES.items() if name != "unknown"}


def find_in_trace(run: RuleInput) -> Iterator[Finding]:
    return gap_findings(run, *_CODES)


RULE = Rule(tuple(_CODES.values()), find_in_trace=find_in_trace, needs_in_trace=(traced_launches,), kinds_of="starved")
