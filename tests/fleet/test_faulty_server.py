"""Faults that a healthy Prometheus cannot be made to show, from a stand-in on loopback."""

import base64
import json
import pickle
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

import gpuwhy
from gpuwhy.fleet.workers.local import Runner
from gpuwhy.readers.prometheus import server
from tests.fleet import history

WINDOW = {"since": history.START_S, "until": history.END_S}
SERIES = [one for one in history.series() if "Hostname" in one.labels]
SECRET = "s3cr3t-t0ken"


class StandIn(BaseHTTPRequestHandler):
    """`server.fault(request)` may answer in its place, with a status, a body and headers."""

    def do_GET(self):
        self.query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        self.server.requests.append(self)
        status, body, headers = self.server.fault(self) or (200, self.answer(), {})
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def answer(self):
        if "query" in self.query:
            host, length_ms = re.search(r'Hostname="([^"]+)".*\[(\d+)ms]', self.query["query"]).groups()
            until_s = float(self.query["time"])
            of_host = [one for one in self.server.series if one.labels["Hostname"] == host]
            return history.reply(of_host, until_s - int(length_ms) / 1000, until_s)
        if found := re.search(r"/label/(\w+)/values", self.path):
            return {"status": "success", "data": sorted({one.labels[found[1]] for one in self.server.series})}
        return {"status": "success", "data": [] if 'Hostname=""' in self.query["match[]"] else ["Hostname", "gpu"]}

    def log_message(self, *_):
        pass


@contextmanager
def serving(fault=lambda request: None, series=SERIES):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as stand_in:
        stand_in.fault, stand_in.requests, stand_in.series = fault, [], series
        stand_in.url = f"http://127.0.0.1:{stand_in.server_port}"
        threading.Thread(target=stand_in.serve_forever, args=(0.01,), daemon=True).start()
        yield stand_in
        stand_in.shutdown()


@pytest.fixture(autouse=True)
def pauses_s(monkeypatch):
    class Clock(list):
        sleep = list.append

    monkeypatch.setattr(server, "time", Clock())
    return server.time


def error(status, kind, text):
    return status, {"status": "error", "errorType": kind, "error": text}, {}


def on_queries(*faults):
    left = list(faults)
    return lambda request: left.pop(0) if left and "query" in request.query else None


@pytest.mark.parametrize(
    "fault",
    [
        error(503, "unavailable", "starting"),
        error(422, "execution", "proxy Series(): rpc error: code = Unavailable desc = connection refused"),
        error(422, "422", "cannot return full response, since some of vmstorage nodes are unavailable"),
        (502, b"<html>Bad gateway</html>", {}),
        (200, b'{"status":"success","data":{"resultType":"matrix","result":[{"met', {}),
        (200, b'{"status":"succ', {"Content-Length": 999}),
        (200, history.reply(SERIES[:1]) | {"warnings": ["a store is down"]}, {}),
        (200, history.reply(SERIES[:1]) | {"isPartial": True}, {}),
    ],
)
def test_a_passing_fault_is_retried_after_growing_pauses(fault, pauses_s):
    with serving(on_queries(fault, fault, fault)) as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, **WINDOW)
    assert (fleet.complete, fleet.gpu_hours) == (True, 7.5)
    assert len(pauses_s) == 3
    for attempt, pause_s in enumerate(pauses_s):
        assert 0.5 <= pause_s / (server.FIRST_PAUSE_S * 2**attempt) <= 1


def test_retry_after_is_obeyed(pauses_s):
    with serving(on_queries((429, b"slow down", {"Retry-After": "7"}))) as stand_in:
        gpuwhy.read_prometheus(stand_in.url, **WINDOW)
    assert pauses_s == [7]


@pytest.mark.parametrize(
    "fault", [error(503, "timeout", "query timed out"), error(400, "bad_data", "exceeded the maximum number of chunks")]
)
def test_a_slice_that_takes_too_much_is_halved(fault):
    with serving(on_queries(fault)) as stand_in:
        assert gpuwhy.diagnose_fleet(prometheus=stand_in.url, **WINDOW).gpu_hours == 7.5
    first, second, *_ = lengths_ms(stand_in)
    assert second == pytest.approx(first / 2, abs=1)


def lengths_ms(stand_in):
    return [int(re.search(r"(\d+)ms", one.query["query"])[1]) for one in stand_in.requests if "query" in one.query]


@pytest.mark.parametrize("words", ["a store is down", "query processing would load too many samples"])
def test_nine_faults_that_pass_cost_few_queries(words):
    with serving(on_queries(*[error(422, "execution", words)] * 9)) as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, workers=1, **WINDOW)
    assert (fleet.complete, fleet.gpu_hours) == (True, 7.5)
    assert len(lengths_ms(stand_in)) <= 22


@pytest.mark.parametrize("words", ["too many samples", "a limit in words of its own"])
def test_a_real_limit_is_found_and_seldom_tried_again(words):
    def fault(request):
        is_long = "query" in request.query and int(re.search(r"(\d+)ms", request.query["query"])[1]) > 1_000_000
        return is_long and error(422, "execution", words)

    one_host = [one for one in SERIES if one.labels["Hostname"] == "node-c"]
    with serving(fault, one_host) as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, since=history.END_S - 43_200, until=history.END_S)
    refused = {one.query["time"] for one in stand_in.requests if fault(one)}
    assert (fleet.complete, fleet.gpu_hours) == (True, 4)
    assert len(refused) <= 12 < sum(length_ms <= 1_000_000 for length_ms in lengths_ms(stand_in)) <= 66


def test_a_query_that_cannot_be_parsed_is_not_sent_again():
    with (
        serving(lambda request: "query" in request.query and error(422, "422", "cannot parse regexp")) as stand_in,
        pytest.raises(gpuwhy.GpuwhyError, match="Check the --label filters"),
    ):
        gpuwhy.read_prometheus(stand_in.url, **WINDOW)
    assert len(lengths_ms(stand_in)) == 1


def test_the_tenant_is_named_as_mimir_and_thanos_expect(monkeypatch):
    monkeypatch.setenv(server.TENANT, "team-a")
    with serving() as stand_in:
        gpuwhy.read_prometheus(stand_in.url, **WINDOW)
    assert {(one.headers["X-Scope-OrgID"], one.headers["THANOS-TENANT"]) for one in stand_in.requests} == {
        ("team-a", "team-a")
    }


def test_a_label_of_any_name_is_quoted_if_the_server_has_it():
    def labels(request):
        is_asked = "/labels" in request.path and 'Hostname=""' not in request.query["match[]"]
        return is_asked and (200, {"status": "success", "data": ["Hostname", "k8s.pod.name"]}, {})

    with serving(labels) as stand_in:
        gpuwhy.read_prometheus(stand_in.url, labels=["k8s.pod.name=train"], **WINDOW)
        assert ',"k8s.pod.name"="train"}' in stand_in.requests[-1].query["query"]
        with pytest.raises(gpuwhy.GpuwhyError, match=r"no label k8s\.team; they have Hostname and k8s\.pod\.name"):
            gpuwhy.read_prometheus(stand_in.url, labels=["k8s.team=a"], **WINDOW)


def test_halving_ends():
    too_large = error(422, "execution", "too many samples")
    with (
        serving(lambda request: "query" in request.query and too_large) as stand_in,
        pytest.raises(gpuwhy.GpuwhyError, match=r"too many samples.*even for one second"),
    ):
        gpuwhy.read_prometheus(stand_in.url, **WINDOW)


def test_a_partial_answer_is_never_whole():
    def fault(request):
        if "node-c" in request.query.get("query", ""):
            return 200, request.answer() | {"warnings": ["a store is down"]}, {}
        return None

    with serving(fault) as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, **WINDOW)
        with pytest.raises(gpuwhy.GpuwhyError, match=r"partial answer .a store is down"):
            gpuwhy.read_prometheus(stand_in.url, **WINDOW)
    assert (fleet.complete, fleet.gpu_hours, [one.source for one in fleet.failures]) == (False, 3.5, ["host node-c"])
    assert fleet.verdict.startswith("Incomplete")


def test_a_server_that_goes_down_stops_the_run():
    series = [history.Series(SERIES[0].labels | {"Hostname": f"n{at}"}, SERIES[0].points) for at in range(30)]
    with (
        serving(lambda request: "query" in request.query and (500, b"", {}), series) as stand_in,
        pytest.raises(gpuwhy.GpuwhyError, match="4 hosts in a row failed"),
    ):
        gpuwhy.diagnose_fleet(prometheus=stand_in.url, workers=1, **WINDOW)
    assert len(stand_in.requests) < 30


def test_two_replicas_of_a_server_count_once():
    def replica(name, delay_s):
        return [
            history.Series(one.labels | {"replica": name}, [(time_s + delay_s, value) for time_s, value in one.points])
            for one in SERIES
        ]

    with serving(series=replica("a", 0) + replica("b", 1)) as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, since=history.START_S, until=history.END_S + 9)
    assert (fleet.gpu_hours, fleet.shared_gpu_hours, fleet.unallocated_gpu_hours) == (7.5, 0, 0.5)


@pytest.mark.parametrize(("first_ends_at", "is_noted"), [(120, False), (240, True)])
def test_a_gpu_under_two_host_names_is_one_gpu(first_ends_at, is_noted):
    """On Kubernetes the name may be that of the exporter's pod, which changes when it restarts."""
    whole = next(one for one in SERIES if one.labels.get("hpc_job"))
    spells = {"old": whole.points[:first_ends_at], "new": whole.points[120:]}
    with serving(
        series=[history.Series(whole.labels | {"Hostname": name}, spells[name]) for name in spells]
    ) as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, **WINDOW)
    assert (fleet.gpu_count, fleet.groups[0].gpu_count) == (1, 1)
    assert ("scraped_twice" in {note.code for note in fleet.notes}) == is_noted


def test_a_server_that_does_not_answer_is_named(pauses_s):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(gpuwhy.GpuwhyError, match=f"{url}: no answer"):
            gpuwhy.diagnose_fleet(prometheus=url)
    assert len(pauses_s) == server.ATTEMPTS - 1


def test_a_login_page_is_not_an_empty_cluster():
    with (
        serving(lambda request: (200, b"<html>Sign in</html>", {})) as stand_in,
        pytest.raises(gpuwhy.GpuwhyError, match="not that of Prometheus"),
    ):
        gpuwhy.read_prometheus(stand_in.url)


def test_credentials_are_sent_and_never_kept(monkeypatch):
    monkeypatch.setenv(server.TOKEN, SECRET + "\n")
    tasks, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda self, *given: tasks.extend(given[1]) or run(self, *given))
    with serving() as stand_in:
        fleet = gpuwhy.diagnose_fleet(prometheus=stand_in.url, **WINDOW)
    assert {one.headers["Authorization"] for one in stand_in.requests} == {f"Bearer {SECRET}"}
    assert len(tasks) == 2
    assert SECRET.encode() not in pickle.dumps((tasks, fleet, gpuwhy.to_html(fleet)))


@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_server_that_repeats_the_credentials_is_not_quoted(monkeypatch, status):
    monkeypatch.setenv(server.USER, "admin")
    monkeypatch.setenv(server.PASSWORD, SECRET)
    encoded = base64.b64encode(f"admin:{SECRET}".encode()).decode()
    with (
        serving(lambda request: error(status, "x", f"bad {request.headers['Authorization']} {SECRET}")) as stand_in,
        pytest.raises(gpuwhy.GpuwhyError, match=f"HTTP {status}") as refusal,
    ):
        gpuwhy.read_prometheus(stand_in.url)
    assert stand_in.requests[0].headers["Authorization"] == f"Basic {encoded}"
    assert SECRET not in str(refusal.value)
    assert encoded not in str(refusal.value)


def test_a_redirect_is_followed_only_on_the_same_server(monkeypatch):
    monkeypatch.setenv(server.TOKEN, SECRET)
    with serving(lambda one: not one.path.startswith("/new") and (308, b"", {"Location": f"/new{one.path}"})) as moved:
        assert len(gpuwhy.read_prometheus(moved.url, **WINDOW).gpus) == 4
    with (
        serving() as other,
        serving(lambda one: (307, b"", {"Location": f"{other.url}/?key={SECRET}"})) as first,
        pytest.raises(gpuwhy.GpuwhyError, match=f"redirects to {other.url},"),
    ):
        gpuwhy.read_prometheus(first.url)
    assert other.requests == []


@pytest.mark.parametrize(("user", "token"), [(f"admin:{SECRET}@", ""), ("", f"{SECRET}\nX: y")])
def test_secrets_in_the_wrong_place_are_refused_unprinted(monkeypatch, user, token):
    monkeypatch.setenv(server.TOKEN, token)
    with serving() as stand_in, pytest.raises(gpuwhy.GpuwhyError, match=server.TOKEN) as refusal:
        gpuwhy.diagnose_fleet(prometheus=stand_in.url.replace("//", f"//{user}"))
    assert SECRET not in str(refusal.value)
    assert stand_in.requests == []
