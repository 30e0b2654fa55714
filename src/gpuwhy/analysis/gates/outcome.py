"""What came of one gate."""

from dataclasses import dataclass
from typing import Literal

_WORDS = {"passed": "Passed", "failed": "Failed", "unjudged": "Cannot be judged"}


@dataclass(frozen=True)
class Outcome:
    gate: str  # as it is typed
    status: Literal["passed", "failed", "unjudged"]
    reason: str

    @property
    def status_words(self) -> str:
        return _WORDS[self.status]
