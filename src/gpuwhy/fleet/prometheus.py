"""A fleet on a Prometheus server. Each host is a part, which its worker fetches itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpuwhy.fleet.failures import caught
from gpuwhy.fleet.question import WORKLOAD_LABELS, Question
from gpuwhy.fleet.running import Runner
from gpuwhy.fleet.stacking import stacked
from gpuwhy.fleet.tally import Tally, merge, tally_host
from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import counted
from gpuwhy.readers.finishing import finish
from gpuwhy.readers.options import ReadOptions
from gpuwhy.readers.prometheus_client.history import History, fetch_host
from gpuwhy.readers.prometheus_client.matchers import plain_name
from gpuwhy.readers.prometheus_client.server import Server

_MOST_FAILURES_IN_A_ROW = 4  # each has used up its retries, so the server is down


@dataclass(frozen=True)
class ServerPart:
    history: History
    host: str
    question: Question


def tally_server(history: History, hosts: Sequence[str], question: Question, runner: Runner) -> Tally:
    # A filter on workloads only picks the hosts. Fetched alone, a job would be charged for all of a GPU that it shared.
    on_workloads = tuple(one for one in history.filters if plain_name(one.name) in WORKLOAD_LABELS)
    whole_gpus = replace(history, filters=tuple(one for one in history.filters if one not in on_workloads))
    parts = [ServerPart(whole_gpus, host, replace(question, filters=on_workloads)) for host in hosts]
    return merge(_while_answering(runner.run(tally_part, parts, "Fetching and diagnosing hosts")))


def tally_part(part: ServerPart) -> Tally:
    nothing = Tally()
    with caught(f"host {part.host}", nothing.failures):
        with Server(part.history.address) as server:
            slices = fetch_host(server, part.history, part.host, part.question.reading(ReadOptions()))
        if slices:
            return tally_host(finish(list(stacked(slices)), part.history.address, []), part.question)
    return nothing


def _while_answering(tallies: Iterator[Tally]) -> Iterator[Tally]:
    in_a_row = 0
    for tally in tallies:
        in_a_row = in_a_row + 1 if tally.failures else 0
        if in_a_row == _MOST_FAILURES_IN_A_ROW:
            raise GpuwhyError(f"Stopped, as {counted(in_a_row, 'host')} in a row failed. {tally.failures[0].message}")
        yield tally
