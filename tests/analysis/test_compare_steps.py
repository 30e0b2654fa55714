"""Comparing by the time of a step, and refusing to compare what holds no speed."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuwhy
from gpuwhy.analysis.comparison.result import known_parts
from gpuwhy.analysis.gates import Gates
from tests.analysis.test_measured import H100, TRACE
from tests.analysis.test_traced_lines import calling, forward, stalling, traced
from tests.readers.traces.writing import ADD, GEMM, Job, steady_matmuls
from tests.render.logs import Stretch, hot, idle, telemetry, write_csv

TF32_GEMM = "sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n_tilesize128x128x32"


def gate(comparison):
    return Gates(fail_if_slower_pct=5).judge(comparison)[0].status


def warnings(comparison):
    return [warning.code for warning in comparison.warnings]


def layers(matmul_us=2000, kernel=GEMM, rows=512):
    def step(job):
        for _ in range(5):
            job.launch(matmul_us, name=kernel, dims=[[rows, 1024], [1024, 1024]], grid=[rows, 1, 1])
            job.launch(200, name=ADD, operator="aten::add", grid=[rows, 1, 1])

    return step


@pytest.fixture
def trace(tmp_path):
    def written(step, count=3, *, shapes=True):
        return Job(shapes=shapes).run(step, count).write(tmp_path / f"{len(list(tmp_path.iterdir()))}.json")

    return written


def marked(step_s, stretches=None, first_s=None, name="step"):
    """A minute cut from a long job."""
    times_s = np.cumsum([0, first_s or step_s, *[step_s] * 1000])
    times_s = times_s[times_s < 59]
    marks = pl.DataFrame({"time_s": times_s, "name": [name.format(at) for at in range(len(times_s))]})
    return replace(telemetry(stretches or [Stretch(60)]), marks=marks)


@pytest.mark.parametrize(("counts", "matmul_us", "status"), [((1, 3), 2000, "passed"), ((6, 1), 2440, "failed")])
def test_traces_are_compared_by_the_step_however_many_they_hold(trace, counts, matmul_us, status):
    comparison = gpuwhy.compare(trace(layers(), counts[0]), trace(layers(matmul_us), counts[1]))
    assert (comparison.basis, gate(comparison)) == ("trace", status)
    assert comparison.step_ratio == pytest.approx((matmul_us + 200) / 2200, rel=0.01)
    assert sum(known_parts(comparison.step_split_ms).values()) == pytest.approx(comparison.step_ms.change, abs=1e-6)


def test_other_kernels_are_the_code_and_their_operator_is_named(trace):
    comparison = gpuwhy.compare(trace(layers()), trace(layers(500, TF32_GEMM)))
    assert "It was the code" in comparison.verdict
    assert [(each.name, each.change_ms) for each in comparison.operators] == [("aten::mm", pytest.approx(-7.5))]
    for report in (str(comparison), gpuwhy.to_markdown(comparison), gpuwhy.to_html(comparison)):
        assert report.count("aten::mm") > 1


def test_the_same_kernels_taking_longer_are_not_blamed_on_the_code(trace):
    comparison = gpuwhy.compare(trace(layers()), trace(layers(2500)))
    assert (comparison.cause, "The same kernels took longer" in comparison.verdict) == ("unknown", True)


@pytest.mark.parametrize("shapes", [True, False])
def test_another_batch_size_is_said_and_not_judged(trace, shapes):
    before, after = trace(layers(), shapes=shapes), trace(layers(1200, rows=256), shapes=shapes)
    comparison = gpuwhy.compare(before, after)
    assert (warnings(comparison), gate(comparison)) == (["different_batch"], "unjudged")
    assert "batch size" in comparison.verdict
    assert gate(gpuwhy.compare(before, after, throughput=(512 / 11, 256 / 7))) == "failed"


def test_traces_without_steps_are_compared_only_if_they_hold_the_same_work(tmp_path):
    short, slow, long = (
        steady_matmuls(count, us).write(tmp_path / f"{count}-{us}.json") for count, us in ((1, 50), (1, 60), (20, 50))
    )
    assert gpuwhy.compare(short, slow).step_ratio == pytest.approx(1.2)
    assert gate(gpuwhy.compare(short, long)) != "failed"


def test_the_lines_that_were_fixed_are_listed(tmp_path):
    def fixed(job):
        with calling(job, "train.py(20): step"):
            forward(job)

    before, after = (traced(step).write(tmp_path / f"{step.__name__}.json") for step in (stalling, fixed))
    comparison = gpuwhy.compare(before, after)
    assert [(line.cause, line.after) for line in comparison.lines] == [
        (line.cause, None) for line in comparison.before.diagnosis.lines
    ]
    assert len(comparison.lines) == 2
    assert "train.py:40" in str(comparison)
    assert all(line.change > 0 for line in gpuwhy.compare(after, before).lines)


@given(st.floats(0.1, 5), st.floats(0.1, 5))
def test_marks_give_the_ratio_of_steps(before_s, after_s):
    assert gpuwhy.compare(marked(before_s), marked(after_s)).step_ratio == pytest.approx(after_s / before_s)


def test_numbered_marks_are_one_name_and_warming_up_is_left_out():
    comparison = gpuwhy.compare(marked(1, first_s=20, name="step {}"), marked(1.25, [hot(60, 1128)], name="step {}"))
    assert (comparison.basis, comparison.cause, gate(comparison)) == ("marks", "clock", "failed")
    assert comparison.step_ms.change == pytest.approx(250)
    assert gpuwhy.compare(marked(1), marked(1, name="epoch")).basis is None


def test_traces_still_name_the_operator_and_the_batch_where_speed_comes_from_elsewhere(trace):
    plain, faster, halved = trace(layers()), trace(layers(500, TF32_GEMM)), trace(layers(1200, rows=256))
    given = gpuwhy.compare(plain, faster, throughput=(70, 220))
    assert (given.cause, [each.name for each in given.operators]) == ("work_per_cycle", ["aten::mm"])
    assert given.step_split_ms.work_per_cycle == pytest.approx(given.step_ms.change, rel=0.02)
    by_marks = gpuwhy.compare([marked(1), plain], [marked(0.6), halved])
    assert (by_marks.basis, warnings(by_marks), gate(by_marks)) == ("marks", ["different_batch"], "unjudged")


def test_a_stall_that_only_the_samples_show_keeps_equal_traces_from_passing(trace):
    steps, t4 = trace(layers()), {"name": "Tesla T4"}
    steady, saving = telemetry([Stretch(600)], **t4), telemetry([Stretch(20), idle(10)] * 20, **t4)
    slower, faster, same = (
        gpuwhy.compare([before, steps], [after, steps])
        for before, after in ((steady, saving), (saving, steady), (saving, saving))
    )
    assert (slower.basis, warnings(slower), gate(slower)) == ("trace", ["more_idle_outside_trace"], "unjudged")
    assert (warnings(faster), gate(faster)) == (["less_idle_outside_trace"], "passed")
    assert (warnings(same), gate(same)) == ([], "passed")


def test_a_trace_opens_with_the_time_of_a_step(trace):
    assert "A step takes about 11 ms, and the GPU is busy for 99.9% of it." in gpuwhy.diagnose(trace(layers())).verdict


def test_a_run_that_failed_cannot_pass_by_its_steps():
    comparison = gpuwhy.compare(marked(1), replace(marked(1), exit_status=3))
    assert (warnings(comparison), gate(comparison)) == (["failed_run"], "unjudged")


def test_a_throughput_gives_speed_to_any_two_logs(cli, tmp_path):
    logs = [write_csv(tmp_path / f"{pct}.csv", telemetry([Stretch(60, pct)])) for pct in (100, 50)]
    done = cli("compare", *logs, "--throughput", "1200,600", "--fail-if-slower", 5, "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["basis"], found["step_ratio"], found["cause"]) == (1, "throughput", 2, "idle")
    assert "--throughput" in cli.refusal("compare", *logs, "--fail-if-slower", 5)
    for wrong in ("1200", "0,nan"):
        assert "two numbers above 0" in cli.refusal("compare", *logs, "--throughput", wrong)


def test_a_real_log_is_not_slower_than_its_own_first_rows(tmp_path):
    log, head = H100 / "gpt2_fp32--tf32.smi.csv", tmp_path / "head.csv"
    head.write_text("".join(log.read_text().splitlines(keepends=True)[:12]))
    comparison = gpuwhy.compare(head, log)
    assert (comparison.step_ratio, gate(comparison)) == (None, "unjudged")
    assert comparison.verdict.startswith("Cannot tell which is faster")


def test_a_log_cut_between_two_pauses_is_no_whole_job():
    before, after = (telemetry([idle(10), Stretch(20)] * count + [idle(10)]) for count in (4, 6))
    assert gpuwhy.compare(before, after).basis is None


def test_a_recording_against_a_trace_has_no_speed():
    comparison = gpuwhy.compare(H100 / "upload.gpuwhy", H100 / f"upload{TRACE}")
    assert (comparison.basis, gate(comparison)) == (None, "unjudged")
    assert "Change in" not in str(comparison)


def test_a_report_is_no_run(cli, tmp_path):
    log, report = gpuwhy.example("starved-training"), tmp_path / "fleet.json"
    report.write_text(json.dumps(cli.json("fleet", log)))
    assert "fleet.json" in cli.refusal("compare", log, report, "--fail-if-slower", 5)
