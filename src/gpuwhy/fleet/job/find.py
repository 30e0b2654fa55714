"""Finds one job in Slurm's records and in the samples, and reads no more than that takes."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from gpuwhy.fleet.accounting.host import Host
from gpuwhy.fleet.inputs.files import between, for_slurm, machine_telemetry, stacked
from gpuwhy.fleet.inputs.survey import PieceTask
from gpuwhy.fleet.job.samples import JobSamples, joined, samples_of
from gpuwhy.fleet.query import BATCH_LABELS, GPU_LABELS, Query
from gpuwhy.fleet.result import Failure
from gpuwhy.fleet.slurm.allocations import RECORD_LABELS, Allocations
from gpuwhy.fleet.slurm.clocks import clock_notes, on_one_clock
from gpuwhy.fleet.sources import Sources
from gpuwhy.fleet.workers.failures import caught
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.result import Note
from gpuwhy.model.telemetry import OWNER_KEYS, Telemetry
from gpuwhy.model.words import counted, listed
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.prometheus.matchers import Matcher, plain_name, spellings_among
from gpuwhy.readers.prometheus.window import Window
from gpuwhy.readers.slurm.node_lists import nodes_in
from gpuwhy.readers.zone import local_zone

SLURM_ID = r"\d+([_+]\d+)?"
SEARCH_S = 30 * 86_400.0  # how far back a server is searched for a job that no record dates
_SERVER_MARGIN_S = 300.0  # around the job, to see which GPUs were in use without it
_FILE_MARGIN_S = 3 * 86_400.0  # enough other jobs to check the time zone by

Hosts = dict[str, Telemetry]  # by the names that `Allocations.node_of` takes


@dataclass(frozen=True)
class FoundJob:
    telemetry: Telemetry
    labels: dict[str, str]  # those that all of its samples share; none if they are not of one job
    attempts: pl.DataFrame | None  # its rows of Slurm's records


@dataclass(frozen=True)
class _Wanted:
    query: Query
    window: Window
    ids: tuple[str, ...] = ()  # what a label may call it
    nodes: dict[str, Window] | None = None  # its time on each, if Slurm has a record of it


def find_job(job: str | None, sources: Sources, window: Window, query: Query) -> FoundJob:
    wanted, allocations = _look_up(job, sources, window, query)
    failures: list[Failure] = []
    read = (
        _from_server(sources, wanted, allocations)
        if sources.url
        else _from_files(sources, wanted, allocations, failures)
    )
    if sources.asks_sacct and allocations is None and read:
        allocations = sources.allocations(_extent(read))
    hosts = [_host(name, telemetry, wanted.query, allocations) for name, telemetry in read.items()]
    notes: list[Note] = []
    if allocations:
        allocations = on_one_clock(allocations, _counts(hosts))
        if allocations.shift_s:
            hosts = [_host(name, telemetry, wanted.query, allocations) for name, telemetry in read.items()]
        notes += clock_notes(allocations, _counts(hosts))
    attempts = _attempts(job, allocations) if job and allocations and wanted.nodes else None
    parts = [samples_of(host, attempts) for host in hosts]
    unread = (
        f"{counted(len(failures), 'file')} could not be read. {failures[0].source}: {failures[0].message}"
        if failures
        else ""
    )
    if not any(part.telemetry for part in parts):
        raise GpuwhyError(f"{sources.name}: {_why_not_found(job, wanted, query, parts, sources)} {unread}".strip())
    notes += [Note("skipped_files", unread)] if unread else []
    notes += _of_missing_gpus(attempts, parts)
    labels = _shared_labels(job, parts)
    if attempts is None and allocations and "job" in labels:
        attempts = _attempts(labels["job"], allocations)
    return FoundJob(joined(parts, sources.name, notes), labels, attempts)


def _look_up(job: str | None, sources: Sources, window: Window, query: Query) -> tuple[_Wanted, Allocations | None]:
    is_id = bool(job and re.fullmatch(SLURM_ID, job))
    allocations = sources.allocations(window, [f"--jobs={job}"]) if is_id or not sources.asks_sacct else None
    if job is None:
        return _Wanted(query, window), allocations
    attempts = _attempts(job, allocations, window) if allocations and is_id else None
    if attempts is None:
        namespace, _, name = job.rpartition("/")
        own = [Matcher("job", "=", name), *([Matcher("namespace", "=", namespace)] if namespace else [])]
        return _Wanted(replace(query, filters=(*own, *query.filters)), window, (name,)), allocations
    nodes: dict[str, Window] = {}
    for text, start_s, until_s in attempts.select("nodes", "start_s", "until_s").iter_rows():
        until_s = min(until_s, time.time()) if sources.url else until_s
        nodes |= {node: Window(nodes[node].since_s if node in nodes else start_s, until_s) for node in nodes_in(text)}
    if sources.asks_sacct:  # for the jobs that shared its nodes
        margin_s = _SERVER_MARGIN_S if sources.url else _FILE_MARGIN_S
        narrowing = [f"--nodelist={','.join(attempts['nodes'].unique())}"]
        allocations = sources.allocations(_around(list(nodes.values()), margin_s, Window()), narrowing)
    own = [Matcher("job", "=~", "|".join(map(re.escape, attempts["job"].unique())))]
    ids = tuple({*attempts["job"], *attempts["raw_id"].drop_nulls()})
    return _Wanted(replace(query, filters=(*own, *query.filters)), window, ids, nodes), allocations


def _attempts(job: str, allocations: Allocations, window: Window | None = None) -> pl.DataFrame | None:
    """The rows of a job, of all parts of a heterogeneous one, or of the array's task with that raw id."""
    rows, name = allocations.rows, pl.col("job")
    if window:
        rows = rows.filter(pl.col("start_s") <= window.until_s, pl.col("until_s") >= window.since_s)
    for is_it in ((name == job) | name.str.starts_with(f"{job}+"), pl.col("raw_id") == job):
        if len(found := rows.filter(is_it)):
            return found.filter(pl.col("user").eq_missing(pl.col("user").last()))  # numbers come round again
    if len(tasks := rows.filter(name.str.starts_with(f"{job}_"))):
        raise GpuwhyError(f"Job {job} is an array. Name one of its tasks: {listed(tasks['job'].to_list())}.")
    return None


def _around(windows: list[Window], margin_s: float, within: Window) -> Window:
    since_s, until_s = min(one.since_s for one in windows) - margin_s, max(one.until_s for one in windows) + margin_s
    return Window(max(since_s, within.since_s), min(until_s, within.until_s))


def _extent(hosts: Hosts) -> Window:
    starts = ((one.start_unix_s or time.time(), one.samples["time_s"].to_numpy().max()) for one in hosts.values())
    return _around([Window(start_s, start_s + length_s) for start_s, length_s in starts], 0, Window())


def _from_files(sources: Sources, wanted: _Wanted, allocations: Allocations | None, failures: list[Failure]) -> Hosts:
    node_of: Callable[[str], str | None] = allocations.node_of if allocations else lambda _: None
    options, zone = wanted.query.reading(sources.options), local_zone()
    shards: dict[str, list[TimedLog]] = defaultdict(list)
    for done, piece in enumerate(sources.pieces):
        report_progress("Reading files", done, len(sources.pieces))
        with caught(piece.name, failures):
            for key, shard in PieceTask(piece, options, wanted.window, piece.path, zone).read().items():
                if wanted.nodes and shard.clock == "unix":
                    near = _around(list(wanted.nodes.values()), _FILE_MARGIN_S, Window())
                    shard = between(shard, near.since_s, near.until_s)
                is_on_node = node_of(for_slurm(key)) in (wanted.nodes or ())
                if shard.tables and (is_on_node or _may_hold(shard, wanted, has_records=sources.has_records)):
                    shards[key].append(shard)
    return {for_slurm(key): machine_telemetry(key, shards[key], node_of(for_slurm(key))) for key in sorted(shards)}


def _may_hold(shard: TimedLog, wanted: _Wanted, *, has_records: bool) -> bool:
    """So that not all of a cluster's history is kept in memory."""
    exact = (one for one in wanted.query.filters if one.operator == "=" and plain_name(one.name) not in GPU_LABELS)
    values = wanted.ids or ([] if has_records else [one.value for one in exact if one.value][:1])
    if not values:
        return True
    owners = shard.tables.get("owners", pl.DataFrame()).drop(OWNER_KEYS, strict=False)
    names = (column.unique().drop_nulls().cast(pl.String) for column in owners)
    return any(one.is_in(values).any() or one.str.extract(r"^(\d+)[_+]").is_in(values).any() for one in names)


def _from_server(sources: Sources, wanted: _Wanted, allocations: Allocations | None) -> Hosts:
    from gpuwhy.readers.prometheus.history import History, discover, fetch_host
    from gpuwhy.readers.prometheus.read import MOST_HOSTS
    from gpuwhy.readers.prometheus.server import Server

    until_s = min(wanted.window.until_s, time.time())
    window = Window(wanted.window.since_s if wanted.window.since_s > 0 else until_s - SEARCH_S, until_s)
    if wanted.nodes:
        window = _around(list(wanted.nodes.values()), _SERVER_MARGIN_S, wanted.window)

    def targets(server: Server) -> Iterator[tuple[str, History]]:
        history, hosts = discover(server, window, ())
        nodes = {host: allocations.node_of(host) for host in hosts} if allocations and wanted.nodes else {}
        if wanted.nodes and (on_nodes := {host: node for host, node in nodes.items() if node in wanted.nodes}):
            for host, node in on_nodes.items():
                yield host, replace(history, window=_around([wanted.nodes[node or ""]], _SERVER_MARGIN_S, window))
            return
        known = (one for one in wanted.query.filters if one.name not in ("job", *RECORD_LABELS))
        filters = [one for one in known if spellings_among(one.name, history.label_names)]
        if wanted.ids:
            labels = BATCH_LABELS if re.fullmatch(SLURM_ID, wanted.ids[0]) else ("pod", "job_name")
            label = next((name for name in labels if spellings_among(name, history.label_names)), None)
            if label is None:
                return
            filters.append(
                Matcher(label, "=~", "|".join(map(re.escape, wanted.ids)))
                if wanted.nodes
                else Matcher(label, "=", wanted.ids[0])
            )
        history, hosts = discover(server, window, filters)
        yield from ((host, history) for host in hosts)

    found = {}
    with Server(sources.name) as server:
        if len(listing := list(targets(server))) > MOST_HOSTS:
            raise GpuwhyError(f"{len(listing):,} hosts match, and the limit is {MOST_HOSTS}. Pick some with --label.")
        for done, (host, history) in enumerate(listing):
            report_progress(f"Fetching {host}", done, len(listing))
            if slices := fetch_host(server, history, host, wanted.query.reading(sources.options)):
                found[host] = to_telemetry(list(stacked(slices)), history.address, [])
    return found


def _host(name: str, telemetry: Telemetry, query: Query, allocations: Allocations | None) -> Host:
    jobs = allocations.of_host([name], may_be_labelled=True) if allocations else None
    return Host(telemetry, replace(query, jobs=jobs))


def _counts(hosts: list[Host]) -> Counter[tuple[str, str]]:
    return sum((host.counts for host in hosts), Counter())


def _why_not_found(job: str | None, wanted: _Wanted, query: Query, parts: list[JobSamples], sources: Sources) -> str:
    if any(part.is_unassigned for part in parts):
        return (
            f"job {job} shared its node, and sacct does not say which GPUs it had. If you know, name them, as in "
            "--label gpu=0. dcgm-exporter's HPC job mapping would record them."
        )
    limits = " ".join([*(f"with {one}" for one in query.filters), str(wanted.window)]).strip()
    if wanted.nodes:
        when = _around(list(wanted.nodes.values()), 0, Window())
        where = f"job {job} ran on {listed(list(wanted.nodes), 4)} {when}, and no sample from there is of it"
        return f"{where}{limits and ' ' + limits}. Check that the logs have dates and the nodes' names, and TZ."
    if job is None:
        return f"no GPU sample was found {limits}. Check --label, --since and --until."
    if step := re.fullmatch(rf"({SLURM_ID})\.\w+", job):
        return f"{job} is a step, and samples are joined to whole jobs. Give --job {step[1]}."
    advice = "sacct's output has no GPU job of that id either." if sources.has_records else "Under Slurm, add --sacct."
    return f"no sample is labelled with the job or pod {job!r}{limits and ' ' + limits}. {advice}"


def _of_missing_gpus(attempts: pl.DataFrame | None, parts: list[JobSamples]) -> list[Note]:
    if attempts is None:
        return []
    had = attempts.unique("job", keep="last").select((pl.col("gpus") * ~pl.col("is_divided")).sum()).item()
    if (seen := sum(len(part.telemetry.gpus) for part in parts if part.telemetry)) >= had:
        return []
    why = (
        "could not be told from other jobs'" if any(part.is_unassigned for part in parts) else "are not in the samples"
    )
    return [Note("missing_gpus", f"Only {seen} of the job's {had} GPUs are diagnosed. The others {why}.")]


def _shared_labels(job: str | None, parts: list[JobSamples]) -> dict[str, str]:
    holders = pl.concat([part.holders for part in parts if part.telemetry]).unique()
    name = pl.concat_str(
        "namespace", pl.col("job").str.replace(r"^(\d+)\+\d+$", "$1"), separator="/", ignore_nulls=True
    )
    names = sorted(holders.select(name).to_series().unique())
    if job and len(names) > 1:
        raise GpuwhyError(f"Several jobs are called {job}. Name one: {listed(names)}.")
    shared = {one.name: one[0] for one in holders if one.n_unique() == 1 and one[0]}
    return shared | {"job": shared.get("job", names[0])} if len(names) == 1 and holders["job"].count() else {}
