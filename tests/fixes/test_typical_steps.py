"""Listing the fixes of a long trace from a few of its steps."""

import pytest

import gpuwhy
from gpuwhy.analysis.replay.engine import replay
from gpuwhy.fixes.typical_steps import typical_part
from tests.fixes.test_listing import by_kind
from tests.readers.traces.writing import ADD, Job


@pytest.fixture(autouse=True)
def short_is_long(monkeypatch):
    monkeypatch.setattr("gpuwhy.fixes.typical_steps._FEW_KERNELS", 40)


def saving_every(count, path):
    def step(job):
        for index in range(20):
            job.launch(
                500, name=ADD, operator="aten::add", stream=7 + index % 2, after=8 - index % 2 if index else None
            )
        if job.steps % count == 0:
            job.wait(stream=8).work(20_000)

    return Job().run(step, 12).write(path / "trace.json")


@pytest.mark.parametrize("count", [1, 3, 4, 12])
def test_the_part_keeps_the_share_of_steps_that_stall(tmp_path, count):
    trace = saving_every(count, tmp_path)
    diagnosis = gpuwhy.diagnose(trace)
    untraced = diagnosis.gpus[0].timeline.untraced
    part = typical_part(untraced.run.program, untraced.steps.each_ms)
    assert (part.steps.count, len(part.work)) == (count, 20 * count)
    assert replay(part).step_ns.mean() / 1e6 == pytest.approx(untraced.steps.untraced_ms, rel=0.02)
    whole = gpuwhy.predict(trace, fixes=["remove_stalls"]).gain
    assert by_kind(diagnosis)["remove_stalls"].speedup == pytest.approx(whole.speedup, rel=0.02)
    assert diagnosis.fixes_together.before_ms == pytest.approx(untraced.steps.untraced_ms)


def test_a_prediction_is_of_the_whole_trace_however_long(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwhy.fixes.typical_steps._MOST_KERNELS", 50)
    prediction = gpuwhy.predict(saving_every(1, tmp_path), fixes=["remove_stalls"])
    assert prediction.latency_ms == pytest.approx(12 * prediction.gain.after_ms, rel=0.05)


def test_a_long_trace_without_steps_is_judged_by_its_middle(tmp_path, monkeypatch):
    job = Job()
    for index in range(300):
        job.launch(3, name=f"kernel_{index}", operator="aten::add")
    trace = job.write(tmp_path / "trace.json")
    whole = by_kind(gpuwhy.diagnose(trace))["cuda_graph"]
    monkeypatch.setattr("gpuwhy.fixes.typical_steps._MOST_KERNELS", 100)
    assert by_kind(gpuwhy.diagnose(trace))["cuda_graph"].speedup == pytest.approx(whole.speedup, rel=0.05)
