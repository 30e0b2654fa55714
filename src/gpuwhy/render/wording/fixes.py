"""Fixes and their gains in words, the same in every medium."""

from pathlib import PurePath
from typing import NamedTuple

from gpuwhy.analysis.diagnosis import AT_ITS_LIMIT, Diagnosis
from gpuwhy.analysis.gpu_groups import is_unlike_its_trace
from gpuwhy.model.fix import Fix, Gain, Limit
from gpuwhy.model.words import duration_ms, figure, listed, percent

_LIMITS: dict[Limit, str] = {
    "launches": "waiting for the host's launches",
    "host_work": "waiting for the host's other work",
    "transfers": "copies to and from the host",
    "communication": "communication with other GPUs",
    "matmuls": "matmuls and convolutions",
    "memory_traffic": "elementwise kernels, reductions and memory-bound matmuls",
    "short_kernels": "kernels of under 10 µs",
}
_SIZES: dict[Limit, str] = {"matmuls": "flops", "short_kernels": "bytes"}  # the column that a larger batch changes
_OTHER_JOB = (
    "No gain is predicted from the trace: the GPU stands idle for most of it, yet worked without gaps in the log. "
    "Check that both are of one job, and trace later steps."
)


class FixRow(NamedTuple):
    kind: str
    gain: str  # "1.8x", or "up to 1.8x"
    span: str  # its range; empty for a bound
    change: str
    code: list[str]
    caution: str | None


def times(speedup: float, like: float | None = None) -> str:
    """With as many decimals as `like` has."""
    size = like or speedup
    return f"{speedup:,.{2 if size < 1.5 else 1 if size < 9.95 else 0}f}"


def span_of(speedup: float, low: float, high: float) -> str:
    return f"({times(low, speedup)} to {times(high, speedup)})"


def fix_rows(diagnosis: Diagnosis) -> list[FixRow]:
    return [
        FixRow(
            fix.kind,
            f"{'up to ' * fix.is_bound}{times(fix.speedup)}x",
            "" if fix.is_bound else _span(fix),
            f"{fix.change}{f', at {PurePath(fix.file).name}:{fix.line}' if fix.file else ''}.",
            (fix.code or "").splitlines(),
            fix.caution,
        )
        for fix in diagnosis.fixes
    ]


def fixes_aside(diagnosis: Diagnosis) -> str:
    if all(fix.is_bound for fix in diagnosis.fixes):
        return "the most that each could gain"
    return "each one's predicted speed-up, and its range"


def after_fixes(diagnosis: Diagnosis) -> str | None:
    """What follows the list, or stands in its place."""
    if (gain := diagnosis.fixes_together) is None:
        if any(map(is_unlike_its_trace, diagnosis.gpus)):
            return _OTHER_JOB
        if not diagnosis.fixes or any(gpu.kernels for gpu in diagnosis.gpus):
            return None
        return "For predicted gains, and fixes inside the step, take a trace: `gpuwhy run --trace -- COMMAND`."
    if gain.kinds and not any(gpu.kernels and gpu.kernels.steps for gpu in diagnosis.gpus):
        return (
            f"These are gains of the whole trace, which has no repeating steps and may hold start-up. "
            f"With {listed(gain.kinds)} it is {times(gain.speedup)}x {_span(gain)}. {limit_in_words(gain)}"
        )
    if len(gain.kinds) > 1:
        which = " they" if len(gain.kinds) == len(diagnosis.fixes) else f", {listed(gain.kinds)}"
        return f"Together{which} give {gain_in_words(gain)}. {limit_in_words(gain)}"
    if gain.kinds:
        return f"With {gain.kinds[0]}, {_before_and_after(gain)}. {limit_in_words(gain)}"
    if any(not fix.energy_change for fix in diagnosis.fixes):
        return None
    traced = [gpu.in_trace or gpu for gpu in diagnosis.gpus if gpu.kernels]
    if (size := _SIZES.get(gain.limit)) and not any(gpu.trace and gpu.trace.events[size].count() for gpu in traced):
        return (
            "No fix was found, but without the tensors' shapes a larger batch cannot be judged. "
            "Trace with record_shapes=True and CUDA graphs off."
        )
    limit = f"{percent(gain.limit_share)} of its time goes to {_LIMITS[gain.limit]}"
    if gain.limit in ("matmuls", "memory_traffic") and all(gpu.bottleneck in AT_ITS_LIMIT for gpu in traced):
        return f"This job is near what this GPU can do: {limit}, and no fix that gpuwhy knows gains 3%."
    return f"gpuwhy knows no fix that would speed this job up by 3% or more; {limit}."


def gain_headline(gain: Gain) -> str:
    if not gain.kinds:
        return "No gain: these fixes change nothing here."
    return f"With {listed(gain.kinds)}, {gain_in_words(gain)}. {limit_in_words(gain)}"


def gain_in_words(gain: Gain) -> str:
    return f"{times(gain.speedup)}x {_span(gain)}: {_before_and_after(gain)}"


def limit_in_words(gain: Gain) -> str:
    return f"Then {percent(gain.limit_share)} of the time goes to {_LIMITS[gain.limit]}."


def _before_and_after(gain: Gain) -> str:
    before, after = duration_ms(gain.before_ms), duration_ms(gain.after_ms)
    more = gain.speedup * gain.after_ms / gain.before_ms if gain.before_ms else 1.0
    return f"a step of {before} becomes {after}" + (
        f", for {figure(more)} times the work" if abs(more - 1) > 1e-6 else ""
    )


def _span(gain: Fix | Gain) -> str:
    return span_of(gain.speedup, gain.low, gain.high)
