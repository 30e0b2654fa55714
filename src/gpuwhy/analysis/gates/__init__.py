"""Conditions that a result must meet. A gate passes only where the data could have failed it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.gates.codes import CODES
from gpuwhy.analysis.gates.outcome import Outcome
from gpuwhy.model.errors import GpuwhyError

if TYPE_CHECKING:
    from gpuwhy.analysis.comparison.result import Comparison

__all__ = ["Gates", "Outcome"]


@dataclass(frozen=True)
class Gates:
    fail_under: float | None = None
    fail_on: Sequence[str] = ()
    fail_if_slower_pct: float | None = None

    def __post_init__(self) -> None:
        if self.fail_under is not None and not 0 <= self.fail_under <= 1:
            raise GpuwhyError(f"--fail-under takes a score from 0 to 1, such as 0.8, not {self.fail_under:g}.")
        if self.fail_if_slower_pct is not None and not 0 <= self.fail_if_slower_pct < math.inf:
            raise GpuwhyError(f"--fail-if-slower takes a percentage from 0 up, not {self.fail_if_slower_pct:g}.")
        for code in self.fail_on:
            if code not in CODES:
                guess = "".join(f" Did you mean {close}?" for close in get_close_matches(code, CODES, n=1))
                raise GpuwhyError(f"--fail-on has no code {code!r}.{guess} The codes are: {', '.join(CODES)}.")

    def judge(self, result: "Diagnosis | Comparison") -> list[Outcome]:
        """Of a comparison, the score and the codes are those of the later run."""
        from gpuwhy.analysis.gates.diagnosis import judge_code, judge_score, unless_incomplete

        diagnosis = result if isinstance(result, Diagnosis) else result.after.diagnosis
        outcomes = []
        if self.fail_if_slower_pct is not None and not isinstance(result, Diagnosis):
            from gpuwhy.analysis.gates.slower import judge_slowdown

            slowdown = judge_slowdown(result, self.fail_if_slower_pct)
            outcomes.append(unless_incomplete(slowdown, result.before.diagnosis, diagnosis))
        if self.fail_under is not None:
            outcomes.append(unless_incomplete(judge_score(diagnosis, self.fail_under), diagnosis))
        faults = {finding.code for finding in diagnosis.findings if finding.severity == "critical"}
        for code in dict.fromkeys(self.fail_on):
            outcome = judge_code(diagnosis, code)
            outcomes.append(outcome if code in faults else unless_incomplete(outcome, diagnosis))
        return outcomes
