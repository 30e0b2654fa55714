"""Telemetry in, Diagnosis out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl

from gpuwhy.analysis.diagnosis import Diagnosis, Finding, GpuDiagnosis, InstanceDiagnosis
from gpuwhy.analysis.gpu_groups import Group, RuleInput
from gpuwhy.analysis.headline import headline
from gpuwhy.analysis.notes import notes_on
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.rules import apply_rules
from gpuwhy.analysis.samples.gpu import GpuAnalysis
from gpuwhy.analysis.samples.series import Series
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import Gpu, Telemetry

_SEVERITIES = ("critical", "warning", "info")
_ABOUT_THE_LOG = ("coarse_sampling",)  # after what the log does show
_THREADS_FROM_SAMPLES = 50_000  # a GPU: NumPy then runs long enough outside the interpreter's lock
_MOST_THREADS = 4  # each holds some twenty arrays as long as a series


def analyse(telemetry: Telemetry, options: Options) -> Diagnosis:
    if telemetry.samples.is_empty():
        raise GpuwhyError(f"{telemetry.source or 'The telemetry'} has no samples. Record some with `gpuwhy record`.")
    gpus = tuple(_diagnose_gpus(telemetry, options))
    run, everything = RuleInput(telemetry, gpus, options), Group(gpus)
    findings = costliest_first(apply_rules(run))
    return Diagnosis(
        verdict=headline(run, findings),
        source=telemetry.source,
        format=telemetry.format,
        simulated=telemetry.simulated,
        gpus=gpus,
        budget_s=everything.budget_s,
        budget_j=everything.budget_j,
        findings=findings,
        notes=(*telemetry.notes, *notes_on(run)),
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


def _diagnose_gpus(telemetry: Telemetry, options: Options) -> Iterator[GpuDiagnosis]:
    labels = labels_of(telemetry.gpus)
    is_long = len(telemetry.samples) >= _THREADS_FROM_SAMPLES * len(labels)
    with ThreadPoolExecutor(min(_MOST_THREADS, pl.thread_pool_size()) if is_long else 1) as pool:
        results = pool.map(lambda at: _diagnose_gpu(telemetry, at, labels[at], options), range(len(labels)))
        for done, result in enumerate(results, start=1):
            report_progress("Diagnosing", done, len(labels))
            yield result


def _diagnose_gpu(telemetry: Telemetry, at: int, label: str, options: Options) -> GpuDiagnosis:
    series = Series(telemetry.samples_of(at), telemetry.interval_s)
    result = GpuAnalysis(telemetry.gpus[at], series, options, telemetry.marks).result(label)
    if telemetry.instances.is_empty():
        return result
    parts = telemetry.instances.filter(pl.col("gpu") == at).partition_by("instance", maintain_order=True)
    instances = tuple(_diagnose_instance(part, telemetry.interval_s, options) for part in parts)
    reason = "split into MIG instances" if instances and result.bottleneck == "unknown" else result.reason
    return replace(result, instances=instances, reason=reason)


def _diagnose_instance(samples: pl.DataFrame, interval_s: float | None, options: Options) -> InstanceDiagnosis:
    # The board's limits say nothing of a slice of it.
    found = GpuAnalysis(Gpu(), Series(samples, interval_s), Options(scoring=options.scoring)).result("")
    return InstanceDiagnosis(
        samples["instance"][0], samples["profile"][0], found.means, found.scores, found.bottleneck, found.confidence
    )
