"""Samples cover the run and a trace looks inside it: neither replaces the other."""

import re
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.analysis.gates import Gates
from gpuwhy.analysis.gates.codes import CODES
from gpuwhy.analysis.rules import rules_by_code
from tests.analysis.logs import IDLE, MATMUL, SPIN, STALL, STREAM, codes, finding, rows, write_log
from tests.readers.traces.writing import ADD, GEMM, NCCL, START_UNIX_S, Program

T4 = "Tesla T4"
HOT = {**MATMUL, "gpu_util_pct": 50, "sm_clock_mhz": 900, "temp_c": 88, "clock_events": 0x20}


def steady(length_us=2_000_000):
    program = Program()
    for start in range(100, length_us, 100_000):
        program.matmul(start, 99_990)
    return program


def tiny_kernels():
    program = Program()
    for start in range(100, 5000, 25):
        program.kernel(ADD, start, 3)
    return program


@pytest.fixture
def troubled(tmp_path):
    """Ten minutes of a hot, starved GPU that falls off the bus, beside an unused one."""
    working = rows(600, HOT, xid=0) + rows(30, HOT, xid=79)
    return gpuwhy.read(write_log(tmp_path / "log.csv", working, rows(630, IDLE, xid=0, power_w=12), name=T4))


@pytest.mark.parametrize("began_s", [START_UNIX_S - 60, START_UNIX_S - 86_400], ids=["same run", "another run"])
def test_a_trace_drops_nothing_of_the_log(troubled, tmp_path, began_s):
    marks, host = pl.DataFrame({"time_s": [5.0], "name": ["train"]}), pl.DataFrame({"time_s": [1.0], "cores": [4.0]})
    log = replace(troubled, start_unix_s=began_s, marks=marks, host=host)
    alone, both = gpuwhy.diagnose(log), gpuwhy.diagnose(log, steady().write(tmp_path / "t.json"))
    assert {"gpu_errors", "thermal", "starved", "unused_gpu"} <= set(codes(alone))
    assert [(one.code, one.lost_s) for one in both.findings if one.code in codes(alone)] == [
        (one.code, one.lost_s) for one in alone.findings
    ]
    assert [(gpu.budget_s, gpu.phases, gpu.scores) for gpu in both.gpus] == [
        (gpu.budget_s, gpu.phases, gpu.scores) for gpu in alone.gpus
    ]
    assert [bool(gpu.kernels) for gpu in both.gpus] == [True, False]
    assert both.telemetry.marks.equals(marks)
    assert both.telemetry.host.equals(host)
    assert ("not_aligned" in [note.code for note in both.notes]) == (began_s < START_UNIX_S - 60)
    assert [outcome.status for outcome in Gates(fail_on=["gpu_errors"]).judge(both)] == ["failed"]


def test_a_traced_gpu_that_the_log_lacks_is_listed_too(tmp_path):
    log = write_log(tmp_path / "log.csv", rows(30, MATMUL, power_w=690), name="NVIDIA H100 80GB HBM3")
    diagnosis = gpuwhy.diagnose(log, tiny_kernels().write(tmp_path / "t.json"))
    assert [(gpu.label, gpu.bottleneck) for gpu in diagnosis.gpus] == [("0", "compute_bound"), ("trace:0", "starved")]
    assert finding(diagnosis, "launch_bound").lost_s == pytest.approx(diagnosis.gpus[1].budget_s.starved)
    assert "trace:0" in str(diagnosis)
    assert "trace:0" in gpuwhy.to_html(diagnosis)


def test_ranks_of_another_run_each_find_a_gpu(tmp_path):
    for rank, length in enumerate((5000, 9500)):
        program = Program(rank=rank)
        for start in range(100, 100_000, 10_000):
            program.matmul(start, length).kernel(NCCL, start + length, 10_000 - length, stream=20)
        program.write(tmp_path / f"{rank}.json")
    log = write_log(tmp_path / "log.csv", rows(30, MATMUL), rows(30, MATMUL), name=T4)
    diagnosis = gpuwhy.diagnose(log, tmp_path / "0.json", tmp_path / "1.json")
    assert [gpu.kernels.rank for gpu in diagnosis.gpus] == [0, 1]
    assert finding(diagnosis, "straggler").gpus == ("1",)


def test_gaps_that_only_the_trace_has_are_no_loss(tmp_path):
    log = write_log(tmp_path / "log.csv", rows(30, gpu_util_pct=98), name=T4)
    diagnosis = gpuwhy.diagnose(log, tiny_kernels().write(tmp_path / "t.json"))
    found = finding(diagnosis, "launch_bound")
    assert (diagnosis.gpus[0].bottleneck, found.severity, found.lost_s) == ("busy", "info", None)
    assert "no such gaps" in found.advice
    assert [outcome.status for outcome in Gates(fail_on=["starved"]).judge(diagnosis)] == ["passed"]


def test_an_idle_trace_predicts_no_gain_for_a_compute_bound_log(tmp_path):
    log, trace = write_log(tmp_path / "log.csv", rows(30, MATMUL), name=T4), tiny_kernels().write(tmp_path / "t.json")
    diagnosis = gpuwhy.diagnose(log, trace)
    assert gpuwhy.diagnose(trace).fixes
    assert (diagnosis.fixes, diagnosis.fixes_together) == ((), None)
    assert "No gain is predicted from the trace" in str(diagnosis)


def test_a_trace_names_what_the_log_cannot(tmp_path):
    log = write_log(tmp_path / "log.csv", rows(30, gpu_util_pct=100), name=T4)
    assert gpuwhy.diagnose(log, steady().write(tmp_path / "t.json")).verdict == "Compute-bound."


def test_a_trace_without_the_stalls_does_not_explain_them(tmp_path):
    log = write_log(tmp_path / "log.csv", rows(30, gpu_util_pct=3 * 2), name=T4)
    program = Program()
    for start in range(100, 5000, 25):
        program.kernel(ADD, start, 15)
    assert "trace shows" not in finding(gpuwhy.diagnose(log, program.write(tmp_path / "t.json")), "starved").summary


STRETCHES = st.lists(
    st.tuples(st.sampled_from([IDLE, MATMUL, STREAM, STALL, SPIN, HOT]), st.integers(1, 70)), min_size=1, max_size=4
)


@settings(max_examples=40)
@given(st.lists(STRETCHES, min_size=1, max_size=3), st.sampled_from([steady, tiny_kernels]))
def test_no_input_drops_a_finding_and_no_loss_counts_twice(tmp_path_factory, gpus, program):
    folder = tmp_path_factory.getbasetemp()
    logged = ([row for readings, count in gpu for row in rows(count, readings)] for gpu in gpus)
    log, trace = write_log(folder / "one.csv", *logged, name=T4), program().write(folder / "one.json")
    both = gpuwhy.diagnose(log, trace)
    assert {*codes(gpuwhy.diagnose(log)), *codes(gpuwhy.diagnose(trace))} <= set(codes(both)) <= set(CODES)
    # A straggler's peers read as working, so its loss is outside the budget.
    counted_s = sum(one.lost_s or 0 for one in both.findings if one.code != "straggler")
    assert counted_s <= both.budget_s.total() - both.budget_s.working + 1e-6


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[2] / "docs" / "verdicts.md").read_text()
    assert set(CODES) - set(re.findall(r"`(\w+)`", manual)) == set()


@pytest.fixture
def marked(tmp_path):
    """A minute of start-up, then training with a short and a long evaluation in it."""
    parts = [(60, IDLE), (40, MATMUL), (3, STALL), (40, MATMUL), (30, STALL), (40, MATMUL)]
    log = gpuwhy.read(write_log(tmp_path / "log.csv", [row for count, base in parts for row in rows(count, base)]))
    names = ["train", "evaluate"] * 2 + ["train"]
    return replace(log, marks=pl.DataFrame({"time_s": [60.0, 100, 103, 143, 173], "name": names}))


def test_a_phase_leaves_out_all_other_time(marked):
    diagnosis = gpuwhy.diagnose(marked, phase="train")
    gpu = diagnosis.gpus[0]
    assert (gpu.duration_s, gpu.scores.score, codes(diagnosis)) == (120, 1, ["compute_bound"])
    assert gpu.energy_j == pytest.approx(120 * 350, rel=0.001)
    assert [(phase.start_s, phase.end_s) for phase in gpu.phases] == [(60, 100), (103, 143), (173, 213)]
    assert [note.code for note in diagnosis.notes] == ["narrowed"]


@pytest.mark.parametrize(
    ("window", "span_s"),
    [
        ({"start": 60, "end": "100s"}, (60, 100)),
        ({"start": "1:00", "end": "1m40s"}, (60, 100)),
        ({"start": "-20s"}, (192, 213)),
        ({"start": "2025-12-29T09:21:00", "end": "2025/12/29 09:21:40"}, (60, 100)),
        ({"phase": "train", "end": 90}, (60, 90)),
    ],
)
def test_ways_to_give_a_time(marked, window, span_s):
    phases = gpuwhy.diagnose(marked, **window).gpus[0].phases
    assert (phases[0].start_s, phases[-1].end_s) == span_s


def test_the_command_narrows_and_says_what_is_wrong(cli, tmp_path):
    log = write_log(tmp_path / "log.csv", rows(20, IDLE), rows(20, IDLE) + rows(30, MATMUL))
    (gpu,) = cli.json("diagnose", log, "--from", "25", "--to", "-4s")["gpus"]
    assert (gpu["label"], gpu["samples"], gpu["bottleneck"]) == ("1", 20, "compute_bound")
    assert "It lasts 49 s" in cli.refusal("diagnose", log, "--from", "5m")
    assert "--to takes a time" in cli.refusal("diagnose", log, "--to", "noon")
    assert "gpuwhy.mark" in cli.refusal("diagnose", log, "--phase", "train")


def test_a_trace_is_narrowed_by_time_or_by_its_ranges(tmp_path):
    program = Program()
    for start in range(1000, 100_000, 10_000):
        program.host("train", start - 500, 400, "user_annotation").kernel(GEMM, start, 6000, launched=start - 400)
        program.host("evaluate", start, 400, "user_annotation").kernel(ADD, start + 6000, 4000, launched=start + 100)
    trace = program.write(tmp_path / "t.json")
    train = gpuwhy.diagnose(trace, phase="train").gpus[0].kernels
    assert ([kernel.name for kernel in train.top], train.span_ms, train.busy_pct) == ([GEMM], 60, 100)
    assert gpuwhy.diagnose(trace, start="20ms", end="50ms").gpus[0].kernels.count == 6
    with pytest.raises(gpuwhy.GpuwhyError, match="evaluate and train"):
        gpuwhy.diagnose(trace, phase="test")


def test_a_trace_outside_the_window_is_left_out(troubled, tmp_path):
    log, trace = replace(troubled, start_unix_s=START_UNIX_S - 60), steady().write(tmp_path / "t.json")
    assert gpuwhy.diagnose(log, trace, end=61).gpus[0].kernels.count == 10
    late = gpuwhy.diagnose(log, trace, start=100)
    assert late.gpus[0].kernels is None
    assert "trace_left_out" in [note.code for note in late.notes]


def test_gates_know_the_code_of_every_rule_and_no_other():
    assert sorted(rules_by_code()) == CODES
