import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import polars as pl
import pytest

from gpuwhy.readers.prometheus_client import credentials
from scripts.simulated_fleet import host_table
from tests.fleet import history

START_TIMEOUT_S = 120


@pytest.fixture(autouse=True)
def _no_credentials_or_proxy(monkeypatch):
    for name in (credentials.TOKEN, credentials.USER, credentials.PASSWORD, credentials.TENANT):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def history_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "history.json"
    path.write_text(json.dumps(history.reply(history.series())))
    return path


@pytest.fixture(scope="session")
def simulated():
    """Six hosts for two days."""
    return pl.concat(host_table(host, gpus=2, samples=576, interval_s=300) for host in range(6))


@pytest.fixture(scope="session")
def daily_files(simulated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    for (day,), rows in simulated.group_by(pl.col("timestamp") // 86_400):
        rows.sort("timestamp", maintain_order=True).write_parquet(folder / f"{day}.parquet")
    return folder


@pytest.fixture(scope="session")
def back_filled(tmp_path_factory):
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("needs prometheus and promtool; .ci/install-prometheus installs them")
    folder = tmp_path_factory.mktemp("back-filled")
    (folder / "history.txt").write_text(history.open_metrics(history.series()))
    command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history.txt", "data"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "data"


@pytest.fixture(scope="session")
def prometheus(back_filled, tmp_path_factory):
    with _serving(back_filled, tmp_path_factory.mktemp("prometheus")) as url:
        yield url


@pytest.fixture(scope="session")
def small_prometheus(back_filled, tmp_path_factory):
    """It refuses to load more than about a quarter of one host's history at once."""
    with _serving(back_filled, tmp_path_factory.mktemp("prometheus"), "--query.max-samples=500") as url:
        yield url


@contextmanager
def _serving(data, folder, *options):
    shutil.copytree(data, folder / "data")
    (folder / "prometheus.yml").write_text("scrape_configs: []\n")
    address = f"127.0.0.1:{_free_port()}"
    command = [
        *("prometheus", "--config.file=prometheus.yml", f"--web.listen-address={address}"),
        *("--storage.tsdb.path=data", "--storage.tsdb.retention.time=100y", *options),
    ]
    log = folder / "log"
    with log.open("w") as errors, subprocess.Popen(command, cwd=folder, stderr=errors) as server:
        try:
            _wait_until_ready(server, log)
            yield f"http://{address}"
        finally:
            server.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def _wait_until_ready(server, log):
    deadline_s = time.monotonic() + START_TIMEOUT_S
    while "Server is ready" not in log.read_text():
        assert server.poll() is None, log.read_text()
        assert time.monotonic() < deadline_s, log.read_text()
        time.sleep(0.05)
