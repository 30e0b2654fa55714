"""A trace's steps and operators, and its diagnosis without the profiler's cost."""

from pathlib import Path

import pytest

import gpuwhy
from gpuwhy.model.words import duration_ms
from tests.analysis.logs import codes
from tests.readers.traces.writing import ADD, GEMM, Job, Program

H100 = Path(__file__).parents[1] / "measured"


@pytest.fixture
def diagnose(tmp_path):
    return lambda job, **options: gpuwhy.diagnose(job.write(tmp_path / "t.json"), **options)


def steps_of(diagnosis):
    return diagnosis.gpus[0].kernels.steps


def model(job, layers=6):
    job.launch(50, name="gather", operator="aten::embedding")
    for _ in range(layers):
        job.launch(400).launch(100, name=ADD, operator="aten::add")
    return job.launch(36, name="softmax", operator="aten::_softmax")


MODEL_MS = 3.1


@pytest.mark.parametrize("count", [2, 3, 20])
@pytest.mark.parametrize("marked", [True, False])
def test_steps_are_found_with_or_without_marks(diagnose, count, marked):
    steps = steps_of(diagnose(Job().run(model, count, marked=marked)))
    assert (steps.count, steps.basis) == (count, "profiler_step" if marked else "repetition")
    assert (steps.traced_ms, steps.untraced_ms) == pytest.approx((MODEL_MS, MODEL_MS), rel=0.01)


def test_layers_are_not_steps(diagnose):
    assert steps_of(diagnose(model(Job(), layers=24))) is None


def test_start_up_and_rare_logging_do_not_hide_the_steps(diagnose):
    job = Job().launch(10, name="random", operator="aten::normal_").work(50_000)
    for index in range(12):
        model(job).wait()
        if index % 5 == 4:
            job.launch(5, name="norm", operator="aten::norm")
    steps = steps_of(diagnose(job))
    assert (steps.count, steps.untraced_ms) == (12, pytest.approx(MODEL_MS, rel=0.02))


def test_accumulated_gradients_are_one_step(diagnose):
    def step(job):
        model(model(job).wait()).wait()
        with job.within("Optimizer.step#AdamW.step"):
            job.launch(100, name=ADD, operator="aten::_foreach_add_")

    steps = steps_of(diagnose(Job().run(step, 4, marked=False)))
    assert (steps.count, steps.basis, steps.untraced_ms) == (4, "optimizer_step", pytest.approx(6.33, rel=0.02))


def test_the_step_that_the_profiler_opens_after_the_loop_is_not_counted(diagnose):
    assert steps_of(diagnose(Job().run(model).work(9000, "ProfilerStep#4"))).count == 3


def test_without_launches_no_untraced_time_is_claimed(diagnose):
    program = Program()
    for start in range(100, 5000, 1000):
        program.kernel(GEMM, start, 300, launched=False).kernel(ADD, start + 400, 100, launched=False)
    steps = steps_of(diagnose(program))
    assert (steps.count, steps.traced_ms, steps.untraced_ms) == (5, 1, None)


def test_a_narrowed_trace_has_no_steps(diagnose):
    assert steps_of(diagnose(Job().run(model), start="1ms")) is None


def dispatching(job, python_calls=0, operators=3):
    """Kernels of 24 µs, each launched after 40 µs of dispatch."""
    for _ in range(100):
        for _ in range(python_calls):
            job.program.host("<built-in function len>", job.now, 0.1, "python_function")
        for _ in range(operators):
            job.program.operator("aten::view", job.now, 1, [[8]]) if job.shapes else job.program.host(
                "aten::view", job.now, 1
            )
        job.launch(24, 40, operator="aten::mm" if operators else None)


def test_a_healthy_job_is_not_launch_bound_for_being_traced(diagnose):
    diagnosis = diagnose(Job().run(dispatching))
    gpu = diagnosis.gpus[0]
    assert gpu.kernels.busy_pct == pytest.approx(60, abs=0.5)
    assert (gpu.bottleneck, gpu.budget_s.starved / gpu.duration_s) == ("busy", pytest.approx(2 / 26, abs=0.005))
    assert "launch_bound" not in codes(diagnosis)
    assert "profiler_cost" in [note.code for note in diagnosis.notes]


def test_the_more_was_recorded_the_more_is_taken_out(diagnose):
    def slow(**options):
        return lambda job: (dispatching(job, **options), job.wait())

    jobs = [
        Job().run(slow(operators=0), 1),
        Job(shapes=False).run(slow(), 1),
        Job().run(slow(), 1),
        Job().run(slow(python_calls=5), 1),
    ]
    for job in jobs:
        for event in job.program.events:
            event["dur"] = 1 if event["cat"] == "kernel" else event["dur"]
    found_ms = [steps_of(diagnose(job)).untraced_ms for job in jobs]
    assert found_ms == sorted(set(found_ms), reverse=True)
    assert found_ms[0] < 4


def test_the_profilers_upkeep_is_no_stall_but_loading_a_module_is(diagnose):
    def stalled(name):
        return steps_of(diagnose(Job().run(lambda job: model(job.work(2000, name, "overhead")).wait()))).untraced_ms

    assert stalled("Lazy Function Loading") - stalled("Activity Buffer Request") == pytest.approx(2, abs=0.02)


def test_a_real_launch_bound_step_is_nearer_the_truth_than_its_trace():
    """It took 4.45 ms with no profiler."""
    diagnosis = gpuwhy.diagnose(H100 / "llm_eager_decode.trace.json.zst")
    steps = steps_of(diagnosis)
    assert (steps.count, steps.traced_ms) == (3, pytest.approx(11.17, abs=0.05))
    assert 4.45 / 1.4 < steps.untraced_ms < 4.45 * 1.4
    assert diagnosis.gpus[0].duration_s == pytest.approx(3 * steps.untraced_ms / 1e3)
    assert codes(diagnosis) == ["launch_bound"]


def test_steps_and_operators_in_every_medium(cli, tmp_path):
    job = Job().run(lambda job: model(job).launch(900, name="void ns::own<float>(int)", operator=None))
    trace, page = job.launch(1, operator="<b>x").write(tmp_path / "t.json"), tmp_path / "t.html"
    kernels = cli.json("diagnose", trace, "--html", page)["gpus"][0]["kernels"]
    assert [(found["name"], found["count"], found["total_ms"]) for found in kernels["operators"][:3]] == [
        ("aten::mm", 18, 7.2),
        ("own", 3, 2.7),
        ("aten::add", 18, 1.8),
    ]
    assert sum(found["share"] for found in kernels["operators"]) == pytest.approx(1)
    assert kernels["steps"]["untraced_ms"] == pytest.approx(4, rel=0.01)
    text, html = str(gpuwhy.diagnose(trace)), page.read_text()
    assert f"about {duration_ms(kernels['steps']['untraced_ms'])} without the profiler" in text
    assert all(word in medium for word in ("Top operators", "aten::add") for medium in (text, html))
    assert ("Step, untraced" in html, "<b>x" in html) == (True, False)
