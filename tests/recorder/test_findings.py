"""The host's part in starvation, and shared GPUs, on invented tables."""

import polars as pl
import pytest

import gpuwhy
from gpuwhy.analysis.rules._host import starvation_cause
from gpuwhy.model.telemetry import OWNER_KEYS, PROCESS_COLUMNS, SAMPLE_KEYS, Gpu, Telemetry

QUIET = {"cores": 16, "cores_busy_pct": 10, "iowait_pct": 0, "net_read_bytes_s": 0, "job_cpu_pct": 20}
QUIET |= {"main_process_pct": 20, "main_thread_pct": 15, "workers": 0, "workers_cpu_pct": 0}
QUIET |= {"job_blocked": 0, "job_read_bytes_s": 0}
ONE_THREAD = {"job_cpu_pct": 101, "main_process_pct": 101, "main_thread_pct": 99}
POLLS = range(20)


def host(*stretches):
    rows = [QUIET | readings for readings in stretches for _ in range(10)]
    return pl.DataFrame(rows).with_row_index("time_s", offset=1).cast(pl.Float64)


@pytest.mark.parametrize(
    ("readings", "code"),
    [
        (ONE_THREAD, "python_thread"),
        ({"job_cpu_pct": 104, "main_process_pct": 104, "main_thread_pct": 30}, "python_thread"),
        (ONE_THREAD | {"workers": 4, "workers_cpu_pct": 60}, "python_thread"),
        (ONE_THREAD | {"iowait_pct": 300, "job_read_bytes_s": 1e6}, "python_thread"),
        ({"workers": 2, "workers_cpu_pct": 196, "job_cpu_pct": 216}, "loader_workers"),
        ({"workers": 4, "workers_cpu_pct": 370, "job_cpu_pct": 390, "cores": 4}, "cpu_cores"),
        ({"cores_busy_pct": 99, "job_cpu_pct": 50}, "cpu_cores"),
        ({"cores_busy_pct": 99, "job_cpu_pct": 2}, "unclear"),
        (ONE_THREAD | {"cores_busy_pct": 99}, "python_thread"),
        ({"job_blocked": 3, "iowait_pct": 280, "job_read_bytes_s": 9e7, "workers": 4}, "storage"),
        ({"job_read_bytes_s": 9e8}, "storage"),
        ({"job_blocked": 2, "net_read_bytes_s": 9e7}, "storage"),
        ({"iowait_pct": 400, "net_read_bytes_s": 9e7}, "unclear"),  # someone else's I/O
        ({}, "unclear"),
    ],
)
def test_cause_of_starvation(readings, code):
    assert starvation_cause(host(readings), [(0, 10)]).code == code


def test_storage_is_named_beside_a_crowded_host_and_advice_fits_its_rate():
    crowded = starvation_cause(host({"cores_busy_pct": 99, "job_cpu_pct": 30, "job_read_bytes_s": 2e7}), [(0, 10)])
    assert "20 MB/s" in crowded.summary
    assert "local SSD" not in starvation_cause(host({"job_read_bytes_s": 2.5e9}), [(0, 10)]).advice


def test_only_the_starved_spans_count():
    table = host(ONE_THREAD, {})
    assert starvation_cause(table, [(2, 9)]).evidence["main_thread_pct"] == 99
    assert starvation_cause(table, [(10, 20)]).code == "unclear"
    assert starvation_cause(table, [(40, 50)]) is None
    assert starvation_cause(table.clear(), [(0, 10)]) is None


def shared(processes=(), owners=()):
    """Processes are (gpu, pid, utilization, MiB, in the job), and owners (pod, instance, polls)."""
    samples = [(gpu, time_s, 90.0 + time_s % 3) for gpu in (0, 1) for time_s in POLLS]
    process_rows = [(gpu, time_s, pid, "python", *rest) for gpu, pid, *rest in processes for time_s in POLLS]
    owner_rows = [(0, time_s, instance, pod) for pod, instance, polls in owners for time_s in polls]
    telemetry = Telemetry(
        (Gpu("0"), Gpu("1")),
        pl.DataFrame(samples, {**SAMPLE_KEYS, "gpu_util_pct": pl.Float64}, orient="row"),
        processes=pl.DataFrame(process_rows, PROCESS_COLUMNS, orient="row"),
        owners=pl.DataFrame(owner_rows, {**OWNER_KEYS, "pod": pl.String}, orient="row"),
    )
    return [(f.gpus, f.severity) for f in gpuwhy.diagnose(telemetry).findings if f.code == "shared_gpu"]


@pytest.mark.parametrize(
    ("processes", "expected"),
    [
        ([(0, 1, 50, 4000, True), (0, 2, 40, 4000, True)], []),
        ([(0, 1, 50, 4000, True), (0, 2, 40, 400, False)], [(("0",), "warning")]),
        ([(0, 1, 90, 4000, True), (0, 2, 1, 200, False)], []),  # a desktop
        ([(0, 1, 90, 4000, True), (0, 2, 0, 9000, False)], [(("0",), "info")]),
        ([(0, 1, None, 4000, True), (0, 2, None, 9000, False)], [(("0",), "warning")]),
        ([(0, 1, 90, 4000, True), (1, 2, 90, 9000, False)], [(("1",), "info")]),
        ([(1, 2, 90, 9000, False)], [(("1",), "warning")]),
        ([(0, 1, 85, 9000, None)], []),
        ([(0, 1, 85, 9000, None), (1, 2, 85, 9000, None), (0, 2, 0, 500, None)], []),
        ([(1, 1, 5, None, None), (1, 2, 6, None, None)], [(("1",), "info")]),
        ([(0, 1, None, 9000, None), (0, 2, None, 400, None)], []),
    ],
)
def test_processes(processes, expected):
    assert shared(processes) == expected


@pytest.mark.parametrize(
    ("owners", "expected"),
    [
        ([("a", None, POLLS), ("b", None, POLLS)], [(("0",), "info")]),
        ([("a", None, [0]), ("b", None, [0])], [(("0",), "info")]),
        ([("a", None, range(11)), ("b", None, range(10, 20))], []),  # a handover
        ([("a", "1", POLLS), ("b", "2", POLLS)], []),
    ],
)
def test_owners(owners, expected):
    assert shared(owners=owners) == expected
