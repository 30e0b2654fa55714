"""A fleet's diagnosis from start to end: cut the input into parts, tally them on workers, and sum up."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.inputs.files import PieceTask, tally_files
from gpuwhy.fleet.inputs.split_by_host import pieces_of
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.report.summary import Presentation, summarize
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.fleet.workers.local import Runner, local_runner, local_workers
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.words import counted, listed
from gpuwhy.output_file import File
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.prometheus.window import Moment, Window, window_of

# Less than this is done before a worker process would have started.
_BYTES_PER_WORKER = 2 << 20
_FILES_PER_WORKER = 20
_HOSTS_PER_WORKER = 4
_MOST_FETCHING_WORKERS = 8  # by default, since the server has other users; Prometheus runs 20 queries at once


@dataclass(frozen=True)
class Execution:
    """Where the parts run."""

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


def diagnose_files(
    paths: Sequence[File], window: Window, options: ReadOptions, query: Query, shown: Presentation, execution: Execution
) -> FleetDiagnosis:
    report_progress("Listing files")
    pieces, options = pieces_of(paths), query.reading(options)
    most_useful = max(
        sum(piece.size_bytes for piece in pieces) // _BYTES_PER_WORKER,
        len(pieces) // _FILES_PER_WORKER,
        sum(piece.cut is not None for piece in pieces),
    )
    with (
        tempfile.TemporaryDirectory(prefix="gpuwhy-", dir=execution.scratch, ignore_cleanup_errors=True) as folder,
        execution.runner(most_useful) as runner,
    ):
        tasks = [PieceTask(piece, options, window, Path(folder, str(at)).absolute()) for at, piece in enumerate(pieces)]
        tally = tally_files(tasks, query, runner)
    return _summed_up(tally, listed([os.fspath(path) for path in paths], 3), window, query, shown)


def diagnose_server(
    url: str, since: Moment | None, until: Moment | None, query: Query, shown: Presentation, execution: Execution
) -> FleetDiagnosis:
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
    return _summed_up(tally, history.address, window, query, shown)


def _summed_up(tally: Tally, source: str, window: Window, query: Query, shown: Presentation) -> FleetDiagnosis:
    if tally.tables:
        return summarize(tally, source, window, query, shown)
    failure = min(tally.failures, key=lambda failure: failure.source, default=None)
    unread = f"{counted(len(tally.failures), 'input')} could not be read" if failure else ""
    example = f"{failure.source}: {failure.message}" if failure else ""
    if limits := " ".join([*(f"with {one}" for one in query.filters), str(window)]).strip():
        advice = f"{unread}. {example}" if failure else "Check --label, --since and --until."
        raise GpuwhyError(f"{source}: no GPU sample was found {limits}. {advice}")
    raise GpuwhyError(example if len(tally.failures) == 1 else f"{source}: no GPU log was found; {unread}. {example}")
