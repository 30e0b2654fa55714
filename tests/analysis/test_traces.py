from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.analysis.traces.top_kernels import short_name
from tests.analysis.logs import codes
from tests.readers.traces.writing import ADD, GEMM, NCCL, NSYS_CSV, START_UNIX_S, Program


@pytest.fixture
def diagnose(tmp_path):
    return lambda program, *others, **options: gpuwhy.diagnose(program.write(tmp_path / "t.json"), *others, **options)


def test_each_gap_gets_its_cause(diagnose):
    program = Program().kernel(GEMM, 100, 100)
    program.kernel(ADD, 203, 97, launched=110)
    program.kernel(ADD, 350, 50)
    program.host("cudaStreamSynchronize", 360, 45, "cuda_runtime").kernel(ADD, 600, 100)
    program.host("ProfilerStep#1", 90, 20_000, "user_annotation")
    program.host("enumerate(DataLoader)#__next__", 800, 7000, "user_annotation").kernel(GEMM, 8700, 100)
    program.kernel(ADD, 8900, 100, launched=False)
    program.kernel(ADD, 9400, 100, launched=8710, stream=9)
    kernels = diagnose(program).gpus[0].kernels
    expected = {
        "between_kernels": 0.003,
        "launch_bound": 0.05,
        "synchronization": 0.2,
        "held_back": 0.4,
        "host_waiting": 8,
        "unknown": 0.1,
    }
    assert vars(kernels.gaps_ms) == pytest.approx(expected, rel=0.1)  # less the profiler's few microseconds
    assert [(found.name, found.total_ms) for found in kernels.host_activities] == [
        ("enumerate(DataLoader)#__next__", pytest.approx(8, abs=0.01))
    ]


def test_loading_data_after_a_synchronization_is_the_hosts_doing(diagnose):
    program = Program()
    for start in range(100, 500_000, 50_000):
        program.matmul(start, 10_000).host("cudaDeviceSynchronize", start + 10, 10_000, "cuda_runtime")
        program.host("load batch", start + 10_100, 39_000, "user_annotation")
    diagnosis = diagnose(program)
    assert (diagnosis.gpus[0].bottleneck, codes(diagnosis)) == ("starved", ["host_waiting"])
    assert "load batch" in diagnosis.findings[0].summary
    assert diagnosis.findings[0].lost_s == pytest.approx(0.36, rel=0.001)


def test_gaps_before_launched_kernels_are_not_blamed_on_the_host(diagnose):
    program = Program()
    for index in range(20):
        program.kernel(GEMM, 1000 + index * 4000, 1000, launched=index * 10)
    diagnosis = diagnose(program)
    assert (diagnosis.gpus[0].confidence, codes(diagnosis)) == ("low", ["held_back"])


def test_tiny_kernels_are_launch_bound(diagnose):
    program = Program()
    for start in range(100, 5000, 25):
        program.kernel(ADD, start, 3)
    diagnosis = diagnose(program)
    assert (diagnosis.gpus[0].bottleneck, codes(diagnosis)) == ("starved", ["launch_bound"])


def test_only_what_no_compute_hides_is_lost(diagnose):
    program = Program().matmul(1000, 4000).kernel(NCCL, 3000, 7000, stream=20).copy(9000, 2000, 8e6, stream=21)
    gpu = diagnose(program).gpus[0]
    assert (gpu.kernels.communication.total_ms, gpu.kernels.communication.exposed_ms) == pytest.approx((7, 5), abs=0.01)
    assert (gpu.budget_s.working, gpu.budget_s.waiting, gpu.budget_s.transfer) == pytest.approx(
        (0.004, 0.005, 0.001), abs=1e-5
    )
    assert gpu.bottleneck == "waiting"


def test_pageable_transfers(diagnose):
    diagnosis = diagnose(Program().copy(100, 8000, 4e7).matmul(8100, 2000))
    assert diagnosis.gpus[0].bottleneck == "transfer_bound"
    assert "5 GB/s" in diagnosis.findings[0].summary
    assert "pin_memory" in diagnosis.findings[0].advice


def test_small_grids_underfill_unless_they_run_together(diagnose):
    program = Program().kernel("solve", 100, 1000, grid=[10, 1, 1])
    assert diagnose(program).gpus[0].budget_s.underfilled == pytest.approx(0.00075)
    assert diagnose(program.kernel("solve", 100, 1000, grid=[30, 1, 1], stream=9)).gpus[0].budget_s.underfilled == 0


@pytest.mark.parametrize(("rows", "bottleneck"), [(4096, "compute_bound"), (1, "bandwidth_bound"), (None, "busy")])
def test_matmuls_are_judged_by_shape_and_never_by_name(diagnose, rows, bottleneck):
    program = Program()
    for index in range(20):
        program.kernel(GEMM, 1000 + index * 500, 500, launched=10 * index + 1)
        if rows:
            program.operator("aten::mm", 10 * index, 8, [[rows, 4096], [4096, 4096]])
    diagnosis = diagnose(program)
    assert diagnosis.gpus[0].bottleneck == bottleneck
    assert ("no_shapes" in [note.code for note in diagnosis.notes]) == (rows is None)
    assert diagnosis.gpus[0].scores.score == 1


EVENTS = st.tuples(st.sampled_from([GEMM, NCCL, None]), st.integers(10, 4000), st.integers(1, 900), st.integers(1, 60))


@given(st.lists(EVENTS, max_size=12))
def test_the_parts_add_up(tmp_path_factory, events):
    program, covered = Program().kernel(ADD, 2000, 10), set(range(2000, 2010))
    for name, start, length, blocks in events:
        program.kernel(name, start, length, grid=[blocks]) if name else program.copy(start, length, 100)
        covered |= set(range(start, start + length))
    gpu = gpuwhy.diagnose(program.write(tmp_path_factory.getbasetemp() / "parts.json")).gpus[0]
    span_us = max(covered) + 1 - min(covered)
    assert gpu.kernels.busy_pct == pytest.approx(100 * len(covered) / span_us)
    assert gpu.kernels.span_ms == pytest.approx(span_us / 1e3)
    assert gpu.scores.mean_pct == pytest.approx(100 - 100 * gpu.budget_s.starved / gpu.duration_s, abs=0.01)
    assert gpu.budget_s.total() == pytest.approx(gpu.duration_s)
    assert span_us - 4 * len(events) - 0.01 <= gpu.duration_s * 1e6 <= span_us + 4 * len(events) + 0.01
    assert min(gpu.budget_s.parts().values()) >= 0
    assert sum(vars(gpu.kernels.gaps_ms).values()) == pytest.approx(gpu.budget_s.starved * 1e3)


def write_ranks(folder, compute_us):
    for rank, length in enumerate(compute_us):
        program = Program(rank=rank)
        for start in range(100, 100_000, 10_000):
            program.matmul(start, length).kernel(NCCL, start + length, 10_000 - length, stream=20)
        program.write(folder / f"worker{9 - rank}.pt.trace.json.gz")
    (folder / "notes.txt").write_text("not a trace")


def test_the_slowest_rank(cli, tmp_path):
    write_ranks(tmp_path, [5000, 5000, 9500, 5000])
    diagnosis = cli.json("diagnose", tmp_path)
    assert [gpu["kernels"]["slowest"] for gpu in diagnosis["gpus"]] == [False, False, True, False]
    straggler, communication = diagnosis["findings"][:2]
    assert (straggler["code"], communication["lost_s"]) == ("straggler", pytest.approx(0.015, rel=0.05))
    assert (straggler["gpus"], straggler["lost_s"]) == (["rank2"], pytest.approx(0.135, rel=0.01))
    text = cli("diagnose", tmp_path).stdout
    assert "Rank 2 joins collectives last" in text
    assert max(map(len, text.splitlines())) <= 80


def test_ranks_in_step_have_no_straggler(tmp_path):
    write_ranks(tmp_path, [9000, 9050, 9000])
    assert "straggler" not in codes(gpuwhy.diagnose(tmp_path))


def test_names_stay_text(cli, tmp_path):
    text = cli("diagnose", Program().kernel("[bold]x\x1b[2J", 100, 50).write(tmp_path / "t.json")).stdout
    assert "[bold]x" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    ("name", "short"),
    [
        (ADD, "CUDAFunctor_add"),
        ("void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64>(Params)", "cutlass_80_tensorop_s1688gemm_64x64"),
        ("void at::native::(anonymous namespace)::Cat<float, Pair<int, 2>>(float*)", "Cat"),
        ("CUDA graph", "CUDA graph"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def two_phases():
    """A second of matmuls and then a second of additions."""
    program = Program()
    for index in range(100):
        program.kernel(GEMM if index < 50 else ADD, index * 20_000, 20_000)
    return program


def write_log(path, ahead_s=0, indexes=(0,), working=0):
    lines = ["timestamp, index, name, utilization.gpu [%], clocks.sm [MHz], power.draw [W], power.limit [W]"]
    for tenth in range(-30, 50):
        stamp = datetime.fromtimestamp(START_UNIX_S + ahead_s + tenth / 10, UTC).strftime("%Y/%m/%d %H:%M:%S.%f")[:-3]
        for index in indexes:
            readings = "100, 900, 70" if tenth <= 10 else "100, 1590, 50"
            readings = readings if 0 < tenth <= 20 and index == working else "0, 300, 10"
            lines.append(f"{stamp}, {index}, Tesla T4, {readings}, 70")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.mark.parametrize("ahead_s", [0, 19_800, -8 * 3600])
def test_each_kernel_gets_its_clock_and_power(diagnose, tmp_path, ahead_s):
    diagnosis = diagnose(two_phases(), write_log(tmp_path / "log.csv", ahead_s))
    gpu = diagnosis.gpus[0]
    assert {k.name: (k.clock_mhz, k.power_w) for k in gpu.kernels.top} == {GEMM: (900, 70), ADD: (1590, 50)}
    assert gpu.energy_j == pytest.approx(120 + 6 * 10, rel=0.01)
    assert gpu.limiters.power.share == pytest.approx(0.5, abs=0.06)
    assert gpu.budget_s.total() == pytest.approx(8)
    assert ("assumed_time_zone" in [note.code for note in diagnosis.notes]) == bool(ahead_s)
    assert "1,590" in str(diagnosis)


def test_a_long_log_without_a_zone_needs_one(cli, tmp_path):
    lines = ["timestamp, utilization.gpu [%], clocks.sm [MHz]"]
    for second in range(5 * 3600, 10 * 3600, 5):  # its clock rises by 100 MHz an hour
        stamp = datetime.fromtimestamp(START_UNIX_S + second, UTC)
        lines.append(f"{stamp:%Y/%m/%d %H:%M:%S}, 100, {second // 3600 * 100}")
    (tmp_path / "log.csv").write_text("\n".join(lines) + "\n")
    command = ("diagnose", two_phases().write(tmp_path / "t.json"), tmp_path / "log.csv")
    unsure = cli.json(*command, env={"TZ": "UTC"})
    assert "TZ=" in next(note["message"] for note in unsure["notes"] if note["code"] == "not_aligned")
    assert unsure["gpus"][0]["kernels"]["top"][0]["clock_mhz"] is None
    assert cli.json(*command, env={"TZ": "JST-9"})["gpus"][0]["kernels"]["top"][0]["clock_mhz"] == 900


def test_a_renumbered_gpu_is_found_by_its_activity(diagnose, tmp_path):
    diagnosis = diagnose(two_phases(), write_log(tmp_path / "log.csv", indexes=(0, 1, 2), working=2))
    assert [gpu.kernels and gpu.kernels.top[0].clock_mhz for gpu in diagnosis.gpus] == [None, None, 900]


def test_what_cannot_be_aligned_still_gives_its_kernels(tmp_path):
    late = write_log(tmp_path / "log.csv", ahead_s=3 * 86400, indexes=(0, 1), working=1)
    diagnosis = gpuwhy.diagnose(two_phases().write(tmp_path / "t.json"), late)
    assert [gpu.kernels and gpu.kernels.count for gpu in diagnosis.gpus] == [None, 100]
    assert "do not overlap" in next(note.message for note in diagnosis.notes if note.code == "not_aligned")
    (tmp_path / "r.csv").write_text(NSYS_CSV)
    assert "does not say when" in str(gpuwhy.diagnose(tmp_path / "r.csv", late).notes)


def stalling_steps(stalls, stall_us, *, first):
    """Steps of 100 ms in all, each with a stall before or after its work."""
    program, step_us = Program(), 100_000 // stalls
    for start in range(100, 100_000, step_us):
        program.host("ProfilerStep#1", start, step_us, "user_annotation")
        program.matmul(start + 20 + stall_us * first, step_us - stall_us - 20)
    return program


@pytest.mark.parametrize(("stalls", "first"), [(1, True), (1, False), (2, True), (10, True)])
def test_a_few_long_stalls_count_as_much_as_many_short_ones(cli, tmp_path, stalls, first):
    trace = stalling_steps(stalls, 20_000 // stalls, first=first).write(tmp_path / "t.json")
    (found,) = (found for found in gpuwhy.diagnose(trace).findings if found.code == "host_waiting")
    assert found.evidence.share_of_span == pytest.approx(0.2, abs=0.02)
    assert cli("diagnose", trace, "--fail-on", "starved").returncode == 1


def test_a_trace_is_not_told_to_take_a_trace(diagnose):
    program = Program()
    for start in range(100, 300_000, 10_000):
        program.matmul(start, 9_900)
    diagnosis = diagnose(program, tflops=1.0, device="A100")
    (rate,) = (finding for finding in diagnosis.findings if finding.code == "throughput")
    assert "trace.json" not in rate.advice
    assert diagnosis.format == "PyTorch profiler trace"
    assert "phases" not in str(diagnosis)
