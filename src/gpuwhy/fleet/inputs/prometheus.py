"""A fleet on a Prometheus server. Each host is a part, which its worker fetches itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwhy.fleet.accounting.tally import Tally, merge, tally_host
from gpuwhy.fleet.inputs.files import stacked
from gpuwhy.fleet.query import Query
from gpuwhy.fleet.workers.failures import caught
from gpuwhy.fleet.workers.local import Runner
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import counted
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.stages import IDENTITY
from gpuwhy.readers.logs.values.column_names import column_named
from gpuwhy.readers.prometheus.history import SCRAPE_LABELS, History, fetch_host
from gpuwhy.readers.prometheus.matchers import Matcher
from gpuwhy.readers.prometheus.server import Server

_MOST_FAILURES_IN_A_ROW = 4  # each has used up its retries, so the server is down


@dataclass(frozen=True)
class ServerPart:
    history: History
    host: str
    query: Query


def tally_server(history: History, hosts: Sequence[str], query: Query, runner: Runner) -> Tally:
    # Any other filter only picks the hosts: fetched alone, a job would be charged for all of a GPU that it shared.
    whole_gpus = replace(history, filters=tuple(filter(_takes_whole_gpus, history.filters)))
    query = replace(query, filters=tuple(one for one in history.filters if not _takes_whole_gpus(one)))
    parts = [ServerPart(whole_gpus, host, query) for host in hosts]
    return merge(_while_answering(runner.run(tally_part, parts, "Fetching and diagnosing hosts")))


def tally_part(part: ServerPart) -> Tally:
    nothing = Tally()
    with caught(f"host {part.host}", nothing.failures):
        with Server(part.history.address) as server:
            slices = fetch_host(server, part.history, part.host, part.query.reading(ReadOptions()))
        if slices:
            return tally_host(to_telemetry(list(stacked(slices)), part.history.address, []), part.query)
    return nothing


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
