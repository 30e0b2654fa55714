"""Diagnosing a whole cluster."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from inspect import signature
from typing import Any

from gpuwhy.analysis.diagnosis import Diagnosis
from gpuwhy.analysis.options import Options
from gpuwhy.analysis.prices import Prices
from gpuwhy.api.diagnose import diagnose
from gpuwhy.api.read import read_options
from gpuwhy.argument_types import checks_types
from gpuwhy.fleet import diagnose as whole_fleet
from gpuwhy.fleet.job.find import find_job
from gpuwhy.fleet.job.story import story_of
from gpuwhy.fleet.query import Query, grouping_of, names_in
from gpuwhy.fleet.report.summary import Presentation
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.fleet.sources import sources_of
from gpuwhy.model.devices import device_named
from gpuwhy.output_file import File
from gpuwhy.readers.prometheus.matchers import Labels, matchers_of
from gpuwhy.readers.prometheus.window import Moment, length_s, window_of

_DAY_S = 86_400.0
_LEAD_S = 1800.0  # before a stall, so that its start can be seen


@checks_types
def diagnose_fleet(
    *inputs: File | Sequence[File],
    prometheus: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    labels: Labels | None = None,
    by: str | Sequence[str] | None = None,
    job_label: str | None = None,
    sacct: bool = False,
    serving: str | Sequence[str] | None = None,
    trend: bool = False,
    stalled_for: str | timedelta | None = None,
    currency: str | None = None,
    top: int = 10,
    price_per_gpu_hour: float | None = None,
    price_per_kwh: float | None = None,
    device: str | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    scratch: File | None = None,
    **reading: Any,
) -> FleetDiagnosis:
    """Say who wastes a cluster's GPU-hours, and why. What cannot be read is in `failures`, and `complete` is false.

    Args:
        inputs: Folders and files of logs or Parquet, and the output of `sacct --parsable2` or `sacct --json`.
        prometheus: A server to read instead. It, `since`, `until` and `labels` are as in `read_prometheus`.
            The last three apply to files too.
        by: The labels to group by: "namespace", "pod", "job", "user", "host", "model", "gpu" or any other.
            By default the owner, or the host where no sample names one.
        job_label: The label that names a job, if it is not one of the usual ones.
        sacct: Whether to run sacct for Slurm's jobs.
        serving: The partitions or namespaces that serve requests, where a model may wait in memory. `*` is any text.
        trend: Whether to compare with an equal time before `since`.
        stalled_for: List the jobs that still run and have been idle or hung for this long, as in "1h".
        currency: What the prices are in.
        top: How many jobs and GPUs to list. `groups` always has all.
        device: The GPU's model, where the data does not name it.
        workers: How many local processes to use. By default, as many as the cores, the memory and the data warrant.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, to run on instead.
        scratch: A folder for the rows of files while they are sorted by host. On Dask, one that the workers share.
        reading: Keywords of `read`, such as `column_map`.
    """
    execution, prices = whole_fleet.Execution(workers, scheduler, scratch), Prices(price_per_gpu_hour, price_per_kwh)
    options = Options(None if device is None else device_named(device))
    stalled_for_s = None if stalled_for is None else length_s(stalled_for, "--stalled-for")
    query = Query(grouping_of(by), matchers_of(labels), job_label, options, names_in(serving))
    shown = Presentation(prices, top, currency, stalled_for_s)
    default_s = stalled_for_s + _LEAD_S if stalled_for_s else _DAY_S
    window = window_of(since, until, default_s=default_s if prometheus else None)
    sources = sources_of(_flat(inputs), prometheus, read_options(**reading), asks_sacct=sacct)
    return whole_fleet.diagnose(sources, window, query, shown, execution, with_trend=trend)


@checks_types
def diagnose_job(
    *inputs: File | Sequence[File],
    job: str | int | None = None,
    prometheus: str | None = None,
    sacct: bool = False,
    since: Moment | None = None,
    until: Moment | None = None,
    labels: Labels | None = None,
    **options: Any,
) -> Diagnosis:
    """Diagnose one job of a cluster, from its own GPUs and hours. The result's `job` says what went wrong, and when.

    `job` is a Slurm job's id, a pod, or "namespace/pod". Without it, `labels` alone pick the samples.
    The other arguments are as in `diagnose_fleet`, and `options` are keywords of `diagnose`.
    """
    reading = {name: options.pop(name) for name in signature(read_options).parameters if name in options}
    window = window_of(since, until)
    sources = sources_of(_flat(inputs), prometheus, read_options(**reading), asks_sacct=sacct)
    found = find_job(None if job is None else str(job), sources, window, Query(filters=matchers_of(labels)))
    diagnosis = diagnose(found.telemetry, **options)
    return replace(diagnosis, job=story_of(found, diagnosis))


def _flat(inputs: Sequence[File | Sequence[File]]) -> list[File]:
    return [path for item in inputs for path in ([item] if isinstance(item, str | os.PathLike) else item)]
