import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager

import polars as pl
import pytest

from gpuwhy.readers.prometheus import server as client
from scripts.simulated_fleet import host_table
from tests.fleet import history

START_TIMEOUT_S = 120


@pytest.fixture(autouse=True)
def _no_credentials_or_proxy(monkeypatch):
    for name in (client.TOKEN, client.USER, client.PASSWORD, client.TENANT):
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
    """The known history, and a day later that of an exporter with an unusual name."""
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        pytest.skip("needs prometheus and promtool; .ci/install-prometheus installs them")
    folder = tmp_path_factory.mktemp("back-filled")
    (folder / "history.txt").write_text(history.open_metrics([*history.series(), *history.next_day()]))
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
    command = [
        *("prometheus", "--config.file=prometheus.yml", "--web.listen-address=127.0.0.1:0"),
        *("--storage.tsdb.path=data", "--storage.tsdb.retention.time=100y", *options),
    ]
    log = folder / "log"
    with log.open("w") as errors, subprocess.Popen(command, cwd=folder, stderr=errors) as server:
        try:
            yield f"http://{_address_when_ready(server, log)}"
        finally:
            server.kill()


def _address_when_ready(server, log):
    """The server picks its own port, which no other test can then take first."""
    deadline_s = time.monotonic() + START_TIMEOUT_S
    while True:
        text = log.read_text()
        if "Server is ready" in text and (found := re.search(r'"Listening on".* address=(127\.0\.0\.1:\d+)', text)):
            return found[1]
        assert server.poll() is None, text
        assert time.monotonic() < deadline_s, text
        time.sleep(0.05)
