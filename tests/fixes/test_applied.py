"""A fix's predicted gain beside the measured one, in a comparison."""

from dataclasses import replace

import pytest

import gpuwhy
from gpuwhy.fixes.kinds import KINDS
from gpuwhy.fixes.signs import SIGNS
from tests.analysis.test_compare_steps import TF32_GEMM
from tests.fixes.test_listing import MEASURED, by_kind, words
from tests.readers.traces.writing import ADD, GEMM, Job

A100 = {"id": 0, "name": "NVIDIA A100-SXM4-40GB", "totalGlobalMem": 42_000_000_000, "numSms": 108}


def layers(matmul_us=8000, kernel=GEMM, rows=4096, width=4096, pause_us=0, host_us=20):
    def step(job):
        for _ in range(8):
            job.launch(matmul_us, host_us, name=kernel, dims=[[rows, width], [width, width]])
            job.launch(matmul_us // 50 + 1, host_us, name=ADD, operator="aten::add")
        if pause_us:
            job.wait().work(pause_us)

    return step


@pytest.fixture
def compare(tmp_path):
    def written(name, step):
        job = Job()
        job.program.header["deviceProperties"] = [A100]
        return job.run(step, 4).write(tmp_path / name)

    return lambda before, after: gpuwhy.compare(written("before.json", before), written("after.json", after))


def test_a_real_pair_shows_the_listed_gain_beside_the_measured_one(cli):
    before, after = (MEASURED / f"{job}.trace.json.zst" for job in ("upload", "upload--pinned"))
    found, listed = cli.json("compare", before, after), by_kind(gpuwhy.diagnose(before))["pin_memory"]
    assert found["applied_fixes"] == {
        "kinds": ["pin_memory"],
        "predicted": pytest.approx(listed.speedup),
        "low": pytest.approx(listed.low),
        "high": pytest.approx(listed.high),
        "is_bound": False,
        "measured": pytest.approx(1 / found["step_ratio"]),
    }
    comparison = gpuwhy.compare(before, after)
    assert "Applied pin_memory: predicted" in "".join(str(comparison).splitlines()[:5])
    assert all("measured 11" in report(comparison) for report in (gpuwhy.to_markdown, gpuwhy.to_html))
    assert gpuwhy.compare(after, before).applied_fixes is None


def test_only_the_fix_that_shows_is_named_though_others_are_no_longer_listed(compare):
    comparison = compare(layers(), layers(1000, TF32_GEMM))
    assert {"tf32", "autocast"} <= by_kind(comparison.before.diagnosis).keys()
    assert comparison.applied_fixes.kinds == ("tf32",)
    assert comparison.applied_fixes.measured == pytest.approx(8, rel=0.02)


def test_a_faster_run_with_no_sign_of_a_fix_has_applied_none(compare):
    assert compare(layers(), layers(4000)).applied_fixes is None


def test_a_stall_that_slower_kernels_hide_was_not_removed(compare):
    def step(matmul_us):
        return lambda job: layers(matmul_us)(job) or job.work(90_000)

    comparison = compare(step(8000), step(16_000))
    assert "remove_stalls" in by_kind(comparison.before.diagnosis)
    assert "remove_stalls" not in by_kind(comparison.after.diagnosis)
    assert comparison.applied_fixes is None


def test_two_fixes_are_replayed_together_and_a_miss_is_said(compare):
    comparison = compare(layers(pause_us=30_000), layers(5000, TF32_GEMM))
    listed, fixes = by_kind(comparison.before.diagnosis), comparison.applied_fixes
    assert set(fixes.kinds) == {"remove_stalls", "tf32"}
    assert fixes.predicted > listed["remove_stalls"].speedup * listed["tf32"].speedup
    assert "which is below the prediction" in words(comparison)


def test_a_larger_batch_is_predicted_at_its_own_size_and_a_larger_model_is_no_fix(compare):
    small = {"matmul_us": 10, "rows": 64, "width": 512, "host_us": 60}
    fixes = compare(layers(**small), layers(**small | {"rows": 192})).applied_fixes
    assert fixes.kinds == ("larger_batch",)
    assert (fixes.predicted, fixes.measured) == pytest.approx((3, 3), rel=0.05)
    assert compare(layers(**small), layers(**small | {"width": 1024})).applied_fixes is None


def test_recordings_show_more_workers_and_need_a_speed_to_measure_them():
    runs = [gpuwhy.diagnose(MEASURED / f"resnet_jpeg_loader{change}.gpuwhy") for change in ("", "--workers_4")]
    assert "loader_workers: predicted up to 4.0x. These runs cannot show" in words(gpuwhy.compare(*runs))
    fixes = gpuwhy.compare(*runs, throughput=(100, 396)).applied_fixes
    assert (fixes.is_bound, fixes.predicted, fixes.measured) == (True, 4, pytest.approx(3.96))


def test_a_line_that_no_longer_stalls_gives_its_bound():
    before = gpuwhy.diagnose(MEASURED / "gpt2_gradient_logging.lines.gpuwhy")
    fixes = gpuwhy.compare(before, replace(before, lines=()), throughput=(100, 123)).applied_fixes
    assert (fixes.kinds, fixes.predicted) == (("remove_stalls",), pytest.approx(before.fixes[0].speedup))
    assert gpuwhy.compare(before, before).applied_fixes is None


def test_every_kind_of_fix_can_be_told():
    assert set(KINDS) - SIGNS.keys() == {"larger_batch", "loader_workers", "power_limit"}  # each by its value
