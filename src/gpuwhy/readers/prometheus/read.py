"""From a live Prometheus-compatible server to clean Telemetry."""

from gpuwhy.model.errors import GpuwhyError
from gpuwhy.model.progress import report_progress
from gpuwhy.model.telemetry import Telemetry
from gpuwhy.model.words import listed
from gpuwhy.readers.logs.normalize.to_telemetry import to_telemetry
from gpuwhy.readers.logs.options import ReadOptions
from gpuwhy.readers.prometheus.history import discover, fetch_host
from gpuwhy.readers.prometheus.matchers import Matcher
from gpuwhy.readers.prometheus.server import Server, base_address
from gpuwhy.readers.prometheus.window import Window

MOST_HOSTS = 256  # all samples are held in memory at once, which a fleet's would not fit


def read_server(url: str, window: Window, filters: tuple[Matcher, ...]) -> Telemetry:
    logs = []
    with Server(base_address(url)) as server:
        report_progress("Asking the server for its hosts")
        history, hosts = discover(server, window, filters)
        if len(hosts) > MOST_HOSTS:
            advice = "Pick one job with --label, or use `gpuwhy fleet`, which works in parts."
            raise GpuwhyError(f"{server.address}: {len(hosts):,} hosts match, and the limit is {MOST_HOSTS}. {advice}")
        for done, host in enumerate(hosts):
            report_progress(f"Fetching {host}", done, len(hosts))
            logs += fetch_host(server, history, host, ReadOptions())
    if not logs:
        raise history.nothing_found()
    return to_telemetry(logs, " ".join(filter(None, (server.address, listed([str(one) for one in filters])))), [])
