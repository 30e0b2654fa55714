"""The one diagnosis. Samples cover the whole run, and a trace is a closer look inside it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from gpuwhy.analysis.diagnosis import Diagnosis, Finding, GpuDiagnosis, InstanceDiagnosis, SourceLine
from gpuwhy.analysis.gpu_groups import Group, has_gaps
from gpuwhy.analysis.headline import headline
from gpuwhy.analysis.notes import notes_on
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.own_tools import in_own_tools
from gpuwhy.analysis.rule import RuleInput
from gpuwhy.analysis.rules import apply_rules
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.series import Series
from gpuwhy.analysis.window import Spans, Window, narrowed
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import SAMPLE_KEYS, Gpu, Telemetry

if TYPE_CHECKING:
    from gpuwhy.model.trace import Trace, TracedGpu

_SEVERITIES = ("critical", "warning", "info")
_ABOUT_THE_LOG = ("coarse_sampling",)  # after what the log does show
_THREADS_FROM_SAMPLES = 50_000  # a GPU: NumPy then runs long enough outside the interpreter's lock
_MOST_THREADS = 4  # each holds some twenty arrays as long as a series
_BY_FUNCTION = Note(
    "lines_from_trace",
    "The lines and their times come from the trace, which records functions and not the lines within them. "
    "`gpuwhy run` names the exact line.",
)
_NO_SAMPLES = Telemetry((), pl.DataFrame(schema=SAMPLE_KEYS))


class Sampled(NamedTuple):
    """What the samples show, before any rule."""

    log: Telemetry | None  # in which a trace is sought, whatever the user's window
    telemetry: Telemetry  # within that window
    spans_s: Spans
    gpus: dict[int, GpuDiagnosis]  # by their positions in `log`
    probed: tuple[tuple[SourceLine, ...], list[Note]] | None  # the probe's lines, if there was one


def analyse(
    log: Telemetry | None, options: Options, trace: "Trace | None" = None, window: Window | None = None
) -> Diagnosis:
    if log and log.samples.is_empty():
        raise GpuwhyError(f"{log.source or 'The telemetry'} has no samples. Record some with `gpuwhy record`.")
    window = window or Window()
    telemetry, spans_s = log or _NO_SAMPLES, window.spans_s(log) if log else []
    labels = labels_of(telemetry.gpus)
    telemetry, positions = narrowed(log, window, spans_s) if log and window else (telemetry, list(range(len(labels))))
    sampled = dict(
        zip(positions, _diagnose_gpus(telemetry, [labels[at] for at in positions], options, spans_s), strict=True)
    )
    probed = _probed_lines(log, sampled, spans_s) if log and not log.stacks.is_empty() else None
    return concluded(Sampled(log, telemetry, spans_s, sampled, probed), options, trace, window)


def concluded(found: Sampled, options: Options, trace: "Trace | None", window: Window) -> Diagnosis:
    log, telemetry, sampled = found.log, found.telemetry, found.gpus
    traced, trace_notes = _look_closer(trace, log, sampled, options, window, found.spans_s) if trace else ([], [])

    longest = {gpu.label: gpu for gpu in sorted(traced, key=lambda gpu: gpu.duration_s)}
    gpus = tuple(_with_trace(gpu, longest.get(gpu.label)) for gpu in sampled.values())
    lines, line_notes = found.probed or ((), [])
    whole = RuleInput(telemetry, gpus, options, lines=lines)
    closer = RuleInput(_NO_SAMPLES, tuple(traced), options, {gpu.label: gpu for gpu in gpus})
    findings = costliest_first(apply_rules(whole, closer))

    unsampled = [gpu for gpu in traced if gpu.label not in closer.sampled]
    gpus = (*map(_sharpened, gpus), *unsampled)
    if trace:
        telemetry = _with_windows(telemetry, unsampled, trace)
    everything, run = Group(gpus), RuleInput(telemetry, gpus, options)
    findings, trace_notes = in_own_tools(findings, trace_notes, run)
    if traced and not found.probed:  # the probe saw the whole run, and with no profiler in the way
        lines = _traced_lines(traced, closer)
        line_notes = [_BY_FUNCTION] if lines else []
    return Diagnosis(
        verdict=headline(run, findings),
        source=telemetry.source,
        format=telemetry.format,
        simulated=telemetry.simulated,
        gpus=gpus,
        budget_s=everything.budget_s,
        budget_j=everything.budget_j,
        findings=findings,
        notes=(*telemetry.notes, *trace_notes, *line_notes, *(notes_on(whole) if log else ())),
        lines=lines,
        telemetry=telemetry,
    )


def costliest_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Faults come before all else, since what they cost is not in the log."""

    def rank(f: Finding) -> tuple[bool, float, int, bool]:
        return f.severity != "critical", -(f.lost_s or 0), _SEVERITIES.index(f.severity), f.code in _ABOUT_THE_LOG

    return tuple(sorted(findings, key=rank))


def labels_of(gpus: Sequence[Gpu]) -> list[str]:
    """A short name for each GPU that no other has."""
    several_hosts = len({gpu.host for gpu in gpus}) > 1
    seen: Counter[str] = Counter()
    labels = []
    for at, gpu in enumerate(gpus):
        label = f"{gpu.host}:" * (several_hosts and gpu.host is not None) + (gpu.id or str(at))
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label}#{seen[label]}")
    return labels


def _diagnose_gpus(telemetry: Telemetry, labels: list[str], options: Options, spans_s: Spans) -> Iterator[GpuDiagnosis]:
    is_long = len(telemetry.samples) >= _THREADS_FROM_SAMPLES * len(labels)
    resumes_s = [start_s for start_s, _ in spans_s[1:]]

    def diagnose(at: int) -> GpuDiagnosis:
        series = Series(telemetry.samples_of(at), telemetry.interval_s, resumes_s)
        analysis = GpuAnalysis(telemetry.gpus[at], series, options, telemetry.marks, is_only_gpu=len(labels) == 1)
        result = analysis.result(labels[at])
        if telemetry.instances.is_empty():
            return result
        parts = telemetry.instances.filter(pl.col("gpu") == at).partition_by("instance", maintain_order=True)
        own = (Series(part, telemetry.interval_s, resumes_s) for part in parts)
        analyses = (GpuAnalysis(Gpu(), series, instance_options(options)) for series in own)
        return with_instances(result, zip(analyses, parts, strict=True))

    with ThreadPoolExecutor(min(_MOST_THREADS, pl.thread_pool_size()) if is_long else 1) as pool:
        for done, result in enumerate(pool.map(diagnose, range(len(labels))), start=1):
            report_progress("Diagnosing", done, len(labels))
            yield result


def instance_options(options: Options) -> Options:
    """The board's limits say nothing of a slice of it."""
    return Options(scoring=options.scoring)


def with_instances(gpu: GpuDiagnosis, analyses: Iterable[tuple[GpuAnalysis, pl.DataFrame]]) -> GpuDiagnosis:
    """Each MIG instance's analysis comes with its samples."""
    instances = []
    for analysis, samples in analyses:
        found, (name, profile) = analysis.result(""), samples.select("instance", "profile").row(0)
        instances.append(
            InstanceDiagnosis(name, profile, found.means, found.scores, found.bottleneck, found.confidence)
        )
    reason = "split into MIG instances" if instances and gpu.bottleneck == "unknown" else gpu.reason
    return replace(gpu, instances=tuple(instances), reason=reason)


def _look_closer(
    trace: "Trace",
    log: Telemetry | None,
    sampled: dict[int, GpuDiagnosis],
    options: Options,
    window: Window,
    spans_s: Spans,
) -> tuple[list[GpuDiagnosis], list[Note]]:
    """Each traced GPU, under the label of the sampled one that it is."""
    from gpuwhy.analysis.traces.gpu import diagnose_traced
    from gpuwhy.analysis.traces.placing import placed_alone, placed_in

    working = [at for at, gpu in sampled.items() if gpu.bottleneck != "idle"]
    placed, notes = placed_in(trace, log, working, spans_s) if log else placed_alone(trace, window)
    own_labels = _trace_labels([one.traced for one in placed])
    labels = [
        sampled[one.position].label if one.position in sampled else f"trace:{label}" if log else label
        for one, label in zip(placed, own_labels, strict=True)
    ]
    if log:  # the samples rate the throughput, and may name the GPU better
        options = replace(options, tflops=None, device=next(iter(sampled.values())).hardware.device)
    gpus, more_notes = diagnose_traced([one.traced for one in placed], labels, options)
    return gpus, [*trace.notes, *dict.fromkeys(notes), *more_notes]


def _probed_lines(
    log: Telemetry, sampled: dict[int, GpuDiagnosis], spans_s: Spans
) -> tuple[tuple[SourceLine, ...], list[Note]]:
    from gpuwhy.analysis.lines.sampled import sampled_lines

    return sampled_lines(log, sampled, spans_s)


def _traced_lines(traced: Sequence[GpuDiagnosis], closer: RuleInput) -> tuple[SourceLine, ...]:
    """A few traced steps do not outweigh samples with no gaps."""
    from gpuwhy.analysis.traces.gpu import traced_lines

    gapless = {label for label, gpu in closer.sampled.items() if gpu.scores and not has_gaps(gpu)}
    return traced_lines([gpu for gpu in traced if gpu.label not in gapless])


def _trace_labels(gpus: Sequence["TracedGpu"]) -> list[str]:
    """Ranks that each see one GPU all call it 0, so they go by rank."""
    if len({gpu.id for gpu in gpus}) < len(gpus) == len({gpu.rank for gpu in gpus} - {None}):
        return [f"rank{gpu.rank}" for gpu in gpus]
    return labels_of([Gpu(gpu.id, gpu.host) for gpu in gpus])


def _with_trace(gpu: GpuDiagnosis, traced: GpuDiagnosis | None) -> GpuDiagnosis:
    return replace(gpu, name=gpu.name or traced.name, kernels=traced.kernels, in_trace=traced) if traced else gpu


def _sharpened(gpu: GpuDiagnosis) -> GpuDiagnosis:
    """A trace names what the samples cannot, and casts doubt on a guess that it contradicts."""
    if not (traced := gpu.in_trace) or traced.bottleneck in ("busy", "unknown"):
        return gpu
    # A few traced steps do not outweigh samples with no gaps. Copies from pageable memory read as gaps in samples.
    is_unclear = gpu.bottleneck == "unknown" or (gpu.bottleneck == "busy" and traced.bottleneck != "starved")
    if is_unclear or (gpu.bottleneck, traced.bottleneck) == ("starved", "transfer_bound"):
        confidence = "medium" if traced.confidence == "high" else traced.confidence
        return replace(
            gpu, bottleneck=traced.bottleneck, confidence=confidence, reason=f"in the trace, {traced.reason}"
        )
    if {gpu.bottleneck, traced.bottleneck} == {"compute_bound", "bandwidth_bound"} and gpu.confidence != "high":
        return replace(gpu, confidence="low")
    return gpu


def _with_windows(telemetry: Telemetry, unsampled: Sequence[GpuDiagnosis], trace: "Trace") -> Telemetry:
    """A GPU that is only in the trace brings its windows as samples."""
    windows = (
        pl.DataFrame({"time_s": gpu.series.time_s, "gpu_util_pct": gpu.series.activity_pct}).insert_column(
            0, pl.lit(at, pl.UInt32).alias("gpu")
        )
        for at, gpu in enumerate(unsampled, start=len(telemetry.gpus))
    )
    return replace(
        telemetry,
        gpus=(*telemetry.gpus, *(Gpu(gpu.id, gpu.host, gpu.name, gpu.uuid) for gpu in unsampled)),
        samples=pl.concat([telemetry.samples, *windows], how="diagonal"),
        source=", ".join(filter(None, (telemetry.source, trace.source))),
        format=", ".join(filter(None, (telemetry.format, trace.format))),
    )
