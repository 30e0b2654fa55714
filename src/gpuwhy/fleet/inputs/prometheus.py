"""A fleet on a Prometheus server. Each host is a part, which its worker fetches itself."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwhy.fleet.accounting.tally import SPAN_ROWS, Tally, merge, tally_host
from gpuwhy.fleet.inputs.files import stacked
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.slurm.allocations import RECORD_LABELS, Allocations
from gpuwhy.fleet.workers.failures import caught
from gpuwhy.fleet.workers.local import Runner
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import counted
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import IDENTITY, TimedLog
from gpuwhy.readers.logs.values.column_names import column_named
from gpuwhy.readers.prometheus.history import SCRAPE_LABELS, History, discover, fetch_host
from gpuwhy.readers.prometheus.matchers import Matcher, plain_name
from gpuwhy.readers.prometheus.server import Server
from gpuwhy.readers.prometheus.window import Window

_STEP_MS = 2 * 86_400_000  # of history that is fetched before the rows in hand are counted
_MOST_FAILURES_IN_A_ROW = 4  # each has used up its retries, so the server is down


@dataclass(frozen=True)
class ServerPart:
    history: History
    host: str
    query: Query


def plan_of(server: Server, window: Window, query: Query, *, has_records: bool) -> tuple[History, list[str], Query]:
    """What to fetch, of which hosts, and the query with the filters that are left to apply."""
    own = [one for one in query.filters if has_records and not _picks_hosts(one)]
    own += [one for one in query.filters if one not in own and _names_workload(server, window, one)]
    history, hosts = discover(server, window, [one for one in query.filters if one not in own])
    # Any other filter only picks the hosts: fetched alone, a job would be charged for all of a GPU that it shared.
    whole_gpus = tuple(filter(_takes_whole_gpus, history.filters))
    rest = tuple(one for one in query.filters if one not in whole_gpus)
    return replace(history, filters=whole_gpus), hosts, replace(query, filters=rest)


def tally_server(
    history: History, hosts: Sequence[str], query: Query, allocations: Allocations | None, runner: Runner
) -> Tally:
    parts = [ServerPart(history, host, query_for(host, history, query, allocations)) for host in hosts]
    return merge(_while_answering(runner.run(tally_part, parts, "Fetching and diagnosing hosts")))


def query_for(host: str, history: History, query: Query, allocations: Allocations | None) -> Query:
    may_be_labelled = bool(history.label_names & set(query.id_labels) - {"job"})
    return replace(query, jobs=allocations.of_host([host], may_be_labelled=may_be_labelled) if allocations else None)


def tally_part(part: ServerPart) -> Tally:
    nothing = Tally()
    with caught(f"host {part.host}", nothing.failures), Server(part.history.address) as server:
        return tally_host(_spans(server, part), part.query)
    return nothing


def _spans(server: Server, part: ServerPart) -> Iterator[Telemetry]:
    history, options = part.history, part.query.reading(ReadOptions())
    first_ms, last_ms = math.ceil(history.window.since_s * 1000), math.floor(history.window.until_s * 1000)
    slices: list[TimedLog] = []
    for from_ms in range(first_ms, last_ms + 1, _STEP_MS):
        to_ms = min(from_ms + _STEP_MS - 1, last_ms)
        window = Window((from_ms - 0.5) / 1000, (to_ms + 0.5) / 1000)  # clear of rounding
        slices += fetch_host(server, replace(history, window=window), part.host, options)
        if slices and (to_ms == last_ms or sum(max(map(len, one.tables.values())) for one in slices) >= SPAN_ROWS):
            logs, slices = list(stacked(slices)), []
            yield to_telemetry(logs, history.address, [])


def _picks_hosts(matcher: Matcher) -> bool:
    """Slurm's jobs are placed on a node's GPUs all together, and the server does not know what Slurm does."""
    name = plain_name(matcher.name)
    return name not in (*RECORD_LABELS, "hpc_job", "gpu", "uuid", "model")


def _names_workload(server: Server, window: Window, matcher: Matcher) -> bool:
    """To Prometheus, `job` is the scrape's name."""
    if matcher.name != "job":
        return False
    asked = {"start": math.floor(window.since_s), "end": math.ceil(window.until_s)}
    scrapes: list[str] = server.get("label/job/values", asked, list[str] | None) or []  # type: ignore[arg-type]
    return not any(map(replace(matcher, operator="=~" if "~" in matcher.operator else "=").accepts, scrapes))


def _takes_whole_gpus(matcher: Matcher) -> bool:
    column = column_named(matcher.name)
    return matcher.name in (*SCRAPE_LABELS, "model") or (column is not None and column.target in IDENTITY)


def _while_answering(tallies: Iterator[Tally]) -> Iterator[Tally]:
    in_a_row = 0
    for tally in tallies:
        in_a_row = in_a_row + 1 if tally.failures else 0
        if in_a_row == _MOST_FAILURES_IN_A_ROW:
            raise GpuwhyError(f"Stopped, as {counted(in_a_row, 'host')} in a row failed. {tally.failures[0].message}")
        yield tally
