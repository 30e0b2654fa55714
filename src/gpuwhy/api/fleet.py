"""Diagnosing a whole cluster."""

import os
from collections.abc import Sequence
from typing import Any

from gpuwhy.analysis.options import Options
from gpuwhy.analysis.prices import Prices
from gpuwhy.api.read import read_options
from gpuwhy.argument_types import checks_types
from gpuwhy.fleet.diagnose import Execution, diagnose_files, diagnose_server
from gpuwhy.fleet.query import Query, grouping_of
from gpuwhy.fleet.report.summary import Presentation
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.model.devices import device_named
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.output_file import File
from gpuwhy.readers.prometheus.matchers import Labels, matchers_of
from gpuwhy.readers.prometheus.window import Moment, window_of


@checks_types
def diagnose_fleet(
    *inputs: File | Sequence[File],
    prometheus: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    labels: Labels | None = None,
    by: str | Sequence[str] | None = None,
    job_label: str | None = None,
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
        inputs: Folders and files of logs or Parquet.
        prometheus: A server to read instead. It, `since`, `until` and `labels` are as in `read_prometheus`.
            The last three apply to files too.
        by: The labels to group by: "namespace", "pod", "job", "host", "model", "gpu" or any other.
            By default the owner, or the host where no sample names one.
        job_label: The label that names a job, if it is not one of the usual ones.
        top: How many jobs and GPUs to list. `groups` always has all.
        device: The GPU's model, where the data does not name it.
        workers: How many local processes to use. By default, as many as the cores, the memory and the data warrant.
        scheduler: The address of a Dask scheduler, or a `distributed.Client`, to run on instead.
        scratch: A folder for the rows of files while they are sorted by host. On Dask, one that the workers share.
        reading: Keywords of `read`, such as `column_map`.
    """
    paths = [path for item in inputs for path in ([item] if isinstance(item, str | os.PathLike) else item)]
    if bool(paths) == bool(prometheus):
        raise GpuwhyError("Give folders or files of logs, or a server with --prometheus URL, but not both.")
    execution, prices = Execution(workers, scheduler, scratch), Prices(price_per_gpu_hour, price_per_kwh)
    options = Options(None if device is None else device_named(device))
    query, shown = Query(grouping_of(by), matchers_of(labels), job_label, options), Presentation(prices, top)
    if not prometheus:
        return diagnose_files(paths, window_of(since, until), read_options(**reading), query, shown, execution)
    if any(reading.values()):
        raise GpuwhyError("The options for reading a log do not apply to --prometheus. Leave them out.")
    return diagnose_server(prometheus, since, until, query, shown, execution)
