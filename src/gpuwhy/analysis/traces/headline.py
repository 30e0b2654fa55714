"""A trace's verdict in a sentence or two."""

from collections import defaultdict
from collections.abc import Sequence

from gpuwhy.analysis.diagnosis import Finding, GpuDiagnosis
from gpuwhy.analysis.traces.traced import activity_of
from gpuwhy.analysis.vocabulary import BOTTLENECKS, limiter_called
from gpuwhy.model.words import duration, gpus_called, listed, percent

_STATES = {**BOTTLENECKS, "waiting": "waiting on communication", "busy": "working, bottleneck unclear"}
_STARVED_BY = {
    "launch_bound": "bound by kernel launches",
    "host_waiting": "starved of work by the host",
    "synchronization": "starved of work by synchronization",
    "between_kernels": "bound by the overhead of tiny kernels",
    "held_back": "held up by something that the trace does not show",
}


def headline(gpus: Sequence[GpuDiagnosis], findings: Sequence[Finding]) -> str:
    alike: dict[str, list[str]] = defaultdict(list)
    for gpu in gpus:
        alike[_state(gpu)].append(gpu.label)
    sentences = [
        f"{gpus_called(labels, most=3)}: {state}" if len(gpus) > 1 else state for state, labels in alike.items()
    ]
    span_s = sum(gpu.duration_s for gpu in gpus)
    busy = percent(sum(activity_of(gpu).busy_ms for gpu in gpus) / 1e3 / span_s)
    sentences.append(f"busy for {busy} of {duration(span_s / len(gpus))}{' on average' if len(gpus) > 1 else ''}")
    if stragglers := [found.gpus for found in findings if found.code == "straggler" and found.severity != "info"]:
        sentences.append(f"the others wait for {gpus_called(stragglers[0])}")
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def _state(gpu: GpuDiagnosis) -> str:
    state = _STATES[gpu.bottleneck]
    if gpu.bottleneck == "starved":
        gaps_ms = vars(activity_of(gpu).gaps_ms)
        state = _STARVED_BY.get(max(gaps_ms, key=gaps_ms.__getitem__), state)
    if gpu.confidence == "low" and gpu.bottleneck != "busy":
        state = f"probably {state}"
    elif gpu.confidence == "medium" and gpu.bottleneck in ("starved", "waiting", "transfer_bound", "underfilled"):
        state = f"partly {state}"
    limiters = [limiter_called(kind, limiter) for kind, limiter in gpu.limiters.items()]
    return f"{state}, with the clock held down by {listed(limiters)}" if limiters else state
