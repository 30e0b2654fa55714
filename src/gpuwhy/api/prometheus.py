"""Reading from a live Prometheus-compatible server."""

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.normalize.to_telemetry import finish
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.prometheus.history import DEFAULT_WINDOW_S, discover, fetch_host
from gpuwhy.readers.prometheus.matchers import Labels, matchers_of
from gpuwhy.readers.prometheus.server import Server, base_address
from gpuwhy.readers.prometheus.window import Moment, window_of

MOST_HOSTS = 256  # all samples are held in memory at once, which a fleet's would not fit


def read_prometheus(
    url: str, *, since: Moment | None = None, until: Moment | None = None, labels: Labels | None = None
) -> Telemetry:
    """Fetch the raw GPU samples of a job or a few hosts, for `diagnose`. The answer is whole, or there is an error.

    Credentials come from GPUWHY_PROMETHEUS_TOKEN, or from GPUWHY_PROMETHEUS_USER and GPUWHY_PROMETHEUS_PASSWORD.

    Args:
        url: The address under which /api/v1/query is served.
        since: A length before `until` ("7d", a timedelta), a date or Unix seconds. One day by default.
        until: The same, counted from now, which is the default.
        labels: Exact values, as in `{"pod": "train-0"}`, or filters, as in `["pod=~train-.*", "namespace!=dev"]`.
    """
    window, filters = window_of(since, until, default_s=DEFAULT_WINDOW_S), matchers_of(labels)
    parts = []
    with Server(base_address(url)) as server:
        report_progress("Asking the server for its hosts")
        history, hosts = discover(server, window, filters)
        if len(hosts) > MOST_HOSTS:
            advice = "Pick one job with --label, or use `gpuwhy fleet`, which works in parts."
            raise GpuwhyError(f"{server.address}: {len(hosts):,} hosts match, and the limit is {MOST_HOSTS}. {advice}")
        for done, host in enumerate(hosts):
            report_progress(f"Fetching {host}", done, len(hosts))
            parts += fetch_host(server, history, host, ReadOptions())
    if not parts:
        raise history.nothing_found()
    return finish(parts, " ".join(filter(None, (server.address, listed([str(one) for one in filters])))), [])
