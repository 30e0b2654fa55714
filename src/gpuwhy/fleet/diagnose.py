"""A fleet's diagnosis from start to end: cut the input into parts, tally them on workers, and sum up."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpuwhy.fleet.accounting.tally import Tally
from gpuwhy.fleet.inputs import files
from gpuwhy.fleet.inputs.survey import PieceTask, covering, survey
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.report.summary import Presentation, summarize
from gpuwhy.fleet.report.trend import trend_of
from gpuwhy.fleet.result import FleetDiagnosis
from gpuwhy.fleet.slurm.allocations import Allocations
from gpuwhy.fleet.slurm.clocks import on_one_clock
from gpuwhy.fleet.sources import Sources
from gpuwhy.fleet.workers.local import Runner, local_runner, local_workers
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.words import counted
from gpuwhy.output_file import File
from gpuwhy.readers.prometheus.window import Window
from gpuwhy.readers.zone import local_zone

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


def diagnose(
    sources: Sources, window: Window, query: Query, shown: Presentation, execution: Execution, *, with_trend: bool
) -> FleetDiagnosis:
    until_s = window.until_s if math.isfinite(window.until_s) else time.time()
    if with_trend and not math.isfinite(window.since_s):
        raise GpuwhyError("--trend compares with an equal time before --since. Give that too, as in --since 7d.")
    read = _of_server if sources.url else _of_files
    fleet = read(sources, window, query, replace(shown, now_s=until_s), execution)
    if not with_trend:
        return fleet
    before = Window(2 * window.since_s - until_s, window.since_s - 1e-3)
    try:
        previous = read(sources, before, query, replace(shown, stalled_for_s=None), execution)
    except GpuwhyError as error:
        return replace(fleet, notes=(*fleet.notes, Note("no_trend", f"There is no trend. {error}")))
    return replace(fleet, trend=trend_of(fleet, previous))


def _of_files(
    sources: Sources, window: Window, query: Query, shown: Presentation, execution: Execution
) -> FleetDiagnosis:
    pieces, options = sources.pieces, query.reading(sources.options)
    most_useful = max(
        sum(piece.size_bytes for piece in pieces) // _BYTES_PER_WORKER,
        len(pieces) // _FILES_PER_WORKER,
        sum(piece.cut is not None for piece in pieces),
    )
    zone = local_zone() if sources.has_records or shown.stalled_for_s else None
    with (
        tempfile.TemporaryDirectory(prefix="gpuwhy-", dir=execution.scratch, ignore_cleanup_errors=True) as folder,
        execution.runner(most_useful) as runner,
    ):
        spills = (Path(folder, str(at)).absolute() for at in range(len(pieces)))
        tasks = [PieceTask(piece, options, window, next(spills), zone) for piece in pieces]
        plan = files.plan_of(tasks, runner)
        if not plan.rows and not plan.failures and tasks:
            _refuse_other_dates(sources.name, tasks[-1])
        if plan.rows:
            query.check_labels(plan.labels, has_records=sources.has_records)
        allocations = sources.allocations(plan.extent()) if plan.rows else None
        tally, allocations = _tallied(lambda jobs: files.tally_files(plan, query, jobs, runner), allocations)
    return _summed_up(tally, sources.name, window, query, shown, allocations)


def _refuse_other_dates(source: str, task: PieceTask) -> None:
    """One file is read again, to say when its samples are."""
    covered = covering(survey(replace(task, window=Window())).extents.values())
    if covered.is_bounded and (covered.until_s < task.window.since_s or covered.since_s > task.window.until_s):
        raise GpuwhyError(
            f"{source}: no GPU sample was found {task.window}. {Path(task.piece.name).name} has samples {covered}. "
            "Choose such dates with --since and --until."
        )


def _of_server(
    sources: Sources, window: Window, query: Query, shown: Presentation, execution: Execution
) -> FleetDiagnosis:
    from gpuwhy.fleet.inputs.prometheus import plan_of, tally_server
    from gpuwhy.readers.prometheus.server import Server

    report_progress("Asking the server for its hosts")
    with Server(sources.name) as server:
        history, hosts, rest = plan_of(server, window, query, has_records=sources.has_records)
    replace(query, filters=()).check_labels(history.label_names, has_records=sources.has_records)
    with execution.runner(min(len(hosts) // _HOSTS_PER_WORKER, _MOST_FETCHING_WORKERS)) as runner:
        tally, allocations = _tallied(
            lambda jobs: tally_server(history, hosts, rest, jobs, runner), sources.allocations(window)
        )
    if not tally.tables and not tally.failures and not allocations:
        raise replace(history, filters=query.filters).nothing_found()
    return _summed_up(tally, history.address, window, query, shown, allocations)


def _tallied(
    tally_with: Callable[[Allocations | None], Tally], allocations: Allocations | None
) -> tuple[Tally, Allocations | None]:
    tally = tally_with(allocations)
    if allocations is None:
        return tally, None
    aligned = on_one_clock(allocations, tally.counts)
    return tally_with(aligned) if aligned.shift_s else tally, aligned


def _summed_up(
    tally: Tally, source: str, window: Window, query: Query, shown: Presentation, allocations: Allocations | None
) -> FleetDiagnosis:
    if tally.tables:
        return summarize(tally, source, window, query, shown, allocations)
    failure = min(tally.failures, key=lambda failure: failure.source, default=None)
    unread = f"{counted(len(tally.failures), 'input')} could not be read" if failure else ""
    example = f"{failure.source}: {failure.message}" if failure else ""
    if limits := " ".join([*(f"with {one}" for one in query.filters), str(window)]).strip():
        advice = f"{unread}. {example}" if failure else "Check --label, --since and --until."
        if query.filters and not failure:
            advice += " A label's value must match whole; `--by LABEL` lists its values."
        raise GpuwhyError(f"{source}: no GPU sample was found {limits}. {advice}")
    raise GpuwhyError(example if len(tally.failures) == 1 else f"{source}: no GPU log was found; {unread}. {example}")
