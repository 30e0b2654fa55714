"""Diagnosing a whole cluster."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuwhy.analysis.options import Options
from gpuwhy.analysis.prices import Prices
from gpuwhy.api.read import read_options
from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.inputs.files import PieceTask, tally_files
from gpuwhy.fleet.inputs.split_by_host import pieces_of
from gpuwhy.fleet.query import Query, grouping_of
from gpuwhy.fleet.report.summary import Presentation, summarize
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.fleet.workers.local import Runner, local_runner, local_workers
from gpuwhy.model.devices import device_named
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.prometheus.matchers import Labels, matchers_of
from gpuwhy.readers.prometheus.window import Moment, Window, window_of

File = str | os.PathLike[str]

# Less than this is done before a worker process would have started.
_BYTES_PER_WORKER = 2 << 20
_FILES_PER_WORKER = 20
_HOSTS_PER_WORKER = 4
_MOST_FETCHING_WORKERS = 8  # by default, since the server has other users; Prometheus runs 20 queries at once


@dataclass(frozen=True)
class _Execution:
    workers: int | None
    scheduler: Any
    scratch: File | None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise GpuwhyError(f"--workers must be 1 or more, not {self.workers}.")
        if self.workers and self.scheduler is not None:
            raise GpuwhyError("--workers counts local processes, and --scheduler uses Dask's. Give one of them.")
        if self.scratch is not None and not os.access(os.path.join(self.scratch, ""), os.W_OK):  # noqa: PTH118
            raise GpuwhyError(f"{self.scratch}: --scratch must be a folder that you can write to.")

    def runner(self, most_useful: int) -> AbstractContextManager[Runner]:
        if self.scheduler is None:
            return local_runner(self.workers or local_workers(most_useful))
        from gpuwhy.fleet.workers.dask_cluster import cluster_runner

        return cluster_runner(self.scheduler)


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
    execution, prices = _Execution(workers, scheduler, scratch), Prices(price_per_gpu_hour, price_per_kwh)
    query = Query(grouping_of(by), matchers_of(labels), job_label, _options(device))
    shown = Presentation(listed([os.fspath(path) for path in paths], 3), Window(), prices, top)
    if prometheus:
        if any(reading.values()):
            raise GpuwhyError("The options for reading a log do not apply to --prometheus. Leave them out.")
        tally, source, window = _tally_server(prometheus, since, until, query, execution)
        shown = replace(shown, source=source, window=window)
    else:
        shown = replace(shown, window=window_of(since, until))
        tally = _tally_files(paths, shown.window, query.reading(read_options(**reading)), query, execution)
    if not tally.tables:
        raise _nothing_to_show(tally, query, shown)
    return summarize(tally, query, shown)


def _options(device: str | None) -> Options:
    return Options(None if device is None else device_named(device))


def _tally_files(
    paths: Sequence[File], window: Window, options: ReadOptions, query: Query, execution: _Execution
) -> Tally:
    report_progress("Listing files")
    pieces = pieces_of(paths)
    most_useful = max(
        sum(piece.size_bytes for piece in pieces) // _BYTES_PER_WORKER,
        len(pieces) // _FILES_PER_WORKER,
        sum(piece.cut is not None for piece in pieces),
    )
    with (
        tempfile.TemporaryDirectory(prefix="gpuwhy-", dir=execution.scratch, ignore_cleanup_errors=True) as folder,
        execution.runner(most_useful) as runner,
    ):
        sources = [
            PieceTask(piece, options, window, Path(folder, str(at)).absolute()) for at, piece in enumerate(pieces)
        ]
        return tally_files(sources, query, runner)


def _tally_server(
    url: str, since: Moment | None, until: Moment | None, query: Query, execution: _Execution
) -> tuple[Tally, str, Window]:
    from gpuwhy.fleet.inputs.prometheus import tally_server
    from gpuwhy.readers.prometheus.history import DEFAULT_WINDOW_S, discover
    from gpuwhy.readers.prometheus.server import Server, base_address

    window = window_of(since, until, default_s=DEFAULT_WINDOW_S)
    report_progress("Asking the server for its hosts")
    with Server(base_address(url)) as server:
        history, hosts = discover(server, window, query.filters)
    replace(query, filters=()).check_labels(history.label_names)
    with execution.runner(min(len(hosts) // _HOSTS_PER_WORKER, _MOST_FETCHING_WORKERS)) as runner:
        tally = tally_server(history, hosts, query, runner)
    if not tally.tables and not tally.failures:
        raise history.nothing_found()
    return tally, history.address, window


def _nothing_to_show(tally: Tally, query: Query, shown: Presentation) -> GpuwhyError:
    failure = min(tally.failures, key=lambda failure: failure.source, default=None)
    unread = f"{counted(len(tally.failures), 'input')} could not be read" if failure else ""
    example = f"{failure.source}: {failure.message}" if failure else ""
    if limits := " ".join([*(f"with {one}" for one in query.filters), str(shown.window)]).strip():
        advice = f"{unread}. {example}" if failure else "Check --label, --since and --until."
        return GpuwhyError(f"{shown.source}: no GPU sample was found {limits}. {advice}")
    return GpuwhyError(
        example if len(tally.failures) == 1 else f"{shown.source}: no GPU log was found; {unread}. {example}"
    )
