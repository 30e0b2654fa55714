"""What is asked of the driver, and what is believed of its answers."""

import json
from pathlib import Path

import pytest

from tests.recorder.conftest import rows_in, wait_until
from tests.recorder.standin import BUSY, GPM, IDLE_T4


@pytest.fixture
def record(start, tmp_path):
    """Records until a table has this many rows. Gives the header, and each table's rows by their columns."""

    def until(environment, table, count, *options):
        path = tmp_path / "gpu.gpuwhy"
        process = start("record", "-o", path, *options, env=environment)
        wait_until(lambda: rows_in(path, table) >= count)
        process.terminate()
        process.wait()
        first, *lines = path.read_text().splitlines()
        header = json.loads(first)
        rows = {name: [] for name in header["tables"]}
        for name, *cells, _ in (line.split("\t") for line in lines):
            rows[name].append(dict(zip(header["tables"][name], cells, strict=True)))
        return header, rows

    return until


@pytest.mark.parametrize(("driver", "expected_s"), [(570.86, [0, None]), (580.65, [2, 1]), (580.82, [2, 1])])
def test_a_setting_is_never_taken_for_thermal_time(machine, record, driver, expected_s):
    row = record(machine(BUSY | {"driver": driver}), "counters", 1)[1]["counters"][0]
    assert [float(row[name]) if row[name] else None for name in ("thermal_violation_s", "power_brake_s")] == expected_s


def test_the_slowdown_temperature_without_its_old_call(machine, record):
    header, _ = record(machine(BUSY | {"temp": 41, "margin": 46}), "poll", 1)
    assert header["gpus"][0]["limits"]["slowdown_temp_c"] == 89


def test_zeros_from_a_span_that_missed_the_refresh_are_no_reading(machine, record):
    idle = GPM | {"util": 0, "sm": 0, "tensor": 0, "dram": 0, "pcie": 0}
    rows = record(machine(GPM | {"gpm_refresh": 2.5}, idle), "counters", 10)[1]["profile"]
    assert {(row["gpu"], float(row["sm_active_pct"])) for row in rows} == {("0", 90), ("1", 0)}


def test_slow_calls_are_not_made_for_nothing(machine, record):
    environment = machine(BUSY, IDLE_T4, IDLE_T4, processes=[(2, 0, 1, 500, 0)])
    rows = record(environment, "status", 3 * 6)[1]
    calls = Path(environment["STANDIN"], "slow_calls").read_text().splitlines()
    working, unused, held = (calls.count(f"{gpu} pcie") for gpu in range(3))
    assert unused <= 2 * 3 < min(working, held)  # both directions: once to try them, and until it counts as idle
    assert calls.count("1 processes") <= 2 < calls.count("0 processes")
    assert {row["gpu_util_pct"] for row in rows["process"]} == {"0"}


def test_dcgms_pcie_traffic_replaces_the_slow_call(machine, record):
    rows = record(machine(BUSY, dcgmi={"values": {"GPU 5": {"1010": "1000000"}}}), "profile", 30)[1]
    assert (float(rows["profile"][-1]["pcie_rx_bytes_s"]), rows["status"][-1]["pcie_rx_bytes_s"]) == (1e6, "")


@pytest.mark.parametrize(("interval_s", "more"), [(0.1, ()), (0.5, ("gpu_util_pct", "mem_util_pct"))])
def test_only_buffers_that_hold_more_than_the_polls_are_drained(machine, record, interval_s, more):
    rows = record(machine(BUSY), "counters", 3, "--interval", interval_s)[1]
    assert {row["field"] for row in rows["buffer"]} == {"power_w", *more}
