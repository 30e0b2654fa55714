"""Finds a server's GPU hosts, and fetches each one's raw samples in slices of time.

`query_range` is never used: it repeats the last sample for five minutes, which would fill gaps and outlive pods.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product

import msgspec
import numpy as np

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.normalize.one_log import normalize
from gpuwhy.readers.logs.normalize.polls import Floats
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.logs.parse.labelled_series import is_read, rows_of_arrays
from gpuwhy.readers.logs.stages import TimedLog
from gpuwhy.readers.prometheus.matchers import Matcher, alternatives, selector, spellings_among
from gpuwhy.readers.prometheus.server import Server, TooLargeError
from gpuwhy.readers.prometheus.window import Window

DEFAULT_WINDOW_S = 86_400.0
FIRST_SLICE_MS = 12 * 3_600_000  # eight GPUs' default fields at 15 s are half a million samples, or 12 MB
_SHORTEST_SLICE_MS = 1000
_SLOW_SLICE_MS = 15 * 60_000  # a server that cannot answer for this little in time is unwell, not overasked
FORMAT = "Prometheus"
SCRAPE_LABELS = ("job", "instance", "replica", "prometheus_replica", "__replica__", "prometheus")
# AMD's and nvitop's names are so plain that they could be anything, so they count only where NVIDIA's are absent.
_EXPORTERS = ("DCGM_FI_.+|dcgm_.+|nvidia_.+", "(amd_)?gpu_.+")
# Where Prometheus has moved a workload's labels aside, the plain ones are the exporter's own.
_MOVED_ASIDE = Matcher("exported_namespace", "!=", "")
_OF_POD = ("namespace", "pod", "container")

Sampled = tuple[dict[str, str], Floats, Floats]  # labels, Unix times, values


class _Series(msgspec.Struct):
    metric: dict[str, str]
    values: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"[]"))


class _Matrix(msgspec.Struct):
    result: list[_Series]


@dataclass(frozen=True)
class History:
    """What to ask of a server. It holds no credentials, so it may be sent to workers."""

    address: str
    window: Window
    filters: tuple[Matcher, ...] = ()
    metrics: tuple[str, ...] = ()  # those of the server that gpuwhy reads
    label_names: frozenset[str] = frozenset()
    exporter_namespaces: frozenset[str] = frozenset()

    def selectors(self, verbatim: Sequence[Matcher] = ()) -> list[str]:
        """Together they select each wanted series once."""
        names = Matcher("__name__", "=~", "|".join(self.metrics))
        choices = product(*(alternatives(matcher, self.label_names) for matcher in self.filters))
        return [selector([names, *verbatim, *chain(*choice)]) for choice in choices]

    def without_exporter(self, labels: dict[str, str]) -> dict[str, str]:
        """A host that no workload touched does not show by itself that its pod is the exporter."""
        if labels.get("namespace") not in self.exporter_namespaces:
            return labels
        return {name: value for name, value in labels.items() if name not in _OF_POD}

    def nothing_found(self) -> GpuwhyError:
        unknown = [one.name for one in self.filters if not spellings_among(one.name, self.label_names)]
        advice = "Check --since and --until against the server's retention, and that it scrapes dcgm-exporter."
        if self.metrics and unknown:
            labels = listed(sorted(self.label_names - {"__name__"}), 30)
            advice = f"Its GPU series have no label {listed(unknown)}; they have {labels}."
        elif self.metrics and self.filters:
            advice = "Check the values (they take no quotes), and --since."
        where = f" with {listed([str(one) for one in self.filters])}" if self.filters else ""
        return GpuwhyError(f"{self.address}: it has no GPU samples{where} {self.window}. {advice}")


def discover(server: Server, window: Window, filters: Sequence[Matcher]) -> tuple[History, list[str]]:
    """What the server has, and the hosts that match the filters. "" stands for series that name no host."""

    def ask(path: str, selectors: list[str]) -> list[str]:
        query = {"match[]": selectors, "start": math.floor(window.since_s), "end": math.ceil(window.until_s)}
        return server.get(path, query, list[str] | None) or []  # type: ignore[arg-type]

    names = (ask("label/__name__/values", [selector([Matcher("__name__", "=~", one)])]) for one in _EXPORTERS)
    metrics = next(filter(None, (tuple(sorted(filter(is_read, found))) for found in names)), ())
    history = History(server.address, window, tuple(filters), metrics)
    if not metrics:
        raise history.nothing_found()
    unfiltered = replace(history, filters=())
    history = replace(history, label_names=frozenset(ask("labels", unfiltered.selectors())))
    if any(one.needs_quotes and one.name not in history.label_names for one in filters):
        raise history.nothing_found()  # which says more than the syntax error of a server that has no such names
    if _MOVED_ASIDE.name in history.label_names:
        namespaces = ask("label/namespace/values", unfiltered.selectors([_MOVED_ASIDE]))
        history = replace(history, exporter_namespaces=frozenset(namespaces))
    hosts: set[str] = set()
    unnamed: list[Matcher] = []
    for name in spellings_among("host", history.label_names):
        hosts.update(ask(f"label/{name}/values", history.selectors(unnamed)))
        unnamed.append(Matcher(name, "=", ""))
    if ask("labels", history.selectors(unnamed)):
        hosts.add("")
    if not hosts:
        raise history.nothing_found()
    return history, sorted(hosts)


def fetch_host(server: Server, history: History, host: str, options: ReadOptions) -> list[TimedLog]:
    """All of a host's samples in the window, or an error."""
    of_host = replace(history, filters=(Matcher("host", "=", host), *history.filters))
    return [
        log
        for text in of_host.selectors()
        for series in _slices(server, text, history.window)
        for log in _logs_of(series, history, options)
    ]


def _logs_of(series: list[Sampled], history: History, options: ReadOptions) -> Iterator[TimedLog]:
    """One for each scrape. Two replicas of a server poll at different moments, and are overlaid like two logs."""
    by_scrape = defaultdict(list)
    for labels, times_s, values in series:
        by_scrape[tuple(map(labels.get, SCRAPE_LABELS))].append((history.without_exporter(labels), times_s, values))
    for found in by_scrape.values():
        raw = rows_of_arrays(found, options)
        raw.format = raw.format or FORMAT
        yield normalize(raw, history.address, options)


class _Pace:
    """Halves a slice that is refused, and grows it back, since the cause may have passed.

    Each try at growing that is refused doubles the wait for the next, so a real limit costs few queries.
    """

    def __init__(self) -> None:
        self.slice_ms = FIRST_SLICE_MS + 1
        self._answers, self._answers_to_grow, self._has_just_grown = 0, 1, False

    def refused(self, length_ms: int) -> None:
        self.slice_ms = (length_ms + 1) // 2
        self._answers_to_grow *= 2 if self._has_just_grown else 1
        self._answers, self._has_just_grown = 0, False

    def answered(self) -> None:
        self._answers_to_grow = 1 if self._has_just_grown else self._answers_to_grow
        self._answers += 1
        self._has_just_grown = self._answers >= self._answers_to_grow and self.slice_ms <= FIRST_SLICE_MS
        if self._has_just_grown:
            self.slice_ms, self._answers = min(2 * self.slice_ms, FIRST_SLICE_MS + 1), 0


def _slices(server: Server, text: str, window: Window) -> Iterator[list[Sampled]]:
    after_ms, last_ms = math.ceil(window.since_s * 1000) - 1, math.floor(window.until_s * 1000)
    pace = _Pace()
    while after_ms < last_ms:
        end_ms = min(after_ms + pace.slice_ms, last_ms)
        length_ms = end_ms - after_ms
        query = {"query": f"{text}[{length_ms}ms]", "time": f"{end_ms / 1000:.3f}"}
        try:
            matrix = server.get("query", query, _Matrix, can_shrink=length_ms > _SLOW_SLICE_MS)
        except TooLargeError as error:
            if length_ms <= _SHORTEST_SLICE_MS:
                advice = "Raise the server's limit (--query.max-samples), or ask for less with --label."
                raise GpuwhyError(f"{error}, even for one second of one host. {advice}") from None
            pace.refused(length_ms)
            continue
        pace.answered()
        found = (_samples_after(series, after_ms, end_ms, server.address) for series in matrix.result)
        yield [series for series in found if len(series[1])]
        after_ms = end_ms


def _samples_after(series: _Series, after_ms: int, end_ms: int, address: str) -> Sampled:
    """Prometheus 2 includes a range's left edge and Prometheus 3 does not, so it is cut here."""
    text = bytes(series.values).translate(None, b'[]" \t\r\n')
    try:
        # Asking for the exact shape catches a parse that stopped early.
        numbers = np.fromstring(text, sep=",").reshape((text.count(b",") + 1) // 2, 2)
    except ValueError:
        raise GpuwhyError(f"{address}: its samples are not pairs of a time and a number, as Prometheus' are.") from None
    times_ms = np.rint(numbers[:, 0] * 1000)
    inside = numbers[(times_ms > after_ms) & (times_ms <= end_ms)]
    return series.metric, inside[:, 0].copy(), inside[:, 1].copy()
