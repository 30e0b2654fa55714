"""A driver that stopped answering the recorder."""

from collections.abc import Iterator

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.rule import Rule, RuleInput
from gpuwhy.model.recording import DRIVER_HUNG
from gpuwhy.model.result import Named


def find(run: RuleInput) -> Iterator[Finding]:
    """It names no GPU, since a call for one may wait on another."""
    if any(note.code == DRIVER_HUNG for note in run.telemetry.notes):
        yield Finding(
            DRIVER_HUNG,
            "critical",
            (),
            "The NVIDIA driver stopped answering, so the verdicts and scores are of only part of the run.",
            Named({}),
            "Look for an Xid message in `dmesg`. If `nvidia-smi` hangs too, drain the machine and reboot it.",
        )


def _is_recording(_: GpuDiagnosis, run: RuleInput) -> str | None:
    is_own = (run.telemetry.format or "").partition(", ")[0] == "gpuwhy recording"
    return None if is_own else "only gpuwhy's own recordings show this. Record the job with `gpuwhy run`."


RULE = Rule((DRIVER_HUNG,), find, needs=(_is_recording,))
