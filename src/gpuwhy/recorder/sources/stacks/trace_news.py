"""Records when the probe took its trace, or why it took none."""

from itertools import pairwise

from gpuwhy.model.recording import TABLES
from gpuwhy.model.words import duration
from gpuwhy.recorder.writer import Writer

_TOO_SHORT = "the job ended before it had run steady steps for a few seconds"


class TraceNews:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._why_not: str | None = None
        self._has_begun = self._has_ended = False

    def hear(self, why_not: str | None, moments_s: list[float]) -> None:
        self._why_not = why_not or self._why_not
        self._has_begun |= bool(moments_s)
        if len(moments_s) <= len(TABLES["trace"]) or self._has_ended:
            return
        self._has_ended, self._why_not = True, why_not
        end_s = self._writer.time_of(moments_s[-1])
        starting_s, tracing_s, stopping_s = lengths_s = [later - earlier for earlier, later in pairwise(moments_s)]
        self._writer.add("trace", dict(zip(TABLES["trace"], lengths_s, strict=True)), end_s)
        if not why_not:
            self._writer.note(
                "traced",
                f"The job was traced for {duration(tracing_s)}, from {duration(end_s - stopping_s - tracing_s)} on. "
                f"The profiler paused it for {duration(starting_s + stopping_s)}, which is left out.",
            )

    def close(self, obstacle: str | None) -> None:
        if self._has_ended and not self._why_not:
            return
        why = self._why_not or ("the job was ended while it was traced" if self._has_begun else obstacle or _TOO_SHORT)
        self._writer.note("trace_unavailable", f"No trace was taken: {why}.")
