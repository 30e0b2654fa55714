"""What `diagnose` lists, on real H100 jobs and on invented traces."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import gpuwhy
from gpuwhy.analysis.lines.charging import Feeder, IdleStack
from gpuwhy.analysis.lines.ranking import rank_lines
from gpuwhy.fixes.of_diagnosis import with_fixes
from gpuwhy.model.stacks import Frame
from gpuwhy.render.html import as_html
from gpuwhy.render.markdown import as_markdown
from tests.readers.traces.writing import ADD, Job, steady_matmuls
from tests.render.browser import browser, open_report

__all__ = ["browser", "open_report"]
MEASURED = Path(__file__).parents[1] / "measured"
SQUARES = [[4096, 4096], [4096, 4096]]


def by_kind(diagnosis):
    return {fix.kind: fix for fix in diagnosis.fixes}


def words(result):
    return " ".join(str(result).split())


def traced(tmp_path, step, **options):
    return Job(**options).run(step, 4).write(tmp_path / "trace.json")


@pytest.mark.parametrize(
    ("job", "kind", "measured"),
    [("upload", "pin_memory", 6.69), ("llm_eager_decode", "cuda_graph", 3.35), ("gpt2_fp32--tf32", "autocast", 1.37)],
)
def test_a_fix_that_was_measured_is_listed_and_lies_in_its_range(job, kind, measured):
    fixes = gpuwhy.diagnose(MEASURED / f"{job}.trace.json.zst").fixes
    fix = next(fix for fix in fixes[:3] if fix.kind == kind)
    assert fix.low <= measured <= fix.high < 10 * fix.low
    assert [fix.speedup for fix in fixes] == sorted((fix.speedup for fix in fixes), reverse=True)
    assert min(fix.speedup for fix in fixes if not fix.energy_change) >= 1.03


def test_the_command_shows_fixes_first_and_leaves_out_what_is_applied(cli):
    trace = MEASURED / "gpt2_fp32--tf32.trace.json.zst"
    found = cli.json("diagnose", trace)
    fixes, together = {fix["kind"]: fix for fix in found["fixes"]}, found["fixes_together"]
    assert not {"tf32", "channels_last", "fused_attention", "pin_memory"} & fixes.keys()
    assert "50257 to 50304" in fixes["pad_shapes"]["change"]
    assert "numerics" in fixes["autocast"]["caution"]
    own = [fixes[kind]["speedup"] for kind in together["kinds"]]
    assert together["speedup"] > max(own)
    assert together["speedup"] != pytest.approx(pl.Series(own).product(), rel=0.02)
    assert "torch.autocast" in "".join(cli("diagnose", trace).stdout.splitlines()[:10])


def test_faster_kernels_gain_a_launch_bound_job_nothing(tmp_path):
    def step(host):
        def run(job):
            for _ in range(30):
                job.launch(400, host, dims=[[1024, 1024], [1024, 1024]])

        return run

    assert by_kind(gpuwhy.diagnose(traced(tmp_path, step(20))))["autocast"].speedup > 2
    slow_host = by_kind(gpuwhy.diagnose(traced(tmp_path, step(600))))
    assert "autocast" not in slow_host


def test_a_pause_on_the_host_is_worth_its_length(tmp_path):
    trace = traced(tmp_path, lambda job: job.launch(30_000, dims=SQUARES).wait().work(15_000))
    fix = by_kind(gpuwhy.diagnose(trace))["remove_stalls"]
    assert fix.speedup == pytest.approx(1.5, rel=0.03)
    assert "15 ms" in fix.change


def test_a_loader_without_workers_is_told_how_many(tmp_path):
    def step(job):
        job.work(95_000, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__").launch(10_000, dims=SQUARES)

    fix = by_kind(gpuwhy.diagnose(traced(tmp_path, step)))["loader_workers"]
    assert (fix.value, fix.speedup) == (10, pytest.approx(9.5, rel=0.05))
    assert "num_workers=10," in fix.code


def test_a_healthy_job_is_told_so(tmp_path):
    def step(job):
        job.launch(21_000, name="turing_fp16_s1688gemm_fp16_256x128", dims=[[8192, 8192], [8192, 8192]])

    trace = traced(tmp_path, step)
    trace.write_text(trace.read_text().replace('"float"', '"c10::Half"'))
    diagnosis = gpuwhy.diagnose(trace)
    assert diagnosis.fixes == ()
    assert "near what this GPU can do" in words(diagnosis)


def test_work_that_waits_for_memory_is_told_of_a_power_limit(tmp_path):
    def step(job):
        job.launch(1800, name=ADD, operator="aten::add", dims=[[16384, 16384]] * 2)

    trace = traced(tmp_path, step)
    trace.write_text(trace.read_text().replace("Tesla T4", "NVIDIA A100-SXM4-80GB"))
    fix = by_kind(gpuwhy.diagnose(trace))["power_limit"]
    assert fix.energy_change < -0.1
    assert 0.95 < fix.speedup < 1
    assert fix.code == f"sudo nvidia-smi -pl {fix.value:g}"


def test_a_pause_may_not_grow_with_the_batch(tmp_path):
    trace = traced(tmp_path, lambda job: job.launch(9000, dims=SQUARES).wait().work(9000))
    gain = gpuwhy.predict(trace, fixes={"larger_batch": 8}).gain
    assert gain.speedup == pytest.approx(1, abs=0.1)
    assert gain.high > 16 / 9


@pytest.mark.parametrize(
    ("kernel", "is_listed"),
    [
        ("cutlass_80_tensorop_s1688gemm_128x256_16x3_tn_align4", False),
        ("cutlass_80_tensorop_s1688gemm_128x256_16x3_tn_align1", True),
        ("cutlass_80_tensorop_bf16_s16816gemm_bf16_128x256_32x3_tn_align2", True),
    ],
)
def test_without_shapes_a_kernels_name_tells_whether_to_pad(tmp_path, kernel, is_listed):
    trace = traced(tmp_path, lambda job: job.launch(9000, name=kernel, operator=None))
    trace.write_text(trace.read_text().replace("Tesla T4", "NVIDIA H100 80GB HBM3"))
    assert ("pad_shapes" in by_kind(gpuwhy.diagnose(trace))) == is_listed


def test_a_job_without_shapes_is_not_called_healthy(tmp_path):
    trace = traced(tmp_path, lambda job: job.launch(9000, name="turing_fp16_s1688gemm_fp16", operator=None))
    assert "a larger batch cannot be judged" in words(gpuwhy.diagnose(trace))


def test_a_gpu_outside_the_catalogue_gets_only_what_its_times_show(tmp_path):
    program = steady_matmuls(properties={"name": "Invented 9000", "numSms": 40})
    assert gpuwhy.diagnose(program.write(tmp_path / "unknown.json")).fixes == ()
    assert "autocast" in by_kind(gpuwhy.diagnose(steady_matmuls().write(tmp_path / "known.json")))


def test_a_program_that_is_not_pytorchs_gets_none_of_its_code(tmp_path):
    def step(job):
        for _ in range(50):
            job.launch(3, name="scale(float *, int)", operator=None)

    fixes = by_kind(gpuwhy.diagnose(traced(tmp_path, step)))
    assert "compile" not in fixes
    assert fixes["cuda_graph"].code is None


def test_a_long_trace_is_judged_by_some_of_its_steps(tmp_path, monkeypatch):
    def step(job):
        for _ in range(40):
            job.launch(3, name=ADD, operator="aten::add")

    trace = Job().run(step, 12).write(tmp_path / "trace.json")
    whole = by_kind(gpuwhy.diagnose(trace))["cuda_graph"]
    monkeypatch.setattr("gpuwhy.fixes.typical_steps._FEW_KERNELS", 130)
    assert by_kind(gpuwhy.diagnose(trace))["cuda_graph"].speedup == pytest.approx(whole.speedup, rel=0.1)


def test_a_recording_gives_a_bound_and_the_number_of_workers():
    diagnosis = gpuwhy.diagnose(MEASURED / "resnet_jpeg_loader.gpuwhy")
    (fix,) = diagnosis.fixes
    assert (fix.kind, fix.is_bound, fix.low) == ("loader_workers", True, 1)
    assert 10.3 < fix.speedup <= 15  # 12 workers gave 10.3, and there are 16 cores
    assert "up to 15x loader_workers: Give the DataLoader 15 workers" in words(diagnosis)
    assert "--trace" in words(diagnosis)


def test_more_workers_are_not_advised_without_cores_for_them():
    log = gpuwhy.read(MEASURED / "resnet_jpeg_loader.gpuwhy")
    assert "loader_workers" not in by_kind(gpuwhy.diagnose(replace(log, host=log.host.with_columns(cores=2.0))))


def test_a_bound_from_lines_names_the_line():
    diagnosis = gpuwhy.diagnose(MEASURED / "gpt2_gradient_logging.lines.gpuwhy")
    fix = by_kind(diagnosis)["remove_stalls"]
    assert (fix.file, fix.line) == (diagnosis.lines[0].file, diagnosis.lines[0].line)
    assert 1.1 < fix.speedup < 1.5  # 1.23 was measured


def test_a_stall_after_the_last_work_is_worth_its_share_of_the_run(tmp_path):
    rows = (f"2025/01/01 10:00:{second:02}.000, {100 if second < 30 else 0} %" for second in range(60))
    (log := tmp_path / "log.csv").write_text("\n".join(["timestamp, utilization.gpu [%]", *rows, ""]))
    diagnosis = gpuwhy.diagnose(log)
    saving = IdleStack((Frame("train.py", 9, "main", "torch.save(state)"),), 29.0, Feeder(diagnosis.gpus[0].label))
    (fix,) = with_fixes(replace(diagnosis, lines=rank_lines([saving], 60.0))).fixes
    assert fix.speedup == pytest.approx(2, rel=0.05)


def test_a_log_alone_gives_a_bound_only_where_it_has_gaps():
    assert gpuwhy.diagnose(MEASURED / "matmul_bf16.smi.csv").fixes == ()
    (fix,) = gpuwhy.diagnose(MEASURED / "resnet_jpeg_loader.smi.csv").fixes
    assert fix.is_bound
    assert fix.speedup > 10.3


def test_a_trace_replaces_the_bound_and_keeps_its_line():
    inputs = MEASURED / "llm_eager_decode.lines.gpuwhy", MEASURED / "llm_eager_decode.trace.json.zst"
    alone, both = (by_kind(gpuwhy.diagnose(*given))["cuda_graph"] for given in (inputs[:1], inputs))
    assert (alone.is_bound, both.is_bound) == (True, False)
    assert (both.file, both.line) == (alone.file, alone.line) != (None, None)


def test_a_stall_that_the_trace_missed_keeps_its_own_fix_and_line(tmp_path):
    recording = (MEASURED / "gpt2_gradient_logging.lines.gpuwhy").read_text()
    (saving := tmp_path / "saving.gpuwhy").write_text(recording.replace("return [(p.grad", "torch.save([(p.grad"))

    def step(job):
        for _ in range(20):
            job.launch(100, 50, dims=SQUARES).wait()

    trace = traced(tmp_path, step)
    trace.write_text(trace.read_text().replace("Tesla T4", "NVIDIA H100 80GB HBM3"))
    fixes = [fix for fix in gpuwhy.diagnose(saving, trace).fixes if fix.kind == "remove_stalls"]
    assert {fix.change.split()[1]: fix.line for fix in fixes} == {"synchronizing": None, "checkpoints": 144}


def test_every_report_has_the_fixes_and_file_names_stay_text(open_report, tmp_path):
    diagnosis = gpuwhy.diagnose(MEASURED / "upload.trace.json.zst")
    diagnosis = replace(diagnosis, fixes=(replace(diagnosis.fixes[0], file="<img src=x>*a*.py", line=7),))
    assert r"\<img src=x\>\*a\*.py:7" in as_markdown(diagnosis)
    (path := tmp_path / "report.html").write_text(as_html(diagnosis))
    page = open_report(path)
    shown = page.inner_text("#fixes")
    assert "<img src=x>*a*.py:7" in shown
    assert "pin_memory=True" in shown
    assert page.locator("img").count() == 0
